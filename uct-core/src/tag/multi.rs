//! Receives that take many messages into one range of memory, end to end.
#![allow(unsafe_code)]

use super::Filter;
use crate::Error;
use crate::request::{Index, Kind, Notify, Stage};
use crate::transport::Core;

#[derive(Debug)]
pub(super) struct Multi {
    used: usize,
    /// It ends when less than this is left.
    min_room: usize,
    /// The requests for its messages that have not been taken.
    parts: usize,
}

impl Core {
    /// Starts a multi-receive that has its memory, with the message that was `found` if there is one.
    pub(crate) fn start_multi(
        &mut self,
        index: Index,
        filter: Filter,
        min_room: usize,
        found: Option<usize>,
    ) {
        self.tags.multis.insert(index, Multi { used: 0, min_room: min_room.max(1), parts: 0 });
        let entry = &mut self.requests[index];
        (entry.filter, entry.stage, entry.notify) = (filter, Stage::Fresh, Notify::Whole);
        match found {
            Some(place) => _ = self.fill_multi(place, index),
            None => self.requests.push(&mut self.tags.posted.fresh, index),
        }
    }

    /// Has it take a waiting message and all others that it can, and then wait or end. Returns whether it took the first.
    pub(super) fn fill_multi(&mut self, first: usize, index: Index) -> bool {
        let (filter, mut next, mut has_taken) = (self.requests[index].filter, Some(first), false);
        while let Some(place) = next {
            let (size, limit) =
                (self.tags.unexpected.get(place).envelope.len, self.requests[index].iov.len());
            let multi = self.tags.multis.get_mut(&index).expect("it was started");
            let offset = multi.used;
            if size > limit - offset && (offset > 0 || !filter.truncates) {
                self.finish(index, if offset > 0 { Ok(()) } else { Err(Error::TooLarge { size, limit }) });
                return has_taken;
            }
            (multi.used, multi.parts, has_taken) = (limit.min(offset + size), multi.parts + 1, true);
            let (end, is_full) = (multi.used, limit - multi.used < multi.min_room);
            let sink = self.requests[index].iov.run(offset..end).as_non_null();
            let (ticket, part) = self.requests.open_entry(Kind::Receive);
            (part.filter, part.notify) = (filter, Notify::Part { whole: index, offset });
            // SAFETY: no other part has these bytes, and the whole is reported only after all its parts.
            unsafe { part.iov.borrow(sink, true) };
            self.give(place, ticket.index);
            if is_full {
                self.finish(index, Ok(()));
                return true;
            }
            next = self.tags.unexpected.find(&filter);
        }
        self.repost(index);
        true
    }

    pub(crate) fn has_untaken_parts(&self, whole: Index) -> bool {
        self.tags.multis.get(&whole).is_some_and(|multi| multi.parts > 0)
    }

    /// Counts a part as taken. Returns whether the whole has ended well with it, and so needs no report of its own.
    pub(crate) fn take_part(&mut self, whole: Index) -> bool {
        self.tags.multis.entry(whole).and_modify(|multi| multi.parts -= 1);
        let entry = &self.requests[whole];
        if entry.stage != Stage::Done || self.has_untaken_parts(whole) {
            return false;
        }
        let is_over = entry.failure.is_none();
        if is_over {
            self.close_multi(whole)
        } else {
            self.requests.push_finished(whole)
        }
        is_over
    }

    pub(crate) fn close_multi(&mut self, index: Index) {
        self.tags.multis.remove(&index);
        self.requests.close_unowned(index);
    }
}
