//! The large blocks that are allocated now, in a fixed table without locks.
//!
//! A block shorter than `1 << class` is filed under its class and its start in units of that length. So the
//! block around an address is in one of two buckets for each class. One that finds its bucket full is not
//! recorded, and so is never cached.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::notices;
use crate::rcache::span::{Span, mix};

const BUCKET_BITS: u32 = 12;
const WAYS: usize = 8;

const FREE: u64 = 0;
const FILLING: u64 = 1;
const LIVE: u64 = 2;
/// Live, and a cache wants to hear of its end.
const SUBSCRIBED: u64 = 3;
const STATUS: u64 = 3;
/// The bits above the status count the blocks that a record has held.
const GENERATION: u64 = 4;

struct Record {
    state: AtomicU64,
    start: AtomicUsize,
    end: AtomicUsize,
}

static TABLE: [[Record; WAYS]; 1 << BUCKET_BITS] = [const {
    [const { Record { state: AtomicU64::new(FREE), start: AtomicUsize::new(0), end: AtomicUsize::new(0) } };
        WAYS]
}; 1 << BUCKET_BITS];
/// A bit for each class that was ever recorded.
static CLASSES: AtomicUsize = AtomicUsize::new(0);

impl Record {
    /// The state and the block, which belong together if the generation is the same afterwards.
    fn read(&self) -> Option<(u64, Span)> {
        let state = self.state.load(SeqCst);
        (state & LIVE != 0)
            .then(|| (state, Span { start: self.start.load(SeqCst), end: self.end.load(SeqCst) }))
    }

    /// Changes the state of the block that was live in `seen`, if it still is. Returns the state before.
    fn change(&self, seen: u64, to: u64) -> Option<u64> {
        let is_same = |state| state | SUBSCRIBED == seen | SUBSCRIBED;
        self.state.fetch_update(SeqCst, SeqCst, |state| is_same(state).then_some(to)).ok()
    }
}

pub(super) fn record(block: Span) {
    let class = class_of(block);
    if CLASSES.load(SeqCst) & 1 << class == 0 {
        CLASSES.fetch_or(1 << class, SeqCst);
    }
    for record in bucket(class, block.start >> class) {
        let claim = |state| (state & STATUS == FREE).then_some(state | FILLING);
        if let Ok(free) = record.state.fetch_update(SeqCst, SeqCst, claim) {
            record.start.store(block.start, SeqCst);
            record.end.store(block.end, SeqCst);
            return record.state.store(free | LIVE, SeqCst);
        }
    }
}

/// Forgets a block that is about to be freed, and tells the caches if any subscribed to it.
pub(super) fn forget(block: Span) {
    let class = class_of(block);
    for record in bucket(class, block.start >> class) {
        if let Some((seen, recorded)) = record.read()
            && recorded == block
            && let Some(last) = record.change(seen, (seen & !STATUS) + GENERATION)
        {
            if last & STATUS == SUBSCRIBED {
                notices::post(block);
            }
            return;
        }
    }
}

/// The live block around `span`, whose end will now be posted.
pub(in crate::rcache) fn subscribe(span: Span) -> Option<Span> {
    let classes = CLASSES.load(SeqCst);
    let classes = (class_of(span)..usize::BITS).filter(|class| classes & 1 << class != 0);
    let buckets =
        classes.flat_map(|class| [0, 1].map(|back| bucket(class, (span.start >> class).wrapping_sub(back))));
    buckets.flatten().find_map(|record| {
        let (seen, block) = record.read().filter(|(_, block)| block.covers(span))?;
        record.change(seen, seen | SUBSCRIBED).map(|_| block)
    })
}

fn class_of(span: Span) -> u32 {
    usize::BITS - span.len().leading_zeros()
}

fn bucket(class: u32, unit: usize) -> &'static [Record; WAYS] {
    let hash = mix(unit as u64 ^ u64::from(class) << 56);
    &TABLE[(hash >> (64 - BUCKET_BITS)) as usize]
}
