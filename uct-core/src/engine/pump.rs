//! Sends the requests and replies that an endpoint has queued, as room allows.

use arrayvec::ArrayVec;
use ucs::racy::RacyMut;

use super::Core;
use super::endpoint::{Endpoint, Op, Owed};
use super::list::Ranges;
use super::wire::{self, Answer};
use crate::packer::pack_into;
use crate::transport::{Block, InFlight, Link, MAX_BULK_PARTS, MAX_PENDING};
use crate::{Ep, Error, Result};

/// Rounds in one call, so that a long transfer to a fast peer does not keep the thread to itself.
const ROUNDS: usize = 32;

impl Core {
    pub(crate) fn pump(&mut self, ep: Ep) {
        let outcome = self.pump_operations(ep).and(self.pump_tagged(ep));
        self.update(ep, |endpoint| match outcome {
            Ok(()) => {}
            Err(Error::WouldBlock) => endpoint.stalled = true,
            Err(error) => endpoint.end(Err(error)),
        });
    }

    fn pump_operations(&mut self, ep: Ep) -> Result<()> {
        let Some(endpoint) = self.endpoints.get_mut(ep).filter(|it| it.outcome.is_none()) else {
            return Ok(());
        };
        for _ in 0..ROUNDS {
            if !endpoint.has_unsent() {
                break;
            }
            endpoint.send_round(ep, self.lanes.link(endpoint.lane))?;
        }
        Ok(())
    }
}

impl Endpoint {
    /// Sends a record of each kind that waits, so that neither direction starves the other.
    fn send_round(&mut self, ep: Ep, link: &mut dyn Link) -> Result<()> {
        let owes_close = self.owes_close();
        let mut out = Out { link, ep, max_message: self.max_message };
        if let Some(owed) = self.owed.front_mut()
            && out.owed(owed)?
            && let Some(Owed::Reply(_) | Owed::Lent(..) | Owed::Data { .. }) = self.owed.pop_front()
        {
            self.unanswered -= 1;
        }
        match self.pending.get_mut(self.sent) {
            Some(op) if self.sent < MAX_PENDING => self.sent += usize::from(out.request(op)?),
            None if owes_close => self.closing.sent = out.words(wire::CLOSE, &[])?,
            _ => {}
        }
        Ok(())
    }
}

/// Each call sends one record, and returns whether that was the last of its job.
struct Out<'a> {
    link: &'a mut dyn Link,
    ep: Ep,
    max_message: usize,
}

impl Out<'_> {
    /// Long transfers go in pieces, which the peer copies out while the next is copied in.
    fn piece(&self) -> usize {
        self.max_message / 2
    }

    fn request(&mut self, op: &mut Op) -> Result<bool> {
        if let Op::Put { list, .. } | Op::Get { list, .. } = op
            && list.send_next(self.piece(), |words| self.words(wire::LIST, words))?
        {
            return Ok(false);
        }
        match *op {
            Op::Put { region, ref mut offset, ref mut source, .. } => {
                if let Some(run) =
                    source.next_run(self.link.max_bulk()).filter(|run| run.len() > self.piece())
                {
                    let len = run.len();
                    self.link.send_bulk(self.ep, wire::PUT_PART, &[region, *offset], &[run])?;
                    source.read(len, |_| {});
                    *offset = offset.saturating_add(len as u64);
                    return Ok(false);
                }
                let len = source.left().min(self.piece());
                let kind = if len == source.left() { wire::PUT_LAST } else { wire::PUT_PART };
                self.record(kind, &[region, *offset], len, |room| pack(source, len, room))?;
                *offset = offset.saturating_add(len as u64);
                Ok(kind == wire::PUT_LAST)
            }
            Op::Get { region, offset, ref sink, .. } => {
                self.words(wire::GET, &[region, offset, sink.left() as u64])
            }
            Op::GetPayload { region, offset, len, .. } => {
                self.words(wire::GET, &[region, offset, len as u64])
            }
            Op::Fetch { request, .. } => self.words(wire::FETCH, &request),
            Op::Import { region } => self.words(wire::IMPORT, &[region]),
            Op::Sync(_) => self.words(wire::SYNC, &[]),
        }
    }

    fn owed(&mut self, owed: &mut Owed) -> Result<bool> {
        match owed {
            Owed::Reply(answer) => self.words(wire::REPLY, &answer.encode()),
            Owed::Lent(answer, terms) => {
                self.words(wire::REPLY, [answer.encode(), terms.encode()].as_flattened())
            }
            Owed::Release(region) => self.words(wire::RELEASE, &[*region]),
            Owed::Revoke(region) => self.words(wire::REVOKE, &[*region]),
            Owed::Accepted => self.words(wire::ACCEPTED, &[]),
            Owed::StreamCredit(len) => self.words(wire::STREAM_CREDIT, &[*len as u64]),
            Owed::StreamEnd => self.words(wire::STREAM_END, &[]),
            Owed::Data { block, .. } if block.is_retired() => {
                self.words(wire::REPLY, &Answer::Failed(Error::RegionGone).encode())
            }
            Owed::Data { block, offset, len, list } if *len <= self.max_message => {
                self.record(wire::REPLY, &Answer::Done(0).encode(), *len, |room| {
                    gather(block, list, *offset, *len, room)
                })
            }
            Owed::Data { block, offset, len, list } => {
                let sent = self.data(block, list, *offset, *len)?;
                (*offset, *len) = (*offset + sent as u64, *len - sent);
                Ok(false)
            }
        }
    }

    /// Sends the start of `len` bytes that a get has asked for, and returns how many that was.
    fn data(&mut self, block: &Block, list: &Ranges, offset: u64, len: usize) -> Result<usize> {
        let (max_bulk, piece) = (self.link.max_bulk(), self.piece());
        let mut parts = ArrayVec::<_, MAX_BULK_PARTS>::new();
        for (at, len) in list.pieces(offset, len.min(max_bulk)).take(MAX_BULK_PARTS) {
            parts.push(block.readable(block.own_offset(at), len)?);
        }
        match parts.iter().map(|part| part.len()).sum() {
            bulk if bulk >= piece => self.link.send_bulk(self.ep, wire::DATA, &[], &parts).map(|()| bulk),
            _ => self
                .record(wire::DATA, &[], piece, |room| gather(block, list, offset, piece, room))
                .map(|_| piece),
        }
    }

    fn words(&mut self, kind: u16, words: &[u64]) -> Result<bool> {
        self.record(kind, words, 0, |_| Ok(0))
    }

    fn record(
        &mut self,
        kind: u16,
        words: &[u64],
        len: usize,
        mut body: impl FnMut(RacyMut<'_>) -> Result<usize>,
    ) -> Result<bool> {
        self.link
            .send(self.ep, kind, wire::len(words) + len, &mut |room| wire::frame(room, words, &mut body))?;
        Ok(true)
    }
}

fn pack(source: &mut InFlight, len: usize, room: RacyMut<'_>) -> Result<usize> {
    pack_into(room, |packer| source.read(len, |piece| packer.push_from(piece)))
}

/// Copies the `len` bytes at `offset` of a list.
fn gather(block: &Block, list: &Ranges, offset: u64, len: usize, room: RacyMut<'_>) -> Result<usize> {
    let mut result = Ok(());
    let packed = pack_into(room, |packer| {
        result = list.pieces(offset, len).try_for_each(|(at, len)| {
            block.readable(block.own_offset(at), len).map(|bytes| packer.push_from(bytes))
        });
    });
    result.and(packed)
}
