//! Racy memory together with whatever keeps it mapped.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;

use super::{Racy, RacyMut};
use crate::alloc::Allocation;

/// Owned memory that is reached only through [`Racy`] views, so any thread or peer may share it.
pub struct Memory {
    bytes: NonNull<[u8]>,
    writable: bool,
    owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the owner may move between threads, and the bytes are reached only through racy views.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    /// Wraps raw memory.
    ///
    /// # Safety
    /// Until `owner` is dropped, `bytes` stays initialised, readable, and writable if so declared. No `&mut`
    /// to it is in use meanwhile, nor can any reference be had from `&owner`; if it is writable, no `&` either.
    pub unsafe fn from_raw(bytes: NonNull<[u8]>, writable: bool, owner: impl Any + Send + Sync) -> Self {
        Self { bytes, writable, owner: Box::new(owner) }
    }

    /// The bytes, for reading.
    #[inline]
    pub fn bytes(&self) -> Racy<'_> {
        // SAFETY: the owner lives as long as `self`.
        unsafe { Racy::from_raw(self.bytes) }
    }

    /// The bytes, unless they are read-only.
    #[inline]
    pub fn bytes_mut(&self) -> Option<RacyMut<'_>> {
        // SAFETY: the owner lives as long as `self`, and the bytes were declared writable.
        self.writable.then(|| unsafe { RacyMut::from_raw(self.bytes) })
    }

    /// Hides all but the first `len` bytes.
    #[must_use]
    pub fn truncated(mut self, len: usize) -> Self {
        self.bytes = NonNull::slice_from_raw_parts(self.bytes.cast(), len.min(self.bytes.len()));
        self
    }

    /// Whether the pages that it lies in hold nothing else, as those of an [`Allocation`] do.
    #[doc(hidden)] // For sibling crates, and no part of the API.
    pub fn owns_its_pages(&self) -> bool {
        self.owner().is_some_and(|SealedAllocation(allocation)| {
            allocation.as_non_null().len().is_multiple_of(rustix::param::page_size())
        })
    }

    /// The owner given to [`from_raw`](Self::from_raw), if it is a `T`.
    pub fn owner<T: Any>(&self) -> Option<&T> {
        self.owner.downcast_ref()
    }
}

struct SealedAllocation(Allocation);

impl From<Allocation> for Memory {
    fn from(allocation: Allocation) -> Self {
        // SAFETY: moving an allocation does not move its bytes, and nobody can name the wrapper to reach them.
        unsafe { Self::from_raw(allocation.as_non_null(), true, SealedAllocation(allocation)) }
    }
}

impl From<Vec<u8>> for Memory {
    fn from(mut vec: Vec<u8>) -> Self {
        struct Sealed(#[expect(dead_code, reason = "held for its drop")] Vec<u8>);
        let bytes = NonNull::from(vec.as_mut_slice());
        // SAFETY: moving a vector does not move its bytes, and nobody can name the wrapper to reach them.
        unsafe { Self::from_raw(bytes, true, Sealed(vec)) }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").field("bytes", &self.bytes).field("writable", &self.writable).finish()
    }
}
