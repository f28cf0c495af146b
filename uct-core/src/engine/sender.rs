//! The data path: each call checks, and then copies in place or hands a record to the link.

use std::fmt;
use std::sync::atomic::{Ordering::Acquire, fence};

use ucs::racy::{Memory, Racy, RacyMut};

use super::endpoint::{Endpoint, Gate};
use super::imports::Route;
use super::{Core, wire};
use crate::memory::{readable, writable};
use crate::packer::pack_into;
use crate::payload::Keeper;
use crate::transport::{Direction, Fill, Id, InFlight};
use crate::{
    Atomic, Choice, Ep, Error, Local, Packer, Payload, Posted, Refused, Result, Rkey, Status, Token, Tx,
};

/// What a handler gets: it can send, but cannot progress.
pub struct Sender<'a> {
    pub(crate) core: &'a mut Core,
    pub(super) keeper: &'a Keeper,
}

impl Tx for Sender<'_> {
    type Lane = crate::Loopback;

    #[inline(always)]
    fn core(&self) -> &Core {
        self.core
    }

    #[inline(always)]
    fn sender(&mut self) -> Sender<'_> {
        Sender { core: self.core, keeper: self.keeper }
    }
}

impl Sender<'_> {
    /// The transport that carries `ep`, and why the others were passed over.
    ///
    /// # Errors
    /// [`Error::StaleEp`] or [`Error::Forked`].
    pub fn choice(&self, ep: Ep) -> Result<Choice> {
        self.core.choice(ep)
    }

    #[inline(always)]
    pub(crate) fn get_unpacked(
        self,
        rkey: Rkey,
        offset: u64,
        len: usize,
        token: Token,
        unpack: impl FnOnce(Payload<'_>),
    ) -> Result<Status> {
        let bytes = match self.core.mapped(rkey.ep, rkey.id) {
            Some(memory) => readable(memory, offset, len)?,
            None => match self.core.get_copy(rkey.ep, rkey.id, offset, len, token)? {
                Some(bytes) => bytes,
                None => return Ok(Status::Pending),
            },
        };
        unpack(self.keeper.payload(bytes));
        fence(Acquire);
        Ok(Status::Done)
    }
}

/// `pack` in the form that a link takes.
#[inline(always)]
fn filling(pack: impl FnOnce(&mut Packer<'_>)) -> impl FnMut(RacyMut<'_>) -> Result<usize> {
    let mut pack = Some(pack);
    move |room| pack.take().map_or(Ok(0), |pack| pack_into(room, pack))
}

impl Core {
    #[inline(always)]
    pub(crate) fn send_slice<L: super::InlineLane>(&mut self, ep: Ep, id: u8, bytes: &[u8]) -> Result<()> {
        if let Some(endpoint) = self.endpoints.get_mut(ep)
            && bytes.len() <= endpoint.max_message
            && !endpoint.gate.intersects(Gate::QUEUE)
            && self.process.is_current()
            && match self.lanes.inline::<L>(endpoint.lane) {
                Some(link) => crate::transport::Link::try_send(link, ep, id.into(), bytes.into()),
                None => self.lanes.link(endpoint.lane).try_send(ep, id.into(), bytes.into()),
            }
        {
            endpoint.unsynced |= !endpoint.delivers_on_send;
            return Ok(());
        }
        self.resend_slice(ep, id, bytes)
    }

    #[cold]
    fn resend_slice(&mut self, ep: Ep, id: u8, bytes: &[u8]) -> Result<()> {
        self.send(ep, id.into(), &[], bytes.len(), |packer| packer.push(bytes))
    }

    #[inline]
    pub(crate) fn send_gathered(
        &mut self,
        ep: Ep,
        id: u8,
        header: &[u8],
        body: Local,
    ) -> Result<Posted, Refused> {
        let mut body = InFlight::new(body, false, self.attributes.max_spans)?;
        let len = body.left();
        let sent = self.send(ep, id.into(), &[], header.len().saturating_add(len), |packer| {
            packer.push(header);
            body.read(len, |piece| packer.push_from(piece));
        });
        body.conclude(sent)
    }

    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        ep: Ep,
        kind: u16,
        header: &[u64],
        max_len: usize,
        pack: impl FnOnce(&mut Packer<'_>),
    ) -> Result<()> {
        self.send_filled(ep, kind, header, max_len, &mut filling(pack))
    }

    /// Sends one record that is not answered: `header`, and then what `fill` writes.
    pub(super) fn send_filled(
        &mut self,
        ep: Ep,
        kind: u16,
        header: &[u64],
        max_len: usize,
        fill: Fill<'_>,
    ) -> Result<()> {
        self.check_process()?;
        let endpoint = self.endpoints.get_mut(ep).ok_or(Error::StaleEp)?;
        endpoint.check_len(max_len)?;
        endpoint.pass(Gate::QUEUE)?;
        let link = self.lanes.link(endpoint.lane);
        let sent = match header {
            [] => link.send(ep, kind, max_len, fill),
            _ => link.send(ep, kind, wire::len(header) + max_len, &mut |room| {
                wire::frame(room, header, &mut *fill)
            }),
        };
        match sent {
            Ok(()) => endpoint.unsynced |= !endpoint.delivers_on_send || !header.is_empty(),
            Err(error) => return Err(self.link_refused(ep, error)),
        }
        Ok(())
    }

    #[cold]
    pub(crate) fn link_refused(&mut self, ep: Ep, error: Error) -> Error {
        self.update(ep, |endpoint| match error {
            Error::WouldBlock => (endpoint.blocked, endpoint.stalled) = (true, true),
            Error::Protocol(_) | Error::PeerDied => endpoint.end(Err(error)),
            _ => {}
        });
        error
    }

    #[inline(always)]
    pub(crate) fn put_slice(&mut self, rkey: Rkey, offset: u64, bytes: &[u8]) -> Result<()> {
        if let Some(to) =
            self.imports.if_last(rkey.id).and_then(|all| all.slice(offset.try_into().ok()?, bytes.len()))
            && self.process.is_current()
        {
            self.store(to, bytes.into());
            return Ok(());
        }
        self.put_elsewhere(rkey.ep, rkey.id, offset, bytes)
    }

    #[inline(never)]
    fn put_elsewhere(&mut self, ep: Ep, id: Id, offset: u64, bytes: &[u8]) -> Result<()> {
        let Some(memory) = self.mapped(ep, id) else {
            return self
                .put_copy(ep, id, offset, bytes.len(), &mut move |room| Ok(room.copy_from(bytes.into())));
        };
        self.store(writable(memory, offset, bytes.len())?, bytes.into());
        self.imports.remember(id);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn put_packed(
        &mut self,
        rkey: Rkey,
        offset: u64,
        max_len: usize,
        pack: impl FnOnce(&mut Packer<'_>),
    ) -> Result<()> {
        match self.mapped(rkey.ep, rkey.id) {
            Some(memory) => pack_into(writable(memory, offset, max_len)?, pack).map(drop),
            None => self.put_copy(rkey.ep, rkey.id, offset, max_len, &mut filling(pack)),
        }
    }

    #[inline]
    pub(crate) fn put_local(
        &mut self,
        rkey: Rkey,
        offset: u64,
        source: Local,
        token: Token,
    ) -> Result<Posted, Refused> {
        let mut source = InFlight::new(source, false, self.attributes.max_spans)?;
        let len = source.left();
        let Some(memory) = self.mapped(rkey.ep, rkey.id) else {
            return self.transfer((rkey.ep, rkey.id), offset, Direction::Put, source, token);
        };
        let copied = writable(memory, offset, len).map(|mut to| {
            source.read(len, |piece| to = to.split_at(self.store(to, piece)).map_or(to, |(_, rest)| rest));
        });
        source.conclude(copied)
    }

    #[inline]
    pub(crate) fn get_local(
        &mut self,
        rkey: Rkey,
        offset: u64,
        sink: Local,
        token: Token,
    ) -> Result<Posted, Refused> {
        let mut sink = InFlight::new(sink, true, self.attributes.max_spans)?;
        let Some(memory) = self.mapped(rkey.ep, rkey.id) else {
            return self.transfer((rkey.ep, rkey.id), offset, Direction::Get, sink, token);
        };
        let copied = readable(memory, offset, sink.left()).map(|bytes| sink.fill(bytes));
        fence(Acquire);
        sink.conclude(copied)
    }

    /// Returns the old value if it is known at once.
    #[inline(always)]
    pub(crate) fn apply_atomic(
        &mut self,
        rkey: Rkey,
        offset: u64,
        op: Atomic,
        token: Option<Token>,
    ) -> Result<Option<u64>> {
        match self.mapped(rkey.ep, rkey.id) {
            Some(memory) => op.apply(writable(memory, offset, op.width())?).map(Some),
            None => self.apply(rkey.ep, rkey.id, offset, op, token),
        }
    }

    /// The memory of an import, if it is mapped and may be touched now.
    #[inline(always)]
    pub(super) fn mapped(&self, ep: Ep, id: Id) -> Option<&Memory> {
        let Route::Mapped(memory) = &self.imports.get(id)?.route else { return None };
        (self.endpoints.get(ep)?.gate.is_empty() && self.process.is_current()).then_some(memory)
    }

    #[inline(always)]
    fn store(&self, to: RacyMut<'_>, bytes: Racy<'_>) -> usize {
        if bytes.len() < self.stream_from { to.copy_from(bytes) } else { to.stream_from(bytes) }
    }
}

impl Endpoint {
    /// While it is connecting, any length may yet fit.
    #[inline]
    pub(super) fn check_len(&self, len: usize) -> Result<()> {
        if len <= self.max_message || !self.is_established {
            Ok(())
        } else {
            Err(Error::TooLarge { size: len, limit: self.max_message })
        }
    }
}

impl fmt::Debug for Sender<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}
