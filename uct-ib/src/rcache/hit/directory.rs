//! The slots and keys, and a hash table of hints from a request's first address to the slot that last served it.
//!
//! All grow by adding a level and keep the old ones, so readers need no lock. A hint is only a guess, which
//! the slot confirms. Hints change only under the cache's lock.

use std::hint::select_unpredictable;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::Slot;
use crate::rcache::Access;
use crate::rcache::span::{Span, mix};

const LEVELS: usize = 32;
/// Level `n` has `1 << n` slots, or buckets. The first slot of a level has that number as well.
const FIRST_SLOT_LEVEL: usize = 6;
const FIRST_HINT_LEVEL: usize = 10;
/// Requests that start in the same 4 KiB share their hints.
const GRANULE_BITS: u32 = 12;

/// The bits of a hint that number a slot, or are 0. The rest are a tag, from the hash of the address.
const NUMBER: u32 = (1 << 25) - 1;

/// Hints, newest first.
#[derive(Default)]
#[repr(align(16))]
struct Bucket([AtomicU32; 4]);

/// The number of an entry's slot.
#[derive(Clone, Copy)]
pub(in crate::rcache) struct Place(u32);

impl Place {
    fn of(id: usize) -> Self {
        Self((spread(id) + (1 << FIRST_SLOT_LEVEL)) as u32)
    }

    #[inline]
    pub(in crate::rcache) fn id(self) -> usize {
        spread(self.0 as usize - (1 << FIRST_SLOT_LEVEL))
    }

    #[inline(always)]
    fn level_and_index(self) -> (usize, usize) {
        let level = self.0.ilog2();
        (level as usize, (self.0 ^ (1 << level)) as usize)
    }
}

/// Swaps bits 0 and 5, so that entries made one after another, as by two threads, share no cache line.
fn spread(number: usize) -> usize {
    number ^ (((number ^ number >> 5) & 1) * 0b10_0001)
}

/// Proof that a user was counted in a slot.
#[must_use]
pub(in crate::rcache) struct Use<'a>(&'a Slot, Place);

impl<'a> Use<'a> {
    #[inline]
    pub(in crate::rcache) fn into_parts(self) -> (&'a Slot, Place) {
        (self.0, self.1)
    }
}

#[derive(Default)]
pub(in crate::rcache) struct Directory {
    devices: usize,
    hint_level: AtomicUsize,
    hints: [OnceLock<Box<[Bucket]>>; LEVELS],
    slots: [OnceLock<Box<[Slot]>>; LEVELS],
    /// One for each slot and device.
    keys: [OnceLock<Box<[AtomicU64]>>; LEVELS],
}

impl Directory {
    pub(in crate::rcache) fn new(devices: usize) -> Self {
        Self { devices, ..Self::default() }
    }

    #[inline(always)]
    pub(in crate::rcache) fn try_use(&self, span: Span, access: Access) -> Option<Use<'_>> {
        let (bucket, tag) = self.bucket(span.start)?;
        // Which way holds the hint is random, and a mispredicted branch would cost as much as the hit.
        let hints = bucket.0.iter().rev().map(|hint| hint.load(Relaxed) ^ tag);
        let likely = hints.fold(0, |older, hint| select_unpredictable(hint <= NUMBER, hint, older));
        self.try_slot(likely, span, access).or_else(|| self.try_all(bucket, span, access))
    }

    #[cold]
    fn try_all(&self, bucket: &Bucket, span: Span, access: Access) -> Option<Use<'_>> {
        bucket.0.iter().find_map(|hint| self.try_slot(hint.load(Relaxed) & NUMBER, span, access))
    }

    #[inline(always)]
    fn try_slot(&self, number: u32, span: Span, access: Access) -> Option<Use<'_>> {
        let place = (number != 0).then_some(Place(number))?;
        let (level, index) = place.level_and_index();
        let slot = self.slots[level].get()?.get(index)?;
        slot.try_use(span, access).then_some(Use(slot, place))
    }

    /// The slot of entry `id`, made if need be.
    pub(in crate::rcache) fn slot(&self, id: usize) -> &Slot {
        let (level, index) = Place::of(id).level_and_index();
        &self.slots[level].get_or_init(|| filled(1 << level))[index]
    }

    /// Gives a vacant slot to the new entry `id`, with one user. That takes a ticket.
    pub(in crate::rcache) fn occupy(&self, id: usize) -> Use<'_> {
        self.slot(id).occupy();
        Use(self.slot(id), Place::of(id))
    }

    pub(in crate::rcache) fn add_user(&self, id: usize) -> Use<'_> {
        self.slot(id).add_user();
        Use(self.slot(id), Place::of(id))
    }

    #[inline]
    pub(in crate::rcache) fn key(&self, slot: &Slot, place: Place, device: usize) -> Option<u64> {
        let (level, index) = place.level_and_index();
        let keys = (slot.is_keyed() && device < self.devices).then(|| self.keys[level].get())??;
        Some(keys[index * self.devices + device].load(Relaxed))
    }

    pub(in crate::rcache) fn set_keys(&self, id: usize, keys: impl Iterator<Item = u64>) {
        let (level, index) = Place::of(id).level_and_index();
        let cells = &self.keys[level].get_or_init(|| filled(self.devices << level))[index * self.devices..];
        cells.iter().zip(keys).for_each(|(cell, key)| cell.store(key, Relaxed));
        self.slot(id).mark_keyed();
    }

    pub(in crate::rcache) fn tickets(&self) -> u64 {
        self.slots.iter().filter_map(OnceLock::get).flatten().map(Slot::tickets).sum()
    }

    /// Sends requests that start near `address` to entry `id` first.
    pub(in crate::rcache) fn hint(&self, address: usize, id: usize) {
        let Some((bucket, tag)) = self.bucket(address) else { return };
        let new = tag | Place::of(id).0 & NUMBER;
        let mut moving = new;
        for hint in &bucket.0 {
            let displaced = hint.load(Relaxed);
            hint.store(moving, Relaxed);
            if displaced == new {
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
            self.hints[level].get_or_init(|| filled(1 << level));
            self.hint_level.store(level, Release);
        }
        grows
    }

    /// The bucket of `address`, and the tag of its hints.
    #[inline(always)]
    fn bucket(&self, address: usize) -> Option<(&Bucket, u32)> {
        let buckets = self.hints[self.hint_level.load(Acquire) % LEVELS].get()?;
        let hash = mix(address as u64 >> GRANULE_BITS);
        let bucket = buckets.get((((hash >> 32) * buckets.len() as u64) >> 32) as usize)?;
        Some((bucket, hash as u32 & !NUMBER))
    }
}

fn filled<T: Default>(len: usize) -> Box<[T]> {
    std::iter::repeat_with(T::default).take(len).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_hints_are_lost_whatever_the_stride() {
        const ENTRIES: usize = 4096;
        for stride in (1..=64).chain((7..24).map(|bits| 1 << bits)).map(|pages| pages << GRANULE_BITS) {
            let (directory, span) = (Directory::default(), |id| Span::new((1 << 40) + id * stride, 1));
            directory.grow(ENTRIES);
            for id in 0..ENTRIES {
                directory.slot(id).serve(span(id), Access::empty());
                directory.slot(id).open();
                directory.hint(span(id).start, id);
            }
            let lost = (0..ENTRIES).filter(|&id| directory.try_use(span(id), Access::empty()).is_none());
            assert!(lost.count() < ENTRIES / 50, "with a stride of {stride}");
        }
    }
}
