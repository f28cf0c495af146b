//! What the engine keeps for each stream, and its records. A stream is made when either side first uses it.

use std::task::Waker;

use foldhash::HashMap;
use ucs::racy::Racy;

use super::direct::Direct;
use super::unread::Unread;
use crate::engine::endpoint::{Gate, Owed};
use crate::engine::wire;
use crate::tag::eager_cost;
use crate::transport::Core;
use crate::{Ep, Error, Result};

/// The most bytes that are written and not known to be read. Both sides rely on it, so it is part of the wire format.
const WINDOW: usize = 2 << 20;
/// A record of this length is worth leaving in its transport for the next read.
const BULK: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Streams {
    by_ep: HashMap<Ep, State>,
    pub(super) direct: Option<Direct>,
}

#[derive(Default)]
struct State {
    /// How much of the window our writes have taken.
    in_flight: usize,
    is_shut: bool,
    unread: Unread,
    /// How much has been read since the peer was last told.
    untold: usize,
    /// What a read gives after the last byte, once that is known, and whether one has.
    end: Option<Result<()>>,
    is_end_read: bool,
    waker: Option<Waker>,
    /// Its part of the budget, once it has outlived its endpoint.
    charged: usize,
}

impl Core {
    pub(crate) fn write_stream(&mut self, ep: Ep, bytes: &[u8]) -> Result<usize> {
        let endpoint = self.endpoint(ep)?;
        endpoint.pass(Gate::QUEUE)?;
        let (piece, stream) = (endpoint.max_message / 2, self.streams.by_ep.entry(ep).or_default());
        if stream.is_shut {
            return Err(Error::Closed);
        }
        let allowed = bytes.len().min(WINDOW - stream.in_flight);
        if allowed == 0 && !bytes.is_empty() {
            return Err(self.endpoint(ep)?.block());
        }
        let mut written = 0;
        for part in bytes[..allowed].chunks(piece) {
            match self.send(ep, wire::STREAM, &[], part.len(), |packer| packer.push(part)) {
                Ok(()) => written += part.len(),
                Err(error) if written == 0 => return Err(error),
                Err(_) => break,
            }
        }
        self.streams.by_ep.entry(ep).and_modify(|stream| stream.in_flight += written);
        Ok(written)
    }

    pub(crate) fn shut_stream(&mut self, ep: Ep) -> Result<()> {
        match self.endpoint(ep)?.pass(Gate::CONNECTING) {
            // That says as much.
            Err(Error::Closed) => return Ok(()),
            passed => passed?,
        }
        if !std::mem::replace(&mut self.streams.by_ep.entry(ep).or_default().is_shut, true) {
            self.owe(ep, Owed::StreamEnd);
        }
        Ok(())
    }

    pub(super) fn flush_stream(&mut self, ep: Ep) -> Result<()> {
        let is_held_back = self.link_of(ep).is_some_and(|link| link.holds_back(ep));
        let owes_end =
            self.endpoints.get(ep).is_some_and(|it| it.owed.iter().any(|it| matches!(it, Owed::StreamEnd)));
        if is_held_back || owes_end { Err(self.link_refused(ep, Error::WouldBlock)) } else { Ok(()) }
    }

    pub(crate) fn take_unread(&mut self, ep: Ep, sink: &mut [u8]) -> Result<usize> {
        self.check_process()?;
        let is_gone = self.endpoints.get(ep).is_none();
        match self.streams.by_ep.get_mut(&ep) {
            _ if sink.is_empty() => Ok(0),
            Some(stream) if stream.unread.len() > 0 => {
                let len = stream.unread.pop(sink);
                if is_gone {
                    stream.charged -= len;
                    self.refund(ep, len);
                } else {
                    self.note_read(ep, len);
                }
                Ok(len)
            }
            Some(&mut State { end: Some(end), ref mut is_end_read, .. }) => {
                *is_end_read = true;
                if is_gone {
                    self.discard_stream(ep);
                }
                end.map(|()| 0)
            }
            _ => Err(if is_gone { Error::StaleEp } else { Error::WouldBlock }),
        }
    }

    pub(super) fn is_stream_readable(&self, ep: Ep) -> bool {
        self.streams.direct.as_ref().is_some_and(Direct::has_bytes)
            || self.endpoints.get(ep).is_none()
            || self.streams.by_ep.get(&ep).is_some_and(|stream| stream.end.is_some())
    }

    pub(super) fn watch_stream(&mut self, ep: Ep, waker: Waker) {
        if self.endpoints.get(ep).is_some() {
            self.streams.by_ep.entry(ep).or_default().waker = Some(waker);
        }
    }

    fn note_read(&mut self, ep: Ep, len: usize) {
        let Some(stream) = self.streams.by_ep.get_mut(&ep) else { return };
        stream.untold += len;
        if stream.untold >= WINDOW / 4 {
            let credit = Owed::StreamCredit(std::mem::take(&mut stream.untold));
            self.owe(ep, credit);
        }
    }

    /// Acts on a `STREAM` record, and returns whether to go on with the next.
    pub(crate) fn receive_stream(&mut self, ep: Ep, bytes: Racy<'_>) -> Result<bool> {
        let stream = self.streams.by_ep.entry(ep).or_default();
        if stream.end.is_some() || stream.unread.len() + stream.untold + bytes.len() > WINDOW {
            return Err(Error::Protocol("it wrote past the window or the end of its stream"));
        }
        // A read has a sink here only if nothing was unread, and then until that is full.
        let (copied, goes_on) =
            self.streams.direct.as_mut().map_or((0, bytes.len() < BULK), |it| it.fill(ep, bytes));
        if let Some((_, rest)) = bytes.split_at(copied).filter(|(_, rest)| !rest.is_empty()) {
            stream.unread.push(rest);
            stream.waker.iter().for_each(Waker::wake_by_ref);
        }
        self.note_read(ep, copied);
        Ok(goes_on)
    }

    pub(crate) fn receive_stream_end(&mut self, ep: Ep) -> Result<()> {
        let stream = self.streams.by_ep.entry(ep).or_default();
        stream.end = Some(Ok(()));
        stream.waker.iter().for_each(Waker::wake_by_ref);
        Ok(())
    }

    pub(crate) fn receive_stream_credit(&mut self, ep: Ep, read: u64) -> Result<()> {
        let stream = self.streams.by_ep.entry(ep).or_default();
        let in_flight = usize::try_from(read).ok().and_then(|read| stream.in_flight.checked_sub(read));
        stream.in_flight = in_flight.ok_or(Error::Protocol("it read more than was written"))?;
        self.update(ep, |endpoint| endpoint.unblock());
        Ok(())
    }

    /// For an endpoint that has been removed. What a read has yet to learn stays, and counts against the budget.
    pub(crate) fn end_stream(&mut self, ep: Ep, outcome: Result<()>) {
        let Some(mut stream) = self.streams.by_ep.remove(&ep) else { return };
        if stream.unread.len() > 0 || (stream.end.is_some() && !stream.is_end_read) {
            stream.end.get_or_insert(outcome);
            (stream.charged, stream.waker) = (eager_cost(stream.unread.len()), None);
            self.charge(ep, stream.charged);
            self.streams.by_ep.insert(ep, stream);
        }
    }

    /// Whether an endpoint that has ended has left anything for a read.
    pub(crate) fn has_stream(&self, ep: Ep) -> bool {
        self.streams.by_ep.contains_key(&ep)
    }

    /// Frees that.
    pub(crate) fn discard_stream(&mut self, ep: Ep) {
        if self.endpoints.get(ep).is_none()
            && let Some(stream) = self.streams.by_ep.remove(&ep)
        {
            self.refund(ep, stream.charged);
        }
    }
}
