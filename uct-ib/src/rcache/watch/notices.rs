//! A fixed ring of the spans that went away, which every cache reads at its own pace.
//!
//! Posting never waits, locks or allocates. A reader that finds a notice overwritten or missing must assume
//! the worst.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::wait_for;
use crate::rcache::span::Span;

const CAPACITY: usize = 4096;
const WRITING: u64 = 1;

struct Notice {
    /// The stamp of the notice here, with `WRITING` until it is whole.
    stamp: AtomicU64,
    start: AtomicUsize,
    end: AtomicUsize,
}

#[repr(align(128))]
struct Count(AtomicU64);

static COUNT: Count = Count(AtomicU64::new(0));
static RING: [Notice; CAPACITY] =
    [const { Notice { stamp: AtomicU64::new(0), start: AtomicUsize::new(0), end: AtomicUsize::new(0) } };
        CAPACITY];

/// Tells every cache that `bytes` are about to be freed, unmapped or discarded.
///
/// No later lookup hits an entry that overlaps them. It takes no lock and does not allocate, so it may be
/// called from an allocator, a signal handler or a registrar.
#[doc(alias = "ucs_rcache_region_invalidate")]
pub fn invalidate(bytes: *const [u8]) {
    post(Span::new(bytes.addr(), bytes.len()));
}

pub(super) fn post(span: Span) {
    let (notice, stamp) = place(COUNT.0.fetch_add(1, SeqCst));
    // A writer that is a whole lap behind keeps its place, and this notice counts as lost.
    let claim = |old| (old & WRITING == 0 && old < stamp).then_some(stamp | WRITING);
    if notice.stamp.fetch_update(SeqCst, SeqCst, claim).is_ok() {
        notice.start.store(span.start, SeqCst);
        notice.end.store(span.end, SeqCst);
        notice.stamp.store(stamp, SeqCst);
    }
}

/// How many were ever posted.
#[inline]
pub(in crate::rcache) fn count() -> u64 {
    COUNT.0.load(SeqCst)
}

/// Those of `numbers` that the ring can still hold.
pub(in crate::rcache) fn readable(numbers: Range<u64>) -> Range<u64> {
    numbers.start.max(numbers.end.saturating_sub(CAPACITY as u64))..numbers.end
}

/// The notice `number`, unless it is lost.
pub(in crate::rcache) fn read(number: u64) -> Option<Span> {
    let (notice, stamp) = place(number);
    wait_for(|| {
        let found = notice.stamp.load(SeqCst);
        found >= stamp && found != stamp | WRITING
    });
    let was_whole = notice.stamp.load(SeqCst) == stamp;
    let span = Span { start: notice.start.load(SeqCst), end: notice.end.load(SeqCst) };
    (was_whole && notice.stamp.load(SeqCst) == stamp).then_some(span)
}

fn place(number: u64) -> (&'static Notice, u64) {
    (&RING[number as usize % CAPACITY], (number + 1) << 1)
}
