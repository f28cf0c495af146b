//! One round of `progress`.

use std::fmt;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use ucs::racy::Racy;

use super::wait::deadline_after;
use super::{Core, Engine, InlineLane, Sender, Typed, wire};
use crate::payload::Keeper;
use crate::switchboard::{Bonding, Notice};
use crate::transport::{Driver, Signal};
use crate::{Completion, Ep, Error, Event, Message, Result};

/// What a round hands its events to. Without one, they wait for a round that has one.
pub(crate) type Handler<'a> = Option<&'a mut dyn FnMut(&mut Sender<'_>, Event<'_>)>;

/// The engine during one `progress`, as a [`Driver`] sees it.
pub struct Host<'a> {
    /// The endpoints and the links.
    pub core: &'a mut Core,
    pub(super) keeper: &'a Keeper,
    pub(super) on: Handler<'a>,
}

impl Engine {
    /// Does the work that is due, and returns how much that was.
    #[inline(never)]
    pub(crate) fn step<L: InlineLane>(&mut self, on: Handler<'_>) -> usize {
        self.step_inline::<L>(on)
    }

    /// The same, in its caller, where the compiler can see which handler it is.
    #[inline(always)]
    pub(crate) fn step_inline<L: InlineLane>(&mut self, on: Handler<'_>) -> usize {
        if !self.core.process.is_current() {
            return 0;
        }
        let corked = Corked::new(&mut self.core);
        let mut host = Host { core: &mut *corked.core, keeper: &self.keeper, on: on.map(|on| on as _) };
        let mut work = host.replay();
        if host.core.switchboard.pace.is_due() {
            work += host.core.look_at_sockets(&mut self.drivers, &mut self.notices);
        }
        work += host.poll_lanes::<L>(&mut self.drivers);
        if host.core.has_chores() {
            work += host.reborrow().serve(&mut self.drivers);
        }
        work + host.replay()
    }

    #[inline]
    pub(crate) fn corked<R>(&mut self, send: impl FnOnce(&mut Sender<'_>) -> R) -> R {
        let corked = Corked::new(&mut self.core);
        send(&mut Sender { core: &mut *corked.core, keeper: &self.keeper })
    }

    /// As [`arm_for_work`](Self::arm_for_work), for a caller who takes the events that wait.
    pub(crate) fn arm_for_events(&mut self) -> bool {
        let has_none = |core: &Core| core.deferred.is_empty() && core.requests.finished.first().is_none();
        // Arming can finish a request.
        !self.core.process.is_current()
            || (has_none(&self.core) && self.arm_for_work() && has_none(&self.core))
    }

    /// Whether there is nothing to do until the fd wakes.
    pub(crate) fn arm_for_work(&mut self) -> bool {
        // Arming sets the timer, and may thereby undo the alarm of a region that was dropped meanwhile.
        !self.core.process.is_current()
            || (self.core.arm_chores() && self.arm_lanes() && !self.core.leases.any_retired())
    }

    pub(super) fn arm_lanes(&mut self) -> bool {
        self.core.arm_bonds();
        let is_idle = self.drivers.iter_mut().all(|driver| driver.arm(&mut self.core));
        self.core.switchboard.arm(is_idle);
        is_idle
    }

    /// Returns whether the fd woke before `timeout`.
    pub(crate) fn sleep(&self, timeout: Option<Duration>) -> Result<bool> {
        let deadline = deadline_after(timeout);
        loop {
            let left =
                deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
            match poll(&mut [PollFd::from_borrowed_fd(self.as_fd(), PollFlags::IN)], left.as_ref()) {
                Ok(ready) => return Ok(ready > 0),
                Err(Errno::INTR) => {}
                Err(errno) => return Err(Error::os("poll", errno)),
            }
        }
    }
}

impl Core {
    #[inline(never)]
    pub(super) fn look_at_sockets(
        &mut self,
        drivers: &mut [Typed<dyn Driver>],
        notices: &mut Vec<Notice>,
    ) -> usize {
        self.switchboard.takes_callers = !self.tags.budget.is_filled_by_departed();
        let work = self.switchboard.poll(&mut self.endpoints, notices);
        for notice in notices.drain(..) {
            match notice {
                Notice::Opened { ep, socket, cipher, transport, peer_process, bonding } => {
                    // The peer may have given up on an earlier set-up.
                    self.unassign(drivers, ep);
                    let ep = match bonding {
                        Some(Bonding::Founds(terms)) => self.found_bond(ep, transport, peer_process, terms),
                        Some(Bonding::Joins { key, id })
                            if !self.join_bond(drivers, (ep, transport), key, id) =>
                        {
                            continue;
                        }
                        _ if self.endpoints.get(ep).is_none() => continue,
                        _ => ep,
                    };
                    let lane = self.assign(ep, transport, peer_process);
                    let transport = self.transports[transport].attributes.transport;
                    let is_rail = self.endpoints.get(ep).is_some_and(|endpoint| endpoint.is_rail);
                    drivers[lane].signal(self, Signal::Opened { ep, socket, cipher, transport, is_rail });
                }
                Notice::Socket(ep, signal) => {
                    let endpoint = self.endpoints.get(ep).filter(|it| it.transport.is_some());
                    if let Some(driver) = endpoint.and_then(|endpoint| drivers.get_mut(endpoint.lane)) {
                        driver.signal(self, signal);
                    }
                }
                Notice::Device => {
                    drivers.iter_mut().for_each(|driver| driver.signal(self, Signal::Device));
                    self.let_clients_in();
                }
            }
        }
        let now = Instant::now();
        self.switchboard.pace.note_look_ended(now);
        drivers.iter_mut().for_each(|driver| driver.tick(self, now));
        self.tend_bonds(now);
        work
    }
}

impl Host<'_> {
    /// Acts on a record that the core [accepts](Core::accepts), and returns whether to go on with the next. If not,
    /// the caller has reason to do something else first, and a driver stops if it can. The handler may run and
    /// panic, so count the record as consumed first.
    #[inline(always)]
    pub fn deliver(&mut self, ep: Ep, kind: u16, record: Racy<'_>) -> bool {
        let has_time = self.core.switchboard.pace.count_record();
        match u8::try_from(kind) {
            Ok(id) if self.core.endpoints.get(ep).is_some_and(|it| record.len() < it.message_bound) => {
                self.emit(Event::Message(Message { ep, id, payload: self.keeper.payload(record) }));
            }
            _ if kind == wire::EAGER || kind == wire::LABELLED => {
                return self.core.receive_eager(ep, kind, record) & has_time;
            }
            _ => return self.reborrow().control(ep, kind, record) & has_time,
        }
        has_time
    }

    #[inline(always)]
    pub(super) fn poll_lanes<L: InlineLane>(&mut self, drivers: &mut [Typed<dyn Driver>]) -> usize {
        let lanes = self.core.active_lanes;
        let Some((first, others)) = drivers.split_first_mut() else { return 0 };
        let mut work = if lanes <= 1 { 0 } else { self.reborrow().poll_others(others, lanes >> 1) };
        // The best lane comes last, so that nothing stands between its messages and the caller's answer.
        if lanes & 1 != 0 {
            let done = match first.get::<L::Driver>() {
                Some(driver) => driver.poll(self),
                None => first.poll(&mut self.reborrow()),
            };
            // With one lane there is nothing to weigh.
            if lanes > 1 {
                self.core.switchboard.pace.count_work(self.core.lanes.list[0].is_network, done);
            }
            work += done;
        }
        work
    }

    #[inline(never)]
    fn poll_others(&mut self, drivers: &mut [Typed<dyn Driver>], mut lanes: u64) -> usize {
        let mut work = 0;
        while let Some(lane) = lanes.checked_ilog2() {
            lanes ^= 1 << lane;
            let done = drivers[lane as usize].poll(self);
            self.core.switchboard.pace.count_work(self.core.lanes.list[lane as usize + 1].is_network, done);
            work += done;
        }
        work
    }

    /// A copy for a call that is not inlined, so that the compiler still knows this one's handler afterwards.
    #[inline(always)]
    pub(super) fn reborrow(&mut self) -> Host<'_> {
        Host { core: self.core, keeper: self.keeper, on: self.on.as_mut().map(|on| &mut **on as _) }
    }

    #[inline(always)]
    pub(super) fn emit(&mut self, event: Event<'_>) {
        match &mut self.on {
            Some(on) => on(&mut Sender { core: self.core, keeper: self.keeper }, event),
            None => self.core.defer(event),
        }
    }

    /// Hands `completion` to its request, or else to the user.
    pub(super) fn complete(&mut self, completion: Completion<'_>) {
        let Some(completion) = self.core.complete_request(completion) else { return };
        if let (Err(error), Some(local)) = (completion.result, &completion.local) {
            local.note_failure(error);
        }
        self.emit(Event::Completed(completion));
    }
}

impl fmt::Debug for Host<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}

/// Lets links gather sends until it is dropped, by a panic too.
pub(super) struct Corked<'a> {
    pub(super) core: &'a mut Core,
    lanes: u64,
}

impl<'a> Corked<'a> {
    #[inline(always)]
    pub(super) fn new(core: &'a mut Core) -> Self {
        let mut corked = Self { lanes: core.gathering_lanes, core };
        corked.set(true);
        corked
    }

    #[inline(always)]
    fn set(&mut self, is_corked: bool) {
        let mut lanes = self.lanes;
        while lanes != 0 {
            self.core.lanes.list[lanes.trailing_zeros() as usize].link.set_corked(is_corked);
            lanes &= lanes - 1;
        }
    }
}

impl Drop for Corked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.lanes != 0 {
            self.core.lanes.transmit_backlogs();
        }
        self.set(false);
    }
}
