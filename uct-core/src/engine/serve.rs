//! The part of `progress` that no record causes: events about endpoints, and sends that waited for room.
//!
//! A handler may panic, so each event is struck off before it is raised, and an endpoint stays listed until
//! all of its events have been.

use std::time::{Duration, Instant};

use super::bond::BONDED;
use super::endpoint::{Due, Waiter};
use super::{Core, Host, Typed};
use crate::transport::Driver;
use crate::{Completion, Ep, Error, Event, Result};

/// Nothing wakes the fd when a peer lets go of memory after its endpoint has ended, so that is looked for this often.
const LOAN_CHECK: Duration = Duration::from_millis(10);

impl Host<'_> {
    #[inline(never)]
    pub(super) fn serve(&mut self, drivers: &mut [Typed<dyn Driver>]) -> usize {
        if self.core.leases.any_retired() {
            self.core.revoke_retired();
        }
        let mut work = 0;
        for _ in 0..self.core.endpoints.todo.len() {
            let ep = self.core.endpoints.todo[0];
            if self.core.has_work(ep) {
                work += 1;
                self.serve_endpoint(drivers, ep);
            }
            self.core.endpoints.todo.pop_front();
            self.core.update(ep, |endpoint| endpoint.listed = false);
        }
        work + self.core.conclude_transfers()
    }

    fn serve_endpoint(&mut self, drivers: &mut [Typed<dyn Driver>], ep: Ep) {
        self.core.retry_setup(drivers, ep);
        if self.core.take_due(ep, Due::CONNECTED) {
            if self.core.endpoints.get(ep).is_some_and(|endpoint| endpoint.owes_acceptance) {
                self.core.confirm_call(ep);
            }
            self.emit(Event::Connected(ep));
        }
        if self.core.take_due(ep, Due::RESUME)
            && let Some(endpoint) = self.core.endpoints.get(ep)
        {
            match endpoint.lane {
                BONDED => self.resume_bond(ep),
                lane => drivers[lane].resume(self.core, ep),
            }
        }
        while let Some(completion) = self.core.next_sequel(ep) {
            self.complete(completion);
        }
        self.core.pump(ep);
        if self.core.take_due(ep, Due::WRITABLE) && self.core.endpoints.is_open(ep) {
            self.emit(Event::Writable(ep));
        }
        if let Some(outcome) = self.core.endpoints.get(ep).and_then(|endpoint| endpoint.outcome) {
            self.report_end(drivers, ep, outcome);
        }
    }

    fn report_end(&mut self, drivers: &mut [Typed<dyn Driver>], ep: Ep, outcome: Result<()>) {
        if let Some(of) = self.core.rail_of(ep) {
            self.collect_parts(drivers, of);
            return drop(self.core.remove(drivers, ep, outcome));
        }
        while let Some(completion) = self.core.abandon_next(ep, outcome) {
            self.complete(completion);
        }
        let Some(endpoint) = self.core.remove(drivers, ep, outcome).filter(|it| it.is_known) else { return };
        tracing::debug!(ep = ep.index(), ?outcome, "endpoint ended");
        let event = outcome.map_or_else(|error| Event::Failed(ep, error), |()| Event::Closed(ep));
        if self.on.is_some() && self.core.deferred.is_empty() {
            return self.emit(event);
        }
        // It follows the events of the requests that it has ended.
        if endpoint.is_connecting() {
            self.core.deferred.note_never_connected(ep);
        }
        self.core.defer(event);
    }
}

impl Core {
    #[inline(always)]
    pub(super) fn has_chores(&self) -> bool {
        !self.endpoints.todo.is_empty() || self.leases.any_retired() || self.tags.has_ended_transfers()
    }

    /// Whether there is no chore to do until the fd wakes.
    pub(super) fn arm_chores(&mut self) -> bool {
        if self.leases.any_retired() || self.conclude_transfers() > 0 {
            return false;
        }
        if self.tags.has_ended_transfers() {
            self.switchboard.wake_at(Instant::now() + LOAN_CHECK);
        }
        (0..self.endpoints.todo.len()).all(|index| {
            let ep = self.endpoints.todo[index];
            let Some(endpoint) = self.endpoints.get(ep) else { return true };
            if let Some(time) = endpoint.tags.patience_ends() {
                self.switchboard.wake_at(time);
            }
            if endpoint.stalled {
                self.lanes.link(endpoint.lane).wake_on_room(ep);
            }
            !self.has_work(ep)
        })
    }

    /// Notices new room, and says whether `ep` is due.
    fn has_work(&mut self, ep: Ep) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(ep) else { return false };
        if endpoint.stalled && self.lanes.link(endpoint.lane).has_room(ep) {
            endpoint.stalled = false;
            endpoint.unblock();
        }
        endpoint.is_due() || endpoint.tags.patience_ends().is_some_and(|end| end <= self.switchboard.pace.now)
    }

    pub(super) fn take_due(&mut self, ep: Ep, due: Due) -> bool {
        self.endpoints.get_mut(ep).is_some_and(|endpoint| {
            let was = endpoint.due.contains(due);
            endpoint.due -= due;
            was
        })
    }

    /// Goes on to the next transport, if the lane of `ep` could not set it up.
    fn retry_setup(&mut self, drivers: &mut [Typed<dyn Driver>], ep: Ep) {
        let Some(endpoint) = self.endpoints.get(ep).filter(|it| it.outcome.is_none()) else { return };
        let (Some(error), transport) = (endpoint.setup_failure, endpoint.transport) else { return };
        self.switchboard.mute(ep);
        self.unassign(drivers, ep);
        self.switchboard.retry(&mut self.endpoints, ep, transport, error);
    }

    /// Fails operations of an endpoint that has ended, until one of them is due a completion.
    fn abandon_next(&mut self, ep: Ep, outcome: Result<()>) -> Option<Completion<'static>> {
        let error = outcome.err().unwrap_or(Error::Closed);
        loop {
            if let Some(completion) = self.link_of(ep).and_then(|link| link.abandon(ep, error)) {
                return Some(completion);
            }
            let endpoint = self.endpoints.get_mut(ep)?;
            let completion = if let Some(op) = endpoint.pending.pop_front() {
                self.finish_op(ep, op, Err(error))
            } else if let Some(waiter) = endpoint.in_link.abandon_flush() {
                self.synced(ep, waiter, Err(error))
            } else {
                let flush = endpoint.closing.flushes.pop()?;
                self.synced(ep, Waiter::FlushAll(flush), outcome)
            };
            if completion.is_some() {
                return completion;
            }
        }
    }
}
