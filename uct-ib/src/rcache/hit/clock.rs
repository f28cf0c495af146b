//! A logical clock that orders releases without making threads share a cache line at each.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The order is exact within a thread, and right to within this many releases between threads.
const MAX_LEAD: u64 = 1024;

#[repr(align(128))]
struct Published(AtomicU64);

static PUBLISHED: Published = Published(AtomicU64::new(0));

thread_local! {
    static OWN: Cell<u64> = const { Cell::new(0) };
}

#[inline]
pub(in crate::rcache) fn tick() -> u64 {
    let published = PUBLISHED.0.load(Relaxed);
    let now = OWN.get().max(published) + 1;
    OWN.set(now);
    if now - published >= MAX_LEAD {
        PUBLISHED.0.fetch_max(now, Relaxed);
    }
    now
}

/// A tick that every thread's next one follows.
pub(in crate::rcache) fn publish() -> u64 {
    let now = tick();
    PUBLISHED.0.fetch_max(now, Relaxed);
    now
}
