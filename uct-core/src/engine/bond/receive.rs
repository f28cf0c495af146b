//! Delivers the records of a bond in order, whichever rail they came by, and reports the ends of its transfers.

use std::time::Instant;

use ucs::racy::Racy;

use super::RailOf;
use super::transfers::Work;
use crate::engine::endpoint::Due;
use crate::engine::{Host, Typed, wire};
use crate::transport::Driver;
use crate::{Ep, Error};

/// So many rounds empty the completion queue of a port.
const MAX_POLLS: usize = 1024;

impl Host<'_> {
    pub(in crate::engine) fn receive_on_rail(
        &mut self,
        RailOf { bond: ep, id }: RailOf,
        kind: u16,
        record: Racy<'_>,
    ) {
        let core = &mut *self.core;
        let (Some(endpoint), Some(bond)) = (core.endpoints.get(ep), core.lanes.bonds.by_ep.get_mut(&ep))
        else {
            return;
        };
        if kind == wire::RAIL_GRANT {
            let noted = bond.links[id.slot].receive_notice(&mut core.lanes.list, record);
            return noted.unwrap_or_else(|error| core.end(ep, Err(error)));
        }
        let takes = |kind| !bond.is_held && endpoint.accepts(kind);
        let next = bond.protocol.receive(id.slot, (kind, record), Instant::now(), takes);
        if kind == wire::RAIL_REPORT {
            core.end_condemned_rail(ep);
        }
        match next {
            Ok(Some((kind, record))) => self.deliver_to_bond(ep, kind, record),
            Ok(None) => {}
            Err(error) => core.end(ep, Err(error)),
        }
        self.catch_up(ep);
    }

    /// The counterpart of [`Driver::resume`](crate::transport::Driver::resume).
    pub(in crate::engine) fn resume_bond(&mut self, ep: Ep) {
        self.core.lanes.bonds.get(ep).into_iter().for_each(|bond| bond.is_held = false);
        self.catch_up(ep);
    }

    /// Reports the transfers that have ended, delivers the records that have waited, and then ends a bond that has no rail left.
    fn catch_up(&mut self, ep: Ep) {
        while let (Some(endpoint), Some(bond)) = (self.core.endpoints.get(ep), self.core.lanes.bonds.get(ep))
            && !bond.is_held
        {
            if let Some(work) = bond.transfers.take_finished() {
                self.report_transfer(ep, work);
                continue;
            }
            match (bond.protocol.next_kind(), bond.last_error) {
                (Some(kind), _) if endpoint.accepts(kind) => {
                    let Some(record) = bond.protocol.take_next() else { break };
                    self.deliver_to_bond(ep, kind, record.bytes().into());
                    self.core.lanes.bonds.recycle(ep, record);
                    continue;
                }
                (None, Error::PeerDied) if !bond.protocol.has_rails() => self.core.hang_up(ep),
                (None, error) if !bond.protocol.has_rails() => self.core.end(ep, Err(error)),
                _ => {}
            }
            self.core.lanes.transmit(ep);
            if !self.core.lanes.bonds.get(ep).is_some_and(|bond| bond.transfers.has_finished()) {
                return;
            }
        }
        self.core.lanes.transmit(ep);
    }

    fn deliver_to_bond(&mut self, ep: Ep, kind: u16, record: Racy<'_>) {
        let Some(bond) = self.core.lanes.bonds.get(ep) else { return };
        let outcome = match kind {
            wire::GOODBYE => return self.core.end(ep, Ok(())),
            wire::WINDOW_PUT => bond.grants.receive_put(record),
            wire::WINDOW_GET => bond.grants.receive_get(record),
            wire::WINDOW_DATA => bond.transfers.receive_answer(record),
            _ => return self.resuming_on_panic(ep, |host| _ = host.deliver(ep, kind, record)),
        };
        outcome.unwrap_or_else(|error| self.core.end(ep, Err(error)));
    }

    /// If the handler panics in `act`, the next `progress` goes on from here.
    fn resuming_on_panic(&mut self, ep: Ep, act: impl FnOnce(&mut Self)) {
        self.core.endpoints.update(ep, |endpoint| endpoint.due |= Due::RESUME);
        act(self);
        self.core.take_due(ep, Due::RESUME);
    }

    /// What [`finished`](Self::finished) does for a rail.
    pub(in crate::engine) fn finish_part(&mut self, RailOf { bond: ep, id }: RailOf, read: Option<Racy<'_>>) {
        let Some(bond) = self.core.lanes.bonds.get(ep) else { return };
        if let Some((number, len)) = bond.links[id.slot].port.as_mut().and_then(|port| port.parts.pop_front())
        {
            bond.protocol.note_arrival(id.slot, len, Instant::now());
            bond.transfers.finish_part(number, read);
            self.catch_up(ep);
        }
    }

    /// Before a rail is removed: hears of each part that has ended, so that none of those is moved again.
    pub(in crate::engine) fn collect_parts(
        &mut self,
        drivers: &mut [Typed<dyn Driver>],
        RailOf { bond: ep, id }: RailOf,
    ) {
        for _ in 0..MAX_POLLS {
            let link = self.core.lanes.bonds.get(ep).map(|bond| &bond.links[id.slot]);
            let lane = link
                .filter(|it| it.port.as_ref().is_some_and(|port| !port.parts.is_empty()))
                .map(|it| it.lane);
            if lane.is_none_or(|lane| drivers[lane].poll(self) == 0) {
                return;
            }
        }
    }

    fn report_transfer(&mut self, ep: Ep, mut work: Work) {
        match &mut work {
            Work::Write(_) => {}
            Work::Read(token, bytes) => {
                self.resuming_on_panic(ep, |host| host.finished_read(ep, *token, bytes[..].into()))
            }
            work => self.resuming_on_panic(ep, |host| host.finished(ep, work.completion(Ok(())))),
        }
        if let Some(bond) = self.core.lanes.bonds.get(ep) {
            bond.transfers.recycle(work);
        }
    }
}
