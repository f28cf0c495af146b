//! Measures the speed of a rail by when its long records and transfers are known to have arrived.

use std::time::Instant;

/// What a rail may hold before anything is known of it. Each byte that arrives adds one.
const FIRST_ALLOWANCE: usize = 64 << 10;
/// Measurements fade over about this many seconds of use.
const MEMORY: f32 = 0.1;
/// One measurement counts for at most so many times what was expected, and so many seconds more. The rest was a pause of the peer.
const MAX_SURPRISE: (f32, f32) = (4.0, 0.02);
/// Up to this many bytes, a link may only have been passing a burst.
const PROVEN_AFTER: usize = 1 << 20;
/// A rail that seems too slow to use may have been misjudged. It is tried again when that costs this part of the time since.
const TRIAL_COST: f32 = 0.002;

#[derive(Default)]
pub(super) struct Gauge {
    bytes: f32,
    seconds: f32,
    queued: usize,
    arrived: usize,
    /// Since when the queue has waited for its next arrival.
    since: Option<Instant>,
    /// The bytes that other rails were given since this one was.
    passed_over: usize,
}

impl Gauge {
    pub(super) fn has_room(&self) -> bool {
        self.queued < FIRST_ALLOWANCE.saturating_add(self.arrived)
    }

    /// In bytes per second.
    pub(super) fn speed(&self) -> Option<f32> {
        (self.seconds > 0.0).then(|| self.bytes / self.seconds)
    }

    /// The same, or zero until it has carried enough to tell.
    pub(super) fn proven_speed(&self) -> f32 {
        self.speed().filter(|_| self.arrived >= PROVEN_AFTER).unwrap_or(0.0)
    }

    /// Until it has been measured, it is taken to have the `best` speed of all rails.
    pub(super) fn seconds_to_deliver(&self, len: usize, best: f32) -> f32 {
        (self.queued + len) as f32 / self.speed().unwrap_or(best)
    }

    pub(super) fn is_due_a_trial(&self, len: usize, best: f32) -> bool {
        self.queued == 0 && self.seconds_to_deliver(len, best) < TRIAL_COST * self.passed_over as f32 / best
    }

    pub(super) fn note_passed_over(&mut self, len: usize) {
        self.passed_over = self.passed_over.saturating_add(len);
    }

    pub(super) fn note_departure(&mut self, len: usize, now: Instant) {
        if len == 0 {
            return;
        }
        if self.queued == 0 {
            self.since = Some(now);
        }
        // After so long, all that was measured weighs no more than what will be.
        if std::mem::take(&mut self.passed_over) as f32 * TRIAL_COST > len as f32 {
            let kept = (len as f32 / self.bytes).min(1.0);
            (self.bytes, self.seconds) = (kept * self.bytes, kept * self.seconds);
        }
        self.queued += len;
    }

    pub(super) fn note_arrival(&mut self, len: usize, now: Instant) {
        let Some(since) = self.since.filter(|_| len > 0) else { return };
        let expected = self.speed().map_or(0.0, |speed| len as f32 / speed);
        let took = (now - since).as_secs_f32().min(MAX_SURPRISE.0 * expected + MAX_SURPRISE.1);
        let kept = MEMORY / (MEMORY + took);
        (self.bytes, self.seconds) = (kept * self.bytes + len as f32, kept * self.seconds + took);
        (self.queued, self.arrived, self.since) =
            (self.queued - len, self.arrived.saturating_add(len), Some(now));
    }
}
