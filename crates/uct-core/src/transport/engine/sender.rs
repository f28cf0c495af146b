//! The data path: each call checks, and then copies in place or hands a record to the link.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{Ordering::Acquire, fence};

use ucs::racy::{Memory, Racy, RacyMut};

use super::endpoint::Gate;
use super::imports::Route;
use super::{Core, wire};
use crate::memory::{readable, writable};
use crate::transport::{Direction, InFlight, Keeper, Link, pack_into};
use crate::{
    Atomic, Attributes, Domain, Ep, Error, Local, Packer, Payload, Posted, Refused, Result, Rkey, Status,
    Token, Tx,
};

/// What a handler of an [`Engine`](super::Engine) sends with.
pub struct Sender<'a, L: Link> {
    pub(super) core: &'a mut Core<L>,
    pub(super) keeper: &'a Keeper,
}

impl<L: Link> Sender<'_, L> {
    /// The same sender for a shorter time, so that it can be held by value beside others.
    #[inline(always)]
    #[doc(hidden)] // For sibling crates, and no part of the API.
    pub fn reborrow(&mut self) -> Sender<'_, L> {
        Sender { core: self.core, keeper: self.keeper }
    }
}

impl<L: Link> Tx for Sender<'_, L> {
    #[inline]
    fn attributes(&self) -> &Attributes {
        &self.core.attributes
    }

    fn domain(&self) -> &Arc<dyn Domain> {
        &self.core.domain
    }

    #[inline(always)]
    fn am_bcopy(&mut self, ep: Ep, id: u8, max_len: usize, pack: impl FnOnce(&mut Packer<'_>)) -> Result<()> {
        self.core.send(ep, id.into(), &[], max_len, pack)
    }

    #[inline]
    fn am_zcopy(
        &mut self,
        ep: Ep,
        id: u8,
        header: &[u8],
        body: Local,
        _token: Token,
    ) -> Result<Posted, Refused> {
        let mut body = InFlight::new(body, false, self.core.attributes.max_spans)?;
        let len = body.left();
        let sent = self.am_bcopy(ep, id, header.len().saturating_add(len), |packer| {
            packer.push(header);
            body.read(len, |piece| packer.push_from(piece));
        });
        body.conclude(sent)
    }

    fn import(&mut self, ep: Ep, key: &[u8]) -> Result<Rkey> {
        self.core.import(ep, key)
    }

    fn release(&mut self, rkey: Rkey) -> Result<()> {
        self.core.release(rkey)
    }

    fn direct_pointer(&mut self, rkey: Rkey) -> Result<Option<NonNull<[u8]>>> {
        self.core.direct_pointer(rkey)
    }

    #[inline(always)]
    fn put_short(&mut self, rkey: Rkey, offset: u64, bytes: &[u8]) -> Result<()> {
        match self.core.mapped(rkey) {
            Some(memory) => {
                writable(memory, offset, bytes.len()).map(|to| _ = self.core.store(to, bytes.into()))
            }
            None => {
                self.core.put_copy(rkey.ep, rkey.id, offset, bytes.len(), move |packer| packer.push(bytes))
            }
        }
    }

    #[inline(always)]
    fn put_bcopy(
        &mut self,
        rkey: Rkey,
        offset: u64,
        max_len: usize,
        pack: impl FnOnce(&mut Packer<'_>),
    ) -> Result<()> {
        match self.core.mapped(rkey) {
            Some(memory) => pack_into(writable(memory, offset, max_len)?, pack).map(drop),
            None => self.core.put_copy(rkey.ep, rkey.id, offset, max_len, pack),
        }
    }

    #[inline]
    fn put_zcopy(&mut self, rkey: Rkey, offset: u64, source: Local, token: Token) -> Result<Posted, Refused> {
        let mut source = InFlight::new(source, false, self.core.attributes.max_spans)?;
        let len = source.left();
        let Some(memory) = self.core.mapped(rkey) else {
            return self.core.transfer((rkey.ep, rkey.id), offset, Direction::Put, source, token);
        };
        let copied = writable(memory, offset, len).map(|mut to| {
            source
                .read(len, |piece| to = to.split_at(self.core.store(to, piece)).map_or(to, |(_, rest)| rest));
        });
        source.conclude(copied)
    }

    #[inline(always)]
    fn get_bcopy(
        &mut self,
        rkey: Rkey,
        offset: u64,
        len: usize,
        token: Token,
        unpack: impl FnOnce(Payload<'_>),
    ) -> Result<Status> {
        let Some(memory) = self.core.mapped(rkey) else {
            return self.core.get_copy((rkey.ep, rkey.id), offset, len, token, self.keeper, unpack);
        };
        unpack(self.keeper.payload(readable(memory, offset, len)?));
        fence(Acquire);
        Ok(Status::Done)
    }

    #[inline]
    fn get_zcopy(&mut self, rkey: Rkey, offset: u64, sink: Local, token: Token) -> Result<Posted, Refused> {
        let mut sink = InFlight::new(sink, true, self.core.attributes.max_spans)?;
        let Some(memory) = self.core.mapped(rkey) else {
            return self.core.transfer((rkey.ep, rkey.id), offset, Direction::Get, sink, token);
        };
        let copied = readable(memory, offset, sink.left()).map(|bytes| sink.fill(bytes));
        fence(Acquire);
        sink.conclude(copied)
    }

    #[inline(always)]
    fn atomic(&mut self, rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<()> {
        let op = op.into();
        let Some(memory) = self.core.mapped(rkey) else {
            return self.core.apply(rkey.ep, rkey.id, offset, op, None).map(drop);
        };
        op.apply(writable(memory, offset, op.width())?).map(drop)
    }

    #[inline(always)]
    fn atomic_fetch(
        &mut self,
        rkey: Rkey,
        offset: u64,
        op: impl Into<Atomic>,
        token: Token,
    ) -> Result<Option<u64>> {
        let op = op.into();
        let Some(memory) = self.core.mapped(rkey) else {
            return self.core.apply(rkey.ep, rkey.id, offset, op, Some(token));
        };
        op.apply(writable(memory, offset, op.width())?).map(Some)
    }

    fn flush(&mut self, ep: Ep, token: Token) -> Result<Status> {
        self.core.flush(ep, token)
    }

    fn flush_all(&mut self, token: Token) -> Result<Status> {
        self.core.flush_all(token)
    }

    fn fence(&mut self, ep: Ep) -> Result<()> {
        self.core.fence(ep)
    }

    fn fence_all(&mut self) -> Result<()> {
        self.core.fence_all()
    }

    fn pause(&mut self, ep: Ep) -> Result<()> {
        self.core.set_paused(ep, true)
    }

    fn resume(&mut self, ep: Ep) -> Result<()> {
        self.core.set_paused(ep, false)
    }

    fn close(&mut self, ep: Ep) -> Result<()> {
        self.core.close(ep)
    }

    fn abort(&mut self, ep: Ep) -> Result<()> {
        self.core.endpoint(ep)?;
        self.core.end(ep, Err(Error::Aborted));
        Ok(())
    }
}

impl<L: Link> Core<L> {
    /// Sends one record that is not answered: `header`, and then what `pack` writes.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        ep: Ep,
        tag: u16,
        header: &[u64],
        max_len: usize,
        pack: impl FnOnce(&mut Packer<'_>),
    ) -> Result<()> {
        if max_len <= L::MAX_MESSAGE
            && self.process.is_current()
            && let Some(endpoint) = self.endpoints.get_mut(ep.0)
            && !endpoint.gate.intersects(Gate::QUEUE)
            && let Some(conn) = &mut endpoint.conn
        {
            let len = wire::len(header) + max_len;
            match self.link.send(
                conn,
                tag,
                len,
                #[inline(always)]
                |room| {
                    wire::frame(
                        room,
                        header,
                        #[inline(always)]
                        |rest| pack_into(rest, pack),
                    )
                },
            ) {
                Ok(()) if L::DELIVERS_ON_SEND && header.is_empty() => {}
                Ok(()) => endpoint.unsynced = true,
                Err(error) => return Err(self.link_refused(ep, error)),
            }
            return Ok(());
        }
        Err(self.refuse_send(ep, max_len))
    }

    #[cold]
    fn refuse_send(&mut self, ep: Ep, len: usize) -> Error {
        let checks = self
            .endpoint(ep)
            .and_then(|endpoint| check_len::<L>(len).and_then(|()| endpoint.pass(Gate::QUEUE)));
        checks.expect_err("one of the send's checks failed")
    }

    #[cold]
    pub(super) fn link_refused(&mut self, ep: Ep, error: Error) -> Error {
        self.update(ep, |endpoint| match error {
            Error::WouldBlock => (endpoint.blocked, endpoint.stalled) = (true, true),
            Error::Protocol(_) | Error::PeerDied => endpoint.end(Err(error)),
            _ => {}
        });
        error
    }

    /// The memory of `rkey`, if it is mapped and may be touched now.
    #[inline(always)]
    fn mapped(&self, rkey: Rkey) -> Option<&Memory> {
        let import = self.imports.get(rkey.id).filter(|it| it.ep == Some(rkey.ep))?;
        let Route::Mapped(memory) = &import.route else { return None };
        (self.endpoints.get(rkey.ep.0)?.gate.is_empty() && self.process.is_current()).then_some(memory)
    }

    #[inline(always)]
    fn store(&self, to: RacyMut<'_>, bytes: Racy<'_>) -> usize {
        if bytes.len() < self.stream_from { to.copy_from(bytes) } else { to.stream_from(bytes) }
    }
}

pub(super) fn check_len<L: Link>(len: usize) -> Result<()> {
    if len <= L::MAX_MESSAGE { Ok(()) } else { Err(Error::TooLarge { size: len, limit: L::MAX_MESSAGE }) }
}

impl<L: Link> fmt::Debug for Sender<'_, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}
