//! The memory of a request: one range or a list of them, with whatever keeps it valid.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;

use ucs::racy::{Racy, RacyMut};

use super::{InFlight, Owner, Registrations};
use crate::{Buffer, Domain, Local, Refused, Region, Rights};

const NOTHING: NonNull<[u8]> = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);

/// A range, behind its offset in the whole.
type Run = (usize, NonNull<[u8]>);

#[derive(Debug)]
pub(crate) struct Iov {
    /// Its length is that of all ranges. Its address counts only if there is no list.
    bytes: NonNull<[u8]>,
    is_writable: bool,
    /// Each range that is not empty, if there are several.
    list: Option<Box<[Run]>>,
    /// Its spans are pinned. A borrowed slice has none.
    owner: Option<Local>,
}

// SAFETY: the ranges lie in the owner, which is `Send`, or in a borrowed slice of bytes.
unsafe impl Send for Iov {}

impl Default for Iov {
    fn default() -> Self {
        Self { bytes: NOTHING, is_writable: true, list: None, owner: None }
    }
}

impl Iov {
    /// Makes an empty one name `bytes`.
    ///
    /// # Safety
    /// Until it is [released](Self::release) and its [loans](Self::lend) are idle, `bytes` stays initialised and
    /// readable, and no `&mut` to it is in use. If `is_writable`, it stays so, and no `&` is in use either.
    #[inline(always)]
    pub(crate) unsafe fn borrow(&mut self, bytes: NonNull<[u8]>, is_writable: bool) {
        debug_assert!(self.list.is_none() && self.owner.is_none());
        (self.bytes, self.is_writable) = (bytes, is_writable);
    }

    /// The same, for any number of ranges, whose lengths add up to no more than `isize::MAX`.
    ///
    /// # Safety
    /// The same, for each.
    #[inline(always)]
    pub(crate) unsafe fn borrow_all(&mut self, ranges: &[NonNull<[u8]>], is_writable: bool) {
        match *ranges {
            // SAFETY: the caller vouches for it.
            [bytes] => unsafe { self.borrow(bytes, is_writable) },
            _ => *self = Self::of_ranges(ranges, is_writable),
        }
    }

    fn of_ranges(ranges: &[NonNull<[u8]>], is_writable: bool) -> Self {
        let (mut list, mut len) = (Vec::new(), 0);
        for &range in ranges.iter().filter(|range| !range.is_empty()) {
            list.push((len, range));
            len += range.len();
        }
        let bytes = NonNull::slice_from_raw_parts(list.first().map_or(NOTHING, |run| run.1).cast(), len);
        Self { bytes, is_writable, list: (list.len() > 1).then(|| list.into()), owner: None }
    }

    /// Checks that `local` can be read, and written if `is_writable`.
    #[inline(always)]
    pub(crate) fn new(local: Local, is_writable: bool) -> Result<Self, Refused> {
        match local {
            Local::Buffer(buffer) => Ok(buffer.into()),
            spans => Self::of_spans(spans, is_writable),
        }
    }

    fn of_spans(spans: Local, is_writable: bool) -> Result<Self, Refused> {
        let mut flight = InFlight::new(spans, is_writable, usize::MAX)?;
        // One range takes no allocation.
        let (mut first, mut all) = (NOTHING, Vec::new());
        let listed = flight.pieces(|piece| {
            if first.is_empty() {
                first = piece.bytes;
            } else {
                all.extend(all.is_empty().then_some(first).into_iter().chain([piece.bytes]));
            }
            Ok(())
        });
        let iov = if all.is_empty() {
            Self { bytes: first, is_writable, ..Self::default() }
        } else {
            Self::of_ranges(&all, is_writable)
        };
        match listed {
            Ok(()) => Ok(Self { owner: Some(flight.into_pinned()), ..iov }),
            Err(error) => Err(flight.refuse(error)),
        }
    }

    /// Only keeps `local`, whose bytes it cannot reach.
    pub(crate) fn holding(local: Option<Local>) -> Self {
        Self { owner: local, ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn lies_together(&self) -> bool {
        self.list.is_none()
    }

    #[inline(always)]
    pub(crate) fn owner(&self) -> Option<&Local> {
        self.owner.as_ref()
    }

    /// As much of `range` as lies together from its start.
    #[inline(always)]
    pub(crate) fn run(&self, range: Range<usize>) -> Racy<'_> {
        let (start, bytes) = match &self.list {
            None => (0, self.bytes),
            Some(list) => list[list.partition_point(|&(start, _)| start <= range.start) - 1],
        };
        // SAFETY: the owner, or the caller of `borrow`, keeps each range readable while `self` names it.
        let bytes = unsafe { Racy::from_raw(bytes) };
        let rest = bytes.split_at(range.start - start).expect("the range starts inside").1;
        rest.slice(0, range.len()).unwrap_or(rest)
    }

    /// The same, for writing.
    #[inline(always)]
    pub(crate) fn run_mut(&self, range: Range<usize>) -> RacyMut<'_> {
        assert!(self.is_writable);
        // SAFETY: the ranges were checked or declared to be writable, and no reference to them is in use.
        unsafe { RacyMut::from_raw(self.run(range).as_non_null()) }
    }

    /// All of it, if it is one range that may be written.
    #[inline(always)]
    pub(crate) fn as_sink(&self) -> Option<RacyMut<'_>> {
        // SAFETY: as in `run_mut`.
        (self.is_writable && self.list.is_none()).then(|| unsafe { RacyMut::from_raw(self.bytes) })
    }

    /// Copies as many of `bytes` as fit to `offset`, with `copy`.
    #[inline(always)]
    pub(crate) fn write<'a>(
        &'a self,
        mut offset: usize,
        mut bytes: Racy<'_>,
        copy: impl Fn(RacyMut<'a>, Racy<'_>) -> usize,
    ) {
        loop {
            let copied = copy(self.run_mut(offset..self.len()), bytes);
            offset += copied;
            match bytes.split_at(copied) {
                Some((_, rest)) if !rest.is_empty() && offset < self.len() => bytes = rest,
                _ => return,
            }
        }
    }

    /// Copies `range`, which lies inside, to the start of `room`, which has the space.
    pub(crate) fn read(&self, range: Range<usize>, room: RacyMut<'_>) {
        self.read_with(range, room, RacyMut::copy_from);
    }

    /// The same, with `copy`.
    pub(crate) fn read_with<'a>(
        &self,
        mut range: Range<usize>,
        mut room: RacyMut<'a>,
        copy: fn(RacyMut<'a>, Racy<'_>) -> usize,
    ) {
        while !range.is_empty() {
            let run = self.run(range.clone());
            copy(room, run);
            room = room.split_at(run.len()).expect("the room has the space").1;
            range.start += run.len();
        }
    }

    /// A region that no key names, of the [run](Self::run) of `range`.
    ///
    /// # Safety
    /// It is not released or dropped before the region is idle, unless the region takes over its owner.
    pub(crate) unsafe fn lend(&self, range: Range<usize>, rights: Rights, domain: &dyn Domain) -> Region {
        let owner = match &self.owner {
            Some(Local::Buffer(buffer)) => Some(Owner {
                all: NonNull::slice_from_raw_parts(self.bytes.cast(), buffer.capacity()),
                registrations: Registrations::on(buffer),
            }),
            Some(Local::Span(span)) => span.owner(),
            _ => None,
        };
        if let Some(owner) = owner {
            domain.expect_loans(&owner, rights == Rights::Read);
        }
        let is_writable = self.is_writable && rights != Rights::Read;
        // SAFETY: the bytes stay valid until the region is idle, as the caller vouches.
        unsafe { Region::unlisted(self.run(range).as_non_null(), is_writable, rights) }
    }

    /// Empties it, and gives back what was not borrowed.
    #[inline(always)]
    pub(crate) fn release(&mut self) -> Option<Local> {
        self.unpin();
        self.bytes = NOTHING;
        self.owner.take()
    }

    /// Empties it, and drops any owner.
    #[inline(always)]
    pub(crate) fn forget_slice(&mut self) {
        self.bytes = NOTHING;
        if self.owner.is_some() || self.list.is_some() {
            *self = Self::default();
        }
    }

    /// Stops naming the bytes of spans, so that it keeps no borrowed region busy.
    #[inline(always)]
    pub(crate) fn unpin(&mut self) {
        if let Some(spans @ (Local::Span(_) | Local::Spans(_))) = &mut self.owner {
            (self.bytes, self.list) = (NOTHING, None);
            spans.unpin();
        }
    }

    /// The owner, still pinned.
    pub(crate) fn into_owner(self) -> Option<Local> {
        self.owner
    }
}

impl From<Buffer> for Iov {
    #[inline(always)]
    fn from(mut buffer: Buffer) -> Self {
        // Moving a buffer does not move its bytes.
        let bytes = NonNull::slice_from_raw_parts(buffer.all_raw().cast(), buffer.len());
        Self { bytes, is_writable: true, list: None, owner: Some(buffer.into()) }
    }
}
