//! The `cma` transport: the kernel copies between the private memory of two processes.

mod guard;
mod permission;
mod process;

use std::os::fd::AsFd;
use std::sync::Arc;

use ucs::racy::Racy;
use ucs::settings::Entry;
use uct_core::transport::{
    Block, Direction, Fill, Grant, InFlight, Link, PrivateDomain, Reach, Setup, Started, Window,
    memory_device,
};
use uct_core::{Error, Features, Refused, Result, SetupError, Token, Transport};

use self::guard::Guard;
use self::process::Remote;
use crate::backend::{Backend, Card, Peer, Slot};
use crate::queue::{ShmLink, add_backend};
use crate::settings::{CMA_ANY_PTRACER, RING_BUDGET, RING_MAX};

uct_core::iface! {
    /// The `cma` transport: cross-memory attach, between processes that may `ptrace` each other.
    ///
    /// A put or get is one system call and one copy, whatever memory the region is.
    /// Messages and atomics travel through the same queues as those of `posix`.
    ///
    /// ```no_run
    /// use uct_core::{Region, Rights, Settings, Transport};
    /// use uct_mm::Cma;
    ///
    /// let iface = Cma::open(None, &Settings::default())?;
    /// let region = Region::new(vec![0; 1 << 20], Rights::ReadWrite);
    /// let key = region.key(); // for a peer to import
    /// # Ok::<(), uct_core::SetupError>(())
    /// ```
    pub struct Cma;
    inline crate::ShmLane
}

impl Transport for Cma {
    const NAME: &'static str = Slot::Cma.name();

    fn settings() -> &'static [&'static dyn Entry] {
        static OWN: &[&dyn Entry] = &[&RING_MAX, &RING_BUDGET, &CMA_ANY_PTRACER];
        OWN
    }

    fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        memory_device(Self::NAME, device)?;
        let guard = Guard::new().map_err(|error| SetupError::new("open a cma iface", error))?;
        permission::check(&guard, setup.settings.get(&CMA_ANY_PTRACER))?;
        let domain = Arc::new(PrivateDomain::new(&setup.settings));
        let features = Features::ONE_SIDED_RMA | Features::CPU_ATOMICS | Features::TRUSTS_PEER;
        add_backend(setup, Slot::Cma, features, (CrossMemory { guard, peers: Vec::new() }, domain))
    }
}

/// Reaches regions by their address in the peer.
#[derive(Debug)]
struct CrossMemory {
    guard: Guard,
    /// By the index of the endpoint. Only those that were met are asked for.
    peers: Vec<Remote>,
}

impl Backend for CrossMemory {
    fn card(&self) -> Card {
        [self.guard.address(), self.guard.mark(), 0]
    }

    fn meet(&mut self, peer: Peer<'_>, [guard, mark, _]: Card) -> Result<()> {
        let remote = permission::probe(ucs::os::peer_pid(peer.socket.as_fd()), guard, mark)?;
        self.peers.resize(self.peers.len().max(peer.ep.index() + 1), remote);
        self.peers[peer.ep.index()] = remote;
        Ok(())
    }

    fn grant(&mut self, _: Peer<'_>, block: &Arc<Block>) -> Result<Option<Grant>> {
        Ok(Some([block.memory().bytes().as_ptr().expose_provenance() as u64, 0]))
    }

    fn attach(&mut self, peer: Peer<'_>, [start, _]: Grant, len: usize, _: bool) -> Result<Reach> {
        start.checked_add(len as u64).ok_or(Error::Protocol("it granted a region past the last address"))?;
        let owner = self.peers[peer.ep.index()];
        Ok(Reach::Window(Box::new(RemoteRegion { owner, start, takes_writes: peer.is_ours })))
    }
}

#[derive(Debug)]
struct RemoteRegion {
    owner: Remote,
    start: u64,
    /// Where `cma` only assists, short puts take the queue, which is far quicker than a system call.
    takes_writes: bool,
}

impl Window for RemoteRegion {
    fn takes_writes(&self) -> bool {
        self.takes_writes
    }

    fn write(&self, link: &mut dyn Link, offset: u64, max_len: usize, fill: Fill<'_>) -> Result<()> {
        let scratch = link.downcast::<ShmLink>().scratch(max_len);
        let len = fill(scratch.into())?;
        self.owner.copy_slice(Direction::Put, self.start + offset, &mut scratch[..len])
    }

    fn read<'a>(
        &self,
        link: &'a mut dyn Link,
        offset: u64,
        len: usize,
        _: Token,
    ) -> Result<Started<Racy<'a>>> {
        let scratch = link.downcast::<ShmLink>().scratch(len);
        Ok(match self.owner.copy_slice(Direction::Get, self.start + offset, scratch) {
            Ok(()) => Started::Done((&*scratch).into()),
            Err(_) => Started::Declined(()),
        })
    }

    /// What the kernel refuses is left to the queue, which ends in order with the endpoint if the peer is gone.
    fn transfer(
        &self,
        _: &mut dyn Link,
        offset: u64,
        direction: Direction,
        mut local: InFlight,
        _: Token,
    ) -> Result<Started<InFlight, InFlight>, Refused> {
        let is_done = self.copy_list(&mut std::iter::once((offset, local.left())), direction, &mut local);
        Ok(if is_done { Started::Done(local) } else { Started::Declined(local) })
    }

    fn copy_list(
        &self,
        ranges: &mut dyn Iterator<Item = (u64, usize)>,
        direction: Direction,
        local: &mut InFlight,
    ) -> bool {
        self.owner.copy(direction, ranges.map(|(offset, len)| (self.start + offset, len)), local).is_ok()
    }
}
