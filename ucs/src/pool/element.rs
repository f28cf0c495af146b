//! One buffer that is out of its pool.

#![allow(unsafe_code)]

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::home::{Home, Slot};

/// A buffer from a [`Pool`](super::Pool), one word in size. It dereferences to its bytes, which never move.
///
/// Dropping it, on any thread, returns it to its pool without a lock. It stays valid if the pool goes first.
pub struct Element<C = ()> {
    slot: NonNull<Slot<C>>,
}

impl<C> Element<C> {
    /// Becomes the holder of `slot`.
    ///
    /// # Safety
    /// The caller holds `slot`, and gives it up.
    #[inline]
    pub(super) unsafe fn from_slot(slot: NonNull<Slot<C>>) -> Self {
        Self { slot }
    }

    #[inline]
    pub(super) fn into_slot(self) -> NonNull<Slot<C>> {
        ManuallyDrop::new(self).slot
    }

    #[inline]
    pub(super) fn slot(&self) -> &Slot<C> {
        // SAFETY: a slot that is out keeps its home, and so itself, alive; it changes only atomically.
        unsafe { self.slot.as_ref() }
    }

    /// The bytes, for reading and writing, without creating a reference to them.
    #[inline]
    pub fn as_non_null(&self) -> NonNull<[u8]> {
        self.slot().bytes
    }

    /// What the [per-chunk hook](super::Builder::on_chunk) returned for this element's chunk.
    #[inline]
    pub fn chunk(&self) -> &C {
        &self.slot().value
    }
}

impl<C> Deref for Element<C> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and alive, and belong to the slot's one holder.
        unsafe { self.as_non_null().as_ref() }
    }
}

impl<C> DerefMut for Element<C> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `&mut self` excludes every other borrow of them.
        unsafe { self.as_non_null().as_mut() }
    }
}

impl<C> Drop for Element<C> {
    // Out of line, to keep the atomic loop out of callers that always `put`.
    #[inline(never)]
    fn drop(&mut self) {
        // SAFETY: we hold the slot, and this is our last use of it.
        unsafe { Home::give_back(self.slot) }
    }
}

// SAFETY: the bytes are ours alone and the way home is atomic; `C` is shared, and may be dropped by us.
unsafe impl<C: Send + Sync> Send for Element<C> {}
// SAFETY: `&self` only reads the bytes and shares `C`.
unsafe impl<C: Send + Sync> Sync for Element<C> {}

impl<C> fmt::Debug for Element<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Element").field(&self.as_non_null()).finish()
    }
}
