//! The sending half of a bond. It belongs to all lanes together, since it needs the links of its rails.

use std::time::Instant;

use super::CHECK_EVERY;
use crate::engine::{Lanes, wire};
use crate::transport::{Fill, Link};
use crate::{Ep, Error, Result};

impl Lanes {
    /// Gives the rails of `ep` all that they take.
    pub(super) fn transmit(&mut self, ep: Ep) {
        let Some(bond) = self.bonds.by_ep.get_mut(&ep) else { return };
        let (link, now, mut has_sent) = (&mut self.list[bond.lane].link, Instant::now(), false);
        bond.protocol.transmit(now, |slot, kind, words, bytes| {
            let is_sent = bond.links[slot]
                .rail
                .is_some_and(|rail| link.try_send_behind(rail, kind, words, bytes.into()));
            has_sent |= is_sent;
            is_sent
        });
        if bond.protocol.is_backlogged() && !std::mem::replace(&mut bond.is_backlogged, true) {
            self.bonds.backlogged.push(ep);
        }
        if has_sent {
            self.bonds.check_at(ep, now + CHECK_EVERY);
        }
    }

    pub(super) fn transmit_backlogs(&mut self) {
        for ep in std::mem::take(&mut self.bonds.backlogged) {
            self.bonds.get(ep).into_iter().for_each(|bond| bond.is_backlogged = false);
            self.transmit(ep);
        }
    }
}

impl Link for Lanes {
    fn send(&mut self, ep: Ep, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        let bond = self.bonds.get(ep).filter(|bond| bond.protocol.has_room()).ok_or(Error::WouldBlock)?;
        bond.protocol.append(kind, max_len, fill).map(|()| self.transmit(ep))
    }

    fn has_room(&mut self, ep: Ep) -> bool {
        self.bonds.get(ep).is_some_and(|bond| bond.protocol.has_room())
    }

    fn delivers_on_send(&self) -> bool {
        false
    }

    fn holds_back(&mut self, ep: Ep) -> bool {
        let Some(bond) = self.bonds.by_ep.get(&ep) else { return false };
        let link = &mut self.list[bond.lane].link;
        bond.protocol.waiting() > 0
            || bond.rails().any(|(slot, rail)| bond.protocol.carries_records(slot) && link.holds_back(rail))
    }

    fn is_drained(&mut self, ep: Ep) -> bool {
        self.transmit(ep);
        let Some(bond) = self.bonds.by_ep.get(&ep).filter(|bond| bond.protocol.is_drained()) else {
            return false;
        };
        // The last report may have been gathered, and would go with its rail.
        let link = &mut self.list[bond.lane].link;
        bond.rails()
            .filter(|&(slot, _)| bond.protocol.is_confirmed(slot))
            .for_each(|(_, rail)| _ = link.is_drained(rail));
        true
    }

    fn say_goodbye(&mut self, ep: Ep) {
        self.bonds.get(ep).map(|bond| bond.protocol.append(wire::GOODBYE, 0, &mut |_| Ok(0)));
        self.transmit(ep);
    }
}
