//! Decides which calls of `progress` look at the sockets, which takes a system call.

use std::time::Duration;

use ucs::os::coarse_now;

/// How long after a step of a handshake every call looks for the next. It is bounded so that a peer that stops
/// half-way does not slow the others down.
const EAGER_FOR: Duration = Duration::from_millis(10);
/// So many calls within one tick of the clock show that the caller spins.
const SPINNING: u32 = 64;
/// Even the coarse clock would add a fifth to a message's latency, so a spinning caller reads it this seldom.
const STRIDE: u32 = 32;

/// Times are on the coarse clock.
#[derive(Debug, Default)]
pub(super) struct Pace {
    calls_to_skip: u32,
    reads_in_tick: u32,
    polled_at: Duration,
    eager_until: Duration,
}

impl Pace {
    #[inline(always)]
    pub(super) fn is_due(&mut self) -> bool {
        match self.calls_to_skip.checked_sub(1) {
            Some(left) => {
                self.calls_to_skip = left;
                false
            }
            None => self.ask_clock(),
        }
    }

    #[cold]
    fn ask_clock(&mut self) -> bool {
        let now = coarse_now();
        if now != self.polled_at || now < self.eager_until {
            self.reads_in_tick = 0;
            return true;
        }
        self.reads_in_tick += 1;
        if self.reads_in_tick > SPINNING {
            self.calls_to_skip = STRIDE - 1;
        }
        false
    }

    pub(super) fn polled(&mut self) {
        self.polled_at = coarse_now();
    }

    pub(super) fn poll_next_time(&mut self) {
        (self.polled_at, self.calls_to_skip) = (Duration::ZERO, 0);
    }

    pub(super) fn hurry(&mut self) {
        (self.eager_until, self.calls_to_skip) = (coarse_now() + EAGER_FOR, 0);
    }
}
