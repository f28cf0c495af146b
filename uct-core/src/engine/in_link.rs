//! Operations that the link carries out itself, and what waits for them.

use std::collections::VecDeque;

use ucs::racy::Racy;

use super::endpoint::{Owed, Waiter};
use super::{Core, Host};
use crate::{Completion, Ep, Token};

/// Something to do once the operations before it have finished.
#[derive(Clone, Copy)]
pub(super) enum Sequel {
    /// The owner of a region may deregister it as soon as it hears of this.
    Release(u64),
    /// A flush that must then ask the peer too.
    Sync(Waiter),
    Flushed(Waiter),
}

/// They finish in order, so two counts describe them.
#[derive(Default)]
pub(crate) struct InLink {
    started: u64,
    finished: u64,
    /// Each with the value of `finished` that it waits for.
    sequels: VecDeque<(u64, Sequel)>,
}

impl InLink {
    pub(crate) fn note_started(&mut self) {
        self.started += 1;
    }

    pub(super) fn len(&self) -> usize {
        (self.started - self.finished) as usize + self.sequels.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn then(&mut self, sequel: Sequel) {
        self.sequels.push_back((self.started, sequel));
    }

    pub(super) fn has_sequel_due(&self) -> bool {
        self.sequels.front().is_some_and(|&(after, _)| after <= self.finished)
    }

    /// For an endpoint that has ended: the next flush that waits.
    pub(super) fn abandon_flush(&mut self) -> Option<Waiter> {
        std::iter::from_fn(|| self.sequels.pop_front()).find_map(|(_, sequel)| match sequel {
            Sequel::Sync(waiter) | Sequel::Flushed(waiter) => Some(waiter),
            Sequel::Release(_) => None,
        })
    }
}

impl Host<'_> {
    /// Reports the end of the oldest [pending](crate::transport::Started::Pending) operation of `ep`, with
    /// the completion that the user is due. The handler may run and panic.
    pub fn finished(&mut self, ep: Ep, completion: Option<Completion<'_>>) {
        if let Some(of) = self.core.rail_of(ep) {
            return self.finish_part(of, None);
        }
        self.core.update(ep, |endpoint| {
            endpoint.in_link.finished = endpoint.in_link.started.min(endpoint.in_link.finished + 1);
            endpoint.lift_fence();
        });
        if let Some(completion) = completion {
            self.complete(completion);
        }
    }

    /// As [`finished`](Self::finished), for a [read](crate::transport::Window::read).
    pub fn finished_read(&mut self, ep: Ep, token: Token, bytes: Racy<'_>) {
        if let Some(of) = self.core.rail_of(ep) {
            return self.finish_part(of, Some(bytes));
        }
        let payload = Some(self.keeper.payload(bytes));
        self.finished(ep, Some(Completion { payload, ..Completion::new(token, Ok(())) }));
    }
}

impl Core {
    /// Acts on the sequels that are due, until one of them gives a completion.
    pub(super) fn next_sequel(&mut self, ep: Ep) -> Option<Completion<'static>> {
        loop {
            let endpoint = self.endpoints.get_mut(ep).filter(|it| it.in_link.has_sequel_due())?;
            let flushed = match endpoint.in_link.sequels.pop_front()?.1 {
                Sequel::Release(region) => {
                    endpoint.owed.push_back(Owed::Release(region));
                    None
                }
                Sequel::Sync(waiter) => {
                    endpoint.sync(waiter);
                    None
                }
                Sequel::Flushed(waiter) => Some(waiter),
            };
            endpoint.lift_fence();
            if let Some(completion) = flushed.and_then(|waiter| self.synced(ep, waiter, Ok(()))) {
                return Some(completion);
            }
        }
    }
}
