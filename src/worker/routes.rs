//! The worker's own endpoints, and the wire that carries each.

use std::collections::HashMap;

use uct_core::transport::Table;

use super::Reason;
use super::address::Door;
use super::lanes::{LANES, Lane, Wire};
use crate::{Ep, Error, Limit, Result};

static ENDPOINTS: Limit = Limit { what: "endpoints", raise: "UCT_MAX_ENDPOINTS" };

/// All about an endpoint that the data path does not need.
#[derive(Default)]
pub(super) struct Route {
    /// The id of the worker at the other end.
    pub(super) peer: u64,
    /// The ways that are left to try, best last.
    pub(super) doors: Vec<Door>,
    /// The way that is being tried.
    pub(super) dialled: Option<Wire>,
    pub(super) passed_over: Vec<(Lane, Reason)>,
    /// What to report if no way works.
    pub(super) failure: Option<Error>,
    pub(super) is_paused: bool,
    pub(super) is_closing: bool,
    /// A call gave `WouldBlock` while it was connecting.
    pub(super) is_blocked: bool,
    /// An endpoint to the same peer, which dials once this one no longer does.
    pub(super) successor: Option<Ep>,
    /// Other wires to the same peer, which get a verdict once this one has ended.
    pub(super) spares: Vec<Wire>,
}

#[derive(Default)]
struct Slot {
    wire: Option<Wire>,
    route: Box<Route>,
}

pub(super) struct Routes {
    table: Table<Slot>,
    /// By lane, and by the index of its endpoint.
    owners: [Vec<Option<Ep>>; LANES],
    /// The newest endpoint to each peer.
    newest: HashMap<u64, Ep>,
    max: usize,
}

impl Routes {
    pub(super) fn new(max: usize) -> Self {
        Self { table: Table::default(), owners: Default::default(), newest: HashMap::new(), max }
    }

    /// The wire of `ep`, if it is connected.
    #[inline(always)]
    pub(super) fn wire(&self, ep: Ep) -> Option<Wire> {
        self.table.get(ep.into())?.wire
    }

    /// The endpoint that `wire` carries.
    #[inline(always)]
    pub(super) fn owner(&self, wire: Wire) -> Option<Ep> {
        *self.owners[wire.lane as usize].get(wire.ep.index())?
    }

    pub(super) fn get(&self, ep: Ep) -> Option<&Route> {
        self.table.get(ep.into()).map(|slot| &*slot.route)
    }

    pub(super) fn get_mut(&mut self, ep: Ep) -> Option<&mut Route> {
        self.table.get_mut(ep.into()).map(|slot| &mut *slot.route)
    }

    pub(super) fn newest(&self, peer: u64) -> Option<Ep> {
        self.newest.get(&peer).copied()
    }

    pub(super) fn is_full(&self) -> bool {
        self.table.len() >= self.max
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    /// Makes an endpoint that is connecting.
    pub(super) fn insert(&mut self, route: Route) -> Result<Ep> {
        if self.is_full() {
            return Err(Error::Limit { limit: &ENDPOINTS, value: self.max as u64 });
        }
        Ok(self.table.insert(Slot { wire: None, route: Box::new(route) }).into())
    }

    pub(super) fn make_newest(&mut self, peer: u64, ep: Ep) {
        self.newest.insert(peer, ep);
    }

    pub(super) fn bind(&mut self, ep: Ep, wire: Wire) {
        let Some(slot) = self.table.get_mut(ep.into()) else { return };
        let owners = &mut self.owners[wire.lane as usize];
        owners.resize(owners.len().max(wire.ep.index() + 1), None);
        (slot.wire, owners[wire.ep.index()]) = (Some(wire), Some(ep));
    }

    pub(super) fn remove(&mut self, ep: Ep) -> Option<Box<Route>> {
        let Slot { wire, route } = self.table.remove(ep.into())?;
        if let Some(wire) = wire {
            self.owners[wire.lane as usize][wire.ep.index()] = None;
        }
        if self.newest(route.peer) == Some(ep) {
            self.newest.remove(&route.peer);
        }
        Some(route)
    }
}
