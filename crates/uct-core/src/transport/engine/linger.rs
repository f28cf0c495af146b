//! Sees the last messages of a dropped iface to their peers.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Corked, Engine, Host, Sender};
use crate::transport::{Driver, Link};
use crate::{Ep, Event};

/// After this long it says whom it waits for, and gives up on a peer in this process that takes nothing: that one
/// may be waiting for this very thread.
const PATIENCE: Duration = Duration::from_secs(10);
/// An acknowledgement wakes no fd, so it is looked for at pauses that double between these two.
const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// The most peers that the warning names.
const MAX_NAMES: usize = 8;

/// A peer that does not have all that it was sent.
struct Laggard {
    ep: Ep,
    is_in_this_process: bool,
    undelivered: usize,
    last_moved: Instant,
}

impl<D: Driver> Engine<D> {
    /// Ends each endpoint once its peer has all that was sent or is gone, and returns at the latest at `UCT_LINGER`.
    pub(super) fn linger(&mut self) {
        let start = Instant::now();
        let (mut laggards, mut pause, mut has_warned) = (self.stop_sending(start), FIRST_PAUSE, false);
        loop {
            laggards.retain_mut(|laggard| self.waits_for(laggard));
            let waited = start.elapsed();
            if laggards.is_empty() || waited >= self.linger {
                return;
            }
            if waited >= PATIENCE && !std::mem::replace(&mut has_warned, true) {
                self.warn(&laggards);
            }
            // A peer that is being dropped too waits in the same way, so what it sends is read and discarded.
            let work = {
                let corked = Corked::new(&mut self.core);
                let on = |_: &mut Sender<'_, D::Link>, _: Event<'_>| {};
                self.driver.poll(&mut Host { core: &mut *corked.0, keeper: &self.keeper, on })
            };
            if work == 0 && self.driver.arm(&mut self.core) {
                let timeout = Timespec::try_from(pause.min(self.linger - waited)).unwrap_or_default();
                // A failure to sleep only makes this loop spin.
                let _ = poll(&mut [PollFd::new(&self.driver, PollFlags::IN)], Some(&timeout));
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }

    fn stop_sending(&mut self, now: Instant) -> Vec<Laggard> {
        self.core.is_leaving = true;
        let mut laggards = Vec::new();
        for (id, endpoint) in self.core.endpoints.iter_mut() {
            let is_whole = endpoint.may_say_goodbye();
            if let Some(conn) = endpoint.conn.as_mut().filter(|_| is_whole) {
                self.core.link.say_goodbye(conn);
            }
            if endpoint.outcome.is_none() {
                endpoint.paused = false;
                self.driver.resume(Ep(id));
            }
            let is_in_this_process = endpoint.peer_process == self.core.process.id();
            laggards.push(Laggard { ep: Ep(id), is_in_this_process, undelivered: 0, last_moved: now });
        }
        laggards
    }

    /// Ends the endpoint if not.
    fn waits_for(&mut self, laggard: &mut Laggard) -> bool {
        let endpoint = self.core.endpoints.get(laggard.ep.0);
        let is_up = endpoint.is_some_and(|it| it.conn.is_some() && it.outcome.is_none());
        let undelivered = if is_up { self.driver.undelivered(&mut self.core.link, laggard.ep) } else { 0 };
        if std::mem::replace(&mut laggard.undelivered, undelivered) != undelivered {
            laggard.last_moved = Instant::now();
        }
        let waits =
            undelivered > 0 && !(laggard.is_in_this_process && laggard.last_moved.elapsed() >= PATIENCE);
        if !waits {
            self.core.remove(&mut self.driver, laggard.ep);
        }
        waits
    }

    fn warn(&self, laggards: &[Laggard]) {
        let name = |&Laggard { ep, .. }: &Laggard| match self.driver.peer_name(ep) {
            Some(name) => format!("endpoint {} at {name}", ep.index()),
            None => format!("endpoint {}", ep.index()),
        };
        let warning = format!(
            "a dropped {} iface waits for {} peer(s) to take its last messages: {}; UCT_LINGER bounds this wait",
            D::Link::NAME,
            laggards.len(),
            laggards.iter().take(MAX_NAMES).map(name).collect::<Vec<_>>().join(", "),
        );
        // A program that seems to hang as it ends must say why, also if it keeps no log.
        if tracing::enabled!(tracing::Level::WARN) {
            tracing::warn!("{warning}");
        } else {
            let _ = writeln!(io::stderr(), "uct: warning: {warning}");
        }
    }
}
