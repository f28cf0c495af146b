//! Sends the requests and replies that an endpoint has queued, as room allows.

use ucs::racy::RacyMut;

use super::Core;
use super::endpoint::{Endpoint, Op, Owed};
use super::wire::{self, Answer};
use crate::transport::{InFlight, Link, pack_into};
use crate::{Ep, Error, Result};

/// Rounds in one call, so that a long transfer to a fast peer does not keep the thread to itself.
const ROUNDS: usize = 32;

impl<L: Link> Core<L> {
    /// Returns whether anything was sent.
    pub(super) fn pump(&mut self, ep: Ep) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(ep.0) else { return false };
        let mut rounds = 0;
        while rounds < ROUNDS && endpoint.outcome.is_none() && endpoint.has_unsent() {
            match endpoint.send_round(&mut self.link) {
                Ok(()) => rounds += 1,
                Err(Error::WouldBlock) => {
                    endpoint.stalled = true;
                    break;
                }
                Err(error) => endpoint.end(Err(error)),
            }
        }
        self.update(ep, |_| {});
        rounds > 0
    }
}

impl<C> Endpoint<C> {
    /// Sends a record of each kind that waits, so that neither direction starves the other.
    fn send_round<L: Link<Conn = C>>(&mut self, link: &mut L) -> Result<()> {
        let owes_close = self.owes_close();
        let Some(conn) = &mut self.conn else { return Ok(()) };
        let mut out = Out { link, conn };
        if let Some(owed) = self.owed.front_mut()
            && out.owed(owed)?
            && let Some(Owed::Reply(_) | Owed::Lent(..) | Owed::Data { .. }) = self.owed.pop_front()
        {
            self.unanswered -= 1;
        }
        match self.pending.get_mut(self.sent) {
            Some(op) => self.sent += usize::from(out.request(op)?),
            None if owes_close => self.closing.sent = out.words(wire::CLOSE, &[])?,
            None => {}
        }
        Ok(())
    }
}

/// Each call sends one record, and returns whether that was the last of its job.
struct Out<'a, L: Link> {
    link: &'a mut L,
    conn: &'a mut L::Conn,
}

impl<L: Link> Out<'_, L> {
    /// Long transfers go in pieces, which the peer copies out while the next is copied in.
    const PIECE: usize = L::MAX_MESSAGE / 2;

    fn request(&mut self, op: &mut Op) -> Result<bool> {
        match *op {
            Op::Put { region, ref mut offset, ref mut source, .. } => {
                if let Some(run) = source.next_run(L::MAX_BULK).filter(|run| run.len() > Self::PIECE) {
                    let len = run.len();
                    self.link.send_bulk(self.conn, wire::PUT_PART, &[region, *offset], run)?;
                    source.read(len, |_| {});
                    *offset += len as u64;
                    return Ok(false);
                }
                let len = source.left().min(Self::PIECE);
                let tag = if len == source.left() { wire::PUT_LAST } else { wire::PUT_PART };
                self.record(tag, &[region, *offset], len, |room| pack(source, len, room))?;
                *offset += len as u64;
                Ok(tag == wire::PUT_LAST)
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
            Owed::Data { block, .. } if block.is_retired() => {
                self.words(wire::REPLY, &Answer::Failed(Error::RegionGone).encode())
            }
            Owed::Data { block, offset, len } if *len <= L::MAX_MESSAGE => {
                let bytes = block.readable(*offset, *len)?;
                self.record(wire::REPLY, &Answer::Done(0).encode(), *len, |room| Ok(room.copy_from(bytes)))
            }
            Owed::Data { block, offset, len } => {
                let bytes = block.readable(*offset, Self::PIECE.max(L::MAX_BULK.min(*len)))?;
                if L::MAX_BULK > 0 {
                    self.link.send_bulk(self.conn, wire::DATA, &[], bytes)?;
                } else {
                    self.record(wire::DATA, &[], bytes.len(), |room| Ok(room.copy_from(bytes)))?;
                }
                (*offset, *len) = (*offset + bytes.len() as u64, *len - bytes.len());
                Ok(false)
            }
        }
    }

    fn words(&mut self, tag: u16, words: &[u64]) -> Result<bool> {
        self.record(tag, words, 0, |_| Ok(0))
    }

    fn record(
        &mut self,
        tag: u16,
        words: &[u64],
        len: usize,
        body: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<bool> {
        self.link.send(self.conn, tag, wire::len(words) + len, |room| wire::frame(room, words, body))?;
        Ok(true)
    }
}

fn pack(source: &mut InFlight, len: usize, room: RacyMut<'_>) -> Result<usize> {
    pack_into(room, |packer| source.read(len, |piece| packer.push_from(piece)))
}
