//! Events that wait for the user: those of tagged requests, and all that came while no handler was at hand.

use std::collections::{HashSet, VecDeque};

use super::endpoint::Pauses;
use super::{Core, Host};
use crate::error::warn_aloud;
use crate::request::Index;
use crate::tag::{self, OwnedCompletion, OwnedMessage, eager_cost};
use crate::{Completion, Ep, Error, Event, Message, Result};

/// So many events about endpoints may wait before those of endpoints that came and went unseen are dropped.
const MAX_ENDPOINT_EVENTS: usize = 1 << 16;

enum Waiting {
    Request(Index),
    Other(Box<tag::Event>),
}

#[derive(Default)]
pub(crate) struct Deferred {
    events: VecDeque<Waiting>,
    /// The number of `events` that are about an endpoint, and how many of them were left when they were last thinned.
    endpoint_events: usize,
    thinned_to: usize,
    /// Those with a `Failed` among the events and no `Connected` before it.
    never_connected: HashSet<Ep>,
    /// The endpoints that are paused until their messages have been taken.
    paused: Vec<Ep>,
}

impl Deferred {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.events.len()
    }

    #[inline(always)]
    pub(crate) fn push_request(&mut self, index: Index) {
        self.events.push_back(Waiting::Request(index));
    }

    pub(super) fn note_never_connected(&mut self, ep: Ep) {
        self.never_connected.insert(ep);
    }

    /// How `ep` has ended, if that event still waits. It is a recent one, so the search starts at the back.
    pub(crate) fn outcome_of(&self, ep: Ep) -> Result<()> {
        let outcome = self.events.iter().rev().find_map(|waiting| match *waiting.other()? {
            tag::Event::Closed(ended) if ended == ep => Some(Ok(())),
            tag::Event::Failed(ended, error) if ended == ep => Some(Err(error)),
            _ => None,
        });
        outcome.unwrap_or(Err(Error::StaleEp))
    }

    fn thin(&mut self) {
        let (mut connected, mut unseen) = (HashSet::new(), std::mem::take(&mut self.never_connected));
        for waiting in &self.events {
            match waiting.other() {
                Some(&tag::Event::Connected(ep)) => _ = connected.insert(ep),
                Some(tag::Event::Closed(ep) | tag::Event::Failed(ep, _)) => unseen.extend(connected.take(ep)),
                _ => {}
            }
        }
        let before = self.events.len();
        self.events
            .retain(|waiting| waiting.other().and_then(endpoint_of).is_none_or(|ep| !unseen.contains(&ep)));
        self.endpoint_events -= before - self.events.len();
        self.thinned_to = self.endpoint_events;
    }
}

impl Waiting {
    fn other(&self) -> Option<&tag::Event> {
        match self {
            Self::Request(_) => None,
            Self::Other(event) => Some(event),
        }
    }
}

fn endpoint_of(event: &tag::Event) -> Option<Ep> {
    use tag::Event::{Closed, Connected, Failed, Writable};
    match *event {
        Connected(ep) | Writable(ep) | Closed(ep) | Failed(ep, _) => Some(ep),
        _ => None,
    }
}

impl Core {
    #[inline(never)]
    pub(super) fn defer(&mut self, event: Event<'_>) {
        let event = match event {
            Event::Message(message) => {
                if !self.tags.budget.charge_deferred(eager_cost(message.payload.len())) {
                    self.pause_until_polled(message.ep);
                }
                tag::Event::Message(message.into())
            }
            Event::Completed(Completion { token, result, local, payload, value }) => {
                let payload = payload.map(|payload| payload.to_vec());
                tag::Event::Completed(OwnedCompletion { token, result, local, payload, value })
            }
            Event::Sent(sent) => tag::Event::Sent(sent),
            Event::Received(received) => tag::Event::Received(received),
            Event::Connected(ep) => tag::Event::Connected(ep),
            Event::Writable(ep) => tag::Event::Writable(ep),
            Event::Closed(ep) => tag::Event::Closed(ep),
            Event::Failed(ep, error) => tag::Event::Failed(ep, error),
        };
        let deferred = &mut self.deferred;
        deferred.endpoint_events += usize::from(endpoint_of(&event).is_some());
        deferred.events.push_back(Waiting::Other(event.into()));
        if deferred.endpoint_events > MAX_ENDPOINT_EVENTS.max(2 * deferred.thinned_to) {
            deferred.thin();
        }
    }

    #[cold]
    fn pause_until_polled(&mut self, ep: Ep) {
        if self.deferred.paused.is_empty() {
            warn_aloud(format_args!(
                "active messages fill UCT_TAG_BUDGET, so their senders wait until they are polled"
            ));
        }
        self.deferred.paused.push(ep);
        self.update(ep, |endpoint| endpoint.set_paused(Pauses::BY_BUDGET, true));
    }

    /// The oldest event that waits.
    #[inline(always)]
    pub(crate) fn next_deferred(&mut self) -> Option<tag::Event> {
        Some(match self.deferred.events.pop_front()? {
            Waiting::Request(index) => self.requests.take_event(index),
            Waiting::Other(event) => self.take_other(*event),
        })
    }

    fn take_other(&mut self, event: tag::Event) -> tag::Event {
        if let Some(ep) = endpoint_of(&event) {
            self.deferred.endpoint_events -= 1;
            self.deferred.never_connected.remove(&ep);
        } else if let tag::Event::Message(message) = &event {
            if self.tags.budget.refund_deferred(eager_cost(message.payload.len())) {
                for ep in std::mem::take(&mut self.deferred.paused) {
                    self.update(ep, |endpoint| endpoint.set_paused(Pauses::BY_BUDGET, false));
                }
            }
            self.relieve_starved();
        }
        event
    }
}

impl Host<'_> {
    /// Hands the events that wait to the handler, if there is one. Returns their number.
    #[inline(always)]
    pub(super) fn replay(&mut self) -> usize {
        if self.core.deferred.is_empty() || self.on.is_none() { 0 } else { self.reborrow().replay_all() }
    }

    #[inline(never)]
    fn replay_all(&mut self) -> usize {
        let (count, keeper) = (self.core.deferred.len(), self.keeper);
        while let Some(event) = self.core.next_deferred() {
            match event {
                tag::Event::Message(OwnedMessage { ep, id, payload }) => {
                    self.emit(Event::Message(Message {
                        ep,
                        id,
                        payload: keeper.payload(payload[..].into()),
                    }));
                }
                tag::Event::Completed(OwnedCompletion { token, result, local, payload, value }) => {
                    let payload = payload.as_deref().map(|bytes| keeper.payload(bytes.into()));
                    self.emit(Event::Completed(Completion { token, result, local, payload, value }));
                }
                tag::Event::Sent(sent) => self.emit(Event::Sent(sent)),
                tag::Event::Received(received) => self.emit(Event::Received(received)),
                tag::Event::Connected(ep) => self.emit(Event::Connected(ep)),
                tag::Event::Writable(ep) => self.emit(Event::Writable(ep)),
                tag::Event::Closed(ep) => self.emit(Event::Closed(ep)),
                tag::Event::Failed(ep, error) => self.emit(Event::Failed(ep, error)),
            }
        }
        count
    }
}
