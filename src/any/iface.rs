//! The iface itself: a `match` on the transport before each call.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use super::AnySender;
use crate::builtin::{Variant, dispatch};
use crate::{
    Atomic, Attributes, Domain, Ep, Event, Iface, Local, Packer, Payload, Posted, Refused, Result, Rkey,
    Status, Token, Tx,
};

/// An [`Iface`] of any transport, built in or not.
///
/// A call on a built-in transport costs a branch, and one on any other an indirect call. None allocates. To
/// spare even that, use [`with_transport`](crate::with_transport).
///
/// ```
/// use uct::{AnyIface, Iface};
///
/// let mut ifaces: Vec<AnyIface> = uct::transports().iter().flat_map(|name| uct::open(name)).collect();
/// for iface in &mut ifaces {
///     iface.progress(|_, event| println!("{event:?}"));
/// }
/// ```
pub struct AnyIface(Variant);

impl AnyIface {
    /// Hides the type of `iface`.
    pub fn new(iface: impl Iface) -> Self {
        Self(Variant::new(iface))
    }
}

/// Makes one call of [`Tx`] on whatever `$any` holds.
macro_rules! send {
    ($any:ident.$call:ident($($arg:expr),*)) => {
        dispatch!(&mut $any.0, iface => iface.$call($($arg),*), other => AnySender(&mut **other).$call($($arg),*))
    };
}

macro_rules! forward {
    ($(fn $call:ident($($arg:ident: $type:ty),*) -> $output:ty;)*) => {
        $(#[inline]
        fn $call(&mut self, $($arg: $type),*) -> $output {
            send!(self.$call($($arg),*))
        })*
    };
}

impl Tx for AnyIface {
    plain_calls!(forward);

    #[inline]
    fn attributes(&self) -> &Attributes {
        dispatch!(&self.0, iface => iface.attributes(), other => other.attributes())
    }

    fn attributes_of(&self, ep: Ep) -> &Attributes {
        dispatch!(&self.0, iface => iface.attributes_of(ep), other => other.attributes_of(ep))
    }

    fn domain(&self) -> &Arc<dyn Domain> {
        dispatch!(&self.0, iface => iface.domain(), other => other.domain())
    }

    #[inline]
    fn am_bcopy(&mut self, ep: Ep, id: u8, max_len: usize, pack: impl FnOnce(&mut Packer<'_>)) -> Result<()> {
        send!(self.am_bcopy(ep, id, max_len, pack))
    }

    #[inline]
    fn put_bcopy(
        &mut self,
        rkey: Rkey,
        offset: u64,
        max_len: usize,
        pack: impl FnOnce(&mut Packer<'_>),
    ) -> Result<()> {
        send!(self.put_bcopy(rkey, offset, max_len, pack))
    }

    #[inline]
    fn get_bcopy(
        &mut self,
        rkey: Rkey,
        offset: u64,
        len: usize,
        token: Token,
        unpack: impl FnOnce(Payload<'_>),
    ) -> Result<Status> {
        send!(self.get_bcopy(rkey, offset, len, token, unpack))
    }

    #[inline]
    fn atomic(&mut self, rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<()> {
        send!(self.atomic(rkey, offset, op))
    }

    #[inline]
    fn atomic_fetch(
        &mut self,
        rkey: Rkey,
        offset: u64,
        op: impl Into<Atomic>,
        token: Token,
    ) -> Result<Option<u64>> {
        send!(self.atomic_fetch(rkey, offset, op, token))
    }
}

impl Iface for AnyIface {
    type Sender<'a> = AnySender<'a>;

    fn address(&self) -> &[u8] {
        dispatch!(&self.0, iface => iface.address(), other => other.address())
    }

    fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        dispatch!(&mut self.0, iface => iface.connect(address), other => other.connect(address))
    }

    #[inline]
    fn progress(&mut self, mut on: impl FnMut(&mut AnySender<'_>, Event<'_>)) -> usize {
        dispatch!(
            &mut self.0,
            iface => iface.progress(|tx, event| on(&mut AnySender(tx), event)),
            other => other.progress(&mut on)
        )
    }

    #[inline]
    fn batch<R>(&mut self, send: impl FnOnce(&mut AnySender<'_>) -> R) -> R {
        dispatch!(&mut self.0, iface => iface.batch(|tx| send(&mut AnySender(tx))), other => {
            let (mut send, mut result) = (Some(send), None);
            other.batch(&mut |tx| result = send.take().map(|send| send(tx)));
            result.expect("a batch runs its closure")
        })
    }

    fn arm(&mut self) -> bool {
        dispatch!(&mut self.0, iface => iface.arm(), other => other.arm())
    }

    fn wait(&mut self, timeout: Option<Duration>) -> Result<bool> {
        dispatch!(&mut self.0, iface => iface.wait(timeout), other => other.wait(timeout))
    }
}

impl AsFd for AnyIface {
    fn as_fd(&self) -> BorrowedFd<'_> {
        dispatch!(&self.0, iface => iface.as_fd(), other => other.as_fd())
    }
}

impl fmt::Debug for AnyIface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Attributes { transport, device, .. } = self.attributes();
        f.debug_struct("AnyIface")
            .field("transport", transport)
            .field("device", device)
            .finish_non_exhaustive()
    }
}
