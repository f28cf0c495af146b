//! Sees the last messages of a dropped iface to their peers.

use std::time::{Duration, Instant};

use super::bond::BONDED;
use super::progress::Corked;
use super::{Engine, Host, Sender};
use crate::error::warn_aloud;
use crate::settings::LINGER;
use crate::{Ep, Error, Event};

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
    /// The goodbye waits for what tagged transfers still owe the peer.
    owes_goodbye: bool,
    undelivered: usize,
    last_moved: Instant,
}

impl Engine {
    /// Ends each endpoint once its peer has all that was sent or is gone, and returns at the latest at `UCT_LINGER`.
    pub(super) fn linger(&mut self) {
        let (start, linger) = (Instant::now(), self.core.settings.get(&LINGER));
        let (mut laggards, mut pause, mut has_warned) = (self.stop_sending(start), FIRST_PAUSE, false);
        loop {
            laggards.retain_mut(|laggard| self.waits_for(laggard));
            let waited = start.elapsed();
            if laggards.is_empty() || waited >= linger {
                return;
            }
            if waited >= PATIENCE && !std::mem::replace(&mut has_warned, true) {
                self.warn(&laggards);
            }
            if self.discard_arrivals(&laggards) == 0 && self.arm_lanes() {
                // A failure to sleep only makes this loop spin.
                let _ = self.sleep(Some(pause.min(linger - waited)));
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }

    /// A peer that is being dropped too waits in the same way, so what it sends must be read.
    fn discard_arrivals(&mut self, laggards: &[Laggard]) -> usize {
        let corked = Corked::new(&mut self.core);
        let work = corked.core.look_at_sockets(&mut self.drivers, &mut self.notices);
        let ignore = &mut |_: &mut Sender<'_>, _: Event<'_>| {};
        let mut host = Host { core: &mut *corked.core, keeper: &self.keeper, on: Some(ignore) };
        laggards.iter().for_each(|laggard| host.resume_bond(laggard.ep));
        work + host.poll_lanes::<crate::Loopback>(&mut self.drivers)
    }

    fn stop_sending(&mut self, now: Instant) -> Vec<Laggard> {
        self.core.is_leaving = true;
        self.core.switchboard.stop_listening();
        self.core.listeners.drain(..).for_each(|listener| self.core.switchboard.unwatch(listener));
        let mut laggards = Vec::new();
        for ep in self.core.endpoints.ids() {
            let Some(endpoint) = self.core.endpoints.get_mut(ep) else { continue };
            let is_in_this_process = endpoint.peer_process == self.core.process.id();
            let owes_goodbye = endpoint.may_say_goodbye();
            laggards.push(Laggard { ep, is_in_this_process, owes_goodbye, undelivered: 0, last_moved: now });
            if endpoint.is_established && endpoint.outcome.is_none() {
                endpoint.pauses = Default::default();
                self.drivers.get_mut(endpoint.lane).into_iter().for_each(|it| it.resume(&mut self.core, ep));
            }
        }
        laggards
    }

    fn undelivered(&mut self, laggard: &mut Laggard) -> usize {
        let (ep, core) = (laggard.ep, &mut self.core);
        let Some(endpoint) = core.endpoints.get(ep).filter(|it| it.is_established) else { return 0 };
        let (lane, is_up) = (endpoint.lane, endpoint.outcome.is_none());
        let unsent = if is_up { core.flush_transfer_records(ep) } else { 0 };
        if unsent == 0 && std::mem::take(&mut laggard.owes_goodbye) {
            core.lanes.link(lane).say_goodbye(ep);
        }
        match lane {
            _ if !is_up => 0,
            BONDED => core.undelivered_by_bond(&mut self.drivers, ep).map_or(0, |left| unsent + left),
            _ => unsent + self.drivers[lane].undelivered(core, ep),
        }
    }

    /// Ends the endpoint if not.
    fn waits_for(&mut self, laggard: &mut Laggard) -> bool {
        let undelivered = self.undelivered(laggard);
        if std::mem::replace(&mut laggard.undelivered, undelivered) != undelivered {
            laggard.last_moved = Instant::now();
        }
        let waits =
            undelivered > 0 && !(laggard.is_in_this_process && laggard.last_moved.elapsed() >= PATIENCE);
        if !waits {
            self.core.remove(&mut self.drivers, laggard.ep, Err(Error::Aborted));
        }
        waits
    }

    fn warn(&self, laggards: &[Laggard]) {
        let name = |&Laggard { ep, .. }: &Laggard| match self.core.switchboard.peer_name(ep) {
            Some(name) => format!("endpoint {} at {name}", ep.index()),
            None => format!("endpoint {}", ep.index()),
        };
        warn_aloud(format_args!(
            "a dropped {} iface waits for {} peer(s) to take its last messages: {}; UCT_LINGER bounds this wait",
            self.core.attributes.transport,
            laggards.len(),
            laggards.iter().take(MAX_NAMES).map(name).collect::<Vec<_>>().join(", "),
        ));
    }
}
