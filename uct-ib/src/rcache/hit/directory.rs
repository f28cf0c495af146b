//! The slots, and a hash table of hints from a request's first address to the slot that last served it.
//!
//! Both grow by adding a level and keep the old ones, so readers need no lock. A hint is only a guess, which
//! the slot confirms. Changes are made under the cache's lock.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::{Slot, Use};
use crate::rcache::Access;
use crate::rcache::span::Span;

const LEVELS: usize = 32;
/// Level `n` has `1 << n` slots, or buckets. The first slot of a level has that number as well.
const FIRST_SLOT_LEVEL: usize = 6;
const FIRST_HINT_LEVEL: usize = 10;
/// Requests that start in the same 4 KiB share their hints.
const GRANULE_BITS: u32 = 12;

/// The numbers of slots, newest first; 0 is none.
#[derive(Default)]
#[repr(align(16))]
struct Bucket([AtomicU32; 4]);

#[derive(Default)]
pub(in crate::rcache) struct Directory {
    hint_level: AtomicUsize,
    hints: [OnceLock<Box<[Bucket]>>; LEVELS],
    slots: [OnceLock<Box<[Slot]>>; LEVELS],
}

impl Directory {
    #[inline]
    pub(in crate::rcache) fn try_use(&self, span: Span, access: Access) -> Option<Use<'_>> {
        for hint in &self.bucket(span.start)?.0 {
            let number = hint.load(Relaxed);
            let level = number.checked_ilog2()?;
            let slot = self.slots[level as usize].get()?.get((number ^ (1 << level)) as usize)?;
            if let Some(counted) = slot.try_use(span, access) {
                return Some(counted);
            }
        }
        None
    }

    /// The slot of entry `id`, made if need be.
    pub(in crate::rcache) fn slot(&self, id: usize) -> &Slot {
        let number = id + (1 << FIRST_SLOT_LEVEL);
        let (level, first) = (number.ilog2() as usize, 1 << number.ilog2());
        let make = || (first..2 * first).map(|number| Slot::new(number - (1 << FIRST_SLOT_LEVEL))).collect();
        &self.slots[level].get_or_init(make)[number - first]
    }

    pub(in crate::rcache) fn tickets(&self) -> u64 {
        self.slots.iter().filter_map(OnceLock::get).flatten().map(Slot::tickets).sum()
    }

    /// Sends requests that start near `address` to entry `id` first.
    pub(in crate::rcache) fn hint(&self, address: usize, id: usize) {
        let Some(bucket) = self.bucket(address) else { return };
        let number = (id + (1 << FIRST_SLOT_LEVEL)) as u32;
        let mut moving = number;
        for hint in &bucket.0 {
            let displaced = hint.load(Relaxed);
            hint.store(moving, Relaxed);
            if displaced == number {
                break;
            }
            moving = displaced;
        }
    }

    /// Makes a bucket for each of `entries`. Returns whether it grew, which forgets every hint.
    pub(in crate::rcache) fn grow(&self, entries: usize) -> bool {
        let level = (entries.next_power_of_two().ilog2() as usize).max(FIRST_HINT_LEVEL);
        let grows = level > self.hint_level.load(Relaxed);
        if grows {
            self.hints[level].get_or_init(|| (0..1 << level).map(|_| Bucket::default()).collect());
            self.hint_level.store(level, Release);
        }
        grows
    }

    #[inline]
    fn bucket(&self, address: usize) -> Option<&Bucket> {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let buckets = self.hints[self.hint_level.load(Acquire) % LEVELS].get()?;
        let hash = (address as u64 >> GRANULE_BITS).wrapping_mul(GOLDEN_RATIO) >> 32;
        buckets.get(((hash * buckets.len() as u64) >> 32) as usize)
    }
}
