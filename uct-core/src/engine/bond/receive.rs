//! Delivers the records of a bond in order, whichever rail they came by.

use std::time::Instant;

use ucs::racy::Racy;

use super::RailOf;
use crate::engine::endpoint::Due;
use crate::engine::{Host, wire};
use crate::{Ep, Error};

impl Host<'_> {
    pub(in crate::engine) fn receive_on_rail(
        &mut self,
        RailOf { bond: ep, id }: RailOf,
        kind: u16,
        record: Racy<'_>,
    ) {
        let core = &mut *self.core;
        let (Some(endpoint), Some(bond)) = (core.endpoints.get(ep), core.lanes.bonds.get(ep)) else { return };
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

    /// Delivers the records that have waited, and then ends a bond that has no rail left.
    fn catch_up(&mut self, ep: Ep) {
        while let (Some(endpoint), Some(bond)) = (self.core.endpoints.get(ep), self.core.lanes.bonds.get(ep))
            && !bond.is_held
        {
            match (bond.protocol.next_kind(), bond.last_error) {
                (Some(kind), _) if endpoint.accepts(kind) => {
                    let Some((kind, record)) = bond.protocol.take_next() else { break };
                    self.deliver_to_bond(ep, kind, record[..].into());
                    continue;
                }
                (None, Error::PeerDied) if !bond.protocol.has_rails() => self.core.hang_up(ep),
                (None, error) if !bond.protocol.has_rails() => self.core.end(ep, Err(error)),
                _ => {}
            }
            break;
        }
        self.core.lanes.transmit(ep);
    }

    fn deliver_to_bond(&mut self, ep: Ep, kind: u16, record: Racy<'_>) {
        if kind == wire::GOODBYE {
            return self.core.end(ep, Ok(()));
        }
        // If the handler panics, the next `progress` goes on from here.
        self.core.endpoints.update(ep, |endpoint| endpoint.due |= Due::RESUME);
        self.deliver(ep, kind, record);
        self.core.take_due(ep, Due::RESUME);
    }
}
