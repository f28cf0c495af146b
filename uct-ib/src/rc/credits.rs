//! How many records each peer may have undelivered, so that the receive queue has a buffer for each.

pub(super) const MAX_CREDITS: usize = 32;
pub(super) const MIN_CREDITS: usize = 4;
/// Sends that only return credits need none. Each returns at least half of ours, so no more than two are unread.
const UNCREDITED: usize = 2;
/// A new peer gets at most this part of the buffers that are left, so that many more can follow it.
const SHARE: usize = 8;

/// The receive buffers that have been promised to peers.
#[derive(Debug, Default)]
pub(super) struct Promised(usize);

impl Promised {
    /// The credits for another peer if there can be `buffers` in all.
    pub(super) fn credits_within(&self, buffers: usize) -> usize {
        (buffers.saturating_sub(self.0) / SHARE).clamp(MIN_CREDITS, MAX_CREDITS)
    }

    /// The buffers that are needed with another peer that has `credits`.
    pub(super) fn with(&self, credits: usize) -> usize {
        self.0 + credits + UNCREDITED
    }

    pub(super) fn add(&mut self, credits: usize) {
        self.0 = self.with(credits);
    }

    pub(super) fn remove(&mut self, credits: usize) {
        self.0 -= credits + UNCREDITED;
    }
}
