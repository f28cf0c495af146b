//! Calls that wait, and handles on puts, gets and atomics.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use crate::engine::wait::{Idle, deadline_after};
use crate::request::{Kind, Requests, run_scope};
use crate::transport::Direction;
use crate::{
    Atomic, Ep, Error, Event, Iface, Local, Outcome, Posted, Refused, Request, Result, Returned, Rkey, Scope,
    Sender, Span, Status, Ticket, Token, Tx,
};

/// Blocking calls, for every [`Iface`].
///
/// Each progresses the iface while it waits, and hands all events but its own completion to `on`. If `on`
/// panics once the operation has begun, the call still waits and calls it again; the panic goes on at the end.
/// A peer's death ends the wait, but a peer that is stopped or does not progress holds it up. For a time limit, post the
/// operation and use [`Request::wait_timeout`].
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
    /// It can also wait for an answer: let `on` put that in a [`Cell`](std::cell::Cell), and `call` give `WouldBlock` while the cell
    /// is empty and the endpoint [is connected](Iface::is_connected).
    ///
    /// # Errors
    /// Any other error of `call`.
    #[inline]
    fn retry<T>(
        &mut self,
        mut call: impl FnMut(&mut Self) -> Result<T>,
        mut on: impl FnMut(&mut Sender<'_>, Event<'_>),
    ) -> Result<T> {
        let mut idle = Idle::default();
        loop {
            match call(self) {
                Err(Error::WouldBlock) => {
                    self.engine().pause_if_idle(&mut idle, None);
                    idle.count(self.engine().step::<Self::Lane>(Some(&mut on)));
                }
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
        on: impl FnMut(&mut Sender<'_>, Event<'_>),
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
        on: impl FnMut(&mut Sender<'_>, Event<'_>),
    ) -> Result<()> {
        if rkey.is_direct() {
            return self.retry(|iface| iface.put_short(rkey, offset, bytes), on);
        }
        transfer(self, |scope| scope.source(bytes), |iface, span| iface.post_put(rkey, offset, span), on)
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
        on: impl FnMut(&mut Sender<'_>, Event<'_>),
    ) -> Result<()> {
        if rkey.is_direct() {
            return self.retry(|iface| iface.get_short(rkey, offset, sink, 0).map(drop), on);
        }
        transfer(self, |scope| scope.sink(sink), |iface, span| iface.post_get(rkey, offset, span), on)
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
        mut on: impl FnMut(&mut Sender<'_>, Event<'_>),
    ) -> Result<u64> {
        let op = op.into();
        let request = self.retry(|iface| iface.post_atomic_fetch(rkey, offset, op), &mut on)?;
        wait_with(self, request, on)
    }

    /// Returns when all that was accepted on `ep` is at the target.
    ///
    /// # Errors
    /// Those of [`flush`](crate::Tx::flush) and of its completion.
    fn flush_blocking(&mut self, ep: Ep, mut on: impl FnMut(&mut Sender<'_>, Event<'_>)) -> Result<()> {
        let request = self.retry(|iface| iface.post_flush(ep), &mut on)?;
        wait_with(self, request, on)
    }

    /// Runs `body`, which may lend slices to any number of operations and to peers, and then waits until
    /// those operations have finished and the peers have let go or died. Operations that `body` posts on
    /// another iface must finish without this thread.
    ///
    /// If `body` fails or panics, tagged sends and receives are [taken back](crate::tag::Tagged::scope) first.
    ///
    /// # Errors
    /// That of `body`. Or else the first failure of an operation on the slices, unless `body` has taken that from a
    /// [`Request`] or from [`poll`](crate::tag::Tagged::poll).
    ///
    /// # Aborts
    /// If `body` puts another iface in the place of this one.
    fn scope<'env, T, E: From<Error>>(
        &mut self,
        body: impl FnOnce(&mut Self, &Scope<'env>) -> Result<T, E>,
        on: impl FnMut(&mut Sender<'_>, Event<'_>),
    ) -> Result<T, E> {
        shielded(on, |on| run_scope(self, body, Some(on)))
    }

    /// As [`put_zcopy`](Tx::put_zcopy), with a handle in place of a token.
    ///
    /// # Errors
    /// The same.
    fn post_put(
        &mut self,
        rkey: Rkey,
        offset: u64,
        source: impl Into<Local>,
    ) -> Result<Request<Local>, Refused> {
        post_transfer(self.sender(), source.into(), |tx, local, token| {
            tx.put_zcopy(rkey, offset, local, token)
        })
    }

    /// As [`get_zcopy`](Tx::get_zcopy), with a handle in place of a token.
    ///
    /// # Errors
    /// The same.
    fn post_get(
        &mut self,
        rkey: Rkey,
        offset: u64,
        sink: impl Into<Local>,
    ) -> Result<Request<Local>, Refused> {
        post_transfer(self.sender(), sink.into(), |tx, local, token| tx.get_zcopy(rkey, offset, local, token))
    }

    /// Writes `source`, from its start, to each of these byte ranges of the region in turn, as one operation.
    ///
    /// # Errors
    /// Those of [`post_put`](Self::post_put), [`Error::ListMismatch`], and [`Error::TooLarge`] above 1,048,576 ranges. Nothing is
    /// written after any of them.
    fn post_put_list(
        &mut self,
        rkey: Rkey,
        ranges: &[Range<u64>],
        source: impl Into<Local>,
    ) -> Result<Request<Local>, Refused> {
        post_transfer(self.sender(), source.into(), |tx, local, token| {
            tx.core.transfer_list(rkey, ranges, Direction::Put, local, token)
        })
    }

    /// Fills `sink`, from its start, from each of these byte ranges of the region in turn, as one operation.
    ///
    /// # Errors
    /// Those of [`post_put_list`](Self::post_put_list).
    fn post_get_list(
        &mut self,
        rkey: Rkey,
        ranges: &[Range<u64>],
        sink: impl Into<Local>,
    ) -> Result<Request<Local>, Refused> {
        post_transfer(self.sender(), sink.into(), |tx, local, token| {
            tx.core.transfer_list(rkey, ranges, Direction::Get, local, token)
        })
    }

    /// As [`atomic_fetch`](Tx::atomic_fetch), with a handle in place of a token.
    ///
    /// # Errors
    /// The same.
    #[inline]
    fn post_atomic_fetch(
        &mut self,
        rkey: Rkey,
        offset: u64,
        op: impl Into<Atomic>,
    ) -> Result<Request<(), u64>> {
        post(self.sender(), Kind::Access, rkey.ep, |tx, token| {
            Ok(tx.atomic_fetch(rkey, offset, op, token)?.map(|old| ((), old)))
        })
    }

    /// As [`flush`](Tx::flush), with a handle in place of a token.
    ///
    /// # Errors
    /// The same.
    fn post_flush(&mut self, ep: Ep) -> Result<Request<()>> {
        post(self.sender(), Kind::Flush, ep, |tx, token| {
            Ok((tx.flush(ep, token)? == Status::Done).then_some(((), ())))
        })
    }

    /// Progresses until all of these requests have finished, and returns false if `timeout` passes first.
    #[doc(alias = "MPI_Waitall")]
    fn wait_all(&mut self, tickets: &[Ticket], timeout: Option<Duration>) -> bool {
        let (engine, deadline) = (self.engine(), deadline_after(timeout));
        !engine.core.process.is_current()
            || tickets.iter().all(|&ticket| engine.wait_for::<Self::Lane>(ticket, deadline))
    }

    /// Progresses until one of these requests has finished, and returns its place among them. It returns `None` if
    /// there are none, or `timeout` passes first.
    #[doc(alias = "MPI_Waitany")]
    fn wait_any(&mut self, tickets: &[Ticket], timeout: Option<Duration>) -> Option<usize> {
        let mut found = None;
        self.engine().wait_until::<Self::Lane>(deadline_after(timeout), None, |core| {
            found = tickets
                .iter()
                .position(|&ticket| core.requests.is_done(ticket) || !core.process.is_current());
            found.is_some() || tickets.is_empty()
        });
        found
    }
}

impl<I: Iface> IfaceExt for I {}

/// As [`IfaceExt::retry`], but it leaves all events for later.
pub(crate) fn retry<I: Iface, T>(iface: &mut I, mut call: impl FnMut(&mut I) -> Result<T>) -> Result<T> {
    let mut idle = Idle::default();
    loop {
        match call(iface) {
            Err(Error::WouldBlock) => {
                iface.engine().pause_if_idle(&mut idle, None);
                idle.count(iface.engine().step::<I::Lane>(None));
            }
            result => return result,
        }
    }
}

/// Makes a request of an operation, for which `start` gives `None` if it is left pending.
#[inline]
fn post<M: Returned<Held = ()>, T: Outcome>(
    mut tx: Sender<'_>,
    kind: Kind,
    ep: Ep,
    start: impl FnOnce(&mut Sender<'_>, Token) -> Result<Option<(M, T)>>,
) -> Result<Request<M, T>> {
    let index = tx.core.open_request(kind)?;
    tx.core.requests[index].envelope.from = ep;
    let Some(done) = start(&mut tx, Requests::token(index)).transpose() else {
        return Ok(Request::owning(tx.core.requests.ticket(index)));
    };
    tx.core.requests.close(index);
    done.map(|(memory, outcome)| Request::done(memory, outcome))
}

fn post_transfer(
    tx: Sender<'_>,
    local: Local,
    start: impl FnOnce(&mut Sender<'_>, Local, Token) -> Result<Posted, Refused>,
) -> Result<Request<Local>, Refused> {
    let mut unused = Some(local);
    let request = post(tx, Kind::Access, Ep::NONE, |tx, token| {
        match start(tx, unused.take().expect("it starts once"), token) {
            Ok(Posted::Done(local)) => Ok(Some((local, ()))),
            Ok(Posted::Pending) => Ok(None),
            Err(Refused { error, local }) => {
                unused = Some(local);
                Err(error)
            }
        }
    });
    request.map_err(|error| Refused { error, local: unused.expect("a refusal hands the memory back") })
}

/// Posts one operation on a slice, and leaves it to a scope to wait for it and to report its failure.
fn transfer<'env, I: Iface>(
    iface: &mut I,
    lend: impl FnOnce(&Scope<'env>) -> Span,
    mut post: impl FnMut(&mut I, Span) -> Result<Request<Local>, Refused>,
    on: impl FnMut(&mut Sender<'_>, Event<'_>),
) -> Result<()> {
    let on = RefCell::new(on);
    let on = |tx: &mut Sender<'_>, event: Event<'_>| on.borrow_mut()(tx, event);
    let body = |iface: &mut I, scope: &Scope<'env>| {
        let span = lend(scope);
        iface.retry(|iface| Ok(post(iface, span.clone())?), on).map(|request| request.abandon(iface))
    };
    iface.scope(body, on)
}

fn wait_with<I: Iface, T: Outcome>(
    iface: &mut I,
    request: Request<(), T>,
    on: impl FnMut(&mut Sender<'_>, Event<'_>),
) -> Result<T> {
    let engine = iface.engine();
    shielded(on, |on| {
        engine.wait_until::<I::Lane>(None, Some(on), |core| request.is_done(core));
        request.take(&mut engine.core).result
    })
}

/// Runs `body` with a handler whose first panic is put off until the end.
fn shielded<R>(
    mut on: impl FnMut(&mut Sender<'_>, Event<'_>),
    body: impl FnOnce(&mut dyn FnMut(&mut Sender<'_>, Event<'_>)) -> R,
) -> R {
    let mut first_panic: Option<Box<dyn Any + Send>> = None;
    let result = body(&mut |tx, event| {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| on(tx, event))) {
            first_panic.get_or_insert(panic);
        }
    });
    first_panic.map_or(result, |panic| resume_unwind(panic))
}
