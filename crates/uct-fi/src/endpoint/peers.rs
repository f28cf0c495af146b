//! Finds the worker's endpoint for an `fi_addr_t`, and connects when a peer is first used.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use uct::tag::Filter;
use uct::ucs::os::PerProcess;
use uct::{Ep, Error, PeerId, Sender, Tx};

use super::{Endpoint, Kind};
use crate::address_vector::AddressVector;
use crate::domain::Resources;
use crate::errno::{Errno, Result, ensure};
use crate::sys::FI_ADDR_NOTAVAIL;

/// Peers that have ended are first looked through when there are so many in all.
const FIRST_SWEEP: usize = 1024;

/// A peer keeps its endpoint after that has ended, since its last messages can still be received.
#[derive(Default)]
pub(super) struct Peers {
    /// What each `fi_addr_t` was found to mean.
    by_address: Vec<Option<Ep>>,
    by_id: HashMap<PeerId, Ep>,
    by_ep: HashMap<Ep, Peer>,
    left_by_sweep: usize,
}

struct Peer {
    id: PeerId,
    end: Option<Error>,
}

impl Peers {
    fn add(&mut self, ep: Ep, id: PeerId) {
        self.by_ep.insert(ep, Peer { id, end: None });
        if let Some(old) = self.by_id.insert(id, ep).filter(|&old| old != ep) {
            self.by_ep.remove(&old);
            self.by_address.clear();
        }
    }

    pub(super) fn note_connected(&mut self, ep: Ep, tx: &Sender<'_>) {
        let Some(id) = tx.peer_id(ep) else { return };
        self.add(ep, id);
        if let Some(choice) = tracing::enabled!(tracing::Level::INFO).then(|| tx.choice(ep).ok()).flatten() {
            tracing::info!("process {} reaches peer {id} by {choice}", std::process::id());
        }
    }

    pub(super) fn note_ended(&mut self, ep: Ep, why: Error) {
        let Some(peer) = self.by_ep.get_mut(&ep) else { return };
        peer.end = Some(why);
        tracing::info!("process {} has lost peer {}: {why}", std::process::id(), peer.id);
    }

    /// `error`, or the reason for the end of `ep` if it says only that there was one.
    pub(super) fn explain(&self, ep: Ep, error: Error) -> Error {
        self.by_ep.get(&ep).and_then(|peer| peer.end).filter(|_| error == Error::StaleEp).unwrap_or(error)
    }

    pub(super) fn address_of(&self, ep: Ep, vector: &AddressVector) -> u64 {
        self.by_ep.get(&ep).map_or(FI_ADDR_NOTAVAIL, |peer| vector.address_of(peer.id))
    }

    #[inline(always)]
    pub(super) fn are_due_for_sweep(&self) -> bool {
        self.by_ep.len() >= FIRST_SWEEP.max(2 * self.left_by_sweep)
    }
}

impl Endpoint {
    #[inline(always)]
    pub(super) fn resolve(&mut self, address: u64, resources: &Resources) -> Result<Ep> {
        match self.peers.by_address.get(address as usize) {
            Some(&Some(ep)) => Ok(ep),
            _ => self.connect(address, resources),
        }
    }

    #[cold]
    fn connect(&mut self, address: u64, resources: &Resources) -> Result<Ep> {
        ensure(self.is_enabled, Errno::OPBADSTATE)?;
        let entry = self.bindings.address_vector(resources).get(address)?;
        let ep = match self.peers.by_id.get(&entry.id) {
            Some(&ep) => ep,
            None => self.worker.connect(&entry.name).inspect(|&ep| self.peers.add(ep, entry.id))?,
        };
        let known = &mut self.peers.by_address;
        known.resize(known.len().max(address as usize + 1), None);
        known[address as usize] = Some(ep);
        Ok(ep)
    }

    /// A peer that could not be reached is tried again once it has been removed and inserted.
    pub(crate) fn forget_address(&mut self, address: u64, id: PeerId, resources: &Resources) {
        self.peers.by_address.get_mut(address as usize).map(Option::take);
        if let Some(&ep) = self.peers.by_id.get(&id) {
            self.forget_if_gone(ep, resources);
        }
    }

    /// Keeps a server from growing with each client that has come and gone.
    #[cold]
    pub(super) fn sweep_peers(&mut self, resources: &Resources) {
        for ep in Vec::from_iter(self.peers.by_ep.keys().copied()) {
            self.forget_if_gone(ep, resources);
        }
        self.peers.left_by_sweep = self.peers.by_ep.len();
    }

    fn forget_if_gone(&mut self, ep: Ep, resources: &Resources) {
        let Some(&Peer { id, end: Some(_) }) = self.peers.by_ep.get(&ep) else { return };
        let has_left = |kind: Kind| self.worker.probe(Filter::ANY.in_context(kind as u8).from(ep)).is_some();
        if self.bindings.address_vector(resources).address_of(id) == FI_ADDR_NOTAVAIL
            && ![Kind::Tagged, Kind::Untagged].into_iter().any(has_left)
        {
            self.peers.by_ep.remove(&ep);
            self.peers.by_id.remove(&id);
        }
    }
}

/// Lists an endpoint as one of this process, until it is dropped.
pub(super) struct LocalPeer(PeerId);

impl LocalPeer {
    fn all() -> MutexGuard<'static, BTreeSet<PeerId>> {
        static ALL: PerProcess<Mutex<BTreeSet<PeerId>>> = PerProcess::new();
        ALL.get().lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn new(id: PeerId) -> Self {
        Self::all().insert(id);
        Self(id)
    }

    pub(super) fn exists(id: PeerId) -> bool {
        Self::all().contains(&id)
    }
}

impl Drop for LocalPeer {
    fn drop(&mut self) {
        Self::all().remove(&self.0);
    }
}
