//! The receiver's side of a rendezvous.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::time::{Duration, Instant};

use ucs::racy::{Racy, RacyMut};

use super::lease::Lease;
use super::loans::Loans;
use super::{Rendezvous, TURN, UNASKED, Way};
use crate::engine::wire;
use crate::request::{AbortOnUnwind, Index, Stage};
use crate::transport::{Direction, Grant, Reach, Window};
use crate::{Error, Result, Rights};

/// A sender that has moved nothing for this long is taken to be computing.
const PATIENCE: Duration = Duration::from_micros(100);
/// Other records wait behind a read by a device, and each read costs a round trip.
const DEVICE_PIECE: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Incoming {
    /// That of its message.
    number: u64,
    /// The sender's bytes. It has none if they were not granted, or a pull has failed.
    grant: Option<Grant>,
    was_granted: bool,
    source: Option<Box<dyn Window>>,
    /// The receive that has taken it.
    pub(super) request: Option<Index>,
    pub(super) loans: Loans,
    /// The bytes that the sink takes.
    len: usize,
    /// What this side has yet to pull, and how much of that the link is busy with.
    pull: Range<usize>,
    in_link: usize,
    /// What the sender has yet to move.
    awaited: Option<Range<usize>>,
    was_halved: bool,
    /// Its way was chosen by [`Ways`](super::Ways).
    is_timed: bool,
    /// So much is being received at once that this would only push other bytes out of the cache.
    bypasses_cache: bool,
}

/// Looks out for a sender that stops moving what this side could pull.
#[derive(Default)]
pub(super) struct Watch {
    /// Those that it may concern. Some have finished.
    awaited: VecDeque<u64>,
    pub(super) patience_ends: Option<Instant>,
    /// Counts the sender's records. With the activity of the lease, it was `seen` when the patience began.
    moves: u64,
    seen: [u64; 2],
}

impl Incoming {
    pub(super) fn may_lend(&self) -> bool {
        (self.is_timed && self.grant.is_some()) || !self.loans.are_back()
    }

    fn can_be_taken_over(&self) -> bool {
        (self.grant.is_some() || self.loans.has_grant()) && self.awaited.is_some()
    }
}

impl Rendezvous<'_> {
    /// Acts on an `OFFER` record, whose message now waits under `number`.
    pub(in crate::tag) fn offered(&mut self, id: u64, number: u64, grant: Option<Grant>) -> Result<()> {
        let Entry::Vacant(place) = self.transfers.incoming.entry(id) else {
            return Err(Error::Protocol("it offered two messages under one id"));
        };
        place.insert(Incoming { number, grant, was_granted: grant.is_some(), ..Incoming::default() });
        Ok(())
    }

    /// Acts on a `WITHDRAW` record, and returns the number of the message if that still waits.
    pub(super) fn withdrawn(&mut self, id: u64) -> Option<u64> {
        self.transfers.incoming.get(&id).filter(|it| !it.was_granted || it.request.is_none())?;
        let incoming = self.transfers.incoming.remove(&id)?;
        if incoming.was_granted {
            self.say(wire::DONE, &[id, 0]);
        }
        let Some(request) = incoming.request else { return Some(incoming.number) };
        self.transfers.receiving -= incoming.len;
        self.end(request, incoming.loans, Err(Error::Cancelled));
        None
    }

    /// Has `request` take an offer.
    pub(super) fn accept(&mut self, id: u64, request: Index) {
        let entry = &mut self.requests[request];
        (entry.stage, entry.transfer) = (Stage::Moving, id);
        let incoming = self.transfers.incoming.get_mut(&id).expect("a waiting offer has its rendezvous");
        let len = entry.envelope.len.min(entry.iov.len());
        self.transfers.receiving += len;
        (incoming.request, incoming.len) = (Some(request), len);
        incoming.bypasses_cache = self.transfers.receiving >= self.stream_from;
        match (incoming.grant.is_some(), self.is_network) {
            (true, false) if len > 0 => {
                incoming.is_timed = true;
                self.transfers.ways.enqueue(len, id);
                self.start_enqueued(len);
            }
            // A device writes the sink for as long as the network takes.
            (true, _) if len == 0 || entry.may_lend => self.start(id, Way::Pull),
            _ => {
                incoming.grant = None;
                self.start(id, Way::Stream);
            }
        }
    }

    fn start_enqueued(&mut self, len: usize) {
        while let Some((id, way)) = self.transfers.ways.next(len, Instant::now) {
            self.start(id, way);
        }
    }

    fn start(&mut self, id: u64, way: Way) {
        self.with_incoming(id, |this, incoming, request| {
            let (len, half) = (incoming.len, (incoming.len / 2).next_multiple_of(4096).min(incoming.len));
            let epoch = this.link.shared_words(this.ep).map(|[ours, _]| Lease(ours).epoch());
            let epoch = epoch.filter(|_| way == Way::Halves && half < len);
            let lease = epoch.and_then(|epoch| {
                Some((epoch, this.grant(&mut incoming.loans, request, half..len, Rights::Write)?))
            });
            match lease {
                Some((epoch, [first, second])) => {
                    (incoming.pull, incoming.awaited, incoming.was_halved) = (0..half, Some(half..len), true);
                    this.say(
                        wire::CLEAR,
                        &[id, half as u64, len as u64, u64::from(epoch) + 1, first, second],
                    );
                }
                None if way == Way::Stream => this.ask_for_stream(id, incoming, 0..len),
                None if way == Way::UncachedStream => {
                    this.say(wire::CLEAR, &[id, 0, len as u64, 0, 1]);
                    incoming.awaited = Some(0..len);
                }
                None => incoming.pull = 0..len,
            }
            if incoming.can_be_taken_over() {
                this.watch(id);
            }
        });
        self.advance(id);
    }

    fn ask_for_stream(&mut self, id: u64, incoming: &mut Incoming, range: Range<usize>) {
        self.say(wire::CLEAR, &[id, range.start as u64, range.end as u64]);
        incoming.awaited = Some(range);
    }

    /// Runs `act` on one that has a receive, which is out of its table meanwhile.
    fn with_incoming<T>(
        &mut self,
        id: u64,
        act: impl FnOnce(&mut Self, &mut Incoming, Index) -> T,
    ) -> Option<T> {
        let request = self.transfers.incoming.get(&id)?.request?;
        // Its loans must not be forgotten.
        let (mut incoming, abort) = (self.transfers.incoming.remove(&id)?, AbortOnUnwind);
        let result = act(self, &mut incoming, request);
        self.transfers.incoming.insert(id, incoming);
        abort.disarm();
        Some(result)
    }

    /// Takes the next step after a part has begun or ended.
    fn advance(&mut self, id: u64) {
        let Some(incoming) = self.transfers.incoming.get_mut(&id).filter(|it| it.in_link == 0) else {
            return;
        };
        match (incoming.pull.is_empty(), incoming.grant, &incoming.awaited) {
            (false, Some(_), _) => self.transfers.pulling.push_back(id),
            (false, None, None) => {
                self.with_incoming(id, |this, incoming, _| {
                    let unpulled = std::mem::take(&mut incoming.pull);
                    this.ask_for_stream(id, incoming, unpulled);
                });
            }
            (true, _, None) => self.complete(id),
            (_, _, Some(_)) => {}
        }
    }

    fn complete(&mut self, id: u64) {
        let Some(Incoming { request: Some(request), loans, len, was_granted, is_timed, .. }) =
            self.transfers.incoming.remove(&id)
        else {
            return;
        };
        self.transfers.receiving -= len;
        self.end(request, loans, Ok(()));
        if was_granted {
            self.say(wire::DONE, &[id, 1]);
        }
        if is_timed {
            self.transfers.ways.finished(len, Instant::now());
            self.start_enqueued(len);
        }
        self.stop_watching_the_finished();
    }

    /// A length within which lies all that has arrived in a sink, if only this side's own calls write it.
    pub(in crate::tag) fn arrived_in_private(&self, id: u64) -> Option<usize> {
        let incoming = self.transfers.incoming.get(&id).filter(|it| it.loans.are_back())?;
        Some(match &incoming.awaited {
            _ if incoming.was_halved => incoming.len,
            Some(rest) => rest.start,
            None => incoming.pull.start,
        })
    }

    /// Acts on a `TAG_DATA` record.
    pub(super) fn streamed(&mut self, id: u64, offset: usize, bytes: Racy<'_>) -> Result<()> {
        self.fill(id, offset, bytes.len(), |iov, bypasses_cache| {
            iov.write(offset, bytes, if bypasses_cache { RacyMut::stream_from } else { RacyMut::copy_from });
            bytes.len()
        })
    }

    /// The same, for as many of the next `len` bytes of a bulk record as `fill` writes.
    pub(super) fn land(
        &mut self,
        id: u64,
        offset: usize,
        len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> usize,
    ) -> Result<()> {
        self.fill(id, offset, len, |iov, _| {
            let place = iov.run_mut(offset..offset + len);
            fill(place).min(place.len())
        })
    }

    /// Bytes that are not awaited belong to a stream that this side has taken over.
    fn fill(
        &mut self,
        id: u64,
        offset: usize,
        len: usize,
        write: impl FnOnce(&crate::memory::Iov, bool) -> usize,
    ) -> Result<()> {
        let incoming = self.transfers.incoming.get_mut(&id);
        let Some(Incoming {
            request: Some(request),
            awaited: Some(rest),
            was_granted,
            bypasses_cache,
            len: all,
            ..
        }) = incoming
        else {
            return match incoming {
                Some(Incoming { request: None, .. } | Incoming { was_granted: false, .. }) => Err(UNASKED),
                _ => Ok(()),
            };
        };
        if offset.checked_add(len).is_none_or(|end| end > *all) || (offset != rest.start && !*was_granted) {
            return Err(UNASKED);
        }
        if offset <= rest.start {
            rest.start = rest.start.max(offset + write(&self.requests[*request].iov, *bypasses_cache));
            self.transfers.watch.moves += 1;
            if rest.start >= rest.end {
                self.sender_finished(id);
            }
        }
        Ok(())
    }

    /// Acts on a `PUT_DONE` record. It is late if this side has taken over.
    pub(super) fn put_done(&mut self, id: u64) {
        self.transfers.watch.moves += 1;
        if self.transfers.incoming.get(&id).is_some_and(|incoming| incoming.loans.has_grant()) {
            self.sender_finished(id);
        }
    }

    fn sender_finished(&mut self, id: u64) {
        let is_pulling = self.with_incoming(id, |this, incoming, _| {
            incoming.awaited = None;
            this.end_grant(&mut incoming.loans);
            incoming.grant.is_some() && !incoming.pull.is_empty()
        });
        if is_pulling == Some(false) {
            self.advance(id);
        }
    }

    /// Pulls, for one turn of the endpoint.
    pub(super) fn pull(&mut self) -> Result<()> {
        let mut pulled = 0;
        while pulled < TURN / 4
            && let Some(&id) = self.transfers.pulling.front()
        {
            let outcome = self.with_incoming(id, Self::pull_piece).unwrap_or(Err(Error::StaleEp));
            if outcome == Err(Error::WouldBlock) {
                return Err(Error::WouldBlock);
            }
            self.transfers.pulling.pop_front();
            pulled += outcome.map_or(0, |(len, _)| len);
            if !matches!(outcome, Ok((_, false))) {
                self.pulled(id, outcome.map(drop));
            }
        }
        Ok(())
    }

    fn pull_piece(&mut self, incoming: &mut Incoming, request: Index) -> Result<(usize, bool)> {
        if incoming.source.is_none() {
            let (grant, len) = (incoming.grant.ok_or(Error::Denied)?, incoming.len as u64);
            let Reach::Window(window) = self.link.attach(self.ep, grant, len, false)? else {
                return Err(Error::Denied);
            };
            incoming.source = Some(window);
        }
        let (Range { start, end }, source) =
            (incoming.pull.clone(), incoming.source.as_deref().ok_or(Error::Denied)?);
        let piece = start..end.min(start + if self.is_network { DEVICE_PIECE } else { TURN });
        let started = self.transfer(&mut incoming.loans, request, piece, (source, start), Direction::Get);
        started.inspect(|&(len, _)| incoming.in_link = len)
    }

    /// Acts on the end of a piece. If the kernel or the device refuses, the rest is streamed.
    pub(super) fn pulled(&mut self, id: u64, result: Result<()>) {
        let Some(incoming) = self.transfers.incoming.get_mut(&id) else { return };
        match (result, std::mem::take(&mut incoming.in_link)) {
            (Ok(()), len) => incoming.pull.start += len,
            (Err(_), _) => incoming.grant = None,
        }
        self.advance(id);
    }

    fn activity(&self) -> [u64; 2] {
        [
            self.transfers.watch.moves,
            self.link.shared_words(self.ep).map_or(0, |[ours, _]| Lease(ours).activity()),
        ]
    }

    fn watch(&mut self, id: u64) {
        if self.transfers.watch.patience_ends.is_none() {
            self.transfers.watch.seen = self.activity();
            self.transfers.watch.patience_ends = Some(Instant::now() + PATIENCE);
        }
        self.transfers.watch.awaited.push_back(id);
    }

    fn stop_watching_the_finished(&mut self) {
        let (watch, incoming) = (&mut self.transfers.watch, &self.transfers.incoming);
        while watch
            .awaited
            .front()
            .is_some_and(|id| !incoming.get(id).is_some_and(Incoming::can_be_taken_over))
        {
            watch.awaited.pop_front();
        }
        watch.patience_ends.take_if(|_| watch.awaited.is_empty());
    }

    pub(super) fn take_over_if_stalled(&mut self, now: Instant) {
        if self.transfers.watch.patience_ends.is_none_or(|end| now < end) {
            return;
        }
        let activity = self.activity();
        let watch = &mut self.transfers.watch;
        watch.patience_ends = Some(Instant::now() + PATIENCE);
        let has_stalled =
            std::mem::replace(&mut watch.seen, activity) == activity && self.transfers.pulling.is_empty();
        if has_stalled && self.link.shared_words(self.ep).is_none_or(|[ours, _]| Lease(ours).revoke()) {
            for id in std::mem::take(&mut self.transfers.watch.awaited) {
                self.take_over(id);
            }
        }
        self.stop_watching_the_finished();
    }

    fn take_over(&mut self, id: u64) {
        let has_changed = self.with_incoming(id, |this, incoming, _| {
            let Some(rest) = incoming.awaited.clone() else { return false };
            let had_lease = incoming.loans.has_grant();
            this.end_grant(&mut incoming.loans);
            if incoming.grant.is_some() {
                (incoming.pull, incoming.awaited) = (rest, None);
                this.say(wire::CLEAR, &[id, 0, 0]);
            } else if had_lease {
                // This side cannot pull, and the sender can no longer put.
                this.ask_for_stream(id, incoming, rest);
            }
            incoming.grant.is_some()
        });
        if has_changed == Some(true) {
            self.advance(id);
        }
    }
}
