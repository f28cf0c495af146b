//! The data path: each call finds the endpoint's wire, and goes to that transport.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Choice;
use super::hub::Hub;
use super::lanes::{LaneSet, Lent, Seated, Wire, with_tx};
use crate::{
    Atomic, Attributes, Domain, Ep, Error, Local, Packer, Payload, Posted, Refused, Result, Rkey, Status,
    Token, Tx,
};

/// The [`Sender`](crate::Iface::Sender) of a [`Worker`](crate::Worker). It sends on endpoints of any transport.
pub struct WorkerSender<'a> {
    pub(super) hub: &'a mut Hub,
    pub(super) lent: Lent<'a>,
}

impl<'a> WorkerSender<'a> {
    #[inline(always)]
    pub(super) fn new(hub: &'a mut Hub) -> Self {
        Self { hub, lent: Lent::default() }
    }

    #[inline(always)]
    pub(super) fn lending<T: Seated>(hub: &'a mut Hub, tx: &'a mut T::Sender<'_>) -> Self {
        let mut sender = Self::new(hub);
        T::lend(&mut sender.lent, tx);
        sender
    }

    /// As [`Worker::choice`](crate::Worker::choice).
    ///
    /// # Errors
    /// [`Error::StaleEp`] or [`Error::Forked`].
    pub fn choice(&self, ep: Ep) -> Result<Choice> {
        self.hub.choice(ep)
    }

    /// The wire of `ep`, if it has one yet, for a call that may give it work.
    fn use_wire(&mut self, ep: Ep) -> Option<Wire> {
        self.hub.routes.wire(ep).inspect(|wire| self.hub.pace.touch(wire.lane))
    }

    /// Refuses an endpoint that was closed while connecting.
    fn check_connecting(&mut self, ep: Ep) -> Result<()> {
        if self.hub.route(ep)?.is_closing { Err(Error::Closed) } else { Ok(()) }
    }
}

/// Makes `$call` with `$tx` and `$inner` as the transport and its endpoint. If `$ep` has no wire, it gives
/// the error of `$refusal`, after `$wrap`.
///
/// The call to `posix` is inlined. Seven of them would swamp the caller's loop, so the rest are a direct call away.
macro_rules! send {
    ($self:ident, $ep:expr, |$tx:ident, $inner:ident| $call:expr, $refusal:ident $(, $wrap:expr)?) => {{
        let ep = $ep;
        #[cfg(feature = "posix")]
        if let Some(Wire { lane: lane @ super::lanes::Lane::Posix, ep: $inner }) = $self.hub.routes.wire(ep) {
            $self.hub.pace.touch(lane);
            match (&mut $self.lent.posix, &mut $self.hub.lanes.posix) {
                (Some($tx), _) => return $call,
                (None, Some($tx)) => return $call,
                (None, None) => {}
            }
        }
        // With a copy, `self` can stay in registers.
        let mut sender = WorkerSender { hub: &mut *$self.hub, lent: $self.lent.reborrow() };
        out_of_line(move || match sender.use_wire(ep) {
            Some(Wire { lane, ep: $inner }) => with_tx!(sender, lane, $tx => $call),
            None => Err(sender.hub.$refusal(ep))$(.map_err($wrap))?,
        })
    }};
}

#[inline(never)]
fn out_of_line<R>(call: impl FnOnce() -> R) -> R {
    call()
}

/// The same import, as seen from `ep`: the worker's endpoint or the transport's.
#[inline(always)]
fn on(ep: Ep, rkey: Rkey) -> Rkey {
    Rkey::new(rkey.id(), ep, rkey.region_len(), rkey.is_direct())
}

impl Tx for WorkerSender<'_> {
    #[inline]
    fn attributes(&self) -> &Attributes {
        &self.hub.attributes
    }

    #[inline]
    fn attributes_of(&self, ep: Ep) -> &Attributes {
        self.hub.attributes_of(ep)
    }

    fn domain(&self) -> &Arc<dyn Domain> {
        &self.hub.domain
    }

    #[inline(always)]
    fn am_short(&mut self, ep: Ep, id: u8, payload: &[u8]) -> Result<()> {
        send!(self, ep, |tx, ep| tx.am_short(ep, id, payload), refusal)
    }

    #[inline(always)]
    fn am_bcopy(&mut self, ep: Ep, id: u8, max_len: usize, pack: impl FnOnce(&mut Packer<'_>)) -> Result<()> {
        send!(self, ep, |tx, ep| tx.am_bcopy(ep, id, max_len, pack), refusal)
    }

    #[inline]
    fn am_zcopy(
        &mut self,
        ep: Ep,
        id: u8,
        header: &[u8],
        local: Local,
        token: Token,
    ) -> Result<Posted, Refused> {
        send!(self, ep, |tx, ep| tx.am_zcopy(ep, id, header, local, token), refusal, |error| Refused {
            error,
            local
        })
    }

    fn import(&mut self, ep: Ep, key: &[u8]) -> Result<Rkey> {
        send!(self, ep, |tx, inner| tx.import(inner, key).map(|rkey| on(ep, rkey)), refusal)
    }

    fn release(&mut self, rkey: Rkey) -> Result<()> {
        send!(self, rkey.ep(), |tx, ep| tx.release(on(ep, rkey)), key_refusal)
    }

    fn direct_pointer(&mut self, rkey: Rkey) -> Result<Option<NonNull<[u8]>>> {
        send!(self, rkey.ep(), |tx, ep| tx.direct_pointer(on(ep, rkey)), key_refusal)
    }

    #[inline(always)]
    fn put_short(&mut self, rkey: Rkey, offset: u64, bytes: &[u8]) -> Result<()> {
        send!(self, rkey.ep(), |tx, ep| tx.put_short(on(ep, rkey), offset, bytes), key_refusal)
    }

    #[inline(always)]
    fn put_bcopy(
        &mut self,
        rkey: Rkey,
        offset: u64,
        max_len: usize,
        pack: impl FnOnce(&mut Packer<'_>),
    ) -> Result<()> {
        send!(self, rkey.ep(), |tx, ep| tx.put_bcopy(on(ep, rkey), offset, max_len, pack), key_refusal)
    }

    #[inline]
    fn put_zcopy(&mut self, rkey: Rkey, offset: u64, local: Local, token: Token) -> Result<Posted, Refused> {
        send!(
            self,
            rkey.ep(),
            |tx, ep| tx.put_zcopy(on(ep, rkey), offset, local, token),
            key_refusal,
            |error| { Refused { error, local } }
        )
    }

    #[inline(always)]
    fn get_short(&mut self, rkey: Rkey, offset: u64, sink: &mut [u8], token: Token) -> Result<Status> {
        send!(self, rkey.ep(), |tx, ep| tx.get_short(on(ep, rkey), offset, sink, token), key_refusal)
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
        send!(self, rkey.ep(), |tx, ep| tx.get_bcopy(on(ep, rkey), offset, len, token, unpack), key_refusal)
    }

    #[inline]
    fn get_zcopy(&mut self, rkey: Rkey, offset: u64, local: Local, token: Token) -> Result<Posted, Refused> {
        send!(
            self,
            rkey.ep(),
            |tx, ep| tx.get_zcopy(on(ep, rkey), offset, local, token),
            key_refusal,
            |error| { Refused { error, local } }
        )
    }

    #[inline(always)]
    fn atomic(&mut self, rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<()> {
        let op: Atomic = op.into();
        send!(self, rkey.ep(), |tx, ep| tx.atomic(on(ep, rkey), offset, op), key_refusal)
    }

    #[inline(always)]
    fn atomic_fetch(
        &mut self,
        rkey: Rkey,
        offset: u64,
        op: impl Into<Atomic>,
        token: Token,
    ) -> Result<Option<u64>> {
        let op: Atomic = op.into();
        send!(self, rkey.ep(), |tx, ep| tx.atomic_fetch(on(ep, rkey), offset, op, token), key_refusal)
    }

    fn flush(&mut self, ep: Ep, token: Token) -> Result<Status> {
        send!(self, ep, |tx, ep| tx.flush(ep, token), refusal)
    }

    fn flush_all(&mut self, token: Token) -> Result<Status> {
        self.flush_lanes(token)
    }

    fn fence(&mut self, ep: Ep) -> Result<()> {
        match self.use_wire(ep) {
            Some(wire) => with_tx!(self, wire.lane, tx => tx.fence(wire.ep)),
            None => self.check_connecting(ep),
        }
    }

    fn fence_all(&mut self) -> Result<()> {
        let lanes: LaneSet = self.hub.opened.iter().map(|it| it.lane).collect();
        lanes.iter().try_for_each(|lane| with_tx!(self, lane, tx => tx.fence_all()))
    }

    fn pause(&mut self, ep: Ep) -> Result<()> {
        self.hub.route(ep)?.is_paused = true;
        match self.use_wire(ep) {
            Some(wire) => with_tx!(self, wire.lane, tx => tx.pause(wire.ep)),
            None => self.check_connecting(ep),
        }
    }

    fn resume(&mut self, ep: Ep) -> Result<()> {
        self.hub.route(ep)?.is_paused = false;
        self.use_wire(ep).map_or(Ok(()), |wire| with_tx!(self, wire.lane, tx => tx.resume(wire.ep)))
    }

    fn close(&mut self, ep: Ep) -> Result<()> {
        let was_closing = std::mem::replace(&mut self.hub.route(ep)?.is_closing, true);
        match self.use_wire(ep) {
            Some(wire) => with_tx!(self, wire.lane, tx => tx.close(wire.ep)),
            None if was_closing => Err(Error::Closed),
            None => Ok(()),
        }
    }

    fn abort(&mut self, ep: Ep) -> Result<()> {
        let route = self.hub.route(ep)?;
        (route.is_closing, route.failure) = (true, Some(Error::Aborted));
        route.doors.clear();
        let dialled = route.dialled;
        match self.use_wire(ep).or(dialled) {
            Some(wire) => with_tx!(self, wire.lane, tx => tx.abort(wire.ep)),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for WorkerSender<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerSender").field("endpoints", &self.hub.routes.len()).finish_non_exhaustive()
    }
}
