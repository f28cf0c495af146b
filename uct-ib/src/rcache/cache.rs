//! The cache's public calls.

use std::fmt;
use std::io::Write;
use std::sync::{Arc, Mutex};

use uct_core::{Error, Result, Settings, SetupError};

use super::lookup::Got;
use super::pinned::Recycler;
use super::request::{Keep, Voucher};
use super::settings::RCACHE_STATS;
use super::shared::Shared;
use super::{Access, Budget, Guard, Pinned, Registrar, Request, Stats, lock};

/// A cache of registrations with one or more devices. See the [module](super) for an example.
///
/// In the child of a `fork` it is empty, fails with [`Error::Forked`], and never calls a registrar.
#[doc(alias = "ucs_rcache_t")]
pub struct Cache<R: Registrar> {
    shared: Arc<Shared<R>>,
    recycler: Recycler,
    /// Keeps suspending and resuming apart.
    checkpoint: Mutex<()>,
    prints_stats: bool,
}

impl<R: Registrar> Cache<R> {
    /// An empty cache, each of whose entries is registered with all of `devices`.
    ///
    /// If `UCT_RCACHE_MONITOR` is on but userfaultfd is denied, it logs why and works without.
    ///
    /// # Errors
    /// [`Error::Forked`] if the budget belongs to the parent process.
    pub fn new(devices: impl IntoIterator<Item = R>, budget: &Budget, settings: &Settings) -> Result<Self> {
        if budget.is_inherited() {
            return Err(Error::Forked);
        }
        Ok(Self {
            shared: Shared::new(devices.into_iter().collect(), budget, settings),
            recycler: Recycler::new(settings),
            checkpoint: Mutex::new(()),
            prints_stats: settings.get(&RCACHE_STATS),
        })
    }

    /// The devices, in the order that [`Guard::key`] numbers them.
    pub fn devices(&self) -> &[R] {
        &self.shared.devices.all
    }

    /// Whether the userfaultfd monitor vouches for memory.
    pub fn is_monitored(&self) -> bool {
        self.shared.monitor.is_some()
    }

    /// A registration that serves `request`: a cached one, or else a new one that absorbs those it overlaps.
    ///
    /// # Errors
    /// [`Error::Limit`] if evicting cannot make room; the registrar's error; [`Error::Os`] with `EINVAL` for
    /// no bytes, and with `EAGAIN` while suspended.
    #[inline(always)]
    #[doc(alias = "ucs_rcache_get")]
    pub fn get(&self, request: Request<'_>) -> Result<Guard<R>> {
        let shared = &*self.shared;
        // A request with a buffer id must get the chance to invalidate the entries of other ids.
        let is_plain = request.keep == Keep::UntilEvicted && !matches!(request.voucher, Voucher::BufferId(_));
        if is_plain
            && request.may_hit()
            && shared.is_up_to_date()
            && let Some(counted) = shared.directory.try_use(request.span, request.access)
        {
            return Ok(Guard::new(shared, counted));
        }
        self.get_locked(request)
    }

    #[cold]
    fn get_locked(&self, request: Request<'_>) -> Result<Guard<R>> {
        self.shared.get(&request).map(|got| got.guard)
    }

    /// The best cached entry for `request`: a persistent one, or else the tightest. It never registers.
    pub fn find(&self, request: Request<'_>) -> Option<Guard<R>> {
        let found = self.shared.find(&request, |stats| stats.found += 1).ok()?;
        if found.is_none() {
            self.shared.with(|table| table.entries.stats.not_found += 1).ok()?;
        }
        found
    }

    /// A guard for each of `requests`, in order.
    ///
    /// # Errors
    /// Those of [`get`](Self::get). What the call had registered by then is deregistered.
    pub fn get_all(&self, requests: &[Request<'_>]) -> Result<Vec<Guard<R>>> {
        let mut all = Vec::with_capacity(requests.len());
        for request in requests {
            match self.shared.get(request) {
                Ok(got) => all.push(got),
                Err(error) => {
                    all.into_iter().filter(|got| got.is_new).for_each(|got| drop(got.guard.owning()));
                    return Err(error);
                }
            }
        }
        Ok(all.into_iter().map(|Got { guard, .. }| guard).collect())
    }

    /// Registers ahead of use. Returns whether the entry stays, which needs a voucher.
    ///
    /// # Errors
    /// Those of [`get`](Self::get).
    pub fn preregister(&self, request: Request<'_>) -> Result<bool> {
        let guard = self.get(request)?;
        let slot = guard.slot();
        self.shared.with(|table| {
            let is_kept = table.entry(guard.id()).terms.is_persistent || table.entries.leave_pinned;
            slot.is_open() && is_kept && request.voucher != Voucher::Owner
        })
    }

    /// At least `len` registered bytes. A freed buffer of 64 KiB or more is reused, with its old contents.
    ///
    /// # Errors
    /// There is no memory, it cannot be registered, or `access` lets peers write.
    pub fn allocate(&self, len: usize, access: Access) -> Result<Pinned<R>, SetupError> {
        self.recycler.allocate(&self.shared, len, access)
    }

    /// Deregisters every entry that is neither in use nor persistent, and frees the recycled buffers.
    ///
    /// # Errors
    /// The first failure to deregister. The other entries are still dropped.
    pub fn flush(&self) -> Result<()> {
        self.shared.flush()
    }

    /// Deregisters everything, as a checkpoint needs. Guards stay, without keys, and no device may be using them.
    ///
    /// # Errors
    /// The first failure to deregister. The cache is suspended all the same.
    pub fn suspend(&self) -> Result<()> {
        self.at_checkpoint(Shared::suspend)
    }

    /// Registers the entries that are in use or persistent again, which gives their guards new keys.
    ///
    /// # Errors
    /// Those of [`get`](Self::get). The cache then stays suspended, with nothing registered.
    pub fn resume(&self) -> Result<()> {
        self.at_checkpoint(Shared::resume)
    }

    /// The counters. It reads every entry, so keep it off the data path.
    pub fn stats(&self) -> Stats {
        let stats = self.shared.with(|table| table.stats());
        stats.map(|stats| self.shared.devices.add_to(stats)).unwrap_or_default()
    }

    /// A line for each entry, by address, for people to read.
    pub fn dump(&self) -> String {
        self.shared.with(|table| table.to_string()).unwrap_or_default()
    }

    fn at_checkpoint(&self, step: fn(&Shared<R>) -> Result<()>) -> Result<()> {
        let _turn = self.shared.process.is_current().then(|| lock(&self.checkpoint)).ok_or(Error::Forked)?;
        step(&self.shared)
    }
}

impl<R: Registrar> Drop for Cache<R> {
    fn drop(&mut self) {
        let stats = self.stats();
        let Ok(mut locked) = self.shared.lock() else {
            // The handles are the parent's.
            return std::mem::forget(Arc::clone(&self.shared));
        };
        locked.state.keep_alive = Some(Arc::clone(&self.shared));
        let mut table = locked.table();
        table.ids().into_iter().for_each(|id| table.hide(id));
        let (in_use, entries) = (table.ids().len(), table.to_string());
        let _ = locked.unlock();
        if in_use > 0 {
            tracing::warn!(in_use, entries, "a registration cache was dropped while entries are in use");
        }
        if self.prints_stats {
            let _ = write!(std::io::stderr(), "uct: registration cache: {stats:?}\n{entries}");
        }
    }
}

impl<R: Registrar> fmt::Debug for Cache<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("devices", &self.devices().len()).finish_non_exhaustive()
    }
}
