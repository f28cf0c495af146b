//! Makes two workers agree on one wire, although each may have dialled the other on another transport.
//!
//! On a new wire each side first sends a hello with its id. The one with the lower id is the *judge*: it
//! answers with a verdict, and all later messages are the user's. It accepts one wire for each peer. Any other
//! gets no verdict while that one lasts, and whoever dialled it closes it.

use super::hello::{ACCEPTED, HELLO, Hello, NO_ROOM, NO_WORKER};
use super::hub::Chore;
use super::lanes::{Wire, with_tx};
use super::routes::Route;
use super::{Reason, WorkerSender};
use crate::{Ep, Error, Event, Message, Result, Tx};

const PEER_IS_FULL: Error = Error::Unreachable("it has reached its UCT_MAX_ENDPOINTS");

/// A wire that carries no endpoint yet. One that carries none and has no handshake is being closed.
#[derive(Clone, Copy, Default)]
pub(super) struct Handshake {
    /// The endpoint that this side dialled it for.
    pub(super) dialler: Option<Ep>,
    pub(super) is_connected: bool,
    has_greeted: bool,
    peer: Option<u64>,
    peer_is_full: bool,
}

impl WorkerSender<'_> {
    pub(super) fn wire_connected(&mut self, wire: Wire) -> Option<Event<'static>> {
        self.hub.handshakes.entry(wire.ep).or_default().is_connected = true;
        self.shake_hands(wire)
    }

    pub(super) fn hear(&mut self, wire: Wire, message: Message<'_>) -> Option<Event<'static>> {
        let handshake = self.hub.handshakes.get_mut(&wire.ep)?;
        let is_judged = handshake.peer.is_some_and(|peer| peer < self.hub.id);
        match message.id {
            HELLO if handshake.peer.is_none() => {
                let Hello { id: peer, is_full } = match Hello::decode(&message.payload.to_vec()) {
                    Ok(hello) => hello,
                    Err(error) => return self.give_up(wire, error),
                };
                (handshake.peer, handshake.peer_is_full) = (Some(peer), is_full);
                if handshake.dialler.and_then(|ep| self.hub.routes.get(ep)).is_some_and(|it| it.peer != peer)
                {
                    return self.give_up(wire, Error::Unreachable("another worker listens at its address"));
                }
                self.shake_hands(wire)
            }
            ACCEPTED if is_judged => self.adopt(wire),
            NO_ROOM if is_judged => self.give_up(wire, PEER_IS_FULL),
            _ => self.give_up(wire, NO_WORKER),
        }
    }

    /// Takes whatever step is due on `wire`.
    pub(super) fn shake_hands(&mut self, wire: Wire) -> Option<Event<'static>> {
        match self.step(wire) {
            Ok(true) => self.adopt(wire),
            // `Writable` follows. Or the wire is ending, and what has arrived on it is still delivered.
            Ok(false) | Err(Error::WouldBlock | Error::Closed) => None,
            Err(error) => self.give_up(wire, error),
        }
    }

    /// Returns whether this side has accepted the wire.
    fn step(&mut self, wire: Wire) -> Result<bool> {
        let Some(&handshake) = self.hub.handshakes.get(&wire.ep) else { return Ok(false) };
        if !handshake.has_greeted {
            let is_full = handshake.dialler.is_none() && self.hub.routes.is_full();
            self.say(wire, HELLO, &Hello { id: self.hub.id, is_full }.encode())?;
            self.hub.handshakes.insert(wire.ep, Handshake { has_greeted: true, ..handshake });
        }
        let peer = match handshake.peer {
            Some(peer) if peer > self.hub.id => peer,
            peer => return Ok(peer == Some(self.hub.id)),
        };
        if handshake.peer_is_full && handshake.dialler.is_some() {
            return Err(PEER_IS_FULL);
        }
        if self.waiting_for(handshake).is_none() {
            // A transport makes a second wire to one peer only when the first is over for either side.
            if let Some(ep) = self.hub.routes.newest(peer)
                && self.hub.routes.wire(ep).is_some_and(|used| used.lane != wire.lane)
                && self.is_open(ep)
            {
                let spares = &mut self.hub.routes.get_mut(ep).ok_or(Error::StaleEp)?.spares;
                spares.retain(|&spare| spare != wire && self.hub.handshakes.contains_key(&spare.ep));
                spares.push(wire);
                return Ok(false);
            }
            if self.hub.routes.is_full() {
                return self.say(wire, NO_ROOM, &[]).and(Err(PEER_IS_FULL));
            }
        }
        self.say(wire, ACCEPTED, &[]).map(|()| true)
    }

    /// The endpoint that is connecting to the peer of `handshake`.
    fn waiting_for(&self, handshake: Handshake) -> Option<Ep> {
        let newest =
            handshake.peer.filter(|&peer| peer != self.hub.id).and_then(|it| self.hub.routes.newest(it));
        handshake.dialler.or(newest.filter(|&ep| self.hub.routes.wire(ep).is_none()))
    }

    /// Has `wire` carry the endpoint that waits for its peer, or a new one.
    fn adopt(&mut self, wire: Wire) -> Option<Event<'static>> {
        let handshake = *self.hub.handshakes.get(&wire.ep)?;
        let peer = handshake.peer?;
        let ep = match self.waiting_for(handshake) {
            Some(ep) => ep,
            None => match self.hub.routes.insert(Route { peer, ..Route::default() }) {
                Ok(ep) if peer == self.hub.id => ep,
                Ok(ep) => {
                    self.hub.routes.make_newest(peer, ep);
                    ep
                }
                Err(error) => return self.give_up(wire, error),
            },
        };
        self.hub.handshakes.remove(&wire.ep);
        self.hub.routes.bind(ep, wire);
        tracing::debug!(transport = wire.lane.name(), ep = ep.index(), "chosen");

        let route = self.hub.routes.get_mut(ep)?;
        let (unused, successor) = (route.dialled.take().filter(|&it| it != wire), route.successor.take());
        for door in std::mem::take(&mut route.doors).into_iter().filter(|_| handshake.dialler.is_some()) {
            route.passed_over.reserve_exact(1);
            route
                .passed_over
                .push((door.lane, if door.is_risky { Reason::Risky } else { Reason::Outranked }));
        }
        let Route { is_paused, is_closing, is_blocked, .. } = *route;
        // If the wire is already ending, its own event says so.
        let _: Result<()> = with_tx!(self, wire.lane, tx => match (is_closing, is_paused) {
            (true, _) => tx.close(wire.ep),
            (false, true) => tx.pause(wire.ep),
            (false, false) => Ok(()),
        });
        unused.into_iter().for_each(|unused| self.hang_up(unused));
        let chores = is_blocked.then_some(Chore::Writable(ep)).into_iter().chain(successor.map(Chore::Dial));
        chores.for_each(|chore| self.hub.put_off(chore));
        Some(Event::Connected(ep))
    }

    /// Ends a handshake in failure. The user hears of it only if it was the last way of a `connect`.
    pub(super) fn give_up(&mut self, wire: Wire, error: Error) -> Option<Event<'static>> {
        let dialler = self.hub.handshakes.get(&wire.ep)?.dialler;
        self.hang_up(wire);
        self.hub.note_failure(dialler?, wire.lane, error);
        self.hub.fall_back(dialler?)
    }

    fn hang_up(&mut self, wire: Wire) {
        self.hub.handshakes.remove(&wire.ep);
        self.hub.pace.touch(wire.lane);
        // It fails only if the wire is ending anyway.
        let _: Result<()> = with_tx!(self, wire.lane, tx => tx.close(wire.ep));
    }

    fn say(&mut self, wire: Wire, id: u8, payload: &[u8]) -> Result<()> {
        self.hub.pace.touch(wire.lane);
        with_tx!(self, wire.lane, tx => tx.am_short(wire.ep, id, payload))
    }
}
