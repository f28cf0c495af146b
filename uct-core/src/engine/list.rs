//! Puts and gets of many ranges of one region, with one completion.

use std::ops::Range;
use std::sync::atomic::{Ordering::Acquire, fence};

use ucs::racy::Racy;

use super::endpoint::{Endpoint, Op, Owed};
use super::{Core, wire};
use crate::memory::{readable, writable};
use crate::transport::{Direction, Id, InFlight};
use crate::{Ep, Error, Local, Posted, Refused, Result, Rights, Rkey, Token};

/// The most ranges in one list, and in all that are under way on one endpoint.
const MAX_RANGES: usize = 1 << 20;

/// The ranges of a list, as one run of bytes. Without any, that run is the region itself.
#[derive(Debug, Default)]
pub(crate) struct Ranges {
    /// None is empty. Each has the place in the run at which it ends.
    ranges: Vec<(Range<u64>, u64)>,
    /// How many have been sent to the target.
    sent: usize,
}

impl Ranges {
    /// Returns `None` if the sum overflows.
    fn push(&mut self, range: Range<u64>) -> Option<()> {
        let end = self.total().checked_add(range.end.saturating_sub(range.start))?;
        self.ranges.extend((!range.is_empty()).then_some((range, end)));
        Some(())
    }

    fn total(&self) -> u64 {
        self.ranges.last().map_or(0, |&(_, end)| end)
    }

    /// The offsets and lengths in the region of the `len` bytes at `position` of the run, as far as that goes.
    pub(super) fn pieces(&self, position: u64, len: usize) -> impl Iterator<Item = (u64, usize)> {
        let stop = position.saturating_add(len as u64);
        let rest = &self.ranges[self.ranges.partition_point(|&(_, end)| end <= position)..];
        let listed = rest.iter().map_while(move |(range, end)| {
            let from = position.max(end - (range.end - range.start));
            (from < stop).then(|| (range.end - (end - from), (stop.min(*end) - from) as usize))
        });
        self.ranges.is_empty().then_some((position, len)).into_iter().chain(listed)
    }

    /// Refuses bytes past the end of the run.
    pub(super) fn check(&self, position: u64, len: usize) -> Result<()> {
        let is_inside = self.ranges.is_empty() || position.saturating_add(len as u64) <= self.total();
        if is_inside { Ok(()) } else { Err(Error::out_of_bounds(position, len, self.total())) }
    }

    /// Lets `send` have the words of the next `LIST` record, of at most `max_len` bytes. Returns whether there was one.
    pub(super) fn send_next(
        &mut self,
        max_len: usize,
        send: impl FnOnce(&[u64]) -> Result<bool>,
    ) -> Result<bool> {
        let next = self.ranges[self.sent..].iter().take((max_len / 16).max(1));
        let words: Vec<u64> = next.flat_map(|(range, _)| [range.start, range.end]).collect();
        if !words.is_empty() {
            send(&words)?;
            self.sent += words.len() / 2;
        }
        Ok(!words.is_empty())
    }
}

impl Endpoint {
    fn our_ranges(&self) -> usize {
        let count = |op: &Op| match op {
            Op::Put { list, .. } | Op::Get { list, .. } => list.ranges.len(),
            _ => 0,
        };
        self.pending.iter().map(count).sum()
    }

    /// Acts on a `LIST` record.
    pub(super) fn receive_list(&mut self, mut record: Racy<'_>) -> Result<()> {
        const TOO_LONG: Error = Error::Protocol("its lists are too long");
        let count = |owed: &Owed| if let Owed::Data { list, .. } = owed { list.ranges.len() } else { 0 };
        if self.owed.iter().map(count).sum::<usize>() + self.their_list.ranges.len() + record.len() / 16
            > MAX_RANGES
        {
            return Err(TOO_LONG);
        }
        while !record.is_empty() {
            let ([start, end], rest) = wire::parse(record)?;
            self.their_list.push(start..end).ok_or(TOO_LONG)?;
            record = rest;
        }
        Ok(())
    }
}

impl Core {
    pub(crate) fn transfer_list(
        &mut self,
        Rkey { ep, id, .. }: Rkey,
        ranges: &[Range<u64>],
        direction: Direction,
        local: Local,
        token: Token,
    ) -> Result<Posted, Refused> {
        let mut local = InFlight::new(local, direction == Direction::Get, usize::MAX)?;
        let needs = if direction == Direction::Put { Rights::Write } else { Rights::Read };
        let checked = gather(ranges, local.left()).and_then(|list| {
            let end = list.ranges.iter().map(|(range, _)| range.end).max().unwrap_or(0);
            match self.mapped(ep, id) {
                Some(memory) if direction == Direction::Put => writable(memory, end, 0).map(|_| (list, 0)),
                Some(memory) => readable(memory, end, 0).map(|_| (list, 0)),
                None => self.check_list(ep, id, end, needs, &list).map(|region| (list, region)),
            }
        });
        let (list, region) = match checked {
            Ok(checked) => checked,
            Err(error) => return Err(local.refuse(error)),
        };
        let is_done = match self.mapped(ep, id) {
            Some(memory) => list.pieces(0, local.left()).all(|(offset, len)| match direction {
                Direction::Put => writable(memory, offset, len).map(|place| local.drain_into(place)).is_ok(),
                Direction::Get => readable(memory, offset, len).map(|bytes| local.fill(bytes)).is_ok(),
            }),
            None => self.window(ep, id).is_some_and(|(window, _)| {
                window.copy_list(&mut list.pieces(0, local.left()), direction, &mut local)
            }),
        };
        if is_done {
            fence(Acquire);
            return Ok(Posted::Done(local.finish()));
        }
        self.enqueue(
            ep,
            match direction {
                Direction::Put => Op::Put { token, region, offset: 0, list, source: local },
                Direction::Get => Op::Get { token, region, offset: 0, list, sink: local },
            },
        );
        Ok(Posted::Pending)
    }

    /// Returns the region's id.
    fn check_list(&mut self, ep: Ep, id: Id, end: u64, needs: Rights, list: &Ranges) -> Result<u64> {
        let region = self.check_access(ep, id, end, 0, needs)?;
        self.check_post(ep)?;
        let endpoint = self.endpoint(ep)?;
        if endpoint.our_ranges() + list.ranges.len() > MAX_RANGES {
            Err(endpoint.block())
        } else {
            Ok(region)
        }
    }
}

/// The list of `ranges`, which must have `local` bytes together.
fn gather(ranges: &[Range<u64>], local: usize) -> Result<Ranges> {
    if ranges.len() > MAX_RANGES {
        return Err(Error::TooLarge { size: ranges.len(), limit: MAX_RANGES });
    }
    let mut list = Ranges { ranges: Vec::with_capacity(ranges.len()), sent: 0 };
    let listed =
        ranges.iter().try_for_each(|range| list.push(range.clone())).map_or(u64::MAX, |()| list.total());
    if listed == local as u64 { Ok(list) } else { Err(Error::ListMismatch { listed, local }) }
}

#[test]
fn a_part_of_the_run_is_found_in_its_ranges() {
    let list = gather(&[100..110, 7..7, 0..5, 50..70], 35).unwrap();
    assert_eq!(Vec::from_iter(list.pieces(8, 10)), [(108, 2), (0, 5), (50, 3)]);
    assert_eq!(Vec::from_iter(list.pieces(15, 100)), [(50, 20)]);
    assert_eq!(list.pieces(35, 1).count() + list.pieces(10, 0).count(), 0);
    assert_eq!(Vec::from_iter(Ranges::default().pieces(8, 10)), [(8, 10)]);
}
