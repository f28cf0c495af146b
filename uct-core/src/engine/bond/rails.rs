//! The life of rails: calling on each link, giving up those that fall silent, and calling again.

use std::time::{Duration, Instant};

use super::grants::Grants;
use super::protocol::Protocol;
use super::transfers::Transfers;
use super::{BONDED, Bond, CHECK_EVERY, LinkState, Port, RailId, RailOf};
use crate::engine::endpoint::Due;
use crate::engine::{Core, Typed};
use crate::switchboard::BondTerms;
use crate::transport::{Driver, Network};
use crate::{Attributes, Ep, Error, Features, Result};

/// The pause between calls on a link. It doubles up to the second while that link has never worked.
const CALL_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_CALL_PAUSE: Duration = Duration::from_secs(60);
/// A peer has died if it hung up this long ago, and has been silent on all other rails since. One that lives has called again by then.
const HANG_UP_PATIENCE: Duration = Duration::from_millis(1500);

impl Core {
    /// Makes a bond of `ep`, and returns the rail that has taken over its socket.
    pub(in crate::engine) fn found_bond(
        &mut self,
        ep: Ep,
        transport: usize,
        peer_process: u64,
        terms: BondTerms,
    ) -> Ep {
        self.endpoints.update(ep, |endpoint| {
            (endpoint.transport, endpoint.lane, endpoint.peer_process) =
                (Some(transport), BONDED, peer_process);
        });
        let (rail, now) = (self.endpoints.admit_rail(), Instant::now());
        self.switchboard.hand_over(ep, rail);
        let call_at = terms.leads().then_some(now);
        let link = |slot| {
            let transport = self.switchboard.carriers.of_slot(terms.rails, slot).unwrap_or(transport);
            LinkState { transport, lane: self.transports[transport].lane, call_at, ..LinkState::default() }
        };
        let bond = Bond {
            protocol: Protocol::new(terms.leads(), terms.rails.len(), terms.rails.ports),
            links: (0..terms.rails.len()).map(link).collect(),
            grants: Grants::default(),
            transfers: Transfers::default(),
            owes_goodbye: false,
            is_held: true,
            is_backlogged: false,
            next_check: None,
            last_error: Error::PeerDied,
            hang_up: None,
            terms,
        };
        let bonds = &mut self.lanes.bonds;
        bonds.by_token.insert(bond.terms.key, ep);
        bonds.by_ep.insert(ep, bond);
        self.attach_rail(rail, RailOf { bond: ep, id: RailId::FIRST });
        rail
    }

    /// Gives the bond with this `key` a rail that its leader has called with. Returns false, and removes the rail, if it comes too late.
    pub(in crate::engine) fn join_bond(
        &mut self,
        drivers: &mut [Typed<dyn Driver>],
        (rail, transport): (Ep, usize),
        key: (u64, u64),
        id: RailId,
    ) -> bool {
        let ep = self.lanes.bonds.by_token.get(&key).copied();
        let bond = ep.and_then(|ep| self.lanes.bonds.get(ep));
        let fits = |it: &&mut Bond| {
            !it.terms.leads() && it.protocol.is_new(id) && it.links[id.slot].transport == transport
        };
        let (Some(ep), Some(bond)) = (ep, bond.filter(fits)) else {
            self.remove(drivers, rail, Err(Error::Closed));
            return false;
        };
        if let Some(old) = bond.links[id.slot].rail {
            self.remove(drivers, old, Err(Network::LOST));
        }
        self.attach_rail(rail, RailOf { bond: ep, id });
        true
    }

    fn attach_rail(&mut self, rail: Ep, of: RailOf) {
        self.endpoints.update(rail, |endpoint| endpoint.rail_of = Some(of));
        if let Some(bond) = self.lanes.bonds.get(of.bond) {
            bond.links[of.id.slot].rail = Some(rail);
        }
    }

    /// What [`establish`](Self::establish) does for a rail.
    pub(in crate::engine) fn establish_rail(&mut self, rail: Ep, RailOf { bond: ep, id }: RailOf) {
        self.switchboard.established(rail);
        self.update(rail, |endpoint| (endpoint.is_established, endpoint.due) = (true, Due::RESUME));
        let Some(bond) = self.lanes.bonds.by_ep.get_mut(&ep).filter(|bond| bond.protocol.is_new(id)) else {
            return self.end(rail, Err(Error::Closed));
        };
        tracing::debug!(ep = ep.index(), id.slot, "a rail is up");
        bond.protocol.open(id);
        if id.slot < bond.terms.rails.ports {
            bond.links[id.slot].port = Some(Port::default());
            bond.renew_grants(&mut self.lanes.list, id.slot);
        }
        if id == RailId::FIRST {
            let has_port = bond.terms.rails.ports > 0;
            self.lanes.bonds.check_at(ep, Instant::now());
            self.establish(ep);
            self.endpoints.update(ep, |endpoint| endpoint.delivers_on_send = has_port);
        }
        self.name_devices(ep);
        self.lanes.transmit(ep);
    }

    /// Notes that a rail has been removed, so that nothing more comes by it.
    pub(in crate::engine) fn rail_ended(
        &mut self,
        RailOf { bond: ep, id }: RailOf,
        was_up: bool,
        error: Error,
    ) {
        let (Some(bond), now) = (self.lanes.bonds.get(ep), Instant::now()) else { return };
        let link = &mut bond.links[id.slot];
        link.has_worked |= bond.protocol.is_confirmed(id.slot);
        link.pause =
            if link.has_worked { CALL_PAUSE } else { (2 * link.pause).clamp(CALL_PAUSE, LONGEST_CALL_PAUSE) };
        (link.rail, link.call_at) = (None, bond.terms.leads().then(|| now + link.pause));
        link.port.take().inspect(|port| bond.transfers.lose(id, port));
        bond.protocol.close(id);
        if id == RailId::FIRST && !was_up {
            return self.end(ep, Err(error));
        } else if was_up {
            tracing::info!(ep = ep.index(), id.slot, %error, "a rail has ended");
            if bond.hang_up.is_none_or(|(id, _)| bond.protocol.peer_has_closed(id)) {
                (bond.last_error, bond.hang_up) = (error, (error == Error::PeerDied).then_some((id, now)));
            }
            // A peer that breaks the rules would do so on the next rail too.
            let is_fatal = matches!(error, Error::Protocol(_));
            self.update(
                ep,
                |endpoint| if is_fatal { endpoint.end(Err(error)) } else { endpoint.due |= Due::RESUME },
            );
            self.name_devices(ep);
        }
        self.lanes.bonds.check_at(ep, now + CHECK_EVERY);
        self.end_condemned_rail(ep);
    }

    /// Removes the rails of a bond that has ended.
    pub(in crate::engine) fn dissolve_bond(&mut self, drivers: &mut [Typed<dyn Driver>], ep: Ep) {
        let Some(bond) = self.lanes.bonds.by_ep.remove(&ep) else { return };
        self.lanes.bonds.by_token.remove(&bond.terms.key);
        bond.next_check.map(|time| self.lanes.bonds.checks.remove(&(time, ep.0)));
        bond.rails().for_each(|(_, rail, _)| _ = self.remove(drivers, rail, Err(Error::Closed)));
    }

    /// The end of one brings the next.
    pub(super) fn end_condemned_rail(&mut self, ep: Ep) {
        if let Some(rail) =
            self.lanes.bonds.get(ep).and_then(|bond| bond.links[bond.protocol.condemned()?].rail)
        {
            self.end(rail, Err(Network::LOST));
        }
    }

    /// Has the attributes of a bond name the transport and the devices that carry its bytes.
    fn name_devices(&mut self, ep: Ep) {
        let Some(bond) = self.lanes.bonds.by_ep.get(&ep) else { return };
        let attributes = |slot: usize| &self.transports[bond.links[slot].transport].attributes;
        let is_up = |rail| self.endpoints.get(rail).is_some_and(|endpoint| endpoint.is_established);
        let up: Vec<_> =
            bond.rails().filter(|it| is_up(it.1)).map(|(slot, rail, _)| (attributes(slot), rail)).collect();
        let Some(transport) = up.first().map(|(best, _)| best.transport) else { return };
        let in_use = up.iter().filter(|(it, _)| it.transport == transport);
        let names: Vec<_> = in_use
            .map(|(it, rail)| self.switchboard.device_of(*rail, &it.device).unwrap_or(&it.device))
            .collect();
        let features = (attributes(0).features - Features::DEVICE_ATOMICS) | Features::CPU_ATOMICS;
        let own = Attributes { transport, device: names.join(","), features, ..attributes(0).clone() };
        if let Some(endpoint) = self.endpoints.get_mut(ep) {
            endpoint.attributes = Some(own.into());
        }
    }

    /// Does what depends on time.
    pub(in crate::engine) fn tend_bonds(&mut self, now: Instant) {
        while let Some((time, ep)) = self.lanes.bonds.checks.first().map(|&(time, id)| (time, Ep(id)))
            && time <= now
        {
            self.lanes.bonds.checks.pop_first();
            self.lanes.bonds.get(ep).into_iter().for_each(|bond| bond.next_check = None);
            self.check_rails(ep, now);
            self.call_on_free_links(ep, now);
        }
    }

    /// Has the fd wake for the next check.
    pub(in crate::engine) fn arm_bonds(&mut self) {
        self.lanes.transmit_backlogs();
        if let Some(&(time, _)) = self.lanes.bonds.checks.first() {
            self.switchboard.wake_at(time);
        }
    }

    fn check_rails(&mut self, ep: Ep, now: Instant) {
        let Some(bond) = self.lanes.bonds.get(ep) else { return };
        let mut is_busy = false;
        for (slot, rail, _) in bond.rails() {
            let silence = self.switchboard.is_silent(rail, now);
            bond.protocol.set_silent(slot, silence == Some(true));
            is_busy |= silence.is_some();
        }
        let is_dead = |(id, time)| !bond.protocol.peer_has_closed(id) && now >= time + HANG_UP_PATIENCE;
        if !bond.protocol.has_sound_rail() && bond.hang_up.is_some_and(is_dead) {
            bond.rails().for_each(|(_, rail, _)| self.end(rail, Err(Error::PeerDied)));
        } else {
            is_busy |= bond.protocol.shrink_if_idle();
        }
        if is_busy {
            self.lanes.bonds.check_at(ep, now + CHECK_EVERY);
        }
        self.end_condemned_rail(ep);
        self.lanes.transmit(ep);
    }

    fn call_on_free_links(&mut self, ep: Ep, now: Instant) {
        for slot in 0..self.lanes.bonds.get(ep).map_or(0, |bond| bond.links.len()) {
            let Some(bond) = self.lanes.bonds.get(ep).filter(|bond| bond.protocol.has_rails()) else {
                return;
            };
            match bond.links[slot] {
                LinkState { rail: None, call_at: Some(time), .. } if time > now => {
                    self.lanes.bonds.check_at(ep, time)
                }
                LinkState { rail: None, call_at: Some(_), .. } => {
                    let (rail, id) = (self.endpoints.admit_rail(), bond.protocol.next_rail(slot));
                    self.switchboard.call_rail(&mut self.endpoints, rail, &bond.terms, id);
                    self.attach_rail(rail, RailOf { bond: ep, id });
                }
                _ => {}
            }
        }
    }

    /// The counterpart of [`Driver::undelivered`]. An iface that is being dropped serves no endpoint, so this serves the rails.
    pub(in crate::engine) fn undelivered_by_bond(
        &mut self,
        drivers: &mut [Typed<dyn Driver>],
        ep: Ep,
    ) -> Result<usize> {
        let bond = self.lanes.bonds.get(ep).ok_or(Error::StaleEp)?;
        let mut undelivered = 0;
        for (slot, rail, lane) in bond.rails() {
            if let Some(outcome) = self.endpoints.get(rail).and_then(|endpoint| endpoint.outcome) {
                self.remove(drivers, rail, outcome);
            } else if self.take_due(rail, Due::RESUME) {
                drivers[lane].resume(self, rail);
            }
            if self.lanes.bonds.get(ep).is_some_and(|bond| bond.protocol.carries_records(slot)) {
                undelivered += drivers[lane].undelivered(self, rail);
            }
        }
        self.lanes.transmit(ep);
        let bond =
            self.lanes.bonds.get(ep).filter(|bond| bond.protocol.has_rails()).ok_or(Error::PeerDied)?;
        Ok(undelivered
            + bond.protocol.waiting()
            + usize::from(bond.owes_goodbye || bond.transfers.holds_up_records()))
    }
}
