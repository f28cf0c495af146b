//! Lends a user's slices to the engine, and returns only when nothing can touch them any more.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

use zerocopy::IntoBytes;

use super::{AbortOnUnwind, Entry, Index, Kind, Notify, Request, Returned, Stage, Ticket};
use crate::engine::Handler;
use crate::memory::{Block, bytes_of};
use crate::tag::{Envelope, Filter, Header};
use crate::transport::{Core, Engine, InlineLane};
use crate::{Domain, Ep, Error, Iface, Plain, Region, Result, Retired, Rights, SetupError, Span};

/// The most blocks that are kept for the spans of later scopes.
const MAX_SPARE: usize = 1024;

/// Lends slices for the length of [`IfaceExt::scope`](crate::IfaceExt::scope) or [`Tagged::scope`](crate::tag::Tagged::scope).
///
/// Its posts take slices of any [`Plain`] type. To Rust a bare `[0; 8]` is eight `i32`s, so write `[0_u8; 8]` for bytes.
///
/// ```
/// use uct_core::tag::{Filter, Tagged};
/// use uct_core::{Error, Iface, Loopback, Settings, Transport};
///
/// let mut tagged = Tagged::from(Loopback::open(None, &Settings::default())?);
/// let ep = tagged.connect(&tagged.address().to_vec())?;
/// let mut word = [0_u8; 3];
/// tagged.scope(|tagged, scope| {
///     let mut sink = &mut word[..];
///     for text in [b"one", b"two"] {
///         let receive = scope.post_recv(tagged, Filter::ANY, sink)?;
///         scope.post_send(tagged, ep, 0, text)?.wait(tagged).result?;
///         // The slice comes back, to be read and posted again.
///         sink = receive.wait(tagged).memory;
///         assert_eq!(sink, text);
///     }
///     Ok::<(), Error>(())
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Scope<'env> {
    id: u64,
    blocks: RefCell<Blocks>,
    exposed: RefCell<Vec<Region>>,
    domain: Arc<dyn Domain>,
    /// Invariant, so that only borrows which outlive the whole call fit.
    env: PhantomData<&'env mut &'env ()>,
}

/// The blocks behind spans. They are used again, so that a scope allocates nothing.
#[derive(Debug, Default)]
struct Blocks {
    lent: Vec<Arc<Block>>,
    spare: VecDeque<Arc<Block>>,
}

/// What an engine knows of the scopes on it.
#[derive(Debug, Default)]
pub(crate) struct Lending {
    /// The id of each, and the number of requests that borrow a slice from it. No scope has the id zero.
    innermost: (u64, usize),
    outer_scopes: Vec<(u64, usize)>,
    blocks: Vec<Blocks>,
}

impl Lending {
    #[inline(always)]
    fn slices_of(&mut self, scope: u64) -> Option<&mut usize> {
        if self.innermost.0 == scope {
            return Some(&mut self.innermost.1);
        }
        self.outer_scopes.iter_mut().rev().find(|(id, _)| *id == scope).map(|(_, slices)| slices)
    }

    /// Notes that `entry` no longer borrows a slice, if it did.
    #[inline(always)]
    pub(super) fn take_back(&mut self, entry: &mut Entry) {
        if entry.scope != 0
            && let Some(slices) = self.slices_of(std::mem::take(&mut entry.scope))
        {
            *slices -= 1;
        }
    }
}

impl<'env> Scope<'env> {
    /// Lends `bytes` as the source of sends and puts.
    pub fn source(&self, bytes: &'env [u8]) -> Span {
        self.lend(bytes.into(), false)
    }

    /// Lends `bytes` as the sink of receives and gets, or as a source.
    pub fn sink(&self, bytes: &'env mut [u8]) -> Span {
        self.lend(bytes.into(), true)
    }

    /// Lets peers read `bytes`, and returns the key.
    ///
    /// # Errors
    /// If registration fails.
    pub fn expose(&self, bytes: &'env [u8]) -> Result<Vec<u8>, SetupError> {
        self.publish(bytes.into(), Rights::Read)
    }

    /// Lets peers read and write `bytes`, and returns the key.
    ///
    /// # Errors
    /// If registration fails.
    pub fn expose_mut(&self, bytes: &'env mut [u8]) -> Result<Vec<u8>, SetupError> {
        self.publish(bytes.into(), Rights::ReadWrite)
    }

    /// Starts to send `values` as a tagged message.
    ///
    /// # Errors
    /// Those of [`Tagged::send`](crate::tag::Tagged::send).
    ///
    /// # Panics
    /// On any other iface than the scope's.
    #[inline(always)]
    #[doc(alias = "MPI_Isend")]
    pub fn post_send<I: Iface, V: Plain>(
        &self,
        iface: &mut I,
        ep: Ep,
        tag: u64,
        values: &'env [V],
    ) -> Result<Request<&'env [V]>> {
        let core = &mut iface.engine().core;
        if core.try_eager::<I::Lane>(ep, Header::new(tag), values.as_bytes().into()) {
            return Ok(Request::sent(values, (), ep));
        }
        self.queue_send(core, Kind::Send, ep, tag, values)
    }

    /// As [`post_send`](Self::post_send), for values that are to be changed when they come back.
    ///
    /// # Errors
    /// The same.
    #[inline(always)]
    pub fn post_send_mut<I: Iface, V: Plain>(
        &self,
        iface: &mut I,
        ep: Ep,
        tag: u64,
        values: &'env mut [V],
    ) -> Result<Request<&'env mut [V]>> {
        let core = &mut iface.engine().core;
        if core.try_eager::<I::Lane>(ep, Header::new(tag), values.as_bytes().into()) {
            return Ok(Request::sent(values, (), ep));
        }
        self.queue_send(core, Kind::Send, ep, tag, values)
    }

    /// As [`post_send`](Self::post_send), but it finishes only after a receive has taken the message.
    ///
    /// # Errors
    /// The same.
    #[doc(alias = "MPI_Issend")]
    pub fn post_send_sync<V: Plain>(
        &self,
        iface: &mut impl Iface,
        ep: Ep,
        tag: u64,
        values: &'env [V],
    ) -> Result<Request<&'env [V]>> {
        self.queue_send(&mut iface.engine().core, Kind::SyncSend, ep, tag, values)
    }

    /// As [`post_send_sync`](Self::post_send_sync), for values that are to be changed when they come back.
    ///
    /// # Errors
    /// The same.
    pub fn post_send_sync_mut<V: Plain>(
        &self,
        iface: &mut impl Iface,
        ep: Ep,
        tag: u64,
        values: &'env mut [V],
    ) -> Result<Request<&'env mut [V]>> {
        self.queue_send(&mut iface.engine().core, Kind::SyncSend, ep, tag, values)
    }

    /// Starts to receive the oldest tagged message that fits `filter` into `sink`.
    ///
    /// # Errors
    /// Those of [`Tagged::recv`](crate::tag::Tagged::recv).
    ///
    /// # Panics
    /// On any other iface than the scope's.
    #[inline(always)]
    #[doc(alias = "MPI_Irecv")]
    pub fn post_recv<V: Plain>(
        &self,
        iface: &mut impl Iface,
        filter: Filter,
        sink: &'env mut [V],
    ) -> Result<Request<&'env mut [V], Envelope>> {
        let (core, values) = (&mut iface.engine().core, NonNull::from(sink));
        let found = core.prepare_receive(&filter)?;
        self.count_slice(core);
        let ticket =
            core.post_receive(Kind::Receive, filter, found, |entry| self.equip(entry, bytes_of(values)));
        // SAFETY: the request has taken over the sink.
        Ok(unsafe { Request::borrowing(ticket, values) })
    }

    #[inline(always)]
    fn queue_send<M, V: Plain>(
        &self,
        core: &mut Core,
        kind: Kind,
        ep: Ep,
        tag: u64,
        slice: M,
    ) -> Result<Request<M>>
    where
        M: Returned<Held = NonNull<[V]>> + Into<NonNull<[V]>> + 'env,
    {
        let values = slice.into();
        let ticket = self.queue_bytes(core, kind, ep, tag, bytes_of(values))?;
        // SAFETY: the request has taken over the slice.
        Ok(unsafe { Request::borrowing(ticket, values) })
    }

    #[inline(never)]
    fn queue_bytes(
        &self,
        core: &mut Core,
        kind: Kind,
        ep: Ep,
        tag: u64,
        bytes: NonNull<[u8]>,
    ) -> Result<Ticket> {
        core.check_queue(ep)?;
        core.requests.check_room_for_one()?;
        self.count_slice(core);
        let (ticket, entry) = core.requests.open_entry(kind);
        self.equip(entry, bytes);
        core.queue_send(ticket.index, ep, Header::new(tag));
        Ok(ticket)
    }

    #[inline(always)]
    fn count_slice(&self, core: &mut Core) {
        *core.requests.lending.slices_of(self.id).expect("the scope is of this iface") += 1;
    }

    /// Gives a new request a slice that has been counted.
    #[inline(always)]
    fn equip(&self, entry: &mut Entry, bytes: NonNull<[u8]>) {
        entry.scope = self.id;
        // SAFETY: callers pass a borrow for `'env`, mutable for a receive, and the scope ends only when this engine has
        // no request of it.
        unsafe { entry.iov.borrow(bytes, entry.kind == Kind::Receive) };
    }

    fn lend(&self, bytes: NonNull<[u8]>, writable: bool) -> Span {
        let Blocks { lent, spare } = &mut *self.blocks.borrow_mut();
        // SAFETY: callers pass a borrow for `'env`, mutable if `writable`. The block joins the list before any other
        // code sees it, and the scope ends only when all in the list are unused.
        let mut new = unsafe { Block::borrowing(bytes, writable, Rights::None) };
        new.scope = self.id;
        // One that a span still names is let go.
        let mut block = spare.pop_front();
        match block.as_mut().and_then(Arc::get_mut) {
            Some(unnamed) => *unnamed = new,
            None => block = Some(Arc::new(new)),
        }
        lent.extend(block);
        lent[lent.len() - 1].span()
    }

    fn publish(&self, bytes: NonNull<[u8]>, rights: Rights) -> Result<Vec<u8>, SetupError> {
        let mut exposed = self.exposed.borrow_mut();
        // SAFETY: as in `lend`, and the scope ends only when these regions are idle.
        exposed.push(unsafe { Region::from_raw(bytes, rights == Rights::ReadWrite, rights) });
        let region = &exposed[exposed.len() - 1];
        self.domain.register(region).map(|()| region.key())
    }

    /// Waits until nothing can touch the slices, and returns the first failure that nobody has taken.
    fn end<L: InlineLane>(self, engine: &mut Engine, has_failed: bool, mut on: Handler<'_>) -> Result<()> {
        let (id, mut blocks) = (self.id, self.blocks.into_inner());
        let slices = *engine.core.requests.lending.slices_of(id).expect("a scope keeps its iface");
        blocks.lent.iter().for_each(Block::recall);
        let mut retired: Vec<_> = self.exposed.into_inner().into_iter().map(Region::retire).collect();
        if !engine.core.process.is_current() {
            return Err(Error::Forked);
        }
        if has_failed && (slices > 0 || !blocks.lent.is_empty()) {
            engine.core.stop_borrowing_from(id);
        }
        let result = if slices > 0 {
            engine.collect_slices::<L>(id, on.as_mut().map(|on| &mut **on as _))
        } else {
            Ok(())
        };
        let mut unused = 0;
        engine.wait_until::<L>(None, on, |_| {
            unused += blocks.lent[unused..].iter().take_while(|block| block.is_unused()).count();
            while retired.pop_if(|region| Retired::is_idle(region)).is_some() {}
            unused == blocks.lent.len() && retired.is_empty()
        });
        let failure = blocks.lent.iter().find_map(|block| block.untaken_failure());
        blocks.spare.extend(blocks.lent.drain(..).take(MAX_SPARE - blocks.spare.len()));
        let lending = &mut engine.core.requests.lending;
        lending.blocks.push(blocks);
        assert_eq!(lending.innermost.0, id, "a scope keeps its iface");
        lending.innermost = lending.outer_scopes.pop().unwrap_or_default();
        result.and(failure.map_or(Ok(()), Err))
    }
}

/// Runs `body` in a scope. `on` must not panic.
pub(crate) fn run_scope<'env, I: Iface, T, E: From<Error>>(
    iface: &mut I,
    body: impl FnOnce(&mut I, &Scope<'env>) -> Result<T, E>,
    on: Handler<'_>,
) -> Result<T, E> {
    let core = &mut iface.engine().core;
    let (id, lending) = (core.requests.new_stamp(), &mut core.requests.lending);
    lending.outer_scopes.push(std::mem::replace(&mut lending.innermost, (id, 0)));
    let blocks = RefCell::new(lending.blocks.pop().unwrap_or_default());
    let scope =
        Scope { id, blocks, exposed: RefCell::default(), domain: core.domain.clone(), env: PhantomData };
    let outcome = catch_unwind(AssertUnwindSafe(|| body(iface, &scope)));
    let abort = AbortOnUnwind;
    let untaken = scope.end::<I::Lane>(iface.engine(), !matches!(outcome, Ok(Ok(_))), on);
    abort.disarm();
    let value = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
    untaken.map(|()| value).map_err(E::from)
}

impl Core {
    /// Has the requests of a scope that has failed let go of its memory as soon as they can.
    #[cold]
    fn stop_borrowing_from(&mut self, scope: u64) {
        let borrows =
            |entry: &Entry| entry.scope == scope || entry.iov.owner().is_some_and(|it| it.is_lent_by(scope));
        // The newest first, so that a message which goes back meets few receives of this scope.
        for ticket in self.requests.select(borrows).into_iter().rev() {
            let Some(entry) = self.requests.get(ticket) else { continue };
            let (index, is_send, is_slice) = (ticket.index, entry.is_send(), entry.scope != 0);
            if self.withdraw(index) {
                self.finish(index, Err(if is_send { Error::Cancelled } else { Error::RegionGone }));
            } else if is_slice && !is_send {
                self.abandon(index);
            } else if !is_send && self.requests[index].stage == Stage::Moving {
                self.fail_and_orphan(index, Error::RegionGone);
            }
        }
    }
}

impl Engine {
    /// Waits for the requests on slices of `scope` that nobody has waited for, and returns the first failure.
    fn collect_slices<L: InlineLane>(&mut self, scope: u64, mut on: Handler<'_>) -> Result<()> {
        let mut result = Ok(());
        for ticket in self.core.requests.select(|entry| entry.scope == scope) {
            self.wait_until::<L>(None, on.as_mut().map(|on| &mut **on as _), |core| {
                core.requests.is_done(ticket)
            });
            if let Some(entry) = self.core.requests.get(ticket) {
                let sent_to = entry.is_send().then_some(entry.envelope.from);
                result = result.and(entry.result());
                self.core.requests.close(ticket.index);
                sent_to.into_iter().for_each(|ep| _ = self.push_out(ep, None));
            }
        }
        assert_eq!(self.core.requests.lending.slices_of(scope), Some(&mut 0), "a scope keeps its iface");
        result
    }

    /// Sends `bytes`, and returns when they are free again.
    #[inline(never)]
    pub(crate) fn send_and_wait<L: InlineLane>(
        &mut self,
        kind: Kind,
        ep: Ep,
        tag: u64,
        bytes: &[u8],
        deadline: Option<Instant>,
    ) -> Result<()> {
        self.core.endpoint(ep)?.check_open()?;
        self.core.requests.check_room_for_one()?;
        let (abort, (ticket, entry)) = (AbortOnUnwind, self.core.requests.open_entry(kind));
        // SAFETY: the bytes are borrowed until `finish_call` has returned, and a send only reads them.
        unsafe { entry.borrow_for_call(bytes.into(), deadline) };
        self.core.queue_send(ticket.index, ep, Header::new(tag));
        self.finish_call::<L>(ticket, deadline, abort).map(|_| _ = self.push_out(ep, deadline))
    }

    /// Receives a message into `sink`.
    #[inline(always)]
    pub(crate) fn receive_and_wait<L: InlineLane>(
        &mut self,
        filter: Filter,
        sink: &mut [u8],
        deadline: Option<Instant>,
    ) -> Result<Envelope> {
        let (found, abort) = (self.core.prepare_receive(&filter)?, AbortOnUnwind);
        // SAFETY: the sink is borrowed until `finish_call` has returned.
        let equip = |entry: &mut Entry| unsafe { entry.borrow_for_call(sink.into(), deadline) };
        let ticket = self.core.post_receive(Kind::Receive, filter, found, equip);
        self.finish_call::<L>(ticket, deadline, abort)
    }

    /// Returns when the request is closed, or has let go of its slice.
    #[inline(always)]
    fn finish_call<L: InlineLane>(
        &mut self,
        ticket: Ticket,
        deadline: Option<Instant>,
        abort: AbortOnUnwind,
    ) -> Result<Envelope> {
        let is_done = self.core.requests.is_done(ticket)
            || self.wait_for::<L>(ticket, deadline)
            || self.core.is_done_at_last(ticket);
        let entry = self.core.requests.get(ticket).expect("a call keeps its iface");
        let result = if is_done {
            let result = entry.result().map(|()| entry.envelope);
            self.core.requests.close_unowned(ticket.index);
            result
        } else {
            self.core.time_out(ticket.index);
            Err(Error::TimedOut)
        };
        abort.disarm();
        result
    }
}

impl Entry {
    /// # Safety
    /// `bytes` is borrowed until the request is closed or has let go of it, and mutably so for a receive.
    #[inline(always)]
    unsafe fn borrow_for_call(&mut self, bytes: NonNull<[u8]>, deadline: Option<Instant>) {
        // A peer that is stopped would keep what it was lent past the deadline.
        self.may_lend = deadline.is_none();
        // SAFETY: the caller vouches for it.
        unsafe { self.iov.borrow(bytes, self.kind == Kind::Receive) };
    }
}

impl Core {
    #[inline(always)]
    pub(crate) fn open_request(&mut self, kind: Kind) -> Result<Index> {
        self.check_process().and_then(|()| self.requests.open(kind))
    }

    /// For a request that has lent nothing, whose rendezvous may have ended in the very last step.
    #[cold]
    fn is_done_at_last(&mut self, ticket: Ticket) -> bool {
        while self.conclude_transfers() > 0 {}
        self.requests.is_done(ticket)
    }

    /// Ends a request that has lent nothing.
    #[cold]
    fn time_out(&mut self, index: Index) {
        if self.withdraw(index) {
            self.requests.close(index);
        } else {
            assert!(self.abandon(index) && self.requests[index].notify == Notify::Orphan);
        }
    }
}
