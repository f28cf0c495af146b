//! Acts on the records that arrive.

use std::fmt;
use std::sync::Arc;

use ucs::racy::Racy;

use super::endpoint::{Op, Owed};
use super::wire::{self, Answer};
use super::{Core, Sender};
use crate::transport::{Block, Keeper, Link, MAX_PENDING};
use crate::{Completion, Ep, Error, Event, Message, Result, Rights};

/// The closure given to [`Iface::progress`](crate::Iface::progress).
pub trait Handler<L: Link>: FnMut(&mut Sender<'_, L>, Event<'_>) {}

impl<L: Link, F: FnMut(&mut Sender<'_, L>, Event<'_>)> Handler<L> for F {}

/// The engine during one `progress`, as its [`Driver`](crate::transport::Driver) sees it.
pub struct Host<'a, L: Link, H> {
    /// The endpoints.
    pub core: &'a mut Core<L>,
    pub(super) keeper: &'a Keeper,
    pub(super) on: H,
}

impl<L: Link, H: Handler<L>> Host<'_, L, H> {
    /// Acts on a record that the core [accepts](Core::accepts). The handler may run and panic, so count the
    /// record as consumed first.
    #[inline(always)]
    pub fn deliver(&mut self, ep: Ep, tag: u16, record: Racy<'_>) {
        match u8::try_from(tag) {
            Ok(id) if record.len() <= L::MAX_MESSAGE => {
                self.emit(Event::Message(Message::new(ep, id, self.keeper.payload(record))));
            }
            _ => self.control(ep, tag, record),
        }
    }

    #[inline(never)]
    fn control(&mut self, ep: Ep, tag: u16, record: Racy<'_>) {
        if self.core.is_leaving {
            return;
        }
        let completion = match tag {
            wire::REPLY => self.core.reply(ep, record, self.keeper),
            _ => self.core.request(ep, tag, record).map(|()| None),
        };
        match completion {
            Ok(Some(completion)) => self.emit(Event::Completed(completion)),
            Ok(None) => {}
            Err(error) => self.core.end(ep, Err(error)),
        }
    }

    #[inline(always)]
    pub(super) fn emit(&mut self, event: Event<'_>) {
        (self.on)(&mut Sender { core: self.core, keeper: self.keeper }, event);
    }
}

impl<L: Link, H> fmt::Debug for Host<'_, L, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}

impl<L: Link> Core<L> {
    /// Acts on any record but a reply. An error is the peer's fault, and ends the endpoint.
    fn request(&mut self, ep: Ep, tag: u16, record: Racy<'_>) -> Result<()> {
        match tag {
            wire::PUT | wire::PUT_PART | wire::PUT_LAST => {
                let ([region, offset], bytes) = wire::parse(record)?;
                let block = self.region(region, Rights::Write);
                let result =
                    block.and_then(|block| Ok(block.writable(offset, bytes.len())?.copy_from(bytes) as u64));
                match tag {
                    wire::PUT => self.keep_failure(ep, result),
                    wire::PUT_LAST => self.answer(ep, Owed::Reply(result.into())),
                    _ => Ok(()),
                }
            }
            wire::ATOMIC | wire::FETCH => {
                let ([region, offset, operation, value, expected], _) = wire::parse(record)?;
                let atomic = wire::decode_atomic(operation, value, expected)?;
                let block = self.region(region, Rights::ReadWrite);
                let result = block.and_then(|block| atomic.apply(block.writable(offset, atomic.width())?));
                if tag == wire::FETCH {
                    self.answer(ep, Owed::Reply(result.into()))
                } else {
                    self.keep_failure(ep, result)
                }
            }
            wire::GET => {
                let ([region, offset, len], _) = wire::parse(record)?;
                let len = usize::try_from(len).unwrap_or(usize::MAX);
                let data = self.region(region, Rights::Read).and_then(|block| {
                    block.readable(offset, len)?;
                    Ok(Owed::Data { block, offset, len })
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
            _ => Err(Error::Protocol("a record is too long, or of an unknown kind")),
        }
    }

    pub(super) fn region(&mut self, region: u64, needs: Rights) -> Result<Arc<Block>> {
        let block = self.regions.find(region)?;
        if block.rights().allow(needs) { Ok(block) } else { Err(Error::Denied) }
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
        Ok(self.finish(ep, op, result).map(|done| Completion { payload, value, ..done }))
    }

    /// The completion that the end of `op` is due, if one is.
    pub(super) fn finish(&mut self, ep: Ep, op: Op, result: Result<()>) -> Option<Completion<'static>> {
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
