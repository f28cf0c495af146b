//! An `FI_EP_RDM` endpoint: one worker, with what it is bound to and what it knows of each operation.

mod access;
mod atomic;
mod bindings;
mod finish;
mod operation;
mod peers;
mod receive;
mod send;

use std::collections::VecDeque;

pub(crate) use access::Target;
pub(crate) use atomic::{AtomicKind, Family};
use bindings::Bindings;
use foldhash::HashMap;
pub(crate) use operation::Call;
use operation::{Operation, Operations};
use peers::{LocalPeer, Peers};
use uct::tag::{Claim, Tagged};
use uct::transport::Setup;
use uct::{Ep, Event, Iface, Loopback, PeerId, Settings, Transport, Tx, Worker};

use crate::address_vector::Name;
use crate::domain::{Resource, Resources};
use crate::errno::{Errno, Result, ensure};
use crate::offer::{self, Attributes};
use crate::sys::{Context, FI_DIRECTED_RECV, FI_MSG, FI_SOURCE, FI_TAGGED, FI_TAGGED_DIRECTED_RECV};
use crate::wakeup::Wakeup;

/// The two kinds of message, which never match each other. Each is a context of the worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Tagged,
    Untagged,
}

impl Kind {
    #[inline(always)]
    fn flag(self) -> u64 {
        if self == Self::Tagged { FI_TAGGED } else { FI_MSG }
    }
}

pub(crate) struct Endpoint {
    /// It is dropped first, since its requests may name copies that `operations` holds.
    worker: Tagged<Worker>,
    operations: Operations,
    peers: Peers,
    bindings: Bindings,
    /// The flags of the calls that take none.
    pub(crate) tx_flags: u64,
    pub(crate) rx_flags: u64,
    pub(crate) min_multi_recv: usize,
    /// The flags of the kinds whose receives can name a peer.
    directed_kinds: u64,
    reports_sources: bool,
    inject_size: usize,
    is_enabled: bool,
    /// The messages that `FI_CLAIM` has set aside.
    claims: HashMap<Context, Claim>,
    /// Receives from peers that have closed. As on other providers, they stay until they are cancelled.
    orphans: HashMap<Context, Vec<Operation>>,
    /// Writes with data that have finished, and whose targets have yet to be told.
    notices: VecDeque<access::Notice>,
    _local: LocalPeer,
}

impl Endpoint {
    pub(crate) fn open(attributes: &Attributes, settings: &Settings) -> Result<Self> {
        let mut setup = Setup::new(settings)?;
        Worker::add_to(&mut setup, None)?;
        // Any other transport would give a rank two endpoints to itself, and its directed receives would name the wrong one.
        if setup.transports().all(|it| it.transport != Loopback::NAME) {
            Loopback::add_to(&mut setup, None)?;
        }
        let worker = Tagged::from(setup.finish::<Worker>()?);
        let has = |capability| (attributes.caps | attributes.rx.caps) & capability != 0;
        let tagged = if has(FI_TAGGED_DIRECTED_RECV) { FI_TAGGED } else { 0 };
        Ok(Self {
            _local: LocalPeer::new(PeerId::of(worker.address())?),
            worker,
            operations: Operations::default(),
            peers: Peers::default(),
            bindings: Bindings::default(),
            tx_flags: attributes.tx.op_flags,
            rx_flags: attributes.rx.op_flags,
            min_multi_recv: 64,
            directed_kinds: if has(FI_DIRECTED_RECV) { FI_TAGGED | FI_MSG } else { tagged },
            reports_sources: has(FI_SOURCE),
            inject_size: offer::inject_size(settings),
            is_enabled: false,
            claims: HashMap::default(),
            orphans: HashMap::default(),
            notices: VecDeque::new(),
        })
    }

    pub(crate) fn name(&self) -> Name {
        self.worker.short_address()
    }

    pub(crate) fn bind(&mut self, resource: Resource, flags: u64) -> Result<()> {
        ensure(!self.is_enabled, Errno::OPBADSTATE)?;
        self.bindings.add(resource, flags)
    }

    pub(crate) fn is_bound_to(&self, resource: Resource) -> bool {
        self.bindings.contains(resource)
    }

    pub(crate) fn enable(&mut self) -> Result<()> {
        self.bindings.check().map(|()| self.is_enabled = true)
    }

    #[inline(always)]
    pub(crate) fn progress(&mut self, resources: &mut Resources) -> usize {
        if !self.is_enabled {
            return 0;
        }
        let Self { worker, peers, bindings, .. } = self;
        let mut work = Iface::progress(worker, |tx, event| on_event(peers, bindings, resources, tx, event));
        while self.worker.has_finished() {
            self.finish_next(resources);
            work += 1;
        }
        if !self.notices.is_empty() {
            self.send_notices(resources);
        }
        if work > 0 && self.peers.are_due_for_sweep() {
            self.sweep_peers(resources);
        }
        work
    }

    /// Returns whether it has nothing to do until `wakeup` wakes.
    pub(crate) fn arm(&mut self, wakeup: &Wakeup) -> Result<bool> {
        if self.is_enabled { wakeup.watch(&self.worker).map(|()| self.worker.arm()) } else { Ok(true) }
    }

    pub(crate) fn is_connecting(&self, ep: Ep) -> bool {
        self.worker.is_connected(ep) == Ok(false)
    }

    /// A peer that has yet to be given something that was injected. One in this process counts only until it `is_late`.
    pub(crate) fn awaited_peer(&self, is_late: bool) -> Option<PeerId> {
        let eps = self.operations.injected_to().chain(self.notices.iter().map(|notice| notice.ep));
        let eps = eps.filter(|&ep| self.worker.is_connected(ep) != Err(uct::Error::Forked));
        eps.filter_map(|ep| self.worker.peer_id(ep)).find(|&id| !(is_late && LocalPeer::exists(id)))
    }
}

#[inline(never)]
fn on_event(
    peers: &mut Peers,
    bindings: &Bindings,
    resources: &mut Resources,
    tx: &mut uct::Sender<'_>,
    event: Event<'_>,
) {
    match event {
        Event::Connected(ep) => peers.note_connected(ep, tx),
        Event::Closed(ep) => peers.note_ended(ep, uct::Error::Closed),
        Event::Failed(ep, error) => peers.note_ended(ep, error),
        Event::Message(message) => {
            let source = peers.address_of(message.ep, bindings.address_vector(resources));
            access::receive_notice(message, source, bindings, resources);
        }
        _ => {}
    }
}
