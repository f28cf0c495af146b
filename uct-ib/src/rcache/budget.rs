//! Limits that several caches share.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::param::page_size;
use ucs::os::Process;
use uct_core::{Error, Limit, Result, Settings};

use super::lock;
use super::settings::{RCACHE_MAX_BYTES, RCACHE_MAX_ENTRIES};
use crate::memlock;

static MEMLOCK: Limit = Limit { what: "pinned bytes", raise: memlock::NAME };
static BYTES: Limit = Limit { what: "pinned bytes", raise: "UCT_RCACHE_MAX_BYTES" };
static ENTRIES: Limit = Limit { what: "registrations", raise: "UCT_RCACHE_MAX_ENTRIES" };

const MAX_DEFAULT_ENTRIES: usize = 1 << 16;
/// How long to wait for room that another thread is making.
const PATIENCE: Duration = Duration::from_secs(1);

/// A cache, as its budget sees it.
pub(super) trait Member: Send + Sync {
    /// When the entry that it would evict was last used.
    fn oldest(&self) -> Option<u64>;

    /// Evicts that entry, and returns its length.
    fn evict(&self) -> Option<usize>;
}

/// Limits on pinned bytes and on entries. Caches that share one, or its clones, evict for each other.
///
/// An entry counts as its whole pages, once for each device, as the kernel counts it.
#[derive(Clone)]
pub struct Budget(Arc<Inner>);

struct Inner {
    max_bytes: usize,
    max_entries: usize,
    bytes_limit: &'static Limit,
    process: Process,
    usage: Mutex<Usage>,
    members: Mutex<Vec<Weak<dyn Member>>>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    bytes: usize,
    entries: usize,
    /// Charges that are about to be refunded.
    leaving: usize,
    refunds: u64,
}

impl Budget {
    /// A budget of `UCT_RCACHE_MAX_BYTES` and `UCT_RCACHE_MAX_ENTRIES`, for this process only.
    pub fn new(settings: &Settings) -> Self {
        let (max_bytes, bytes_limit) = match (settings.get(&RCACHE_MAX_BYTES), memlock::binding()) {
            (Some(chosen), _) => (chosen.0, &BYTES),
            (None, Some(memlock)) => (memlock, &MEMLOCK),
            (None, None) => {
                let system = rustix::system::sysinfo();
                ((system.totalram as usize / 2).saturating_mul(system.mem_unit as usize), &BYTES)
            }
        };
        let usual = (max_bytes / page_size()).clamp(1, MAX_DEFAULT_ENTRIES);
        let max_entries = settings.get(&RCACHE_MAX_ENTRIES).map_or(usual, |chosen| chosen.0);
        let (process, usage, members) = (Process::current(), Mutex::default(), Mutex::default());
        Self(Arc::new(Inner { max_bytes, max_entries, bytes_limit, process, usage, members }))
    }

    /// The most bytes that may be pinned.
    pub fn max_bytes(&self) -> usize {
        self.0.max_bytes
    }

    /// The most entries that may be registered.
    pub fn max_entries(&self) -> usize {
        self.0.max_entries
    }

    /// The bytes that are pinned now.
    pub fn bytes(&self) -> usize {
        if self.is_inherited() { 0 } else { self.usage().bytes }
    }

    pub(super) fn is_inherited(&self) -> bool {
        !self.0.process.is_current()
    }

    pub(super) fn join(&self, member: Weak<dyn Member>) {
        let mut members = lock(&self.0.members);
        members.retain(|member| member.strong_count() > 0);
        members.push(member);
    }

    /// Counts one entry of `bytes`, and evicts if there is no room for it.
    pub(super) fn charge(&self, bytes: usize) -> Result<Charge> {
        let Inner { max_bytes, max_entries, bytes_limit, .. } = *self.0;
        let too_many_bytes = Error::Limit { limit: bytes_limit, value: max_bytes as u64 };
        let most_beside = max_bytes.checked_sub(bytes).ok_or(too_many_bytes)?;
        self.evicting(1, || {
            let mut usage = lock(&self.0.usage);
            if usage.bytes > most_beside {
                return Err(too_many_bytes);
            }
            if usage.entries >= max_entries {
                return Err(Error::Limit { limit: &ENTRIES, value: max_entries as u64 });
            }
            (usage.bytes, usage.entries) = (usage.bytes + bytes, usage.entries + 1);
            Ok(Charge { budget: self.clone(), bytes, is_leaving: false })
        })
    }

    /// As [`evicting`](Self::evicting), for an `attempt` that pins `bytes`: its lack of memory is the kernel's limit.
    pub(super) fn pinning<T>(&self, bytes: usize, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.evicting(bytes, attempt).map_err(|error| match (error, memlock::binding()) {
            (Error::Os { errno: libc::ENOMEM, .. }, Some(value)) => {
                Error::Limit { limit: &MEMLOCK, value: value as u64 }
            }
            _ => error,
        })
    }

    /// Repeats `attempt` while it meets a limit and room can be made, evicting `step` bytes each time.
    pub(crate) fn evicting<T>(&self, step: usize, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        /// Other threads may take the room that was made, but must not keep a hopeless request going.
        const SPARE_ROUNDS: usize = 64;
        let Usage { entries, mut refunds, .. } = self.usage();
        let mut rounds = 0..entries + SPARE_ROUNDS;
        loop {
            let error = match attempt() {
                Err(error @ (Error::Limit { .. } | Error::Os { errno: libc::ENOMEM, .. })) => error,
                outcome => return outcome,
            };
            if rounds.next().is_none() || !(self.evict(step) || self.await_refund(refunds)) {
                return Err(error);
            }
            refunds = self.usage().refunds;
        }
    }

    /// Evicts the least recently used entries of all members, up to `bytes`. Returns whether there was any.
    fn evict(&self, bytes: usize) -> bool {
        let members: Vec<_> = lock(&self.0.members).iter().filter_map(Weak::upgrade).collect();
        let mut evicted = 0;
        while evicted < bytes {
            let ages = members.iter().filter_map(|member| Some((member.oldest()?, member)));
            let Some((_, member)) = ages.min_by_key(|&(last_used, _)| last_used) else { break };
            // If another thread took that entry first, the attempt is still worth repeating.
            evicted += member.evict().unwrap_or(bytes);
        }
        evicted > 0
    }

    /// Whether there have been more than `refunds`, once the deregistrations under way have ended.
    fn await_refund(&self, refunds: u64) -> bool {
        let start = Instant::now();
        loop {
            let usage = self.usage();
            if usage.refunds != refunds || usage.leaving == 0 || start.elapsed() > PATIENCE {
                return usage.refunds != refunds;
            }
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    fn usage(&self) -> Usage {
        *lock(&self.0.usage)
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { max_bytes, max_entries, .. } = &*self.0;
        f.debug_struct("Budget").field("max_bytes", max_bytes).field("max_entries", max_entries).finish()
    }
}

/// One entry's share of a budget, refunded when dropped.
pub(super) struct Charge {
    budget: Budget,
    bytes: usize,
    is_leaving: bool,
}

impl Charge {
    /// Tells those who need room that this is worth waiting for.
    pub(super) fn announce_refund(&mut self) {
        if !std::mem::replace(&mut self.is_leaving, true) {
            lock(&self.budget.0.usage).leaving += 1;
        }
    }

    /// Leaves `bytes` on the budget for good.
    pub(super) fn forfeit(&mut self, bytes: usize) {
        self.bytes -= bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut usage = lock(&self.budget.0.usage);
        usage.bytes -= self.bytes;
        usage.entries -= 1;
        usage.leaving -= usize::from(self.is_leaving);
        usage.refunds += 1;
    }
}
