//! All that the protocol knows, apart from the iface, and the life of an endpoint in it.

use std::collections::VecDeque;
use std::sync::Arc;

use slab::Slab;
use uct::ucs::os::Process;
use uct::ucs::racy::Racy;
use uct::{Domain, Ep, Error, InFlight, Limit, Message, Result, Settings, Token, Tx};

use crate::event::Events;
use crate::matching::{Posted, Unexpected};
use crate::peer::{Credit, Limits, Peers, Plan};
use crate::transfer::Transfer;
use crate::{Event, Filter, Received, wire};

static POSTED: Limit = Limit { what: "posted receives", raise: "UCT_TAG_MAX_POSTED" };

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) process: Process,
    pub(crate) limits: Limits,
    pub(crate) peers: Peers,
    pub(crate) posted: Posted,
    pub(crate) unexpected: Unexpected,
    pub(crate) transfers: Slab<Transfer>,
    /// Transfers that have ended, and whose memory a peer has yet to let go of.
    pub(crate) returning: Vec<Transfer>,
    /// The endpoints that may have something to send.
    pub(crate) due: VecDeque<Ep>,
    pub(crate) events: Events,
}

impl State {
    pub(crate) fn new(settings: &Settings, domain: Arc<dyn Domain>) -> Self {
        Self {
            domain,
            process: Process::current(),
            limits: Limits::new(settings),
            peers: Peers::default(),
            posted: Posted::new(),
            unexpected: Unexpected::default(),
            transfers: Slab::new(),
            returning: Vec::new(),
            due: VecDeque::new(),
            events: Events::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn handle(&mut self, tx: &mut impl Tx, event: uct::Event<'_>) {
        match event {
            uct::Event::Message(Message { ep, id, payload, .. }) => {
                if id != wire::EAGER || self.arrive_quickly(ep, payload.into()).is_none() {
                    self.handle_message(tx, ep, id, payload.into());
                }
            }
            event => self.handle_other(tx, event),
        }
    }

    #[inline(never)]
    fn handle_message(&mut self, tx: &mut impl Tx, ep: Ep, id: u8, payload: Racy<'_>) {
        if let Err(error) = self.receive(ep, id, payload) {
            self.expel(tx, ep, error);
        }
    }

    #[inline(never)]
    fn handle_other(&mut self, tx: &mut impl Tx, event: uct::Event<'_>) {
        match event {
            uct::Event::Completed(done) => self.moved(tx, done.token as usize, done.result),
            uct::Event::Connected(ep) => {
                let plan = Plan::new(tx.attributes_of(ep), &self.limits);
                self.peers.admit(ep, &self.limits).plan = plan;
                self.make_due(ep);
            }
            uct::Event::Writable(ep) => {
                self.unblock(ep);
                self.make_due(ep);
            }
            uct::Event::Closed(ep) => self.end(ep, Ok(())),
            uct::Event::Failed(ep, error) => self.end(ep, Err(error)),
            _ => {}
        }
    }

    /// Whether a receive with `filter` may wait for a message.
    #[inline(always)]
    pub(crate) fn check_posting(&mut self, filter: Filter) -> Result<()> {
        if filter.from.is_some_and(|ep| self.peers.get(ep).is_none()) {
            Err(Error::StaleEp)
        } else if self.posted.len() >= self.limits.max_posted {
            Err(Error::Limit { limit: &POSTED, value: self.limits.max_posted as u64 })
        } else {
            Ok(())
        }
    }

    pub(crate) fn make_due(&mut self, ep: Ep) {
        if self.peers.get(ep).is_some_and(|peer| !std::mem::replace(&mut peer.is_due, true)) {
            self.due.push_back(ep);
        }
    }

    pub(crate) fn unblock(&mut self, ep: Ep) {
        if self.peers.get(ep).is_some_and(|peer| std::mem::take(&mut peer.is_blocked)) {
            self.events.push(Event::Writable(ep));
        }
    }

    /// Gives back what a message cost, now that it has found its receive.
    #[inline(always)]
    pub(crate) fn refund(&mut self, ep: Ep, cost: Credit) {
        if self.peers.get(ep).is_some_and(|peer| peer.refund(cost)) {
            self.return_credit(ep);
        }
    }

    #[cold]
    pub(crate) fn return_credit(&mut self, ep: Ep) {
        self.peers.get(ep).into_iter().for_each(|peer| peer.is_owed_credit = true);
        self.make_due(ep);
    }

    /// Ends the endpoint of a peer that has broken the protocol.
    #[cold]
    fn expel(&mut self, tx: &mut impl Tx, ep: Ep, error: Error) {
        // It may be closing already.
        let _ = tx.close(ep);
        self.end(ep, Err(error));
    }

    /// Fails the operations that involve `ep`. Its messages that have come whole can still be received.
    fn end(&mut self, ep: Ep, outcome: Result<()>) {
        if self.peers.remove(ep).is_none() {
            return;
        }
        let error = outcome.err().unwrap_or(Error::Closed);
        self.abandon_transfers(ep, error);
        let doomed = self.posted.take_all_from(ep);
        self.fail_receives(doomed, error);
        self.events.push(outcome.map_or_else(|error| Event::Failed(ep, error), |()| Event::Closed(ep)));
    }

    pub(crate) fn fail_receives(&mut self, receives: Vec<(Token, InFlight)>, error: Error) {
        let failed = |(token, sink): (_, InFlight)| {
            Event::Received(Received { token, result: Err(error), local: sink.finish() })
        };
        self.events.rest.extend(receives.into_iter().map(failed));
    }
}
