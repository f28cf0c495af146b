//! Lets the sender of a dense stream get ahead.
//!
//! A consumer that keeps catching up reads the cache line that the producer is filling, which then goes back and
//! forth for every record. So it leaves the ring alone for [`REST`] whenever it has caught up, as long as that makes
//! the stream faster than it was without.

use std::time::{Duration, Instant};

const REST: Duration = Duration::from_micros(4);
/// The records over which the pace without rests is timed. A rest that does not pay is lost among them.
const SAMPLE: usize = 4096;
/// After so many rests, that pace is timed again.
const MAX_RESTS: u32 = 1024;

#[derive(Debug)]
pub(super) struct Lag {
    /// The records that were taken from `since` on.
    pub(super) records: usize,
    since: Instant,
    /// Zero while the pace to beat is being timed.
    rests_left: u32,
    /// In seconds per record.
    pace_to_beat: f32,
    /// A rest began at `since`.
    pub(super) is_resting: bool,
}

impl Lag {
    pub(super) fn new(now: Instant) -> Self {
        Self { records: 0, since: now, rests_left: 0, pace_to_beat: 0.0, is_resting: false }
    }

    /// Notes that the ring has run empty behind a record.
    #[inline(always)]
    pub(super) fn caught_up(&mut self, clock: impl FnOnce() -> Instant) {
        if self.rests_left > 0 || self.records >= SAMPLE {
            self.judge(clock());
        }
    }

    #[cold]
    fn judge(&mut self, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.since, now);
        let pace = elapsed.as_secs_f32() / std::mem::take(&mut self.records) as f32;
        match self.rests_left {
            0 => (self.rests_left, self.pace_to_beat) = (MAX_RESTS, pace.min(REST.as_secs_f32())),
            _ if pace < self.pace_to_beat => self.rests_left -= 1,
            _ => self.rests_left = 0,
        }
        self.is_resting = self.rests_left > 0;
    }

    pub(super) fn has_rested(&self, now: Instant) -> bool {
        now - self.since >= REST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes `total` records, 4 in 40 ns without a rest or `per_rest` in each, and counts the rests.
    fn rests(total: usize, per_rest: usize) -> usize {
        let mut now = Instant::now();
        let (mut lag, mut taken, mut rests) = (Lag::new(now), 0, 0);
        while taken < total {
            let (records, time) =
                if lag.is_resting { (per_rest, REST) } else { (4, Duration::from_nanos(40)) };
            if lag.is_resting {
                assert!(!lag.has_rested(now + REST / 2) && lag.has_rested(now + REST));
                (lag.is_resting, rests) = (false, rests + 1);
            }
            (now, taken, lag.records) = (now + time, taken + records, lag.records + records);
            lag.caught_up(|| now);
        }
        rests
    }

    #[test]
    fn a_short_stream_gets_no_rest() {
        assert_eq!(rests(SAMPLE, 1000), 0);
    }

    #[test]
    fn rests_that_speed_a_stream_up_go_on_until_it_is_timed_again() {
        assert_eq!(rests(SAMPLE + 1000 * MAX_RESTS as usize + SAMPLE, 1000), MAX_RESTS as usize);
    }

    #[test]
    fn a_rest_that_slows_a_stream_down_is_tried_once_in_a_sample() {
        assert_eq!(rests(10 * (SAMPLE + 64), 64), 10);
    }
}
