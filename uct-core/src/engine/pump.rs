//! Sends the requests and replies that an endpoint has queued, as room allows.

use ucs::racy::RacyMut;

use super::Core;
use super::endpoint::{Endpoint, Op, Owed};
use super::wire::{self, Answer};
use crate::packer::pack_into;
use crate::transport::{InFlight, Link, MAX_PENDING};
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
            endpoint.send_round(ep, &mut *self.lanes[endpoint.lane].link)?;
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
        match *op {
            Op::Put { region, ref mut offset, ref mut source, .. } => {
                if let Some(run) =
                    source.next_run(self.link.max_bulk()).filter(|run| run.len() > self.piece())
                {
                    let len = run.len();
                    self.link.send_bulk(self.ep, wire::PUT_PART, &[region, *offset], run)?;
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
            Owed::Data { block, .. } if block.is_retired() => {
                self.words(wire::REPLY, &Answer::Failed(Error::RegionGone).encode())
            }
            Owed::Data { block, offset, len } if *len <= self.max_message => {
                let bytes = block.readable(*offset, *len)?;
                self.record(wire::REPLY, &Answer::Done(0).encode(), *len, |room| Ok(room.copy_from(bytes)))
            }
            Owed::Data { block, offset, len } => {
                let bytes = block.readable(*offset, self.piece().max(self.link.max_bulk().min(*len)))?;
                if self.link.max_bulk() > 0 {
                    self.link.send_bulk(self.ep, wire::DATA, &[], bytes)?;
                } else {
                    self.record(wire::DATA, &[], bytes.len(), |room| Ok(room.copy_from(bytes)))?;
                }
                (*offset, *len) = (*offset + bytes.len() as u64, *len - bytes.len());
                Ok(false)
            }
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
