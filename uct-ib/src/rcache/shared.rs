//! What a cache and its guards share, and the one way to take its lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use ucs::os::Process;
use uct_core::{Error, Result, Settings};

use super::budget::Member;
use super::hit::Directory;
use super::registrar::Devices;
use super::request::Voucher;
use super::settings::{RCACHE_LEAVE_PINNED, RCACHE_MONITOR};
use super::span::Span;
use super::table::{Entries, Entry, Table};
use super::watch::{Monitor, notices};
use super::{Budget, Registrar, lock};

pub(super) struct Shared<R: Registrar> {
    /// The number of notices applied; `u64::MAX` while suspended, which keeps hits off the lock-free path.
    applied: AtomicU64,
    pub(super) process: Process,
    pub(super) directory: Directory,
    pub(super) devices: Devices<R>,
    pub(super) monitor: Option<&'static Monitor>,
    pub(super) this: Weak<Self>,
    state: Mutex<State<R>>,
    /// Tells of changes to `State::calls` and `State::in_transit` while suspended.
    changed: Condvar,
}

pub(super) struct State<R: Registrar> {
    pub(super) entries: Entries<R::Handle>,
    next_notice: u64,
    /// Calls to the registrars that are under way.
    pub(super) calls: usize,
    /// The entry that is being suspended or resumed.
    pub(super) in_transit: Option<usize>,
    /// Once the cache is dropped, keeps all this alive for as long as there are entries.
    pub(super) keep_alive: Option<Arc<Shared<R>>>,
}

/// A call to the registrars, which `suspend` waits for.
pub(super) struct Call<'a, R: Registrar>(&'a Shared<R>);

impl<R: Registrar> Drop for Call<'_, R> {
    fn drop(&mut self) {
        self.0.change(|state| state.calls -= 1);
    }
}

/// The lock, held.
pub(super) struct Locked<'a, R: Registrar> {
    shared: &'a Shared<R>,
    pub(super) state: MutexGuard<'a, State<R>>,
}

impl<R: Registrar> Shared<R> {
    pub(super) fn new(devices: Box<[R]>, budget: &Budget, settings: &Settings) -> Arc<Self> {
        let warn = |error: &_| tracing::warn!(%error, "the registration cache goes without its monitor");
        let monitor = settings.get(&RCACHE_MONITOR).then(|| Monitor::get().inspect_err(warn).ok()).flatten();
        let (entries, next_notice) = (Entries::new(settings.get(&RCACHE_LEAVE_PINNED)), notices::count());
        let shared = Arc::new_cyclic(|this| Self {
            applied: next_notice.into(),
            process: Process::current(),
            directory: Directory::new(devices.len()),
            devices: Devices::new(devices, budget.clone()),
            monitor,
            this: this.clone(),
            state: Mutex::new(State { entries, next_notice, calls: 0, in_transit: None, keep_alive: None }),
            changed: Condvar::new(),
        });
        budget.join(shared.this.clone());
        shared
    }

    /// Whether the slots can be believed without the lock.
    #[inline]
    pub(super) fn is_up_to_date(&self) -> bool {
        notices::count() == self.applied.load(Acquire) && self.process.is_current()
    }

    /// Takes the lock once `is_ready`, and applies the notices that are due.
    pub(super) fn lock_when(&self, is_ready: impl Fn(&State<R>) -> bool) -> Result<Locked<'_, R>> {
        // A thread that the child does not have may have held the lock at the fork.
        if !self.process.is_current() {
            return Err(Error::Forked);
        }
        let state = self.changed.wait_while(lock(&self.state), |state| !is_ready(state));
        let mut locked = Locked { shared: self, state: state.unwrap_or_else(PoisonError::into_inner) };
        locked.apply_notices();
        Ok(locked)
    }

    pub(super) fn lock(&self) -> Result<Locked<'_, R>> {
        self.lock_when(|_| true)
    }

    /// Runs `work` under the lock. Deregistrations that fail afterwards are only counted and logged.
    pub(super) fn with<'a, T>(&'a self, work: impl FnOnce(&mut Table<'_, 'a, R::Handle>) -> T) -> Result<T> {
        let mut locked = self.lock()?;
        let outcome = work(&mut locked.table());
        let _ = locked.unlock();
        Ok(outcome)
    }

    /// Changes what `lock_when` waits for.
    pub(super) fn change(&self, change: impl FnOnce(&mut State<R>)) {
        let mut state = lock(&self.state);
        change(&mut state);
        if state.entries.is_suspended {
            self.changed.notify_all();
        }
    }

    fn dispose(&self, entry: Entry<R::Handle>) -> Result<()> {
        let outcome = entry.registration.map_or(Ok(()), |registration| self.devices.deregister(registration));
        if outcome.is_err() {
            // The device can still reach it, so it must never hold anything else.
            std::mem::forget(entry.memory);
        }
        outcome
    }
}

impl<'a, R: Registrar> Locked<'a, R> {
    pub(super) fn table(&mut self) -> Table<'_, 'a, R::Handle> {
        Table { entries: &mut self.state.entries, directory: &self.shared.directory }
    }

    /// The call must outlive the lock.
    pub(super) fn begin_call(&mut self) -> Call<'a, R> {
        self.state.calls += 1;
        Call(self.shared)
    }

    /// Releases the lock, and only then deregisters and frees what was retired. Returns the first failure.
    pub(super) fn unlock(mut self) -> Result<()> {
        let shared = self.shared;
        let applied = if self.state.entries.is_suspended { u64::MAX } else { self.state.next_notice };
        // Every hit reads this line, so it is not written for nothing.
        if shared.applied.load(Acquire) != applied {
            shared.applied.store(applied, Release);
        }
        let retired = std::mem::take(&mut self.state.entries.retired);
        let _call = (!retired.is_empty()).then(|| self.begin_call());
        // Whoever can remove the last entry holds an `Arc` of their own, so this is never the last.
        let _kept = if self.state.entries.is_empty() { self.state.keep_alive.take() } else { None };
        drop(self);
        retired.into_iter().map(|entry| shared.dispose(entry)).fold(Ok(()), Result::and)
    }

    fn apply_notices(&mut self) {
        let (first, count) = (self.state.next_notice, notices::count());
        self.state.next_notice = count;
        let mut table = self.table();
        let mut is_complete = true;
        for number in notices::readable(first..count) {
            match notices::read(number) {
                Some(span) => table.invalidate(span, |_| true),
                None => is_complete = false,
            }
        }
        if !is_complete || notices::readable(first..count).start != first {
            table.entries.stats.overflows += 1;
            table.invalidate(Span::ALL, |voucher| !matches!(voucher, Voucher::Owner | Voucher::Nobody));
        }
    }
}

impl<R: Registrar> Member for Shared<R> {
    fn oldest(&self) -> Option<u64> {
        self.with(|table| table.oldest()).ok()?.map(|(last_used, _)| last_used)
    }

    fn evict(&self) -> Option<usize> {
        let evicted = self.with(|table| {
            let (_, id) = table.oldest()?;
            table.drop_if_unused(id).inspect(|_| table.entries.stats.evictions += 1)
        });
        evicted.ok()?
    }
}
