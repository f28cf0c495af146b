//! What is known of each endpoint, from the events of the iface.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::Wake;

use event_listener::EventListener;

use super::inbox::Inbox;
use super::peers::{PeerEvent, Subscribers};
use crate::{Ep, Error, Event, Result, Tx};

/// Wakes the tasks that wait for one thing. They start to listen under the same lock as it is notified under, so none misses it.
#[derive(Default)]
pub(crate) struct Notifier(event_listener::Event);

impl Notifier {
    pub(crate) fn notify_all(&self) {
        self.0.notify(usize::MAX);
    }

    pub(crate) fn listen(&self) -> EventListener {
        self.0.listen()
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) peers: HashMap<Ep, Peer>,
    /// Endpoints that are up and have had no handle, by the ticket of their arrival.
    pub(crate) unclaimed: BTreeMap<u64, Ep>,
    /// Tagged messages come without a handle, so an endpoint that has none must not be paused.
    pub(crate) serves_tags: bool,
    /// Notified when `incoming` should look again.
    pub(crate) arrivals: Arc<Notifier>,
    pub(crate) subscribers: Subscribers,
    pub(crate) stopped: bool,
    tickets: u64,
    /// How many were unclaimed after the last sweep.
    swept_to: usize,
}

/// What is known of one endpoint. It outlives the endpoint for as long as it is held.
#[derive(Default)]
pub(crate) struct Peer {
    pub(crate) notifiers: Arc<Notifiers>,
    pub(crate) inbox: Inbox,
    /// Handles, and futures that are about to become one.
    pub(crate) holds: usize,
    /// It has had a handle. Until then it is paused, and its messages wait in the transport.
    pub(crate) claimed: bool,
    pub(crate) paused: bool,
    /// Its part of the budget.
    charged: usize,
    /// Its ticket, once it is up.
    pub(crate) arrival: Option<u64>,
    pub(crate) end: Option<Result<()>>,
}

#[derive(Default)]
pub(crate) struct Notifiers {
    /// A message or bytes came, or the endpoint ended.
    pub(crate) readable: Notifier,
    /// The endpoint came up, has room, or ended.
    pub(crate) writable: Notifier,
    /// Senders that found no room queue here, so that room wakes one of them and not all.
    pub(crate) turn: async_lock::Mutex<()>,
}

impl Registry {
    pub(crate) fn new(serves_tags: bool) -> Self {
        Self { serves_tags, ..Self::default() }
    }

    /// The entry of an endpoint that the caller holds.
    pub(crate) fn peer(&mut self, ep: Ep) -> &mut Peer {
        self.peers.get_mut(&ep).expect("an entry stays for as long as it is held")
    }

    /// The oldest endpoint that nothing else is about to claim.
    pub(crate) fn next_incoming(&self) -> Option<Ep> {
        self.unclaimed.values().copied().find(|ep| self.peers[ep].holds == 0)
    }

    /// Forgets `ep` if it has ended and no task can learn any more from it. Until then, messages that no handle will take count
    /// against the budget.
    pub(crate) fn tidy(&mut self, tx: &mut impl Tx, ep: Ep) {
        let (peer, mut tx) = (self.peer(ep), tx.sender());
        if peer.end.is_none() {
            return;
        }
        tx.recharge(&mut peer.charged, if peer.claimed { 0 } else { peer.inbox.cost() });
        if peer.holds == 0 && peer.inbox.is_empty() && (peer.claimed || !tx.has_leftovers(ep)) {
            tx.discard_stream(ep);
            peer.arrival.and_then(|ticket| self.unclaimed.remove(&ticket));
            self.peers.remove(&ep);
        }
    }

    /// Frees what `ep` has left, if it has ended and has had no handle.
    pub(crate) fn discard(&mut self, tx: &mut impl Tx, ep: Ep) {
        if let Some(peer) = self.peers.get_mut(&ep).filter(|peer| peer.end.is_some() && !peer.claimed) {
            peer.inbox = Inbox::default();
            self.tidy(tx, ep);
        }
    }

    pub(crate) fn record(&mut self, tx: &mut impl Tx, event: Event<'_>) {
        match event {
            Event::Message(message) => {
                let peer = self.peers.entry(message.ep).or_default();
                let is_abandoned = peer.claimed && peer.holds == 0;
                if !is_abandoned {
                    peer.inbox.push(message);
                    peer.paused |= peer.inbox.is_full() && tx.pause(message.ep).is_ok();
                    peer.notifiers.readable.notify_all();
                }
            }
            Event::Connected(ep) => self.arrive(tx, ep),
            Event::Writable(ep) => {
                _ = self.peers.get(&ep).inspect(|peer| peer.notifiers.writable.notify_all())
            }
            Event::Closed(ep) => self.end(tx, ep, Ok(())),
            Event::Failed(ep, error) => self.end(tx, ep, Err(error)),
            _ => {}
        }
    }

    fn arrive(&mut self, tx: &mut impl Tx, ep: Ep) {
        self.subscribers.tell(PeerEvent::Joined(ep));
        self.tickets += 1;
        let ticket = self.tickets;
        let peer = self.peers.entry(ep).or_default();
        peer.arrival = Some(ticket);
        peer.notifiers.writable.notify_all();
        if !peer.claimed {
            peer.paused = !self.serves_tags && tx.pause(ep).is_ok();
            self.unclaimed.insert(ticket, ep);
            self.arrivals.notify_all();
        }
    }

    fn end(&mut self, tx: &mut impl Tx, ep: Ep, outcome: Result<()>) {
        let peer = self.peers.entry(ep).or_default();
        peer.finish(outcome);
        if peer.arrival.is_some() {
            self.subscribers.tell(PeerEvent::Left(ep, outcome));
        }
        self.tidy(tx, ep);
        // Receives for any peer may have taken what others had left.
        if self.unclaimed.len() > 2 * self.swept_to {
            Vec::from_iter(self.unclaimed.values().copied()).into_iter().for_each(|ep| self.tidy(tx, ep));
            self.swept_to = self.unclaimed.len();
        }
    }

    /// Fails all that waits, now that nothing drives the iface.
    pub(crate) fn stop(&mut self, why: Error) {
        self.stopped = true;
        self.peers.values_mut().for_each(|peer| peer.finish(Err(why)));
        self.arrivals.notify_all();
        self.subscribers.news.notify_all();
    }
}

impl Peer {
    fn finish(&mut self, outcome: Result<()>) {
        self.end.get_or_insert(outcome);
        self.notifiers.readable.notify_all();
        self.notifiers.writable.notify_all();
    }

    /// Gives the reason if it has ended.
    pub(crate) fn check_open(&self) -> Result<()> {
        self.end.map_or(Ok(()), |end| end.and(Err(Error::Closed)))
    }
}

/// For the arrivals of the byte stream.
impl Wake for Notifiers {
    fn wake(self: Arc<Self>) {
        self.readable.notify_all();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.readable.notify_all();
    }
}
