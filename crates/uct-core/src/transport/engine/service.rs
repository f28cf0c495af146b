//! The part of `progress` that no record causes: events about endpoints, and sends that waited for room.
//!
//! A handler may panic, so each event is struck off before it is raised, and an endpoint stays listed until
//! all of its events have been.

use super::endpoint::{Due, Waiter};
use super::imports::Known;
use super::{Core, Handler, Host};
use crate::transport::{Driver, Link};
use crate::{Completion, Ep, Error, Event, Result};

impl<L: Link, H: Handler<L>> Host<'_, L, H> {
    #[inline(never)]
    pub(super) fn serve_todo(&mut self, driver: &mut impl Driver<Link = L>) -> usize {
        if self.core.leases.any_retired() {
            self.core.revoke_retired();
        }
        let mut work = 0;
        for _ in 0..self.core.todo.len() {
            let ep = self.core.todo[0];
            if self.core.has_work(ep) {
                work += 1;
                self.serve(driver, ep);
            }
            self.core.todo.pop_front();
            self.core.update(ep, |endpoint| endpoint.listed = false);
        }
        work
    }

    fn serve(&mut self, driver: &mut impl Driver<Link = L>, ep: Ep) {
        if self.core.take_due(ep, Due::CONNECTED) {
            self.emit(Event::Connected(ep));
        }
        if self.core.take_due(ep, Due::RESUME) {
            driver.resume(ep);
        }
        while let Some(completion) = self.core.next_sequel(ep) {
            self.emit(Event::Completed(completion));
        }
        self.core.pump(ep);
        if self.core.take_due(ep, Due::WRITABLE) && self.core.is_open(ep) {
            self.emit(Event::Writable(ep));
        }
        let Some(outcome) = self.core.endpoints.get(ep.0).and_then(|endpoint| endpoint.outcome) else {
            return;
        };
        while let Some(completion) = self.core.abandon_next(ep, outcome) {
            self.emit(Event::Completed(completion));
        }
        if self.core.remove(driver, ep) {
            tracing::debug!(transport = L::NAME, ep = ep.index(), ?outcome, "endpoint ended");
            self.emit(outcome.map_or_else(|error| Event::Failed(ep, error), |()| Event::Closed(ep)));
        }
    }
}

impl<L: Link> Core<L> {
    /// Whether the engine has nothing to do until the fd wakes.
    pub(super) fn arm(&mut self) -> bool {
        !self.leases.any_retired()
            && (0..self.todo.len()).all(|index| {
                let ep = self.todo[index];
                self.conn(ep).into_iter().for_each(|(link, conn)| link.wake_on_room(conn));
                !self.has_work(ep)
            })
    }

    /// Notices new room, and says whether `ep` is due.
    fn has_work(&mut self, ep: Ep) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(ep.0) else { return false };
        if endpoint.stalled && endpoint.conn.as_mut().is_some_and(|conn| self.link.has_room(conn)) {
            endpoint.stalled = false;
            endpoint.unblock();
        }
        endpoint.is_due()
    }

    fn take_due(&mut self, ep: Ep, due: Due) -> bool {
        self.endpoints.get_mut(ep.0).is_some_and(|endpoint| {
            let was = endpoint.due.contains(due);
            endpoint.due -= due;
            was
        })
    }

    /// Fails operations of an endpoint that has ended, until one of them is due a completion.
    fn abandon_next(&mut self, ep: Ep, outcome: Result<()>) -> Option<Completion<'static>> {
        loop {
            let endpoint = self.endpoints.get_mut(ep.0)?;
            let error = outcome.err().unwrap_or(Error::Closed);
            let completion =
                if let Some(done) = endpoint.conn.as_mut().and_then(|it| self.link.abandon(it, error)) {
                    Some(done)
                } else if let Some(op) = endpoint.pending.pop_front() {
                    self.finish(ep, op, Err(error))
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

    /// Frees all that `ep` holds, and returns whether the user knows of it.
    pub(super) fn remove(&mut self, driver: &mut impl Driver<Link = L>, ep: Ep) -> bool {
        let Some(endpoint) = self.endpoints.remove(ep.0) else { return false };
        for known in endpoint.imports.into_values() {
            if let Known::Imported(id) = known {
                self.imports.remove(id);
            }
        }
        driver.detach(&mut self.link, ep, endpoint.conn);
        endpoint.leased.into_iter().for_each(|region| self.leases.end(region, ep));
        endpoint.claimed
    }
}
