//! Keeps the events of an iface, and checks the rules that hold for all of them.

use std::collections::{HashMap, HashSet, VecDeque};

use uct_core::{Ep, Event, Local, Result, Token};

/// A copy of a message.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// Where it came from.
    pub ep: Ep,
    /// Its id.
    pub id: u8,
    /// Its payload.
    pub bytes: Vec<u8>,
}

/// A copy of a [`Completion`](uct_core::Completion).
#[derive(Debug)]
#[expect(missing_docs, reason = "`Completion` describes these")]
#[non_exhaustive]
pub struct Done {
    pub result: Result<()>,
    pub local: Option<Local>,
    pub payload: Option<Vec<u8>>,
    pub value: Option<u64>,
}

/// What has happened, and was not yet looked at.
#[derive(Debug, Default)]
pub struct Log {
    /// Messages, oldest first.
    pub messages: VecDeque<Received>,
    /// Completions.
    pub completions: HashMap<Token, Done>,
    /// Endpoints that came up, oldest first.
    pub connected: VecDeque<Ep>,
    /// Endpoints that became writable.
    pub writable: HashSet<Ep>,
    /// Every endpoint that has ended: `Ok` if it was closed.
    pub ended: HashMap<Ep, Result<()>>,
    up: HashSet<Ep>,
}

impl Log {
    /// Keeps `event`, and panics if it is out of order or a repeat.
    pub fn record(&mut self, event: Event<'_>) {
        self.check(&event);
        match event {
            Event::Message(m) => {
                self.messages.push_back(Received { ep: m.ep, id: m.id, bytes: m.payload.to_vec() });
            }
            Event::Completed(done) => {
                let payload = done.payload.map(|payload| payload.to_vec());
                let copy = Done { result: done.result, local: done.local, payload, value: done.value };
                assert!(self.completions.insert(done.token, copy).is_none(), "an operation completed twice");
            }
            Event::Connected(ep) => {
                self.up.insert(ep);
                self.connected.push_back(ep);
            }
            Event::Writable(ep) => _ = self.writable.insert(ep),
            Event::Closed(ep) => _ = self.ended.insert(ep, Ok(())),
            Event::Failed(ep, why) => _ = self.ended.insert(ep, Err(why)),
            _ => {}
        }
    }

    pub(super) fn check(&self, event: &Event<'_>) {
        let (ep, in_order) = match *event {
            Event::Message(message) => (message.ep, self.up.contains(&message.ep)),
            Event::Writable(ep) | Event::Closed(ep) => (ep, self.up.contains(&ep)),
            Event::Connected(ep) => (ep, !self.up.contains(&ep)),
            Event::Failed(ep, _) => (ep, true),
            _ => return,
        };
        assert!(in_order, "an endpoint's first event is its one `Connected`, but got {event:?}");
        assert!(!self.ended.contains_key(&ep), "{event:?} came after the endpoint's end");
    }
}
