//! The iface itself: a `match` on the transport before each call.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use uct_core::erased::AnySender;
use uct_core::plain_calls;

use crate::builtin::{Variant, dispatch};
use crate::{
    Atomic, Attributes, Domain, Ep, Event, Iface, Local, Packer, Payload, Posted, Refused, Result, Rkey,
    Status, Token, Tx,
};

/// An [`Iface`] of any transport, built in or not.
///
/// A call on a built-in transport costs a branch and a call, and one on any other an indirect call. So does each
/// use of a closure, which spares a program a copy of every transport for each. None allocates. For inlined
/// calls, use [`with_transport`](crate::with_transport).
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

    fn sender(&mut self) -> AnySender<'_> {
        dispatch!(&mut self.0, iface => AnySender(iface), other => AnySender(&mut **other))
    }

    fn erased(&mut self) -> &mut dyn uct_core::erased::DynIface {
        dispatch!(&mut self.0, iface => iface as _, other => &mut **other)
    }
}

macro_rules! forward {
    ($(fn $call:ident($($arg:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $call(&mut self, $($arg: $type),*) -> $output {
            dispatch!(&mut self.0, iface => iface.$call($($arg),*), other => AnySender(&mut **other).$call($($arg),*))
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
        self.sender().am_bcopy(ep, id, max_len, pack)
    }

    #[inline]
    fn put_bcopy(
        &mut self,
        rkey: Rkey,
        offset: u64,
        max_len: usize,
        pack: impl FnOnce(&mut Packer<'_>),
    ) -> Result<()> {
        self.sender().put_bcopy(rkey, offset, max_len, pack)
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
        self.sender().get_bcopy(rkey, offset, len, token, unpack)
    }

    #[inline]
    fn atomic(&mut self, rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<()> {
        self.sender().atomic(rkey, offset, op)
    }

    #[inline]
    fn atomic_fetch(
        &mut self,
        rkey: Rkey,
        offset: u64,
        op: impl Into<Atomic>,
        token: Token,
    ) -> Result<Option<u64>> {
        self.sender().atomic_fetch(rkey, offset, op, token)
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

    fn is_connected(&self, ep: Ep) -> Result<bool> {
        dispatch!(&self.0, iface => iface.is_connected(ep), other => other.is_connected(ep))
    }

    #[inline]
    fn progress(&mut self, mut on: impl FnMut(&mut AnySender<'_>, Event<'_>)) -> usize {
        self.erased().progress(&mut on)
    }

    #[inline]
    fn batch<R>(&mut self, send: impl FnOnce(&mut AnySender<'_>) -> R) -> R {
        self.erased().batch_once(send)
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
