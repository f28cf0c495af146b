//! Hides the transport's type, so that the cases are compiled once and not for each transport.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use uct_core::{
    Atomic, Attributes, Domain, Ep, Event, Iface, Local, Packer, Payload, Posted, Refused, Result, Rkey,
    Status, Token, Tx,
};

/// An iface of any transport.
pub struct Erased(Box<dyn DynIface>);

/// What its handlers send through.
pub struct Sender<'a>(&'a mut dyn DynTx);

type Pack<'a> = &'a mut dyn FnMut(&mut Packer<'_>);
type Unpack<'a> = &'a mut dyn FnMut(Payload<'_>);

/// Passes a `FnOnce` through a `dyn`.
macro_rules! once {
    ($call:ident: $argument:ty) => {
        &mut {
            let mut call = Some($call);
            move |argument: $argument| call.take().expect("the transport ran a callback twice")(argument)
        }
    };
}

/// Each call is given as it is in `DynTx`, and then, if that differs, as it is in `Tx`.
macro_rules! erase {
    ($($call:ident($($arg:ident: $type:ty),*) -> $output:ty $(where $params:tt => $args:tt)?;)*) => {
        trait DynTx {
            fn attributes(&self) -> &Attributes;
            fn attributes_of(&self, ep: Ep) -> &Attributes;
            fn domain(&self) -> &Arc<dyn Domain>;
            $(fn $call(&mut self, $($arg: $type),*) -> $output;)*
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
            $(fn $call(&mut self, $($arg: $type),*) -> $output {
                Tx::$call(self, $($arg),*)
            })*
        }

        erase!(@tx Erased, $($call $output, $($params $args)? ($($arg: $type),*) ($($arg),*);)*);
        erase!(@tx Sender<'_>, $($call $output, $($params $args)? ($($arg: $type),*) ($($arg),*);)*);
    };
    (@tx $wrapper:ty, $($call:ident $output:ty, ($($param:tt)*) $args:tt $(($($unused:tt)*))*;)*) => {
        impl Tx for $wrapper {
            fn attributes(&self) -> &Attributes {
                self.0.attributes()
            }
            fn attributes_of(&self, ep: Ep) -> &Attributes {
                self.0.attributes_of(ep)
            }
            fn domain(&self) -> &Arc<dyn Domain> {
                self.0.domain()
            }
            $(fn $call(&mut self, $($param)*) -> $output {
                self.0.$call $args
            })*
        }

        impl fmt::Debug for $wrapper {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.0.attributes().transport)
            }
        }
    };
}

erase! {
    am_short(ep: Ep, id: u8, payload: &[u8]) -> Result<()>;
    am_iov(ep: Ep, id: u8, parts: &[&[u8]]) -> Result<()>;
    am_bcopy(ep: Ep, id: u8, len: usize, pack: Pack<'_>) -> Result<()>
        where (ep: Ep, id: u8, len: usize, pack: impl FnOnce(&mut Packer<'_>))
        => (ep, id, len, once!(pack: &mut Packer<'_>));
    am_zcopy(ep: Ep, id: u8, header: &[u8], body: Local, token: Token) -> Result<Posted, Refused>;
    import(ep: Ep, key: &[u8]) -> Result<Rkey>;
    release(rkey: Rkey) -> Result<()>;
    direct_pointer(rkey: Rkey) -> Result<Option<NonNull<[u8]>>>;
    put_short(rkey: Rkey, at: u64, bytes: &[u8]) -> Result<()>;
    put_bcopy(rkey: Rkey, at: u64, len: usize, pack: Pack<'_>) -> Result<()>
        where (rkey: Rkey, at: u64, len: usize, pack: impl FnOnce(&mut Packer<'_>))
        => (rkey, at, len, once!(pack: &mut Packer<'_>));
    put_zcopy(rkey: Rkey, at: u64, source: Local, token: Token) -> Result<Posted, Refused>;
    get_short(rkey: Rkey, at: u64, sink: &mut [u8], token: Token) -> Result<Status>;
    get_bcopy(rkey: Rkey, at: u64, len: usize, token: Token, unpack: Unpack<'_>) -> Result<Status>
        where (rkey: Rkey, at: u64, len: usize, token: Token, unpack: impl FnOnce(Payload<'_>))
        => (rkey, at, len, token, once!(unpack: Payload<'_>));
    get_zcopy(rkey: Rkey, at: u64, sink: Local, token: Token) -> Result<Posted, Refused>;
    atomic(rkey: Rkey, at: u64, op: Atomic) -> Result<()>
        where (rkey: Rkey, at: u64, op: impl Into<Atomic>) => (rkey, at, op.into());
    atomic_fetch(rkey: Rkey, at: u64, op: Atomic, token: Token) -> Result<Option<u64>>
        where (rkey: Rkey, at: u64, op: impl Into<Atomic>, token: Token) => (rkey, at, op.into(), token);
    flush(ep: Ep, token: Token) -> Result<Status>;
    flush_all(token: Token) -> Result<Status>;
    fence(ep: Ep) -> Result<()>;
    fence_all() -> Result<()>;
    pause(ep: Ep) -> Result<()>;
    resume(ep: Ep) -> Result<()>;
    close(ep: Ep) -> Result<()>;
}

trait DynIface: DynTx + AsFd + Send {
    fn address(&self) -> &[u8];
    fn connect(&mut self, address: &[u8]) -> Result<Ep>;
    fn progress(&mut self, on: &mut dyn FnMut(&mut Sender<'_>, Event<'_>)) -> usize;
    fn batch(&mut self, send: &mut dyn FnMut(&mut Sender<'_>));
    fn arm(&mut self) -> bool;
    fn wait(&mut self, timeout: Option<Duration>) -> Result<bool>;
}

impl<I: Iface> DynIface for I {
    fn address(&self) -> &[u8] {
        Iface::address(self)
    }

    fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        Iface::connect(self, address)
    }

    fn progress(&mut self, on: &mut dyn FnMut(&mut Sender<'_>, Event<'_>)) -> usize {
        Iface::progress(self, |tx, event| on(&mut Sender(tx), event))
    }

    fn batch(&mut self, send: &mut dyn FnMut(&mut Sender<'_>)) {
        Iface::batch(self, |tx| send(&mut Sender(tx)));
    }

    fn arm(&mut self) -> bool {
        Iface::arm(self)
    }

    fn wait(&mut self, timeout: Option<Duration>) -> Result<bool> {
        Iface::wait(self, timeout)
    }
}

impl Erased {
    /// Hides the type of `iface`.
    pub fn new(iface: impl Iface) -> Self {
        Self(Box::new(iface))
    }
}

impl Iface for Erased {
    type Sender<'a> = Sender<'a>;

    fn address(&self) -> &[u8] {
        self.0.address()
    }

    fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        self.0.connect(address)
    }

    fn progress(&mut self, mut on: impl FnMut(&mut Sender<'_>, Event<'_>)) -> usize {
        self.0.progress(&mut on)
    }

    fn batch<R>(&mut self, send: impl FnOnce(&mut Sender<'_>) -> R) -> R {
        let mut result = None;
        let send = |tx: &mut Sender<'_>| result = Some(send(tx));
        self.0.batch(once!(send: &mut Sender<'_>));
        result.expect("a batch runs its closure")
    }

    fn arm(&mut self) -> bool {
        self.0.arm()
    }

    fn wait(&mut self, timeout: Option<Duration>) -> Result<bool> {
        self.0.wait(timeout)
    }
}

impl AsFd for Erased {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
