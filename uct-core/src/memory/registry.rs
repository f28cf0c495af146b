//! Finds a region by the id in its key.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ucs::os::PerProcess;

use super::Block;
use crate::switchboard::watch::Alarm;
use crate::{Error, Result};

/// Every live region of this process that peers may access.
static REGIONS: PerProcess<Mutex<BTreeMap<u64, Weak<Block>>>> = PerProcess::new();

pub(super) fn publish(block: &Arc<Block>) {
    if block.id != 0 {
        lock(REGIONS.get()).insert(block.id, Arc::downgrade(block));
    }
}

pub(super) fn retire(block: &Block) {
    block.retired.store(true, Relaxed);
    if block.id != 0 && block.process.is_current() {
        lock(REGIONS.get()).remove(&block.id);
        for watcher in lock(&block.watchers).iter().filter_map(Weak::upgrade) {
            lock(&watcher.regions).push(block.id);
            if !watcher.any.swap(true, Release) {
                watcher.alarm.ring();
            }
        }
    }
}

/// The ids of dropped regions, from any thread, for an iface that must take back what it lent of them.
#[derive(Debug)]
pub(crate) struct DroppedRegions {
    /// Wakes the iface.
    alarm: Alarm,
    any: AtomicBool,
    regions: Mutex<Vec<u64>>,
}

impl DroppedRegions {
    pub(crate) fn new(alarm: Alarm) -> Self {
        Self { alarm, any: AtomicBool::new(false), regions: Mutex::default() }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        !self.any.load(Relaxed)
    }

    pub(crate) fn take(&self) -> Vec<u64> {
        self.any.swap(false, Acquire);
        std::mem::take(&mut lock(&self.regions))
    }
}

impl Block {
    /// Has `watcher` told when the region is dropped. Returns false if it is too late for that.
    pub(crate) fn watch(&self, watcher: &Arc<DroppedRegions>) -> bool {
        let mut watchers = lock(&self.watchers);
        watchers.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(watcher));
        watchers.push(Arc::downgrade(watcher));
        !self.is_retired()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One iface's copy of the entries that it uses, so that serving a peer takes no lock.
#[derive(Debug, Default)]
pub(crate) struct RegionCache(HashMap<u64, Weak<Block>>);

impl RegionCache {
    pub(crate) fn find(&mut self, id: u64) -> Result<Arc<Block>> {
        let block = match self.0.get(&id) {
            Some(cached) => cached.upgrade(),
            None => self.fetch(id),
        };
        block.filter(|block| !block.is_retired() && block.process.is_current()).ok_or(Error::RegionGone)
    }

    #[cold]
    fn fetch(&mut self, id: u64) -> Option<Arc<Block>> {
        let block = lock(REGIONS.get()).get(&id)?.upgrade()?;
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, block| block.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.insert(id, Arc::downgrade(&block));
        Some(block)
    }
}
