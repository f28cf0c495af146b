//! Lets a receiver take back the right to put into its sinks, although the sender does not answer.
//!
//! One shared word holds an epoch, a count of puts, and whether one is under way. A sender puts only while it holds
//! the word, and can take it only in the epoch that its grant names.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const PUTTING: u64 = 1;
const EPOCH: u64 = 1 << 32;

pub(super) struct Lease<'a>(pub(super) &'a AtomicU64);

impl Lease<'_> {
    /// Changes whenever a put begins or ends.
    pub(super) fn activity(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(super) fn epoch(&self) -> u32 {
        (self.activity() / EPOCH) as u32
    }

    /// For the sender: returns whether it may put, and must then call [`end_put`](Self::end_put).
    pub(super) fn begin_put(&self, epoch: u32) -> bool {
        let is_free = |word: u64| word / EPOCH == u64::from(epoch) && word & PUTTING == 0;
        self.0.fetch_update(Acquire, Relaxed, |word| is_free(word).then_some(word | PUTTING)).is_ok()
    }

    /// The carry counts the put. It releases the bytes to [`revoke`](Self::revoke).
    pub(super) fn end_put(&self) {
        self.0.fetch_add(PUTTING, Release);
    }

    /// For the receiver: ends every grant so far, unless a put is under way. Returns whether it did.
    pub(super) fn revoke(&self) -> bool {
        self.0
            .fetch_update(Acquire, Relaxed, |word| (word & PUTTING == 0).then(|| word.wrapping_add(EPOCH)))
            .is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_put_and_a_revocation_exclude_each_other() {
        let word = AtomicU64::new(0);
        let lease = Lease(&word);
        let (epoch, idle) = (lease.epoch(), lease.activity());
        assert!(lease.begin_put(epoch) && !lease.revoke());
        lease.end_put();
        assert!(lease.activity() != idle && lease.epoch() == epoch);
        assert!(lease.revoke() && !lease.begin_put(epoch) && lease.begin_put(lease.epoch()));
    }
}
