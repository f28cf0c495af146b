//! Receives that are given up after they have taken a message, which must then go to another.
//!
//! If the message is still arriving, the request goes on as an *orphan*, with memory of its own. Meanwhile the later
//! messages of that peer are held, so they cannot overtake it, and those of other peers go on as ever.

use super::Envelope;
use super::unexpected::{Access, Body};
use crate::memory::Iov;
use crate::request::{Index, Kind, Notify};
use crate::transport::Core;
use crate::{Buffer, Ep, Error, Local};

/// A buffer of `len` bytes, which starts with the first `filled` of `iov`.
fn copy_of(iov: &Iov, filled: usize, len: usize) -> Buffer {
    let mut buffer = Buffer::from(vec![0; len]);
    iov.read(0..filled, (&mut buffer[..]).into());
    buffer
}

impl Core {
    /// Makes an orphan of a receive whose bytes are moving, and returns the memory that it no longer needs. It cannot if
    /// that is not its own, and a peer or a device may write it.
    pub(crate) fn orphan(&mut self, index: Index) -> Option<Iov> {
        let entry = &self.requests[index];
        let (envelope, number, id) = (entry.envelope, entry.value, entry.transfer);
        let displaced = match entry.iov.owner() {
            Some(Local::Buffer(_)) => Iov::default(),
            _ => {
                let arrived = self.rendezvous(envelope.from)?.arrived_in_private(id)?;
                let iov = &self.requests[index].iov;
                let buffer = copy_of(iov, arrived, envelope.len.min(iov.len()));
                self.requests.replace_memory(index, buffer.into())
            }
        };
        self.requests[index].notify = Notify::Orphan;
        *self.tags.orphans.entry(envelope.from).or_default() += 1;
        self.set_access_from(envelope.from, number, Access::Open, Access::Held);
        Some(displaced)
    }

    /// The same, for a receive with spans whose owner is told of `error`.
    pub(crate) fn fail_and_orphan(&mut self, index: Index, error: Error) {
        let notify = self.requests[index].notify;
        // A holder's ticket names the entry itself, which therefore must run to its end.
        if let Notify::Event(_) = notify
            && let Some(spans) = self.orphan(index)
        {
            let failed = self.requests.open_entry(Kind::Receive).0.index;
            (self.requests[failed].iov, self.requests[failed].notify) = (spans, notify);
            self.finish(failed, Err(error));
        }
    }

    /// Closes a receive that is done and that nobody wants, and has its message wait again.
    pub(crate) fn put_back(&mut self, index: Index) {
        let entry = &self.requests[index];
        let (envelope, number, is_orphan) = (entry.envelope, entry.value, entry.notify == Notify::Orphan);
        let has_message = entry.failure.is_none();
        let iov = self.requests.replace_memory(index, Iov::default());
        self.requests.close(index);
        let was_last_orphan = is_orphan && self.count_orphan_out(envelope.from);
        if let Some(buffer) = has_message.then(|| received_bytes(iov, envelope)).flatten() {
            let place = self.keep(number, envelope, Body::Returned(buffer));
            if was_last_orphan {
                // An older one may be held.
                self.tags.unexpected.set_access(place, Access::Held);
            } else {
                let receive = self.take_receive(envelope);
                self.hand_out(place, receive);
            }
        }
        if was_last_orphan {
            self.release_held(envelope.from);
        }
    }

    fn count_orphan_out(&mut self, ep: Ep) -> bool {
        let count = self.tags.orphans.entry(ep).or_insert(1);
        *count -= 1;
        *count == 0 && self.tags.orphans.remove(&ep).is_some()
    }

    fn set_access_from(&mut self, ep: Ep, first: u64, old: Access, new: Access) {
        for number in self.tags.unexpected.select(ep, old, first) {
            if let Some(place) = self.tags.unexpected.place_of(number) {
                self.tags.unexpected.set_access(place, new);
            }
        }
    }

    fn release_held(&mut self, ep: Ep) {
        for number in self.tags.unexpected.select(ep, Access::Held, 0) {
            self.reopen(number);
        }
    }

    /// Lets any receive have a message that was claimed or held.
    pub(crate) fn reopen(&mut self, number: u64) {
        let Some(place) = self.tags.unexpected.place_of(number) else { return };
        self.tags.unexpected.set_access(place, Access::Open);
        let receive = self.take_receive(self.tags.unexpected.get(place).envelope);
        self.hand_out(place, receive);
    }

    /// Has a receive look for another message, since the one that it had taken was withdrawn.
    pub(super) fn repost(&mut self, index: Index) {
        let filter = self.requests[index].filter;
        match (self.tags.unexpected.find(&filter), self.check_awaitable(&filter)) {
            (Some(place), _) => _ = self.give(place, index),
            (None, Ok(())) => self.tags.posted.restore(&mut self.requests, index),
            (None, Err(error)) => self.finish(index, Err(error)),
        }
    }
}

/// The bytes that a receive has got, unless their scope has ended.
fn received_bytes(mut iov: Iov, Envelope { len, .. }: Envelope) -> Option<Buffer> {
    if iov.owner().is_some() {
        match iov.release()? {
            Local::Buffer(buffer) => return Some(buffer),
            spans => iov = Iov::new(spans, false).ok()?,
        }
    }
    let len = len.min(iov.len());
    Some(copy_of(&iov, len, len))
}
