//! Safe calls on plain slices, which return only when nothing can touch the slice any more.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use crate::memory::Block;
use crate::{
    Atomic, Domain, Ep, Error, Event, Iface, Local, Posted, RESERVED_TOKEN, Refused, Region, Result, Retired,
    Rights, Rkey, SetupError, Span, Status,
};

/// Rounds of idle `progress` before a blocking call sleeps.
const SPINS: u32 = 2000;
/// Bounds each sleep, since another thread may be what ends the wait.
const NAP: Duration = Duration::from_millis(10);

/// Blocking calls, for every [`Iface`].
///
/// Each progresses the iface while it waits, and hands all events but its own completion to `on`. If `on`
/// panics once the operation has begun, the call still waits and calls it again; the panic goes on at the end.
/// None has a time limit: a peer's death ends the wait, but a peer that is stopped or does not progress holds it up.
///
/// ```
/// use uct_core::{Iface, IfaceExt, Loopback, Region, Rights, Settings, Transport};
///
/// let mut iface = Loopback::open(None, &Settings::default())?;
/// let ep = iface.connect(&iface.address().to_vec())?;
/// let region = Region::new(vec![0; 16], Rights::ReadWrite);
/// let rkey = iface.import_blocking(ep, &region.key(), |_, _| {})?;
///
/// iface.put_blocking(rkey, 3, b"hello", |_, _| {})?;
/// let mut read = [0; 5];
/// iface.get_blocking(rkey, 3, &mut read, |_, _| {})?;
/// assert_eq!(&read, b"hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait IfaceExt: Iface + Sized {
    /// Repeats `call` for as long as it gives [`Error::WouldBlock`].
    ///
    /// It can also wait for an answer: let `on` put that in a [`Cell`], and `call` give `WouldBlock` while the cell
    /// is empty and the endpoint [is connected](Iface::is_connected).
    ///
    /// # Errors
    /// Any other error of `call`.
    #[inline]
    fn retry<T>(
        &mut self,
        mut call: impl FnMut(&mut Self) -> Result<T>,
        mut on: impl FnMut(&mut Self::Sender<'_>, Event<'_>),
    ) -> Result<T> {
        let mut idle = 0;
        loop {
            match call(self) {
                Err(Error::WouldBlock) => step(self, &mut idle, &mut on),
                result => return result,
            }
        }
    }

    /// Imports `key`, waiting for its owner if need be.
    ///
    /// # Errors
    /// Those of [`import`](crate::Tx::import).
    fn import_blocking(
        &mut self,
        ep: Ep,
        key: &[u8],
        on: impl FnMut(&mut Self::Sender<'_>, Event<'_>),
    ) -> Result<Rkey> {
        self.retry(|iface| iface.import(ep, key), on)
    }

    /// Writes `bytes`, of any length, at `offset`, and returns when they have reached the region.
    ///
    /// # Errors
    /// Those of [`put_zcopy`](crate::Tx::put_zcopy) and of its completion.
    #[inline]
    fn put_blocking(
        &mut self,
        rkey: Rkey,
        offset: u64,
        bytes: &[u8],
        on: impl FnMut(&mut Self::Sender<'_>, Event<'_>),
    ) -> Result<()> {
        if rkey.is_direct() {
            return self.retry(|iface| iface.put_short(rkey, offset, bytes), on);
        }
        // SAFETY: `transfer` returns only when the region is idle, and `bytes` is borrowed until then.
        let region = unsafe { Region::from_raw(bytes.into(), false, Rights::None) };
        transfer(self, region, |iface, local| iface.put_zcopy(rkey, offset, local, 0), on)
    }

    /// Fills `sink`, of any length, from the bytes at `offset`.
    ///
    /// # Errors
    /// Those of [`get_zcopy`](crate::Tx::get_zcopy) and of its completion.
    #[inline]
    fn get_blocking(
        &mut self,
        rkey: Rkey,
        offset: u64,
        sink: &mut [u8],
        on: impl FnMut(&mut Self::Sender<'_>, Event<'_>),
    ) -> Result<()> {
        if rkey.is_direct() {
            return self.retry(|iface| iface.get_short(rkey, offset, sink, 0).map(drop), on);
        }
        // SAFETY: `transfer` returns only when the region is idle, and `sink` is borrowed until then.
        let region = unsafe { Region::from_raw(sink.into(), true, Rights::None) };
        transfer(self, region, |iface, local| iface.get_zcopy(rkey, offset, local, 0), on)
    }

    /// Applies `op` to the word at `offset`, and returns its old value.
    ///
    /// # Errors
    /// Those of [`atomic_fetch`](crate::Tx::atomic_fetch) and of its completion.
    #[inline]
    fn atomic_fetch_blocking(
        &mut self,
        rkey: Rkey,
        offset: u64,
        op: impl Into<Atomic>,
        mut on: impl FnMut(&mut Self::Sender<'_>, Event<'_>),
    ) -> Result<u64> {
        let op = op.into();
        match self.retry(|iface| iface.atomic_fetch(rkey, offset, op, RESERVED_TOKEN), &mut on)? {
            Some(old) => Ok(old),
            None => completion(self, on)?.ok_or(Error::Protocol("an atomic operation fetched no value")),
        }
    }

    /// Returns when all that was accepted on `ep` is at the target.
    ///
    /// # Errors
    /// Those of [`flush`](crate::Tx::flush) and of its completion.
    fn flush_blocking(&mut self, ep: Ep, mut on: impl FnMut(&mut Self::Sender<'_>, Event<'_>)) -> Result<()> {
        match self.retry(|iface| iface.flush(ep, RESERVED_TOKEN), &mut on)? {
            Status::Done => Ok(()),
            Status::Pending => completion(self, on).map(drop),
        }
    }

    /// Runs `body`, which may lend slices to any number of operations and to peers, and then waits until
    /// those operations have finished and the peers have let go or died. Operations that `body` posts on
    /// another iface must finish without this thread.
    fn scope<'env, R>(
        &mut self,
        body: impl FnOnce(&mut Self, &Scope<'env>) -> R,
        on: impl FnMut(&mut Self::Sender<'_>, Event<'_>),
    ) -> R {
        let scope = Scope { regions: RefCell::default(), domain: self.domain().clone(), env: PhantomData };
        let outcome = catch_unwind(AssertUnwindSafe(|| body(self, &scope)));
        let mut retired: Vec<Retired> = scope.regions.take().into_iter().map(Region::retire).collect();
        let mut handler = Shielded { on, panic: None };
        until_safe(self, &mut handler, || {
            while retired.pop_if(|region| region.is_idle()).is_some() {}
            retired.is_empty()
        });
        handler.finish();
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<I: Iface> IfaceExt for I {}

/// Lends slices for the length of [`IfaceExt::scope`].
#[derive(Debug)]
pub struct Scope<'env> {
    regions: RefCell<Vec<Region>>,
    domain: Arc<dyn Domain>,
    /// Invariant, so that only borrows which outlive the whole call fit.
    env: PhantomData<&'env mut &'env ()>,
}

impl<'env> Scope<'env> {
    /// Lends `bytes` as the source of zero-copy calls.
    pub fn source(&self, bytes: &'env [u8]) -> Span {
        self.lend(bytes.into(), false, Rights::None, Region::whole)
    }

    /// Lends `bytes` as the sink, or the source, of zero-copy calls.
    pub fn sink(&self, bytes: &'env mut [u8]) -> Span {
        self.lend(bytes.into(), true, Rights::None, Region::whole)
    }

    /// Lets peers read `bytes`, and returns the key.
    ///
    /// # Errors
    /// If registration fails.
    pub fn expose(&self, bytes: &'env [u8]) -> Result<Vec<u8>, SetupError> {
        self.lend(bytes.into(), false, Rights::Read, |region| self.register(region))
    }

    /// Lets peers read and write `bytes`, and returns the key.
    ///
    /// # Errors
    /// If registration fails.
    pub fn expose_mut(&self, bytes: &'env mut [u8]) -> Result<Vec<u8>, SetupError> {
        self.lend(bytes.into(), true, Rights::ReadWrite, |region| self.register(region))
    }

    fn register(&self, region: &Region) -> Result<Vec<u8>, SetupError> {
        self.domain.register(region).map(|()| region.key())
    }

    fn lend<T>(
        &self,
        bytes: NonNull<[u8]>,
        writable: bool,
        rights: Rights,
        describe: impl FnOnce(&Region) -> T,
    ) -> T {
        // SAFETY: callers pass a borrow for `'env`, mutable if `writable`. The region joins the list before any
        // other code sees it, and `scope` returns only when all in the list are idle.
        self.regions.borrow_mut().push(unsafe { Region::from_raw(bytes, writable, rights) });
        describe(self.regions.borrow().last().expect("one was just pushed"))
    }
}

/// Waits for the operation that has the reserved token, and returns the value that it fetched.
fn completion<I: Iface>(
    iface: &mut I,
    mut on: impl FnMut(&mut I::Sender<'_>, Event<'_>),
) -> Result<Option<u64>> {
    let outcome = Cell::new(None);
    // A completion that a panic left behind would be taken for that of the next call.
    let mut handler = Shielded {
        on: |tx: &mut I::Sender<'_>, event: Event<'_>| match event {
            Event::Completed(done) if done.token == RESERVED_TOKEN => {
                outcome.set(Some(done.result.map(|()| done.value)));
            }
            event => on(tx, event),
        },
        panic: None,
    };
    let mut idle = 0;
    loop {
        step(iface, &mut idle, |tx, event| handler.call(tx, event));
        if let Some(outcome) = outcome.get() {
            handler.finish();
            return outcome;
        }
    }
}

/// Posts one operation on all of `region`, and waits for its result and for the region to be idle.
fn transfer<I: Iface>(
    iface: &mut I,
    region: Region,
    mut post: impl FnMut(&mut I, Local) -> Result<Posted, Refused>,
    mut on: impl FnMut(&mut I::Sender<'_>, Event<'_>),
) -> Result<()> {
    let abort = AbortOnUnwind;
    let (block, result) = (Arc::as_ptr(Block::of(&region)), Cell::new(None));
    let mut handler = Shielded {
        on: |tx: &mut I::Sender<'_>, event: Event<'_>| match event {
            Event::Completed(done) if matches!(&done.local, Some(Local::Span(span)) if span.is_of(block)) => {
                result.set(Some(done.result));
            }
            event => on(tx, event),
        },
        panic: None,
    };
    let posted =
        iface.retry(|iface| Ok(post(iface, region.whole().into())?), |tx, event| handler.call(tx, event));
    match posted {
        Ok(Posted::Pending) => {}
        other => result.set(Some(other.map(drop))),
    }
    let retired = region.retire();
    until_safe(iface, &mut handler, || result.get().is_some() && retired.is_idle());
    std::mem::forget(abort);
    handler.finish();
    result.get().expect("the wait ends only with a result")
}

fn until_safe<I: Iface>(
    iface: &mut I,
    handler: &mut Shielded<impl FnMut(&mut I::Sender<'_>, Event<'_>)>,
    mut safe: impl FnMut() -> bool,
) {
    let abort = AbortOnUnwind;
    let mut idle = 0;
    while !safe() {
        step(iface, &mut idle, |tx, event| handler.call(tx, event));
    }
    std::mem::forget(abort);
}

/// Progresses once, and sleeps if that has long been in vain.
#[inline(never)]
fn step<I: Iface>(iface: &mut I, idle: &mut u32, on: impl FnMut(&mut I::Sender<'_>, Event<'_>)) {
    // Sleeping comes first, so that the caller has looked at the result of the last progress.
    if *idle >= SPINS {
        // A failure to sleep only makes this loop spin.
        let _ = iface.wait(Some(NAP));
    }
    *idle = if iface.progress(on) == 0 { idle.saturating_add(1) } else { 0 };
}

/// A handler whose first panic is put off.
struct Shielded<F> {
    on: F,
    panic: Option<Box<dyn Any + Send>>,
}

impl<F> Shielded<F> {
    fn call<'e, T>(&mut self, tx: &mut T, event: Event<'e>)
    where
        F: FnMut(&mut T, Event<'e>),
    {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (self.on)(tx, event))) {
            self.panic.get_or_insert(panic);
        }
    }

    fn finish(self) {
        if let Some(panic) = self.panic {
            resume_unwind(panic);
        }
    }
}

/// If the transport itself panics, the borrow must not end while a peer can still reach the memory.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        std::process::abort();
    }
}
