//! [`Tx`] over a [`DynTx`].

use std::fmt;
use std::sync::Arc;

use super::{DynTx, Erased};
use crate::{
    Atomic, Attributes, Domain, Ep, Local, Packer, Payload, Posted, Refused, Result, Rkey, Status, Token, Tx,
};

/// The [`Sender`](crate::Iface::Sender) of an `AnyIface`. Each call is one indirect call.
pub struct AnySender<'a>(#[doc(hidden)] pub &'a mut dyn DynTx);

macro_rules! forward {
    ($(fn $call:ident($($arg:ident: $type:ty),*) -> $output:ty;)*) => {
        $(#[inline]
        fn $call(&mut self, $($arg: $type),*) -> $output {
            self.0.$call($($arg),*)
        })*
    };
}

macro_rules! implement {
    ($wrapper:ty, $name:literal) => {
        impl Tx for $wrapper {
            plain_calls!(forward);

            fn attributes(&self) -> &Attributes {
                DynTx::attributes(&*self.0)
            }

            fn attributes_of(&self, ep: Ep) -> &Attributes {
                DynTx::attributes_of(&*self.0, ep)
            }

            fn domain(&self) -> &Arc<dyn Domain> {
                DynTx::domain(&*self.0)
            }

            #[inline]
            fn am_bcopy(
                &mut self,
                ep: Ep,
                id: u8,
                max_len: usize,
                pack: impl FnOnce(&mut Packer<'_>),
            ) -> Result<()> {
                // A `dyn FnOnce` can be called only from a box, so it passes as a `FnMut` that works once.
                let mut pack = Some(pack);
                self.0.am_bcopy(ep, id, max_len, &mut |packer| pack.take().map_or((), |pack| pack(packer)))
            }

            #[inline]
            fn put_bcopy(
                &mut self,
                rkey: Rkey,
                offset: u64,
                max_len: usize,
                pack: impl FnOnce(&mut Packer<'_>),
            ) -> Result<()> {
                let mut pack = Some(pack);
                self.0.put_bcopy(rkey, offset, max_len, &mut |packer| {
                    pack.take().map_or((), |pack| pack(packer))
                })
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
                let mut unpack = Some(unpack);
                self.0.get_bcopy(rkey, offset, len, token, &mut |bytes| {
                    unpack.take().map_or((), |unpack| unpack(bytes))
                })
            }

            #[inline]
            fn atomic(&mut self, rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<()> {
                self.0.atomic(rkey, offset, op.into())
            }

            #[inline]
            fn atomic_fetch(
                &mut self,
                rkey: Rkey,
                offset: u64,
                op: impl Into<Atomic>,
                token: Token,
            ) -> Result<Option<u64>> {
                self.0.atomic_fetch(rkey, offset, op.into(), token)
            }
        }

        impl fmt::Debug for $wrapper {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct($name)
                    .field("transport", &Tx::attributes(self).transport)
                    .finish_non_exhaustive()
            }
        }
    };
}

implement!(AnySender<'_>, "AnySender");
implement!(Erased, "Erased");
