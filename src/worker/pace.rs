//! Decides which transports a call of `progress` polls, since polling one can take a system call.
//!
//! `posix` takes none, and is polled in every call. Any other is polled in every call while it is *busy*, that
//! is, for one or two ticks of the kernel's clock after it was used or had work, and also while none is busy.
//! Otherwise it waits for a sweep: at each tick, after a sleep, and now and then in between.

use std::time::Duration;

use ucs::os::coarse_now;

use super::lanes::{LANES, Lane, LaneSet};

/// So many looks at the clock within one tick show that the caller spins.
const SPINNING: u32 = 64;
/// A spinning caller looks at the clock this seldom.
const STRIDE: u32 = 32;
/// Looks at the clock from one sweep to the next: so many that a sweep's system call is lost among them.
const SWEEP: u32 = 512;

#[derive(Debug, Default)]
pub(super) struct Pace {
    calls_to_skip: u32,
    /// Those to poll in every call, but for `posix`.
    due: LaneSet,
    /// Those that were used or had work in this tick. Setting a flag costs less than changing a set.
    active: [bool; LANES],
    active_before: LaneSet,
    /// The open ones, but for `posix`.
    open: LaneSet,
    tick: Duration,
    looks_in_tick: u32,
    must_sweep: bool,
}

impl Pace {
    pub(super) fn new(open: LaneSet) -> Self {
        Self { open: open.without(Lane::Posix), ..Self::default() }
    }

    /// The lanes to poll in this call beside `posix`, or `None` if there is nothing else to do at all.
    #[inline(always)]
    pub(super) fn next_call(&mut self) -> Option<LaneSet> {
        match self.calls_to_skip.checked_sub(1) {
            Some(left) => {
                self.calls_to_skip = left;
                (!self.due.is_empty()).then_some(self.due)
            }
            None => Some(self.look(coarse_now())),
        }
    }

    #[cold]
    fn look(&mut self, now: Duration) -> LaneSet {
        let mut sweeps = std::mem::take(&mut self.must_sweep);
        let active = Lane::ALL.into_iter().filter(|&lane| self.active[lane as usize]);
        if now != self.tick {
            self.active_before = active.collect();
            (self.tick, self.looks_in_tick, self.active, sweeps) = (now, 0, [false; LANES], true);
            self.due = self.active_before.without(Lane::Posix);
        }
        self.looks_in_tick += 1;
        if self.active_before.is_empty() && self.active == [false; LANES] {
            return self.open;
        }
        if self.looks_in_tick > SPINNING {
            self.calls_to_skip = STRIDE - 1;
        }
        if sweeps || self.looks_in_tick.is_multiple_of(SWEEP) { self.open } else { self.due }
    }

    /// Notes that `lane` was used or had work.
    #[inline(always)]
    pub(super) fn touch(&mut self, lane: Lane) {
        self.active[lane as usize] = true;
        if lane != Lane::Posix {
            self.due.insert(lane);
        }
    }

    pub(super) fn sweep_next_time(&mut self) {
        (self.must_sweep, self.calls_to_skip) = (true, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn polls_of_tcp(pace: &mut Pace, tick: u64, looks: usize) -> usize {
        (0..looks).filter(|_| pace.look(Duration::from_millis(tick)).contains(Lane::Tcp)).count()
    }

    #[test]
    fn an_idle_lane_is_polled_seldom_only_while_another_is_busy() {
        let mut pace = Pace::new([Lane::Posix, Lane::Tcp].into_iter().collect());
        assert_eq!(polls_of_tcp(&mut pace, 1, 100), 100, "none is busy");
        pace.touch(Lane::Posix);
        assert_eq!(polls_of_tcp(&mut pace, 2, 100), 1, "the tick's sweep");
        assert_eq!(polls_of_tcp(&mut pace, 2, 2 * SWEEP as usize), 2);
        pace.sweep_next_time();
        assert_eq!(polls_of_tcp(&mut pace, 2, 5), 1, "after a sleep");

        pace.touch(Lane::Tcp);
        assert_eq!(polls_of_tcp(&mut pace, 2, 10) + polls_of_tcp(&mut pace, 3, 10), 20, "it is busy");
        pace.touch(Lane::Posix);
        assert_eq!(polls_of_tcp(&mut pace, 4, 10), 1, "it has fallen idle");
    }
}
