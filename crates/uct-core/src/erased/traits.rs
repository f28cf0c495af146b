//! [`Tx`] and [`Iface`] without their type parameters, so that they fit behind a `dyn`.
#![allow(missing_docs, clippy::missing_errors_doc, reason = "`Tx` and `Iface` describe these")]

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::AnySender;
use crate::{
    Atomic, Attributes, Domain, Ep, Event, Iface, Local, Packer, Payload, Posted, Refused, Result, Rkey,
    Status, Token, Tx,
};

type Pack<'a> = &'a mut dyn FnMut(&mut Packer<'_>);
type Unpack<'a> = &'a mut dyn FnMut(Payload<'_>);

macro_rules! declare {
    ($(fn $call:ident($($arg:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $call(&mut self, $($arg: $type),*) -> $output;)*
    };
}

macro_rules! forward {
    ($(fn $call:ident($($arg:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $call(&mut self, $($arg: $type),*) -> $output {
            Tx::$call(self, $($arg),*)
        })*
    };
}

/// Hands `$define` the other calls of `Tx`, with a type in place of each parameter.
macro_rules! generic_calls {
    ($define:ident) => {
        $define! {
            fn am_bcopy(ep: Ep, id: u8, max_len: usize, pack: Pack<'_>) -> Result<()>;
            fn put_bcopy(rkey: Rkey, offset: u64, max_len: usize, pack: Pack<'_>) -> Result<()>;
            fn get_bcopy(rkey: Rkey, offset: u64, len: usize, token: Token, unpack: Unpack<'_>) -> Result<Status>;
            fn atomic(rkey: Rkey, offset: u64, op: Atomic) -> Result<()>;
            fn atomic_fetch(rkey: Rkey, offset: u64, op: Atomic, token: Token) -> Result<Option<u64>>;
        }
    };
}

pub trait DynTx {
    fn attributes(&self) -> &Attributes;
    fn attributes_of(&self, ep: Ep) -> &Attributes;
    fn domain(&self) -> &Arc<dyn Domain>;
    plain_calls!(declare);
    generic_calls!(declare);
}

impl<T: Tx> DynTx for T {
    fn attributes(&self) -> &Attributes {
        Tx::attributes(self)
    }

    fn attributes_of(&self, ep: Ep) -> &Attributes {
        Tx::attributes_of(self, ep)
    }

    fn domain(&self) -> &Arc<dyn Domain> {
        Tx::domain(self)
    }

    plain_calls!(forward);
    generic_calls!(forward);
}

pub trait DynIface: DynTx + AsFd + Send {
    fn address(&self) -> &[u8];
    fn connect(&mut self, address: &[u8]) -> Result<Ep>;
    fn is_connected(&self, ep: Ep) -> Result<bool>;
    fn progress(&mut self, on: &mut dyn FnMut(&mut AnySender<'_>, Event<'_>)) -> usize;
    fn batch(&mut self, send: &mut dyn FnMut(&mut AnySender<'_>));
    fn arm(&mut self) -> bool;
    fn wait(&mut self, timeout: Option<Duration>) -> Result<bool>;
}

impl dyn DynIface + '_ {
    #[inline]
    pub fn batch_once<R>(&mut self, send: impl FnOnce(&mut AnySender<'_>) -> R) -> R {
        let (mut send, mut result) = (Some(send), None);
        self.batch(&mut |tx| result = send.take().map(|send| send(tx)));
        result.expect("a batch runs its closure")
    }
}

impl<I: Iface> DynIface for I {
    fn address(&self) -> &[u8] {
        Iface::address(self)
    }

    fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        Iface::connect(self, address)
    }

    fn is_connected(&self, ep: Ep) -> Result<bool> {
        Iface::is_connected(self, ep)
    }

    fn progress(&mut self, on: &mut dyn FnMut(&mut AnySender<'_>, Event<'_>)) -> usize {
        Iface::progress(self, |tx, event| on(&mut AnySender(tx), event))
    }

    fn batch(&mut self, send: &mut dyn FnMut(&mut AnySender<'_>)) {
        Iface::batch(self, |tx| send(&mut AnySender(tx)));
    }

    fn arm(&mut self) -> bool {
        Iface::arm(self)
    }

    fn wait(&mut self, timeout: Option<Duration>) -> Result<bool> {
        Iface::wait(self, timeout)
    }
}
