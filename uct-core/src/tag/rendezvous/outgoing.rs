//! The sender's side of a rendezvous.

use std::ops::Range;

use ucs::racy::RacyMut;

use super::lease::Lease;
use super::loans::Loans;
use super::{Rendezvous, TURN, UNASKED};
use crate::engine::wire;
use crate::request::{Index, Stage};
use crate::transport::{Direction, Grant, Reach, Window};
use crate::{Error, Features, Result, Rights};

/// Below this length a grant costs more than it can save.
const GRANT_FROM: usize = 4 << 10;
/// A stream has about this many pieces, so that the peer copies one out while the next is copied in.
const PIECES: usize = 8;
const PIECE: Range<usize> = 8 << 10..32 << 10;
/// The bytes that one turn of an endpoint sends.
const BURST: usize = 512 << 10;

pub(super) struct Outgoing {
    pub(super) request: Index,
    pub(super) loans: Loans,
    /// What is still to be moved, once the receiver has said.
    range: Option<Range<usize>>,
    /// Where to put that. Without it, it is streamed.
    sink: Option<Sink>,
    /// The receiver wants a stream written with stores that bypass the cache.
    bypasses_cache: bool,
    /// It is in `Transfers::sending`.
    is_listed: bool,
}

struct Sink {
    window: Box<dyn Window>,
    /// The offset in the message at which the window starts.
    start: usize,
    epoch: u32,
}

impl Rendezvous<'_> {
    /// Offers the message of a send.
    pub(in crate::tag) fn offer(&mut self, request: Index) -> Result<()> {
        self.transfers.last_id += 1;
        let (id, entry) = (self.transfers.last_id, &mut self.requests[request]);
        (entry.stage, entry.transfer) = (Stage::Moving, id);
        let (envelope, mut loans) = (entry.envelope, Loans::default());
        let abort = crate::request::AbortOnUnwind;
        let is_worth_it =
            envelope.len >= GRANT_FROM && self.attributes.features.contains(Features::ONE_SIDED_RMA);
        let grant =
            is_worth_it.then(|| self.grant(&mut loans, request, 0..envelope.len, Rights::Read)).flatten();
        self.transfers.outgoing.insert(
            id,
            Outgoing { request, loans, range: None, sink: None, bypasses_cache: false, is_listed: false },
        );
        abort.disarm();
        let [first, second] = grant.unwrap_or_default();
        self.say(
            wire::OFFER,
            &[
                id,
                envelope.tag,
                envelope.len as u64,
                envelope.label.0 << 1 | u64::from(grant.is_some()),
                first,
                second,
            ],
        );
        self.send_records()
    }

    /// Asks the receiver to forget an offer, and returns whether that has ended the send.
    pub(in crate::tag) fn withdraw(&mut self, id: u64) -> bool {
        self.say(wire::WITHDRAW, &[id]);
        self.transfers.outgoing.get(&id).is_some_and(|outgoing| outgoing.loans.are_back())
            && self.transfers.outgoing.remove(&id).is_some()
    }

    /// Acts on a `CLEAR` record. One for an offer that is no more has crossed its withdrawal.
    pub(super) fn cleared(
        &mut self,
        id: u64,
        range: Range<usize>,
        lease: Option<(u32, Grant)>,
        bypasses_cache: bool,
    ) -> Result<()> {
        let Some(outgoing) = self.transfers.outgoing.get_mut(&id) else {
            return if id <= self.transfers.last_id { Ok(()) } else { Err(UNASKED) };
        };
        let is_granted = outgoing.loans.has_grant();
        if range.start > range.end || range.end > self.requests[outgoing.request].iov.len() {
            return Err(UNASKED);
        }
        (outgoing.sink, outgoing.bypasses_cache) = (None, bypasses_cache && lease.is_none());
        if let Some((epoch, grant)) = lease {
            self.link.shared_words(self.ep).filter(|_| is_granted).ok_or(UNASKED)?;
            if let Ok(Reach::Window(window)) = self.link.attach(self.ep, grant, range.len() as u64, true) {
                outgoing.sink = Some(Sink { window, start: range.start, epoch });
            }
        }
        // Without a grant, even an empty message has a last piece, by which both sides know that it has arrived.
        outgoing.range = Some(range).filter(|range| !(range.is_empty() && is_granted));
        if !std::mem::replace(&mut outgoing.is_listed, true) {
            self.transfers.sending.push_back(id);
        }
        Ok(())
    }

    /// Acts on a `DONE` record.
    pub(super) fn done(&mut self, id: u64, has_arrived: bool) -> Result<()> {
        self.transfers.outgoing.get(&id).filter(|outgoing| outgoing.loans.has_grant()).ok_or(UNASKED)?;
        self.end_outgoing(id, if has_arrived { Ok(()) } else { Err(Error::Cancelled) });
        Ok(())
    }

    fn end_outgoing(&mut self, id: u64, result: Result<()>) {
        if let Some(Outgoing { request, loans, .. }) = self.transfers.outgoing.remove(&id) {
            self.end(request, loans, result);
        }
    }

    pub(in crate::tag) fn is_sending(&self) -> bool {
        !self.transfers.sending.is_empty()
    }

    /// Streams and puts, for one turn of the endpoint.
    pub(in crate::tag) fn send_turn(&mut self) -> Result<()> {
        let mut sent = 0;
        while sent < BURST
            && let Some(&id) = self.transfers.sending.front()
        {
            let len = self.send_piece(id)?;
            (sent, self.transfers.sent_in_turn) = (sent + len.max(1), self.transfers.sent_in_turn + len);
            match self.transfers.outgoing.get_mut(&id) {
                Some(Outgoing { range: Some(_), .. }) if self.transfers.sent_in_turn < TURN => continue,
                Some(Outgoing { range: Some(_), .. }) => self.transfers.sending.push_back(id),
                Some(outgoing) => outgoing.is_listed = false,
                None => {}
            }
            self.transfers.sending.pop_front();
            self.transfers.sent_in_turn = 0;
        }
        self.send_records()
    }

    /// Returns its length.
    fn send_piece(&mut self, id: u64) -> Result<usize> {
        let Some(outgoing) = self.transfers.outgoing.get_mut(&id) else { return Ok(0) };
        let (Some(range), request) = (outgoing.range.clone(), outgoing.request) else { return Ok(0) };
        let bypasses_cache = outgoing.bypasses_cache;
        let (len, was_put) = match outgoing.sink.take() {
            Some(sink) => (self.put_piece(id, request, range.clone(), sink), true),
            None => (self.stream_piece(id, request, range.clone(), bypasses_cache)?, false),
        };
        let Some(outgoing) = self.transfers.outgoing.get_mut(&id).filter(|it| it.range.is_some()) else {
            return Ok(len);
        };
        outgoing.range = Some(range.start + len..range.end).filter(|rest| !rest.is_empty());
        match (&outgoing.range, was_put, outgoing.loans.has_grant()) {
            (None, true, _) => self.say(wire::PUT_DONE, &[id]),
            (None, false, false) => self.end_outgoing(id, Ok(())),
            _ => {}
        }
        Ok(len)
    }

    /// If the kernel refuses, the rest is streamed. If the receiver has taken its sink back, it pulls the rest.
    fn put_piece(&mut self, id: u64, request: Index, range: Range<usize>, sink: Sink) -> usize {
        let lease = |this: &Self, act: &dyn Fn(Lease<'_>) -> bool| {
            this.link.shared_words(this.ep).is_some_and(|[_, theirs]| act(Lease(theirs)))
        };
        let Some(mut outgoing) = self.transfers.outgoing.remove(&id) else { return 0 };
        let (abort, mut len) = (crate::request::AbortOnUnwind, 0);
        if lease(self, &|lease| lease.begin_put(sink.epoch)) {
            let (piece, offset) = (range.start..range.end.min(range.start + TURN), range.start - sink.start);
            let put =
                self.transfer(&mut outgoing.loans, request, piece, (&*sink.window, offset), Direction::Put);
            lease(self, &|lease| {
                lease.end_put();
                true
            });
            if let Ok((moved, true)) = put {
                (len, outgoing.sink) = (moved, Some(sink));
            }
        } else {
            outgoing.range = None;
        }
        self.transfers.outgoing.insert(id, outgoing);
        abort.disarm();
        len
    }

    fn stream_piece(
        &mut self,
        id: u64,
        request: Index,
        range: Range<usize>,
        bypasses_cache: bool,
    ) -> Result<usize> {
        let (iov, offset) = (&self.requests[request].iov, range.start as u64);
        let run = iov.run(range.start..range.end.min(range.start + self.link.max_bulk()));
        if run.len() > PIECE.start {
            return self.link.send_bulk(self.ep, wire::TAG_DATA, &[id, offset], &[run]).map(|()| run.len());
        }
        let piece = (iov.len() / PIECES).next_multiple_of(4096).clamp(PIECE.start, PIECE.end);
        let (len, head) =
            (range.len().min(piece).min(self.attributes.max_message), [id, offset, 0, 0, 0, 0, 0, 0]);
        let sent = self.link.send(self.ep, wire::TAG_DATA, wire::len(&head) + len, &mut |room| {
            wire::frame(room, &head, |rest| {
                iov.read_with(
                    range.start..range.start + len,
                    rest,
                    if bypasses_cache { RacyMut::stream_from } else { RacyMut::copy_from },
                );
                Ok(len)
            })
        });
        sent.map(|()| len)
    }
}
