//! How a blocking call passes the time: it spins while that harms nobody, then yields, and then sleeps.

use std::time::{Duration, Instant};

use super::{Core, Engine, Handler, InlineLane};
use crate::Ep;

/// Idle rounds without a hint to the CPU, which would add to the latency of a prompt answer.
const TIGHT_SPINS: u32 = 64;
/// Idle rounds that take about as long as a round trip through shared memory.
const FRESH_SPINS: u32 = 48;
/// Idle rounds before a wait looks at the clock.
const SPINS: u32 = 160;
/// A spinning wait yields this often, to find out whether others want its CPU.
const YIELD_EVERY: Duration = Duration::from_micros(25);
/// While others want the CPU, every wait yields at once. Whether they still do is asked after so many yields.
const EAGER_YIELDS: u8 = 16;
/// A yield that takes this long has let another compute. Only a thread that sleeps gets the CPU back when it has work.
const HOGGED: Duration = Duration::from_micros(500);
const HOGGED_FOR: Duration = Duration::from_millis(50);
const SLEEP_AFTER: Duration = Duration::from_millis(1);
/// Bounds each sleep, since another thread may be what ends the wait.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// What earlier waits have found out about this thread's CPU.
#[derive(Debug, Default)]
pub(crate) struct Contention {
    /// Not zero while a wait yields at once.
    yields_left: u8,
    /// The kernel's count, when it was last asked. How long a yield takes says too little, as that varies by machine.
    preemptions: u64,
    /// Until then, a wait sleeps at once.
    hogged_until: Option<Instant>,
}

impl Contention {
    /// Yields if others want the CPU, or it is time to ask again. Returns the time afterwards.
    fn yield_if_due(&mut self, idle: &mut Idle, now: Instant) -> Instant {
        let (_, yielded) = idle.times.get_or_insert((now, now));
        if self.yields_left == 0 && now - *yielded < YIELD_EVERY {
            // The next pause is another run of spins away.
            idle.rounds = TIGHT_SPINS;
            return now;
        }
        std::thread::yield_now();
        *yielded = Instant::now();
        self.count_yield();
        self.hogged_until = (*yielded - now >= HOGGED).then(|| *yielded + HOGGED_FOR);
        *yielded
    }

    #[inline(always)]
    fn should_pause(&self, idle: &Idle) -> bool {
        idle.rounds > 0 && (idle.rounds >= SPINS || self.yields_left > 0)
    }

    fn count_yield(&mut self) {
        let had_many = self.yields_left > 0;
        self.yields_left = self.yields_left.saturating_sub(1);
        if self.yields_left == 0 {
            let now = ucs::os::preemptions();
            // A kernel thread may take the CPU once, and is no reason to go on.
            let needed = if had_many { EAGER_YIELDS / 4 } else { 1 };
            if now.wrapping_sub(std::mem::replace(&mut self.preemptions, now)) >= needed.into() {
                self.yields_left = EAGER_YIELDS;
            }
        }
    }
}

/// The rounds of one wait that have found nothing to do.
#[derive(Debug, Default)]
pub(crate) struct Idle {
    rounds: u32,
    /// Since when, and when it last yielded.
    times: Option<(Instant, Instant)>,
}

impl Idle {
    /// Counts a round that has done this much work.
    #[inline(always)]
    pub(crate) fn count(&mut self, work: usize) {
        match work {
            0 => self.rounds = self.rounds.saturating_add(1),
            _ => *self = Self::default(),
        }
    }
}

/// Keeps a loop that polls, and cannot sleep, from starving the other processes on its CPU.
///
/// ```
/// use uct_core::{Backoff, Iface, Loopback, Settings, Transport};
///
/// let (mut iface, mut backoff) = (Loopback::open(None, &Settings::default())?, Backoff::new());
/// for _ in 0..1000 {
///     backoff.after(iface.progress(|_, _| {}));
/// }
/// # Ok::<(), uct_core::SetupError>(())
/// ```
#[derive(Debug, Default)]
pub struct Backoff {
    idle: Idle,
    contention: Contention,
}

impl Backoff {
    /// One that has seen no round yet.
    pub const fn new() -> Self {
        let contention = Contention { yields_left: 0, preemptions: 0, hogged_until: None };
        Self { idle: Idle { rounds: 0, times: None }, contention }
    }

    /// Counts a round that has done this much `work`. After an idle one it yields if others want the CPU, as the blocking calls do.
    #[inline(always)]
    pub fn after(&mut self, work: usize) {
        self.idle.count(work);
        if self.contention.should_pause(&self.idle) {
            self.pause();
        }
    }

    /// Whether the last work was only a moment ago, and nobody else wants the CPU. An answer is then likely to come so soon that
    /// an outer loop would add to its latency.
    #[inline(always)]
    pub fn is_fresh(&self) -> bool {
        self.idle.rounds < FRESH_SPINS && self.contention.yields_left == 0
    }

    #[cold]
    fn pause(&mut self) {
        self.contention.yield_if_due(&mut self.idle, Instant::now());
    }
}

/// The time at which `timeout` will have passed, unless that is never.
pub(crate) fn deadline_after(timeout: Option<Duration>) -> Option<Instant> {
    timeout.and_then(|timeout| Instant::now().checked_add(timeout))
}

impl Engine {
    /// Progresses until `is_done`, and returns false if `deadline` passes first. It progresses at least once for that.
    #[inline(always)]
    pub(crate) fn wait_until<L: InlineLane>(
        &mut self,
        deadline: Option<Instant>,
        mut on: Handler<'_>,
        mut is_done: impl FnMut(&mut Core) -> bool,
    ) -> bool {
        let mut idle = Idle::default();
        while !is_done(&mut self.core) {
            self.pause_if_idle(&mut idle, deadline);
            idle.count(match &mut on {
                Some(on) => self.step::<L>(Some(&mut **on)),
                None => self.step_inline::<L>(None),
            });
            if deadline.is_some_and(|deadline| self.core.switchboard.pace.now >= deadline) {
                return is_done(&mut self.core);
            }
        }
        true
    }

    /// Waits until all that was sent to `ep` goes on without this process, unless later sends are still to finish.
    /// A caller whose last send has returned may well not progress again for long. Returns false at the deadline.
    #[inline(always)]
    pub(crate) fn push_out(&mut self, ep: Ep, deadline: Option<Instant>) -> bool {
        self.core.gathering_lanes == 0 || self.wait_while_held_back(ep, deadline)
    }

    #[inline(never)]
    fn wait_while_held_back(&mut self, ep: Ep, deadline: Option<Instant>) -> bool {
        self.wait_until::<crate::Loopback>(deadline, None, |core| {
            core.endpoint(ep).map_or(true, |endpoint| endpoint.tags.has_unfinished_sends())
                || !core.link_of(ep).is_some_and(|link| link.holds_back(ep))
        })
    }

    /// It comes before a round, so that the caller has looked at the result of the last.
    #[inline(always)]
    pub(crate) fn pause_if_idle(&mut self, idle: &mut Idle, deadline: Option<Instant>) {
        if self.contention.should_pause(idle) {
            self.pause(idle, deadline);
        } else if idle.rounds >= TIGHT_SPINS {
            std::hint::spin_loop();
        }
    }

    #[cold]
    fn pause(&mut self, idle: &mut Idle, deadline: Option<Instant>) {
        let (now, contention) = (Instant::now(), &mut self.contention);
        let waited = now - idle.times.get_or_insert((now, now)).0;
        contention.hogged_until.take_if(|until| *until <= now);
        if waited >= SLEEP_AFTER || contention.hogged_until.is_some() {
            let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(now));
            if self.arm_for_work() {
                // A failure to sleep only makes the wait spin.
                let _ = self.sleep(Some(waited.clamp(10 * SLEEP_AFTER, LONGEST_SLEEP).min(left)));
            }
        } else {
            self.core.switchboard.pace.now = contention.yield_if_due(idle, now);
        }
    }
}
