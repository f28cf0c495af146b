//! The user's handle on a request.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::{Entry, Index, Stage, Ticket};
use crate::engine::wait::deadline_after;
use crate::tag::{Claim, Envelope};
use crate::transport::{Core, Engine, InlineLane};
use crate::{Ep, Error, Iface, Local, Plain, Result};

/// An operation that was posted. It holds memory of the type `M`, and gives a `T` if it succeeds.
///
/// Each call takes the iface that it was posted on. While one progresses, other events wait for the next
/// [`progress`](Iface::progress) or [`poll`](crate::tag::Tagged::poll).
///
/// ```
/// use uct_core::tag::{Filter, Tagged};
/// use uct_core::{Buffer, Iface, Loopback, Settings, Transport};
///
/// let mut tagged = Tagged::from(Loopback::open(None, &Settings::default())?);
/// let ep = tagged.connect(&tagged.address().to_vec())?;
/// let receive = tagged.post_recv(Filter::tag(7), Buffer::from(vec![0; 16]))?;
/// assert!(!receive.test(&mut tagged));
///
/// tagged.send_blocking(ep, 7, b"hello")?;
/// let done = receive.wait(&mut tagged);
/// assert_eq!(&done.memory.into_buffer().unwrap()[..done.result?.len], b"hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Dropping it
/// The operation goes on. A [scope](crate::Scope) waits for those on its slices and reports their failures. Any other
/// keeps its memory and its place in the table until the iface is dropped, so [`abandon`](Self::abandon) it instead.
///
/// # Panics
/// Each call does, on another iface or after the end of the scope that lent the memory.
#[derive(Debug)]
#[must_use = "wait for it, cancel it or abandon it"]
#[doc(alias = "MPI_Request", alias = "ucs_status_ptr_t")]
pub struct Request<M: Returned, T = ()>(State<M, T>);

#[derive(Debug)]
enum State<M: Returned, T> {
    Pending(Ticket, M::Held),
    /// With the endpoint, if it was a send.
    Done(M, T, Ep),
}

/// The end of a [`Request`].
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "the operation may have failed"]
pub struct Done<M, T = ()> {
    /// How it went.
    pub result: Result<T>,
    /// The memory that it was given, whatever the result.
    pub memory: M,
}

/// The memory of a [`Request`]: a [`Local`], a slice, or none.
pub trait Returned {
    #[doc(hidden)] // What a handle keeps while the engine has the memory.
    type Held: Copy + std::fmt::Debug;
    #[doc(hidden)]
    const IS_OWNED: bool = false;

    /// # Safety
    /// `held` is of this type of memory, which the engine no longer uses.
    #[doc(hidden)]
    unsafe fn restore(held: Self::Held, owned: Option<Local>) -> Self;
}

impl Returned for () {
    type Held = ();

    unsafe fn restore((): (), _: Option<Local>) {}
}

impl Returned for Local {
    type Held = ();
    const IS_OWNED: bool = true;

    #[inline(always)]
    unsafe fn restore((): (), owned: Option<Local>) -> Self {
        // A receive that allocates has none if it failed.
        owned.unwrap_or_else(|| Self::Spans(Vec::new()))
    }
}

impl<V: Plain> Returned for &[V] {
    type Held = NonNull<[V]>;

    #[inline(always)]
    unsafe fn restore(held: Self::Held, _: Option<Local>) -> Self {
        // SAFETY: it was made from a reference of this lifetime.
        unsafe { held.as_ref() }
    }
}

impl<V: Plain> Returned for &mut [V] {
    type Held = NonNull<[V]>;

    #[inline(always)]
    unsafe fn restore(mut held: Self::Held, _: Option<Local>) -> Self {
        // SAFETY: it was made from the only reference, which had this lifetime.
        unsafe { held.as_mut() }
    }
}

/// What a [`Request`] gives: nothing, an [`Envelope`], a [`Claim`], or the value that an atomic fetched.
pub trait Outcome {
    #[doc(hidden)]
    fn new(envelope: Envelope, value: u64) -> Self;
}

impl Outcome for () {
    #[inline(always)]
    fn new(_: Envelope, _: u64) {}
}

impl Outcome for Envelope {
    #[inline(always)]
    fn new(envelope: Envelope, _: u64) -> Self {
        envelope
    }
}

impl Outcome for Claim {
    fn new(envelope: Envelope, number: u64) -> Self {
        Self { envelope, number }
    }
}

impl Outcome for u64 {
    fn new(_: Envelope, value: u64) -> Self {
        value
    }
}

impl<M: Returned<Held = ()>, T: Outcome> Request<M, T> {
    /// For a request that borrows no slice.
    #[inline(always)]
    pub(crate) fn owning(ticket: Ticket) -> Self {
        Self(State::Pending(ticket, ()))
    }

    /// Gives it up, with its memory, and loses no message.
    ///
    /// A receive leaves its message for the next one; until that has arrived whole, the later messages of the same
    /// peer wait. A send that has not begun is dropped, and any other operation runs to its end. What a flush finds,
    /// the next one reports.
    pub fn abandon(self, iface: &mut impl Iface) {
        let core = &mut iface.engine().core;
        if let State::Pending(ticket, ()) = self.0
            && core.process.is_current()
        {
            core.abandon(core.index_of(ticket));
        }
    }
}

impl<M: Returned, T: Outcome> Request<M, T> {
    /// # Safety
    /// `held` was made from an `M`, which was given up to the request of this ticket.
    #[inline(always)]
    pub(super) unsafe fn borrowing(ticket: Ticket, held: M::Held) -> Self {
        Self(State::Pending(ticket, held))
    }

    #[inline(always)]
    pub(crate) fn done(memory: M, outcome: T) -> Self {
        Self(State::Done(memory, outcome, Ep::NONE))
    }

    #[inline(always)]
    pub(crate) fn sent(memory: M, outcome: T, ep: Ep) -> Self {
        Self(State::Done(memory, outcome, ep))
    }

    /// Waits until a send that has finished needs no more of this process, and returns whether that is so.
    #[inline(always)]
    fn push_out(&self, engine: &mut Engine, deadline: impl FnOnce() -> Option<Instant>) -> bool {
        if engine.core.gathering_lanes == 0 {
            return true;
        }
        let ep = match self.0 {
            State::Done(.., ep) => Some(ep),
            State::Pending(ticket, _) => {
                engine.core.requests.get(ticket).filter(|it| it.is_send()).map(|it| it.envelope.from)
            }
        };
        ep.is_none_or(|ep| engine.push_out(ep, deadline()))
    }

    /// Its name for [`wait_all`](crate::IfaceExt::wait_all) and [`wait_any`](crate::IfaceExt::wait_any).
    #[inline(always)]
    pub fn ticket(&self) -> Ticket {
        match self.0 {
            State::Pending(ticket, _) => ticket,
            State::Done(..) => Ticket::DONE,
        }
    }

    /// Whether it has finished, so that [`wait`](Self::wait) returns at once. It progresses once if need be.
    #[inline]
    #[doc(alias = "MPI_Test")]
    pub fn test<I: Iface>(&self, iface: &mut I) -> bool {
        let engine = iface.engine();
        let is_done =
            self.is_done(&engine.core) || (engine.step::<I::Lane>(None) > 0 && self.is_done(&engine.core));
        is_done && self.push_out(engine, || Some(Instant::now()))
    }

    /// Progresses until it has finished.
    #[inline(always)]
    #[doc(alias = "MPI_Wait")]
    pub fn wait<I: Iface>(self, iface: &mut I) -> Done<M, T> {
        let engine = iface.engine();
        if let State::Pending(ticket, _) = self.0 {
            // Apart, so that the usual case looks its entry up once.
            if engine.core.entry_of(ticket).has_succeeded() && engine.core.gathering_lanes == 0 {
                return self.take(&mut engine.core);
            }
            if !self.is_done(&engine.core) {
                engine.wait_for::<I::Lane>(ticket, None);
            }
        }
        self.push_out(engine, || None);
        self.take(&mut engine.core)
    }

    /// The same, for at most `timeout`, also if the peer is stopped.
    ///
    /// # Errors
    /// Itself, still under way.
    pub fn wait_timeout<I: Iface>(self, iface: &mut I, timeout: Duration) -> Result<Done<M, T>, Self> {
        let (engine, deadline) = (iface.engine(), deadline_after(Some(timeout)));
        if (self.is_done(&engine.core) || engine.wait_for::<I::Lane>(self.ticket(), deadline))
            && self.push_out(engine, || deadline)
        {
            Ok(self.take(&mut engine.core))
        } else {
            Err(self)
        }
    }

    /// Its end, without any progress, for a caller that goes on progressing anyway.
    ///
    /// # Errors
    /// Itself, still under way.
    pub fn try_take(self, iface: &mut impl Iface) -> Result<Done<M, T>, Self> {
        let core = &mut iface.engine().core;
        if self.is_done(core) { Ok(self.take(core)) } else { Err(self) }
    }

    /// Whether it has finished. If not, the [`progress`](Iface::progress) that finishes it wakes the task.
    pub fn poll_done(&self, iface: &mut impl Iface, context: &Context<'_>) -> Poll<()> {
        let core = &mut iface.engine().core;
        if self.is_done(core) {
            return Poll::Ready(());
        }
        core.requests[self.ticket().index].waker = Some(context.waker().clone());
        Poll::Pending
    }

    /// Takes it back, and returns its memory: a receive that has found no message, or a send that has not arrived.
    ///
    /// # Errors
    /// Itself, to be waited for, if it is too late or the peer must be asked. A send may then end with
    /// [`Error::Cancelled`].
    #[doc(alias = "MPI_Cancel", alias = "ucp_request_cancel")]
    pub fn cancel(self, iface: &mut impl Iface) -> Result<M, Self> {
        let core = &mut iface.engine().core;
        if self.is_done(core) || !core.withdraw(self.ticket().index) {
            return Err(self);
        }
        core.requests[self.ticket().index].stage = Stage::Done;
        Ok(self.take(core).memory)
    }

    /// In the child of a fork nothing progresses, so nothing touches the memory either.
    #[inline(always)]
    pub(crate) fn is_done(&self, core: &Core) -> bool {
        match self.0 {
            State::Pending(ticket, _) => {
                core.entry_of(ticket).stage == Stage::Done || !core.process.is_current()
            }
            State::Done(..) => true,
        }
    }

    #[inline(always)]
    pub(crate) fn take(self, core: &mut Core) -> Done<M, T> {
        let (ticket, held) = match self.0 {
            State::Pending(ticket, held) => (ticket, held),
            State::Done(memory, outcome, _) => return Done { result: Ok(outcome), memory },
        };
        let entry = core.entry_of(ticket);
        let result = if entry.has_succeeded() {
            Ok(T::new(entry.envelope, entry.value))
        } else {
            Err(core.take_failure(entry))
        };
        let owned = if M::IS_OWNED {
            core.requests.close(ticket.index)
        } else {
            core.requests.close_unowned(ticket.index);
            None
        };
        // SAFETY: the request is over, so the engine and the peers have let go of the memory.
        Done { result, memory: unsafe { M::restore(held, owned) } }
    }
}

impl Core {
    #[inline(always)]
    fn entry_of(&self, ticket: Ticket) -> &Entry {
        self.requests.get(ticket).expect("the request is of this iface, and its scope has not ended")
    }

    fn index_of(&self, ticket: Ticket) -> Index {
        self.entry_of(ticket);
        ticket.index
    }

    #[cold]
    fn take_failure(&self, entry: &Entry) -> Error {
        assert!(entry.stage == Stage::Done || !self.process.is_current());
        entry.iov.owner().filter(|_| entry.failure.is_some()).inspect(|local| local.note_failure_taken());
        entry.failure.unwrap_or(Error::Forked)
    }
}

impl Engine {
    /// Returns whether the request is done.
    #[inline(never)]
    pub(crate) fn wait_for<L: InlineLane>(&mut self, ticket: Ticket, deadline: Option<Instant>) -> bool {
        self.wait_until::<L>(deadline, None, |core| core.requests.is_done(ticket))
    }
}
