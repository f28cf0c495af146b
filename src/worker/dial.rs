//! Tries the ways to a peer, one after the other.

use super::address::{self, Door};
use super::hub::{Chore, Hub};
use super::lanes::{Lane, Seated, Wire, absent, with_tx, with_type};
use super::routes::Route;
use super::{Reason, WorkerSender};
use crate::{Ep, Error, Event, Iface, Result, Tx};

const NOTHING_IN_COMMON: Error =
    Error::Unreachable("it has no transport in common with this worker; check UCT_TLS on both sides");

impl WorkerSender<'_> {
    pub(super) fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        self.hub.check_process()?;
        let (peer, doors) = address::parse(address)?;
        let newest = self.hub.routes.newest(peer);
        if let Some(ep) = newest.filter(|&ep| self.is_open(ep)) {
            return Ok(ep);
        }
        let route = self.hub.plan(peer, doors);
        let ep = self.hub.routes.insert(route)?;
        // A transport would hand out the wire of an endpoint that was closed while connecting once more.
        let connecting = newest.filter(|&old| self.hub.routes.wire(old).is_none());
        match connecting.and_then(|old| self.hub.routes.get_mut(old)) {
            Some(old) => old.successor = Some(ep),
            None => match self.hub.dial(ep) {
                Ok(()) => {}
                Err(error @ (Error::BadAddress(_) | Error::Limit { .. })) => {
                    self.hub.end(ep);
                    return Err(error);
                }
                // It finds no way left, and reports the failure as an event.
                Err(_) => self.hub.put_off(Chore::Dial(ep)),
            },
        }
        self.hub.routes.make_newest(peer, ep);
        Ok(ep)
    }

    /// Whether `ep` is connecting or up, and not ending.
    pub(super) fn is_open(&mut self, ep: Ep) -> bool {
        let Some(&Route { is_closing: false, is_paused, .. }) = self.hub.routes.get(ep) else { return false };
        // Only the transport knows of a close by the peer, and it refuses to pause such an endpoint.
        self.hub.routes.wire(ep).is_none_or(|wire| {
            self.hub.pace.touch(wire.lane);
            let paused: Result<()> = with_tx!(self, wire.lane, tx => {
                tx.pause(wire.ep).and_then(|()| if is_paused { Ok(()) } else { tx.resume(wire.ep) })
            });
            paused.is_ok()
        })
    }
}

impl Hub {
    fn plan(&self, peer: u64, mut doors: Vec<Door>) -> Route {
        let open = self.opened.iter().map(|it| it.lane);
        let lacking = open.filter(|&lane| doors.iter().all(|door| door.lane != lane));
        let passed_over = lacking.map(|lane| (lane, Reason::PeerLacksIt)).collect();
        doors.retain_mut(|door| {
            let Some(ours) = self.opened(door.lane) else { return false };
            door.is_risky |= ours.is_risky();
            door.lane != Lane::Loopback || peer == self.id
        });
        doors.sort_by_key(|door| std::cmp::Reverse((door.is_risky, door.lane)));
        Route { peer, doors, passed_over, ..Route::default() }
    }

    /// Starts on the next way for `ep`, or gives the reason why none has worked.
    fn dial(&mut self, ep: Ep) -> Result<()> {
        loop {
            let route = self.route(ep)?;
            let Some(Door { lane, address, .. }) = route.doors.pop() else {
                return Err(route.failure.unwrap_or(NOTHING_IN_COMMON));
            };
            self.pace.touch(lane);
            // The lane that is out of its seat is the one that has just failed, and none is tried twice.
            let dialled: Result<Ep> = with_type!(
                lane,
                T => T::seat(&mut self.lanes).as_mut().expect("it is open").connect(&address),
                absent()
            );
            match dialled.and_then(|inner| self.claim(ep, Wire { lane, ep: inner })) {
                Ok(()) => return Ok(()),
                Err(error) => self.note_failure(ep, lane, error),
            }
        }
    }

    /// Makes `wire`, which the peer may have begun, the way that `ep` tries.
    fn claim(&mut self, ep: Ep, wire: Wire) -> Result<()> {
        let is_taken = self.handshakes.get(&wire.ep).is_some_and(|it| it.dialler.is_some());
        if is_taken || self.routes.owner(wire).is_some() {
            return Err(Error::Closed);
        }
        let handshake = self.handshakes.entry(wire.ep).or_default();
        handshake.dialler = Some(ep);
        if handshake.is_connected {
            self.put_off(Chore::ShakeHands(wire));
        }
        self.route(ep).map(|route| route.dialled = Some(wire))
    }

    pub(super) fn note_failure(&mut self, ep: Ep, lane: Lane, error: Error) {
        tracing::debug!(transport = lane.name(), ep = ep.index(), %error, "set-up failed");
        let Some(route) = self.routes.get_mut(ep) else { return };
        route.dialled = None;
        route.passed_over.push((lane, Reason::Failed(error)));
        // The last way reaches furthest, so its failure says most, unless a limit stood in an earlier one.
        if !matches!(route.failure, Some(Error::Limit { .. })) {
            route.failure = Some(error);
        }
    }

    /// Tries the next way for `ep` unless it needs none, and fails it if none is left.
    pub(super) fn fall_back(&mut self, ep: Ep) -> Option<Event<'static>> {
        if self.routes.wire(ep).is_some() || self.routes.get(ep)?.dialled.is_some() {
            return None;
        }
        let error = self.dial(ep).err()?;
        self.end(ep);
        Some(Event::Failed(ep, error))
    }
}
