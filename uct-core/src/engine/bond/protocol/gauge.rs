//! Measures the speed of a rail by when the peer reports its long records.

use std::time::Instant;

/// What a rail may hold before anything is known of it. Each byte that arrives adds one.
const FIRST_ALLOWANCE: usize = 64 << 10;
/// The bytes and seconds of the guess that measurements start from.
const GUESS: (f32, f32) = (32e3, 1e-3);
/// Measurements fade over about this many seconds of use.
const MEMORY: f32 = 0.1;
/// One measurement counts for at most so many times what was expected, and so many seconds more. The rest was a pause of the peer.
const MAX_SURPRISE: (f32, f32) = (4.0, 0.02);
/// Up to this many bytes, a link may only have been passing a burst.
const PROVEN_AFTER: usize = 1 << 20;

pub(super) struct Gauge {
    bytes: f32,
    seconds: f32,
    queued: usize,
    arrived: usize,
    /// Since when the queue has waited for its next arrival.
    since: Option<Instant>,
}

impl Default for Gauge {
    fn default() -> Self {
        Self { bytes: GUESS.0, seconds: GUESS.1, queued: 0, arrived: 0, since: None }
    }
}

impl Gauge {
    pub(super) fn has_room(&self) -> bool {
        self.queued < FIRST_ALLOWANCE.saturating_add(self.arrived)
    }

    /// In bytes per second, or zero until it has carried enough to tell.
    pub(super) fn proven_speed(&self) -> f32 {
        if self.arrived < PROVEN_AFTER { 0.0 } else { self.bytes / self.seconds }
    }

    pub(super) fn seconds_to_deliver(&self, len: usize) -> f32 {
        (self.queued + len) as f32 * self.seconds / self.bytes
    }

    pub(super) fn note_departure(&mut self, len: usize, now: Instant) {
        if self.queued == 0 {
            self.since = Some(now);
        }
        self.queued += len;
    }

    pub(super) fn note_arrival(&mut self, len: usize, now: Instant) {
        let Some(since) = self.since.filter(|_| len > 0) else { return };
        let expected = len as f32 * self.seconds / self.bytes;
        let took = (now - since).as_secs_f32().min(MAX_SURPRISE.0 * expected + MAX_SURPRISE.1);
        let kept = MEMORY / (MEMORY + took);
        (self.bytes, self.seconds) = (kept * self.bytes + len as f32, kept * self.seconds + took);
        (self.queued, self.arrived, self.since) =
            (self.queued - len, self.arrived.saturating_add(len), Some(now));
    }
}
