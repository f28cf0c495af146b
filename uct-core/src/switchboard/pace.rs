//! Decides which calls of `progress` look at the sockets, which takes a system call.
//!
//! Even a look at the clock would add much to a short message's time. So calls and records are counted, and the clock
//! is read after as many of either as have lately taken about [`CLOCK_EVERY`].

use std::time::{Duration, Instant};

/// The time between looks at the sockets while some peer is on the network, and while none is.
const NETWORK_PERIOD: Duration = Duration::from_micros(25);
const PERIOD: Duration = Duration::from_millis(1);
const CLOCK_EVERY: Duration = Duration::from_micros(12);
/// The most calls, and records, between two looks at the clock.
const MAX_CALLS: u32 = 32;
const MAX_RECORDS: u32 = 256;
/// How long after a step of a handshake every call looks for the next. It is bounded so that a peer that stops
/// half-way does not slow the others down.
const HURRY_FOR: Duration = Duration::from_millis(10);
/// Sockets are read in every call unless shared memory has had this many times their work.
const MEMORY_SHARE: usize = 16;

#[derive(Debug)]
pub(crate) struct Pace {
    calls: Countdown,
    records: Countdown,
    /// When the clock was last read.
    pub(crate) now: Instant,
    next_look: Instant,
    hurry_until: Instant,
    pub(crate) has_network_peers: bool,
    /// The work of shared memory and of the network since `counted_from`.
    work: [usize; 2],
    counted_from: Instant,
    pub(super) favours_network: bool,
}

#[derive(Debug)]
struct Countdown {
    left: u32,
    stride: u32,
    started: Instant,
}

impl Countdown {
    fn restart(&mut self, now: Instant, max: u32) {
        self.stride = match now - std::mem::replace(&mut self.started, now) {
            took if took < CLOCK_EVERY / 2 => max.min(2 * self.stride),
            took if took < CLOCK_EVERY => self.stride,
            took if took < 2 * CLOCK_EVERY => self.stride.div_ceil(2),
            _ => 1,
        };
        self.left = self.stride;
    }
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        let countdown = || Countdown { left: 1, stride: 1, started: now };
        Self {
            calls: countdown(),
            records: countdown(),
            now,
            next_look: now,
            hurry_until: now,
            has_network_peers: false,
            work: [0; 2],
            counted_from: now,
            favours_network: true,
        }
    }

    /// Counts a call, and returns whether it is to look at the sockets.
    #[inline(always)]
    pub(crate) fn is_due(&mut self) -> bool {
        self.calls.left -= 1;
        self.calls.left == 0 && self.ask_clock(Instant::now())
    }

    /// Counts a record, and returns whether there is time for another before the next call.
    #[inline(always)]
    pub(crate) fn count_record(&mut self) -> bool {
        if self.records.left > 1 {
            self.records.left -= 1;
            return true;
        }
        (self.records.left, self.calls.left) = (0, 1);
        false
    }

    #[inline(always)]
    pub(crate) fn count_work(&mut self, is_network: bool, work: usize) {
        self.work[usize::from(is_network)] += work;
    }

    #[cold]
    fn ask_clock(&mut self, now: Instant) -> bool {
        self.now = now;
        self.calls.restart(now, MAX_CALLS);
        if self.records.left == 0 {
            self.records.restart(now, MAX_RECORDS);
        }
        if now - self.counted_from >= PERIOD {
            let [memory, network] = std::mem::take(&mut self.work);
            (self.favours_network, self.counted_from) = (network * MEMORY_SHARE >= memory, now);
        }
        if now < self.hurry_until {
            self.calls.left = 1;
        } else if now < self.next_look {
            return false;
        }
        self.next_look = now + if self.has_network_peers { NETWORK_PERIOD } else { PERIOD };
        true
    }

    /// Leaves the time of a look out of the count, or slow system calls would soon come in every call.
    pub(crate) fn note_look_ended(&mut self, now: Instant) {
        if self.next_look > self.now {
            self.next_look += now - self.now;
        }
        (self.now, self.calls.started) = (now, now);
    }

    pub(super) fn look_next_time(&mut self) {
        (self.next_look, self.calls.left) = (self.now, 1);
    }

    pub(super) fn hurry(&mut self) {
        (self.hurry_until, self.calls.left) = (Instant::now() + HURRY_FOR, 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The longest time between two looks, once it has settled, for calls that each handle up to 256 records.
    fn longest_gap(call: Duration, record: Option<Duration>) -> Duration {
        let mut now = Instant::now();
        let (mut pace, mut looked, mut longest) = (Pace::new(now), now, Duration::ZERO);
        pace.has_network_peers = true;
        for round in 0..20_000 {
            pace.calls.left -= 1;
            if pace.calls.left == 0 && pace.ask_clock(now) {
                let gap = now - std::mem::replace(&mut looked, now);
                longest = longest.max(if round > 100 { gap } else { Duration::ZERO });
            }
            now += call;
            if let Some(record) = record {
                now += record * (1 + (0..255).take_while(|_| pace.count_record()).count() as u32);
            }
        }
        longest
    }

    #[test]
    fn sockets_are_looked_at_within_100_microseconds_or_one_handler() {
        for nanos in [5, 100, 3_000, 40_000, 2_000_000] {
            let (time, short) = (Duration::from_nanos(nanos), Duration::from_nanos(5));
            for gap in [longest_gap(time, None), longest_gap(short, Some(time))] {
                assert!(
                    gap >= NETWORK_PERIOD && gap <= Duration::from_micros(100).max(time + short),
                    "{gap:?}, {time:?}"
                );
            }
        }
    }
}
