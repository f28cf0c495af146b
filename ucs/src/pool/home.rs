//! What a pool shares with its elements: the chunks, and the list that dropped elements return by.
//!
//! Each slot has one holder at a time: the pool's free list, an `Element`, or the list of dropped slots.
//! The home lives until the pool has closed it and every slot that was out then has been returned.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};

use crate::alloc::Allocation;

/// Where the elements lie in a chunk.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) first: usize,
    pub(super) stride: usize,
    pub(super) size: usize,
    pub(super) count: usize,
}

impl Layout {
    pub(super) fn starts(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |index| self.first + index * self.stride)
    }
}

/// One element's bookkeeping, kept apart from its bytes so that no user or device can overwrite it.
pub(super) struct Slot<C> {
    pub(super) bytes: NonNull<[u8]>,
    pub(super) home: NonNull<Home<C>>,
    pub(super) value: Arc<C>,
    /// The next in the list of dropped slots.
    next: AtomicPtr<Slot<C>>,
}

/// The slots own the hook's value, and come first so that it is dropped before the memory.
struct Chunk<C> {
    _slots: Vec<Slot<C>>,
    _memory: Allocation,
}

pub(super) struct Home<C> {
    /// The latest dropped slot, null, or `closed()`. The pool takes the whole list at once: no ABA problem.
    dropped: AtomicPtr<Slot<C>>,
    /// The slots that were out at closing. Those that return before they are added take it below zero.
    orphans: AtomicUsize,
    chunks: Mutex<Vec<Chunk<C>>>,
}

/// Not the address of any slot, as it is misaligned.
fn closed<C>() -> *mut Slot<C> {
    ptr::without_provenance_mut(1)
}

impl<C> Home<C> {
    pub(super) fn open() -> NonNull<Self> {
        let home = Self { dropped: AtomicPtr::default(), orphans: 0.into(), chunks: Mutex::default() };
        NonNull::from(Box::leak(Box::new(home)))
    }

    /// Keeps a chunk for as long as the home lives, and returns its slots, which the caller then holds.
    ///
    /// # Safety
    /// `home` is open.
    pub(super) unsafe fn adopt(
        home: NonNull<Self>,
        value: C,
        memory: Allocation,
        layout: Layout,
    ) -> impl DoubleEndedIterator<Item = NonNull<Slot<C>>> {
        let (value, whole) = (Arc::new(value), memory.as_non_null());
        assert!(layout.size <= layout.stride, "elements overlap");
        let slot = move |start: usize| {
            assert!(
                start <= whole.len() && layout.size <= whole.len() - start,
                "an element is out of bounds"
            );
            // SAFETY: the element is within the chunk, as just checked.
            let bytes = NonNull::slice_from_raw_parts(unsafe { whole.cast::<u8>().add(start) }, layout.size);
            Slot { bytes, home, value: Arc::clone(&value), next: AtomicPtr::default() }
        };
        let mut slots: Vec<_> = layout.starts().map(slot).collect();
        let first = slots.as_mut_ptr();
        // SAFETY: an open home is alive.
        let mut chunks = unsafe { home.as_ref() }.chunks.lock().unwrap_or_else(PoisonError::into_inner);
        chunks.push(Chunk { _slots: slots, _memory: memory });
        // SAFETY: the vector has `count` slots, and its buffer did not move with it.
        (0..layout.count).map(move |index| unsafe { NonNull::new_unchecked(first.add(index)) })
    }

    /// The dropped slots. With `take` the caller becomes their holder; otherwise they stay on the list.
    ///
    /// # Safety
    /// The caller is the pool of this open home, and is done with the iterator before it takes or closes.
    pub(super) unsafe fn dropped(&self, take: bool) -> impl Iterator<Item = NonNull<Slot<C>>> {
        let mut head = self.dropped.load(Acquire);
        if take && !head.is_null() {
            head = self.dropped.swap(ptr::null_mut(), Acquire);
        }
        // SAFETY: only the pool takes slots off the list, and the home outlives the iterator.
        unsafe { walk(head) }
    }

    /// Returns a slot from any thread, and frees the home if this was the last one out of a closed pool.
    ///
    /// # Safety
    /// The caller holds `slot`, and does not use it again.
    pub(super) unsafe fn give_back(slot: NonNull<Slot<C>>) {
        // SAFETY: a slot that is out keeps its home alive, until the exchange or the subtraction below.
        let (home, next) = unsafe { (slot.as_ref().home, &slot.as_ref().next) };
        // SAFETY: as above.
        let (dropped, orphans) = unsafe { (&home.as_ref().dropped, &home.as_ref().orphans) };
        let mut head = dropped.load(Relaxed);
        while head != closed() {
            next.store(head, Relaxed);
            match dropped.compare_exchange_weak(head, slot.as_ptr(), Release, Relaxed) {
                Ok(_) => return,
                Err(newer) => head = newer,
            }
        }
        if orphans.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: the count is positive only once the pool has left, and no other slot is out.
            drop(unsafe { Box::from_raw(home.as_ptr()) });
        }
    }

    /// Ends the pool's part, and frees the home unless slots are still out.
    ///
    /// # Safety
    /// The caller is the pool of this open home, holds all but `away` of its slots, and uses none again.
    pub(super) unsafe fn close(home: NonNull<Self>, away: usize) {
        // SAFETY: the home is alive until the addition below.
        let (dropped, orphans) = unsafe { (&home.as_ref().dropped, &home.as_ref().orphans) };
        // SAFETY: the swap makes the list ours.
        let out = away - unsafe { walk(dropped.swap(closed(), Acquire)) }.count();
        if orphans.fetch_add(out, AcqRel).wrapping_add(out) == 0 {
            // SAFETY: every slot that was out has been returned.
            drop(unsafe { Box::from_raw(home.as_ptr()) });
        }
    }
}

/// Follows a list of dropped slots.
///
/// # Safety
/// The slots stay alive, and none is given back again, while the iterator is in use.
unsafe fn walk<C>(head: *mut Slot<C>) -> impl Iterator<Item = NonNull<Slot<C>>> {
    std::iter::successors(NonNull::new(head), |slot| {
        // SAFETY: the caller keeps the slots alive.
        NonNull::new(unsafe { slot.as_ref() }.next.load(Relaxed))
    })
}
