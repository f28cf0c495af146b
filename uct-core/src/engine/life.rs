//! The life of an endpoint, from the socket that it is given to its removal.

use super::bond::BONDED;
use super::endpoint::{Due, Endpoint, Owed, Pauses};
use super::imports::Known;
use super::{Core, Typed};
use crate::switchboard::Connect;
use crate::transport::Driver;
use crate::{Attributes, Ep, Error, Result};

impl Core {
    /// Brings up an endpoint that the lane was given in [`Signal::Opened`](crate::transport::Signal::Opened).
    pub fn establish(&mut self, ep: Ep) {
        let Some(endpoint) = self.endpoints.get_mut(ep).filter(|it| it.setup_failure.is_none()) else {
            return;
        };
        if let Some(of) = endpoint.rail_of {
            return self.establish_rail(ep, of);
        }
        let Some(transport) = endpoint.transport.map(|rank| &self.transports[rank]) else { return };
        tracing::debug!(transport = transport.attributes.transport, ep = ep.index(), "connected");
        (endpoint.is_established, endpoint.is_known) = (true, true);
        let device = self.switchboard.device_of(ep, &transport.attributes.device);
        endpoint.attributes =
            device.map(|it| Attributes { device: it.into(), ..transport.attributes.clone() }.into());
        endpoint.max_message = transport.attributes.max_message;
        endpoint.message_bound = endpoint.max_message.saturating_add(1);
        endpoint.is_network = self.lanes.list[transport.lane].is_network;
        endpoint.delivers_on_send = self.lanes.link(endpoint.lane).delivers_on_send();
        self.tags.greet(endpoint);
        self.switchboard.established(ep);
        if !endpoint.awaits_acceptance {
            self.switchboard.came_up(ep);
        }
        self.update(ep, |endpoint| {
            endpoint.due |= Due::RESUME;
            if !endpoint.awaits_acceptance {
                endpoint.come_up();
            }
        });
    }

    /// Ends `ep`: as closed if the peer said goodbye, or else as failed. The first reason stands. If it is not yet
    /// established, the engine [detaches](Driver::detach) it and tries the next transport.
    pub fn end(&mut self, ep: Ep, outcome: Result<()>) {
        self.update(ep, |endpoint| match outcome {
            Err(error) if !endpoint.is_established => _ = endpoint.setup_failure.get_or_insert(error),
            _ => endpoint.end(outcome),
        });
    }

    /// Has the user told of the end of `ep`, even if it is the peer that has called and it never comes up.
    pub fn reveal(&mut self, ep: Ep) {
        self.update(ep, |endpoint| endpoint.is_known = true);
    }

    /// Ends `ep`, whose peer is gone and whose records have all been delivered.
    pub fn hang_up(&mut self, ep: Ep) {
        let has_closed = self.endpoints.get(ep).is_some_and(|it| it.closing.received && it.is_quiet());
        self.end(ep, if has_closed { Ok(()) } else { Err(Error::PeerDied) });
    }

    pub(crate) fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        self.check_process()?;
        match self.switchboard.connect(&mut self.endpoints, address)? {
            Connect::Peer(ep) => Ok(ep),
            Connect::Itself { ep, transport } => {
                self.assign(ep, transport, self.process.id());
                self.establish(ep);
                Ok(ep)
            }
        }
    }

    /// Tells the client of a listener that the server has its endpoint.
    pub(crate) fn confirm_call(&mut self, ep: Ep) {
        self.owe(ep, Owed::Accepted);
    }

    /// Sends a record that waits for room if need be.
    pub(crate) fn owe(&mut self, ep: Ep, record: Owed) {
        self.update(ep, |endpoint| endpoint.owed.push_back(record));
        self.pump(ep);
    }

    /// Gives `ep` to the lane of a transport, and returns that lane.
    pub(crate) fn assign(&mut self, ep: Ep, transport: usize, peer_process: u64) -> usize {
        let lane = self.transports[transport].lane;
        if let Some(endpoint) = self.endpoints.get_mut(ep) {
            (endpoint.transport, endpoint.lane, endpoint.peer_process) =
                (Some(transport), lane, peer_process);
            self.lanes.list[lane].endpoints += 1;
            self.note_active_lanes();
        }
        lane
    }

    /// Takes `ep` from its lane, if it has one.
    pub(super) fn unassign(&mut self, drivers: &mut [Typed<dyn Driver>], ep: Ep) {
        let Some(endpoint) = self.endpoints.get_mut(ep) else { return };
        (endpoint.is_established, endpoint.setup_failure) = (false, None);
        match endpoint.transport.take().map(|_| endpoint.lane) {
            Some(BONDED) => self.dissolve_bond(drivers, ep),
            Some(lane) => {
                drivers[lane].detach(self, ep);
                self.lanes.list[lane].endpoints -= 1;
                self.note_active_lanes();
            }
            None => {}
        }
    }

    fn note_active_lanes(&mut self) {
        let active = || self.lanes.list.iter().enumerate().filter(|(_, lane)| lane.endpoints > 0);
        self.active_lanes = active().map(|(index, _)| 1 << index).sum();
        self.gathering_lanes =
            active().filter(|(_, lane)| lane.link.gathers()).map(|(index, _)| 1 << index).sum();
        self.switchboard.pace.has_network_peers = active().any(|(_, lane)| lane.is_network);
    }

    pub(crate) fn set_paused(&mut self, ep: Ep, paused: bool) -> Result<()> {
        let open = self.endpoint(ep)?.check_open();
        if open.is_ok() {
            self.update(ep, |endpoint| endpoint.set_paused(Pauses::BY_USER, paused));
        }
        if paused { open } else { Ok(()) }
    }

    pub(crate) fn close(&mut self, ep: Ep) -> Result<()> {
        let endpoint = self.endpoint(ep)?;
        endpoint.outcome.unwrap_or(Ok(()))?;
        // The peer's close may cross this one, so only a second call is a mistake.
        if std::mem::replace(&mut endpoint.closing.asked, true) {
            return Err(Error::Closed);
        }
        endpoint.begin_closing();
        self.pump(ep);
        Ok(())
    }

    pub(crate) fn abort(&mut self, ep: Ep, why: Error) -> Result<()> {
        self.endpoint(ep)?;
        self.update(ep, |endpoint| endpoint.end(Err(why)));
        Ok(())
    }

    /// Frees all that `ep` holds, and returns it.
    pub(super) fn remove(
        &mut self,
        drivers: &mut [Typed<dyn Driver>],
        ep: Ep,
        outcome: Result<()>,
    ) -> Option<Endpoint> {
        // A peer may free what it lent once it sees the hang-up, so the imports go first.
        for known in std::mem::take(&mut self.endpoints.get_mut(ep)?.imports).into_values() {
            if let Known::Imported(id) = known {
                self.imports.remove(id);
            }
        }
        let error = outcome.err().unwrap_or(Error::Closed);
        let was_up = self.endpoints.get(ep)?.is_established;
        self.switchboard.forget(ep, error);
        self.unassign(drivers, ep);
        let mut endpoint = self.endpoints.remove(ep)?;
        if endpoint.is_rail {
            endpoint.rail_of.inspect(|&of| self.rail_ended(of, was_up, error));
            return Some(endpoint);
        }
        endpoint.leased.drain().for_each(|region| self.leases.end(region, ep));
        self.end_stream(ep, outcome);
        self.end_tagged(ep, std::mem::take(&mut endpoint.tags), error);
        Some(endpoint)
    }
}
