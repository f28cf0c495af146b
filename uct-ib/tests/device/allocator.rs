//! Slices that the allocator wrapper vouches for.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use uct_conformance::case;
use uct_core::IfaceExt;
use uct_ib::rcache::{Watched, invalidate};

use crate::initiator::Initiator;
use crate::mapping::discard;
use crate::{KIB, rc};

const LEN: usize = 256 * KIB;

/// The wrapper, until it is switched off.
struct Switchable;

#[global_allocator]
static ALLOCATOR: Switchable = Switchable;
static WATCHED: Watched = Watched::new(System);
static SWITCHED_OFF: AtomicBool = AtomicBool::new(false);

fn allocator() -> &'static dyn GlobalAlloc {
    if SWITCHED_OFF.load(Relaxed) { &System } else { &WATCHED }
}

// SAFETY: every block comes from `System`, unchanged by the wrapper, and goes back to it.
unsafe impl GlobalAlloc for Switchable {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the same.
        unsafe { allocator().alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { allocator().dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        // SAFETY: the contract is the same.
        unsafe { allocator().realloc(block, layout, len) }
    }
}

/// A vector on a mapping of its own, so that freeing it gives its pages back to the kernel.
fn mapped_vec(value: u8) -> Vec<u8> {
    // SAFETY: it only tunes the C library's allocator.
    assert_eq!(unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 64 * KIB as i32) }, 1);
    vec![value; LEN]
}

/// Puts ones, frees them, puts twos from the same address, and returns what arrived.
fn put_from_a_reused_address(initiator: &mut Initiator, invalidation: bool) -> Vec<u8> {
    let old = mapped_vec(1);
    assert_eq!(initiator.put(&old), [1]);
    let address = old.as_ptr();
    SWITCHED_OFF.store(!invalidation, Relaxed);
    drop(old);
    let new = mapped_vec(2);
    assert_eq!(new.as_ptr(), address, "the test needs the address to be reused");
    initiator.put(&new)
}

#[test]
fn a_vec_at_the_address_of_a_freed_one_sends_its_own_bytes() {
    case!(rc(), |t| {
        let mut initiator = Initiator::start(t, LEN);
        assert_eq!(put_from_a_reused_address(&mut initiator, true), [2]);
        assert_eq!(put_from_a_reused_address(&mut initiator, false), [1], "stale without invalidation");
    });
}

#[test]
fn a_vec_that_realloc_gave_new_pages_sends_its_own_bytes() {
    case!(rc(), |t| {
        let (mut initiator, mut bytes) = (Initiator::start(t, LEN), mapped_vec(0));
        initiator.check_put(&mut bytes, 1);
        let address = bytes.as_ptr();
        bytes.truncate(LEN / 2);
        bytes.shrink_to_fit();
        bytes.resize(LEN, 0);
        assert_eq!(bytes.as_ptr(), address, "the test needs it to grow in place");
        initiator.check_put(&mut bytes, 2);
        initiator.check_get(&mut bytes, 3);
    });
}

#[test]
fn a_caller_that_discards_a_vecs_pages_can_say_so() {
    case!(rc(), |t| {
        let (mut initiator, mut bytes) = (Initiator::start(t, LEN), mapped_vec(0));
        initiator.check_put(&mut bytes, 1);
        discard(&mut bytes);
        invalidate(&raw const bytes[..]);
        initiator.check_put(&mut bytes, 2);
    });
}

#[test]
fn a_thousand_puts_from_one_vec_and_a_million_small_frees_make_one_registration() {
    case!(rc(), |t| {
        let (mut initiator, mut bytes) = (Initiator::start(t, LEN), vec![1; 16 * KIB]);
        let before = initiator.iface.cache_stats();
        for _ in 0..999 {
            initiator.iface.put_blocking(initiator.rkey, 0, &bytes, |_, _| {}).unwrap();
        }
        (0..1_000_000).for_each(|index| drop(black_box(Vec::<u8>::with_capacity(1 + index % 1000))));
        initiator.check_put(&mut bytes, 2);
        let after = initiator.iface.cache_stats();
        assert_eq!((after.misses - before.misses, after.hits - before.hits), (1, 999));
        assert_eq!((after.invalidations, after.overflows), (0, 0));
    });
}

#[test]
fn more_frees_than_the_queue_of_notices_holds_invalidate_every_entry() {
    case!(rc(), |t| {
        let mut initiator = Initiator::start(t, LEN);
        let before = initiator.iface.cache_stats();
        let mut vecs: Vec<_> = (0..5000).map(|_| vec![1; 16 * KIB]).collect();
        // A few may have found no room in the wrapper's table. The queue holds 4096 notices.
        let cached = vecs.iter_mut().map(|vec| initiator.iface.preregister(&mut vec[..1]).unwrap());
        assert!(cached.filter(|&is_cached| is_cached).count() > 4500);
        let mut last = mapped_vec(0);
        initiator.check_put(&mut last, 1);
        drop((vecs, last));
        let mut new = mapped_vec(0);
        initiator.check_put(&mut new, 2);
        let after = initiator.iface.cache_stats();
        assert_eq!((after.overflows, after.entries - before.entries), (1, 1));
    });
}
