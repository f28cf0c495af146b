//! The allocator wrapper as a voucher.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use rustix::param::page_size;
use uct_ib::rcache::{Request, Watched, invalidate};

use crate::support::*;

const LARGE: usize = 256 << 10;

#[global_allocator]
static ALLOCATOR: Watched<Counting> = Watched::new(Counting);

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Gives the same address each time, with new pages behind it.
struct SameAddress<'a>(&'a Pages);

// SAFETY: the test holds one block at a time, and none is longer than the pages.
unsafe impl GlobalAlloc for SameAddress<'_> {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        self.0.bytes(0..1).cast()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {
        self.0.replace();
    }

    unsafe fn realloc(&self, block: *mut u8, _: Layout, new_size: usize) -> *mut u8 {
        if new_size > self.0.0.len() {
            return std::ptr::null_mut();
        }
        self.0.replace();
        block
    }
}

#[test]
fn a_thousand_uses_of_a_vector_register_once_and_do_not_allocate() {
    let (_turn, data, (cache, mock)) = (turn(), vec![1; LARGE], mock_cache(""));
    cache.preregister(Request::slice(&data)).unwrap();
    let calls = CALLS.get();
    for start in 0..1000 {
        assert_eq!(cache.get(Request::slice(&data[start * 100..])).unwrap().key(0), Some(1));
    }
    invalidate(&[0u8; 1][..]);
    assert_eq!(CALLS.get(), calls);
    drop(data);
    assert_eq!(mock.live().len(), 1, "the allocator deregisters nothing");
    assert_eq!((cache.stats().invalidations, mock.live().len()), (1, 0));
}

#[test]
fn a_block_that_lands_on_a_freed_or_reallocated_one_is_never_stale() {
    let (_turn, pages, cache) = (turn(), Pages::new(16), cache_of([Pinner], ""));
    let allocator = Watched::new(SameAddress(&pages));
    let layout = |count| Layout::array::<u8>(count * page_size()).unwrap();
    let send_twice = |byte| {
        pages.fill(byte);
        assert_eq!([(); 2].map(|()| Pinner::transfer(&cache, pages.plain(0..4))), [byte; 2]);
    };
    // SAFETY: each block is used and freed with its own layout.
    unsafe {
        let block = allocator.alloc(layout(8));
        send_twice(1);
        allocator.dealloc(block, layout(8));
        let block = allocator.alloc_zeroed(layout(8));
        send_twice(2);
        let block = allocator.realloc(block, layout(8), layout(16).size());
        send_twice(3);
        assert!(allocator.realloc(block, layout(16), layout(17).size()).is_null());
        send_twice(4);
        allocator.dealloc(block, layout(16));
    }
    assert_eq!((cache.stats().hits, cache.stats().entries), (4, 0));
    assert!(!cache.preregister(pages.plain(0..4)).unwrap(), "a freed block has no voucher");
}

#[test]
fn it_vouches_only_for_what_lies_inside_a_large_block() {
    let (_turn, (cache, _)) = (turn(), mock_cache(""));
    let (small, stack) = (vec![0; 16 << 9], [0; 64 << 10]);
    assert!(!cache.preregister(Request::slice(&small)).unwrap());
    assert!(!cache.preregister(Request::slice(&stack)).unwrap());
    for len in [16 << 10, (32 << 10) - 1, 32 << 10, 100_000, 3 << 20] {
        let block = vec![0u8; len];
        let end = block.as_ptr_range().end as usize;
        for part in [&block[len - 1..], &block[..1], &block] {
            assert!(cache.preregister(Request::slice(part)).unwrap(), "{len}");
        }
        assert!(!cache.preregister(request(end - 1..end + 1, uct_ib::rcache::Access::empty())).unwrap());
    }
}

#[test]
fn a_million_small_frees_invalidate_nothing() {
    let (_turn, data, (cache, _)) = (turn(), vec![1; LARGE], mock_cache(""));
    cache.preregister(Request::slice(&data)).unwrap();
    (0..1_000_000).for_each(|count| drop(black_box(Vec::<u8>::with_capacity(1 + count % 4000))));
    // Nor do large blocks that were never registered fill the queue.
    (0..10_000).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(32 << 10))));
    assert!(cache.find(Request::slice(&data)).is_some());
    assert_eq!((cache.stats().invalidations, cache.stats().overflows), (0, 0));
}
