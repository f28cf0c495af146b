//! The sending half of a bond. It belongs to all lanes together, since it needs the links of its rails.

use std::sync::Arc;
use std::time::Instant;

use super::window::BondWindow;
use super::{Bond, CHECK_EVERY};
use crate::engine::{Lane, Lanes, wire};
use crate::transport::{Block, Fill, Grant, Link, Reach};
use crate::{Completion, Ep, Error, Result};

impl Bond {
    /// Gives the rails all that they take, and returns whether that was any record.
    fn transmit(&mut self, lanes: &mut [Lane], now: Instant) -> bool {
        if self.terms.rails.ports > 0 {
            self.send_notices(lanes);
            self.transfers.start_parts(&mut self.protocol, &mut self.links, lanes, now);
        }
        let mut has_sent = false;
        loop {
            self.protocol.transmit(now, |slot, kind, words, bytes| {
                let (rail, link) = (self.links[slot].rail, &mut lanes[self.links[slot].lane].link);
                let is_sent = rail.is_some_and(|rail| link.try_send_behind(rail, kind, words, bytes.into()));
                has_sent |= is_sent;
                is_sent
            });
            if !(self.protocol.has_room() && self.append_own_record()) {
                return has_sent;
            }
        }
    }

    /// Appends an answer and a request, so that neither starves the other, or else the goodbye. Returns whether there was any.
    fn append_own_record(&mut self) -> bool {
        let has_answered = self.grants.append_answer(&mut self.protocol);
        (self.protocol.has_room() && self.transfers.append_request(&mut self.protocol))
            || has_answered
            || (!self.transfers.holds_up_records()
                && std::mem::take(&mut self.owes_goodbye)
                && self.protocol.append(wire::GOODBYE, 0, &mut |_| Ok(0)).is_ok())
    }

    /// A record must not overtake a write, or the grant that it may name.
    fn has_room(&self) -> bool {
        self.protocol.has_room() && !self.transfers.holds_up_records() && !self.owes_notices()
    }

    fn has_backlog(&self) -> bool {
        self.protocol.is_backlogged() || self.transfers.has_unstarted() || self.owes_notices()
    }
}

impl Lanes {
    pub(super) fn transmit(&mut self, ep: Ep) {
        let Some(bond) = self.bonds.by_ep.get_mut(&ep) else { return };
        let now = Instant::now();
        let has_sent = bond.transmit(&mut self.list, now);
        if bond.has_backlog() && !std::mem::replace(&mut bond.is_backlogged, true) {
            self.bonds.backlogged.push_back(ep);
        }
        if has_sent {
            self.bonds.check_at(ep, now + CHECK_EVERY);
        }
    }

    #[inline(never)]
    pub(in crate::engine) fn transmit_backlogs(&mut self) {
        for _ in 0..self.bonds.backlogged.len() {
            let Some(ep) = self.bonds.backlogged.pop_front() else { return };
            self.bonds.get(ep).into_iter().for_each(|bond| bond.is_backlogged = false);
            self.transmit(ep);
        }
    }
}

impl Link for Lanes {
    fn send(&mut self, ep: Ep, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        let bond = self.bonds.get(ep).ok_or(Error::WouldBlock)?;
        if !bond.has_room() {
            bond.transfers.note_waiting_record();
            return Err(Error::WouldBlock);
        }
        bond.protocol.append(kind, max_len, fill).map(|()| self.transmit(ep))
    }

    fn has_room(&mut self, ep: Ep) -> bool {
        self.bonds.get(ep).is_some_and(|bond| bond.has_room() && bond.transfers.takes_writes())
    }

    /// That of a bond with a port does, and says so itself.
    fn delivers_on_send(&self) -> bool {
        false
    }

    fn holds_back(&mut self, ep: Ep) -> bool {
        let Some(bond) = self.bonds.by_ep.get(&ep) else { return false };
        let mut carrying = bond.rails().filter(|&(slot, ..)| bond.protocol.carries_records(slot));
        bond.protocol.waiting() > 0
            || bond.transfers.has_unstarted()
            || carrying.any(|(_, rail, lane)| self.list[lane].link.holds_back(rail))
    }

    fn settle(&mut self, ep: Ep) -> bool {
        let bond = self.bonds.get(ep).filter(|bond| bond.terms.rails.ports > 0);
        if !bond.is_some_and(|bond| bond.transfers.settle(bond.protocol.has_undelivered())) {
            return false;
        }
        self.transmit(ep);
        self.bonds.get(ep).is_some_and(|bond| !bond.transfers.cancel_settle())
    }

    fn is_drained(&mut self, ep: Ep) -> bool {
        self.transmit(ep);
        let Some(bond) = self.bonds.by_ep.get(&ep).filter(|bond| bond.protocol.is_drained()) else {
            return false;
        };
        // The last report may have been gathered, and would go with its rail.
        let confirmed = bond.rails().filter(|&(slot, ..)| bond.protocol.is_confirmed(slot));
        confirmed.for_each(|(_, rail, lane)| _ = self.list[lane].link.is_drained(rail));
        true
    }

    fn abandon(&mut self, ep: Ep, error: Error) -> Option<Completion<'static>> {
        let bond = self.bonds.by_ep.get_mut(&ep)?;
        // No device may touch the memory once it has gone back.
        for link in &mut bond.links {
            if let Some((rail, link, _)) = link.on_port(&mut self.list) {
                while link.abandon(rail, error).is_some() {}
            }
            link.port = None;
        }
        bond.transfers.abandon(error)
    }

    fn say_goodbye(&mut self, ep: Ep) {
        self.bonds.get(ep).into_iter().for_each(|bond| bond.owes_goodbye = true);
        self.transmit(ep);
    }

    fn grant(&mut self, ep: Ep, block: &Arc<Block>) -> Result<Option<Grant>> {
        let handle = self.bonds.by_ep.get_mut(&ep).and_then(|bond| bond.grant(&mut self.list, block));
        self.transmit(ep);
        Ok(handle.map(|handle| [handle, 0]))
    }

    fn end_grant(&mut self, ep: Ep, block: &Arc<Block>) {
        self.bonds.by_ep.get_mut(&ep).into_iter().for_each(|bond| bond.end_grant(&mut self.list, block));
        self.transmit(ep);
    }

    fn attach(&mut self, ep: Ep, [handle, _]: Grant, _len: u64, _writable: bool) -> Result<Reach> {
        self.bonds.get(ep).filter(|bond| bond.terms.rails.ports > 0).ok_or(super::grants::NO_PORT)?;
        Ok(Reach::Window(Box::new(BondWindow { ep, handle })))
    }
}
