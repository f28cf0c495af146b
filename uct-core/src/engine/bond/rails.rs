//! The life of rails: calling on each link, giving up those that fall silent, and calling again.

use std::time::{Duration, Instant};

use super::protocol::Protocol;
use super::{BONDED, Bond, CHECK_EVERY, LinkState, RailId, RailOf};
use crate::engine::endpoint::Due;
use crate::engine::{Core, Typed};
use crate::switchboard::BondTerms;
use crate::transport::Driver;
use crate::{Attributes, Ep, Error, Result};

/// The pause between calls on a link. It doubles up to the second while that link has never worked.
const CALL_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_CALL_PAUSE: Duration = Duration::from_secs(60);
/// A peer has died if it hung up this long ago, and has been silent on all other rails since.
const HANG_UP_PATIENCE: Duration = Duration::from_secs(1);

const SILENT: Error = Error::Unreachable("its host has stopped answering");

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
        let bond = Bond {
            protocol: Protocol::new(terms.leads(), terms.rails),
            transport,
            lane: self.transports[transport].lane,
            links: std::iter::repeat_with(|| LinkState { call_at, ..LinkState::default() })
                .take(terms.rails)
                .collect(),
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
        bonds.check_at(ep, now);
        self.attach_rail(rail, RailOf { bond: ep, id: RailId::FIRST });
        rail
    }

    /// Gives the bond with this `key` a rail that its leader has called with. Returns false, and removes the rail, if it comes too late.
    pub(in crate::engine) fn join_bond(
        &mut self,
        drivers: &mut [Typed<dyn Driver>],
        rail: Ep,
        key: (u64, u64),
        id: RailId,
    ) -> bool {
        let ep = self.lanes.bonds.by_token.get(&key).copied();
        let bond = ep.and_then(|ep| self.lanes.bonds.get(ep));
        let (Some(ep), Some(bond)) = (ep, bond.filter(|it| !it.terms.leads() && it.protocol.is_new(id)))
        else {
            self.remove(drivers, rail, Err(Error::Closed));
            return false;
        };
        if let Some(old) = bond.links[id.slot].rail {
            self.remove(drivers, old, Err(SILENT));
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
        let Some(bond) = self.lanes.bonds.get(ep).filter(|bond| bond.protocol.is_new(id)) else {
            return self.end(rail, Err(Error::Closed));
        };
        tracing::debug!(ep = ep.index(), id.slot, "a rail is up");
        bond.protocol.open(id);
        if id == RailId::FIRST {
            self.establish(ep);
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
        bond.protocol.close(id);
        if was_up {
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
        bond.rails().for_each(|(_, rail)| _ = self.remove(drivers, rail, Err(Error::Closed)));
    }

    /// The end of one brings the next.
    pub(super) fn end_condemned_rail(&mut self, ep: Ep) {
        if let Some(rail) =
            self.lanes.bonds.get(ep).and_then(|bond| bond.links[bond.protocol.condemned()?].rail)
        {
            self.end(rail, Err(SILENT));
        }
    }

    /// Has the attributes of a bond name the interfaces of its rails.
    fn name_devices(&mut self, ep: Ep) {
        let Some(bond) = self.lanes.bonds.by_ep.get(&ep) else { return };
        let rails =
            bond.rails().filter(|&(_, rail)| self.endpoints.get(rail).is_some_and(|it| it.is_established));
        let all = &self.transports[bond.transport].attributes;
        let names: Vec<_> =
            rails.filter_map(|(_, rail)| self.switchboard.device_of(rail, &all.device)).collect();
        if let Some(endpoint) = self.endpoints.get_mut(ep).filter(|_| !names.is_empty()) {
            endpoint.attributes = Some(Attributes { device: names.join(","), ..all.clone() }.into());
        }
    }

    /// Does what depends on time, or on room that a rail has got.
    pub(in crate::engine) fn tend_bonds(&mut self, now: Instant) {
        self.lanes.transmit_backlogs();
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
        for (slot, rail) in bond.rails() {
            let silence = self.switchboard.is_silent(rail);
            bond.protocol.set_silent(slot, silence == Some(true));
            is_busy |= silence.is_some();
        }
        let is_dead = |(id, time)| !bond.protocol.peer_has_closed(id) && now >= time + HANG_UP_PATIENCE;
        if !bond.protocol.has_sound_rail() && bond.hang_up.is_some_and(is_dead) {
            bond.rails().for_each(|(_, rail)| self.end(rail, Err(Error::PeerDied)));
        } else if !is_busy {
            bond.protocol.shrink();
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
                    self.switchboard.call_rail(&mut self.endpoints, rail, &bond.terms, id, bond.transport);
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
        let (lane, mut undelivered) = (bond.lane, 0);
        bond.is_held = false;
        for (slot, rail) in bond.rails() {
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
        Ok(undelivered + bond.protocol.waiting())
    }
}
