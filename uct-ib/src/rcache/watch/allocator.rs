//! The allocator that vouches for its large blocks.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use super::blocks;
use crate::rcache::span::Span;

/// Wraps a global allocator, so that registrations of its large blocks can be cached.
///
/// It tells the caches before such a block is freed or reallocated. For a smaller one it costs a comparison.
/// Whoever unmaps or discards pages inside a live block must call [`invalidate`](super::invalidate).
///
/// ```
/// use std::alloc::System;
///
/// use uct_ib::rcache::Watched;
///
/// #[global_allocator]
/// static ALLOCATOR: Watched = Watched::new(System).threshold(64 << 10);
/// # fn main() {}
/// ```
#[derive(Debug)]
pub struct Watched<A = System> {
    inner: A,
    threshold: usize,
}

impl<A> Watched<A> {
    /// Watches the blocks of `inner` that have 16 KiB or more.
    pub const fn new(inner: A) -> Self {
        Self { inner, threshold: 16 << 10 }
    }

    /// Watches the blocks of `bytes` or more.
    #[must_use]
    pub const fn threshold(mut self, bytes: usize) -> Self {
        self.threshold = bytes;
        self
    }

    #[inline]
    fn record(&self, block: *mut u8, size: usize) -> *mut u8 {
        if size >= self.threshold && !block.is_null() {
            blocks::record(Span::new(block.addr(), size));
        }
        block
    }

    #[inline]
    fn forget(&self, block: *mut u8, size: usize) {
        if size >= self.threshold {
            blocks::forget(Span::new(block.addr(), size));
        }
    }
}

// SAFETY: each call goes to the inner allocator unchanged, and the bookkeeping neither allocates nor panics.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Watched<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        self.record(unsafe { self.inner.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        self.record(unsafe { self.inner.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.forget(block, layout.size());
        // SAFETY: the caller's promises are passed on.
        unsafe { self.inner.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        self.forget(block, layout.size());
        // SAFETY: the caller's promises are passed on.
        let moved = unsafe { self.inner.realloc(block, layout, new_size) };
        if moved.is_null() {
            self.record(block, layout.size());
        }
        self.record(moved, new_size)
    }
}
