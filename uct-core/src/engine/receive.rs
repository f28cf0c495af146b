//! Acts on the records that arrive.

use std::sync::Arc;

use arrayvec::ArrayVec;
use ucs::racy::{Racy, RacyMut};

use super::bulk::scatter;
use super::endpoint::{Due, Op, Owed};
use super::list::Ranges;
use super::wire::{self, Answer};
use super::{Core, Host};
use crate::payload::Keeper;
use crate::transport::{Block, MAX_BULK_PARTS, MAX_PENDING};
use crate::{Completion, Ep, Error, Event, Result, Rights};

impl Host<'_> {
    /// Returns whether to go on with the next record.
    #[inline(never)]
    pub(super) fn control(&mut self, ep: Ep, kind: u16, record: Racy<'_>) -> bool {
        if let Some(of) = self.core.rail_of(ep) {
            self.receive_on_rail(of, kind, record);
            return true;
        }
        if self.core.is_leaving {
            return true;
        }
        let completion = match kind {
            wire::STREAM => match self.core.receive_stream(ep, record) {
                Ok(goes_on) => return goes_on,
                Err(error) => Err(error),
            },
            wire::REPLY => self.core.reply(ep, record, self.keeper),
            _ => self.core.request(ep, kind, record).map(|()| None),
        };
        match completion {
            Ok(Some(completion)) => self.complete(completion),
            // Messages may follow at once, and must not come before the event.
            Ok(None) if kind == wire::ACCEPTED && self.core.take_due(ep, Due::CONNECTED) => {
                self.emit(Event::Connected(ep))
            }
            Ok(None) => {}
            Err(error) => self.core.end(ep, Err(error)),
        }
        true
    }
}

impl Core {
    /// Acts on any record but a reply. An error is the peer's fault, and ends the endpoint.
    fn request(&mut self, ep: Ep, kind: u16, record: Racy<'_>) -> Result<()> {
        match kind {
            wire::PUT => {
                let ([region, offset], bytes) = wire::parse(record)?;
                let result = self.region(region, Rights::Write).and_then(|block| {
                    Ok(block.writable(block.own_offset(offset), bytes.len())?.copy_from(bytes) as u64)
                });
                self.keep_failure(ep, result)
            }
            wire::PUT_PART | wire::PUT_LAST => {
                let ([region, offset], mut bytes) = wire::parse(record)?;
                let len = bytes.len();
                self.put_piece(ep, region, offset, len, |places| {
                    bytes = bytes.split_at(scatter(bytes, places)).map_or(bytes, |(_, rest)| rest);
                    true
                })?;
                if kind == wire::PUT_PART {
                    return Ok(());
                }
                let endpoint = self.endpoint(ep)?;
                endpoint.their_list = Ranges::default();
                let answer = endpoint.part_failure.take().map_or(Answer::Done(len as u64), Answer::Failed);
                self.answer(ep, Owed::Reply(answer))
            }
            wire::LIST => self.endpoint(ep)?.receive_list(record),
            wire::ATOMIC | wire::FETCH => {
                let ([region, offset, operation, value, expected], _) = wire::parse(record)?;
                let atomic = wire::decode_atomic(operation, value, expected)?;
                let block = self.region(region, Rights::ReadWrite);
                let result = block.and_then(|block| {
                    atomic.apply(block.writable(block.own_offset(offset), atomic.width())?)
                });
                if kind == wire::FETCH {
                    self.answer(ep, Owed::Reply(result.into()))
                } else {
                    self.keep_failure(ep, result)
                }
            }
            wire::GET => {
                let ([region, offset, len], _) = wire::parse(record)?;
                let len = usize::try_from(len).unwrap_or(usize::MAX);
                let list = std::mem::take(&mut self.endpoint(ep)?.their_list);
                let data = self.region(region, Rights::Read).and_then(|block| {
                    list.check(offset, len)?;
                    list.pieces(offset, len)
                        .try_for_each(|(at, len)| block.readable(block.own_offset(at), len).map(drop))?;
                    Ok(Owed::Data { block, offset, len, list })
                });
                self.answer(ep, data.unwrap_or_else(|error| Owed::Reply(Answer::Failed(error))))
            }
            wire::SYNC => {
                let failure = self.endpoint(ep)?.their_failure.take();
                self.answer(ep, Owed::Reply(failure.map_or(Answer::Done(0), Answer::Failed)))
            }
            wire::IMPORT => {
                let answer = self.lend(ep, wire::parse::<1>(record)?.0[0]);
                self.answer(ep, answer)
            }
            wire::RELEASE => wire::parse(record).map(|([region], _)| self.released(ep, region)),
            wire::REVOKE => wire::parse(record).map(|([region], _)| self.revoked(ep, region)),
            wire::DATA => {
                let endpoint = self.endpoint(ep)?;
                match endpoint.pending.front_mut() {
                    Some(Op::Get { sink, .. }) if endpoint.sent > 0 && record.len() <= sink.left() => {
                        sink.fill(record)
                    }
                    _ => return Err(Error::Protocol("it sent data that was not asked for")),
                }
                Ok(())
            }
            wire::CLOSE => {
                let endpoint = self.endpoint(ep)?;
                endpoint.closing.received = true;
                endpoint.begin_closing();
                self.pump(ep);
                Ok(())
            }
            wire::ACCEPTED if self.endpoint(ep)?.awaits_acceptance => {
                self.update(ep, |endpoint| endpoint.come_up());
                self.switchboard.came_up(ep);
                Ok(())
            }
            wire::STREAM_END => self.receive_stream_end(ep),
            wire::STREAM_CREDIT => self.receive_stream_credit(ep, wire::parse::<1>(record)?.0[0]),
            wire::OFFER..=wire::CREDIT => self.receive_tagged(ep, kind, record),
            _ => Err(Error::Protocol("a record is too long, or of an unknown kind")),
        }
    }

    fn region(&mut self, region: u64, needs: Rights) -> Result<Arc<Block>> {
        let block = self.regions.find(region)?;
        if block.rights().allow(needs) { Ok(block) } else { Err(Error::Denied) }
    }

    /// Hands `write` the places of a piece of a put, some at a time, for as long as it returns true. A failure is kept for the last piece, which
    /// is answered.
    pub(super) fn put_piece(
        &mut self,
        ep: Ep,
        region: u64,
        offset: u64,
        len: usize,
        mut write: impl FnMut(&[RacyMut<'_>]) -> bool,
    ) -> Result<()> {
        let (block, endpoint) = (self.region(region, Rights::Write), self.endpoint(ep)?);
        let result = endpoint.their_list.check(offset, len).and(block).and_then(|block| {
            let mut pieces = endpoint.their_list.pieces(offset, len);
            loop {
                let mut places = ArrayVec::<_, MAX_BULK_PARTS>::new();
                for (at, len) in pieces.by_ref().take(MAX_BULK_PARTS) {
                    places.push(block.writable(block.own_offset(at), len)?);
                }
                if places.is_empty() || !write(&places) {
                    return Ok(());
                }
            }
        });
        endpoint.part_failure = endpoint.part_failure.or(result.err());
        Ok(())
    }

    fn keep_failure(&mut self, ep: Ep, result: Result<u64>) -> Result<()> {
        if let Err(error) = result {
            self.endpoint(ep)?.their_failure.get_or_insert(error);
        }
        Ok(())
    }

    /// Answers wait in a queue, so that receiving never waits for room to send.
    fn answer(&mut self, ep: Ep, answer: Owed) -> Result<()> {
        let endpoint = self.endpoint(ep)?;
        if endpoint.unanswered == MAX_PENDING {
            return Err(Error::Protocol("it has too many requests open"));
        }
        endpoint.unanswered += 1;
        endpoint.owed.push_back(answer);
        self.pump(ep);
        Ok(())
    }

    /// Finishes the oldest pending operation. After an error it is still pending, and fails with the endpoint.
    fn reply<'a>(&mut self, ep: Ep, record: Racy<'a>, keeper: &'a Keeper) -> Result<Option<Completion<'a>>> {
        const UNFIT: Error = Error::Protocol("a reply does not fit its request");
        let (words, bytes) = wire::parse(record)?;
        let answer = Answer::decode(words)?;
        let endpoint = self.endpoint(ep)?;
        let result = match (endpoint.pending.front_mut().filter(|_| endpoint.sent > 0).ok_or(UNFIT)?, answer)
        {
            (&mut Op::Import { region }, _) => self.imported(ep, region, answer, bytes).map(Ok)?,
            (_, Answer::Granted(_) | Answer::Failed(Error::WouldBlock)) => return Err(UNFIT),
            (_, Answer::Failed(error)) => Err(error),
            (Op::Get { sink, .. }, _) if bytes.len() != sink.left() => return Err(UNFIT),
            (Op::GetPayload { len, .. }, _) if bytes.len() != *len => return Err(UNFIT),
            (Op::Get { sink, .. }, _) => {
                sink.fill(bytes);
                Ok(())
            }
            _ => Ok(()),
        };
        let endpoint = self.endpoint(ep)?;
        let op = endpoint.pending.pop_front().ok_or(UNFIT)?;
        endpoint.sent -= 1;
        endpoint.lift_fence();
        if matches!(op, Op::Import { .. }) {
            endpoint.unblock();
        }
        self.update(ep, |_| {});
        let payload = (result.is_ok() && matches!(op, Op::GetPayload { .. })).then(|| keeper.payload(bytes));
        let value = (result.is_ok() && matches!(op, Op::Fetch { .. })).then_some(words[1]);
        Ok(self.finish_op(ep, op, result).map(|done| Completion { payload, value, ..done }))
    }

    /// The completion that the end of `op` is due, if one is.
    pub(super) fn finish_op(&mut self, ep: Ep, op: Op, result: Result<()>) -> Option<Completion<'static>> {
        match op {
            Op::Put { token, source: local, .. } | Op::Get { token, sink: local, .. } => {
                Some(Completion { local: Some(local.finish()), ..Completion::new(token, result) })
            }
            Op::GetPayload { token, .. } | Op::Fetch { token, .. } => Some(Completion::new(token, result)),
            Op::Sync(waiter) => self.synced(ep, waiter, result),
            Op::Import { .. } => None,
        }
    }
}
