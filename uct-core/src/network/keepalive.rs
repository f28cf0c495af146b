//! Tells a peer that cannot be reached from one that does not read.
//!
//! The kernel always has a question for the peer's kernel: a keepalive probe, a retransmission, or a probe of a
//! full window. A peer is lost when those go unanswered. `TCP_USER_TIMEOUT` would also end a connection whose
//! window stays full, although each probe is answered.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::net::sockopt;

use super::tcp_options;
use crate::Settings;
use crate::settings::KEEPALIVE_TIMEOUT;

const TCP_CLOSE: u8 = 7;
/// Two retransmissions fit into this on a link without queues.
const LONGEST_STALL: Duration = Duration::from_millis(900);
/// How coarse the kernel's times can be.
const KERNEL_TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Keepalive {
    pub(super) deadline: Duration,
}

/// What the kernel knows of a connection.
#[derive(Clone, Copy, Debug, Default)]
struct Health {
    /// Since the last data or acknowledgement came.
    silence: Duration,
    unanswered_probes: u8,
    /// The present pause between retransmissions, if any data is unacknowledged.
    backoff: Option<Duration>,
    retransmissions: u8,
    round_trip: Duration,
    /// The bytes that the peer has acknowledged, and whether it has room for a segment more.
    acknowledged: u64,
    has_window: bool,
    has_ended: bool,
}

impl Health {
    fn of(socket: BorrowedFd<'_>) -> Option<Self> {
        tcp_options::info(socket).ok().map(|info| Self {
            silence: Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into()),
            unanswered_probes: info.tcpi_probes,
            backoff: (info.tcpi_unacked > 0).then(|| Duration::from_micros(info.tcpi_rto.into())),
            retransmissions: info.tcpi_retransmits,
            round_trip: Duration::from_micros(info.tcpi_rtt.into()),
            acknowledged: info.tcpi_bytes_acked,
            has_window: info.tcpi_snd_wnd >= info.tcpi_snd_mss,
            has_ended: info.tcpi_state == TCP_CLOSE,
        })
    }
}

/// Notices within about a second that the peer's kernel has stopped acknowledging. That is reason only to prefer another link.
#[derive(Default)]
pub(crate) struct Silence {
    /// Since when the peer has acknowledged no more than so many bytes, although its window had room for others.
    stall: Option<(Instant, u64)>,
}

impl Silence {
    /// For a socket with unacknowledged bytes. It is to be asked several times a second.
    pub(crate) fn is_too_long(&mut self, socket: BorrowedFd<'_>, now: Instant) -> bool {
        // One that has ended may still have bytes to read.
        Health::of(socket).is_some_and(|health| !health.has_ended && self.judge(health, now))
    }

    /// A kernel that is short of memory drops data but answers, so its silence is shorter than the stall and than the backoff.
    fn judge(&mut self, health: Health, now: Instant) -> bool {
        let went_on = self.stall.filter(|&(_, acknowledged)| acknowledged == health.acknowledged);
        self.stall = health.has_window.then(|| went_on.unwrap_or((now, health.acknowledged)));
        let stalled = self.stall.map_or(Duration::ZERO, |(since, _)| now - since);
        let is_overdue = health.backoff.is_some_and(|backoff| health.silence > backoff + backoff / 4);
        (stalled >= LONGEST_STALL + 2 * health.round_trip && health.silence + KERNEL_TICK >= stalled)
            || health.unanswered_probes >= 2
            || (health.retransmissions >= 2 && is_overdue)
    }
}

impl Keepalive {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { deadline: settings.get(&KEEPALIVE_TIMEOUT) }
    }

    /// The time between probes, which the kernel takes in whole seconds.
    fn period(self) -> Duration {
        Duration::from_secs(self.deadline.as_secs() / 5)
    }

    pub(crate) fn check_interval(self) -> Duration {
        self.period() / 2
    }

    /// Leaves time for a few checks before the deadline.
    fn patience(self) -> Duration {
        self.deadline - 2 * self.period()
    }

    pub(crate) fn start(self, socket: BorrowedFd<'_>) -> rustix::io::Result<()> {
        let period = self.period();
        sockopt::set_tcp_keepidle(socket, period)?;
        sockopt::set_tcp_keepintvl(socket, period)?;
        sockopt::set_tcp_keepcnt(socket, (self.patience().as_secs() / period.as_secs()) as u32)?;
        // An older kernel does without, as `Network::is_lost` says.
        let _ = tcp_options::set_longest_backoff(socket, period);
        sockopt::set_socket_keepalive(socket, true)
    }

    pub(crate) fn is_lost(self, socket: BorrowedFd<'_>) -> bool {
        Health::of(socket).is_some_and(|health| self.condemns(health))
    }

    /// Silence alone proves nothing: after a long backoff, the peer may not have been asked.
    fn condemns(self, health: Health) -> bool {
        // The kernel's timers can be an eighth late, and the answer needs time to travel.
        let is_overdue = |backoff| health.silence > backoff + backoff / 8 + self.period() / 4;
        // The latest probe may still be on its way.
        let was_asked = health.unanswered_probes >= 2 || health.backoff.is_some_and(is_overdue);
        health.silence >= self.patience() && (was_asked || health.has_ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_is_silence_whatever_the_backoff_unless_the_peer_answers_or_is_full() {
        let (start, backoff) = (Instant::now(), Some(Duration::from_secs(3)));
        let is_silent = |has_window, millis| {
            let (mut watch, health) =
                (Silence::default(), Health { backoff, has_window, ..Health::default() });
            assert!(!watch.judge(health, start));
            watch.judge(
                Health { silence: Duration::from_millis(millis), ..health },
                start + Duration::from_secs(1),
            )
        };
        assert!(is_silent(true, 1000) && !is_silent(true, 700) && !is_silent(false, 1000));
    }

    #[test]
    fn a_peer_that_answers_rare_questions_is_not_lost() {
        let keepalive = Keepalive { deadline: Duration::from_secs(20) };
        let quiet = Health { silence: Duration::from_secs(110), ..Health::default() };
        assert!(!keepalive.condemns(Health { unanswered_probes: 1, ..quiet }));
        assert!(!keepalive.condemns(Health { backoff: Some(Duration::from_secs(102)), ..quiet }));
        assert!(keepalive.condemns(Health { unanswered_probes: 2, ..quiet }));
        assert!(!keepalive.condemns(Health {
            unanswered_probes: 2,
            silence: Duration::from_secs(9),
            ..quiet
        }));
    }

    /// The pause doubles without the bound of newer kernels, which is the harder case.
    #[test]
    fn unanswered_data_is_noticed_in_time_whenever_the_checks_fall() {
        for keepalive in (5..=600).map(|seconds| Keepalive { deadline: Duration::from_secs(seconds) }) {
            for phase in 0..10 {
                let mut backoff = Duration::from_millis(200);
                let (mut retransmission, mut silence) = (backoff, keepalive.check_interval() * phase / 10);
                while !keepalive.condemns(Health { silence, backoff: Some(backoff), ..Health::default() }) {
                    silence += keepalive.check_interval();
                    assert!(silence <= keepalive.deadline, "{keepalive:?}");
                    while retransmission <= silence {
                        backoff *= 2;
                        retransmission += backoff;
                    }
                }
            }
        }
    }
}
