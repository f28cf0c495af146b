//! The `cma` transport: the kernel copies between the private memory of two processes.

mod guard;
mod permission;
mod process;

use std::os::fd::AsFd;
use std::sync::Arc;

use ucs::racy::{Racy, RacyMut};
use ucs::settings::Entry;
use uct_core::transport::{
    Block, Direction, Grant, InFlight, Link, PrivateDomain, Reach, Registration, Started, Window,
};
use uct_core::{
    Buffer, Domain, Error, Features, Refused, Region, Result, Rights, Settings, SetupError, Token, Transport,
};

use self::guard::Guard;
use self::process::Remote;
use crate::backend::{Backend, Card};
use crate::queue::{Line, Outbox, Outlet, Queues};
use crate::settings::{CMA_ANY_PTRACER, RING_BUDGET, RING_MAX, SOCKET_DIR};

uct_core::engine_iface! {
    /// The `cma` transport: cross-memory attach, between processes that may `ptrace` each other.
    ///
    /// A put or get on a [registered](Domain::register) region is one system call and one copy, whatever memory
    /// the region is. Messages and atomics travel through the same queues as those of `posix`.
    ///
    /// ```no_run
    /// use uct_core::{Region, Rights, Settings, Transport, Tx};
    /// use uct_mm::Cma;
    ///
    /// let iface = Cma::open(None, &Settings::default())?;
    /// let region = Region::new(vec![0; 1 << 20], Rights::ReadWrite);
    /// iface.domain().register(&region)?;
    /// let key = region.key(); // for a peer to import
    /// # Ok::<(), uct_core::SetupError>(())
    /// ```
    pub struct Cma(Queues<CrossMemory>);
}

impl Transport for Cma {
    const NAME: &'static str = CrossMemory::NAME;

    fn settings() -> &'static [&'static dyn Entry] {
        static OWN: &[&dyn Entry] = &[&RING_MAX, &RING_BUDGET, &SOCKET_DIR, &CMA_ANY_PTRACER];
        OWN
    }

    fn open(device: Option<&str>, settings: &Settings) -> Result<Self, SetupError> {
        Queues::open(device, settings).map(Self)
    }
}

/// Reaches regions by their address in the peer.
#[derive(Debug)]
pub struct CrossMemory {
    guard: Guard,
    /// For the calls that copy.
    scratch: Vec<u8>,
}

struct Exposed;

impl Registration for Exposed {}

impl Backend for CrossMemory {
    const NAME: &'static str = "cma";
    const LENDS_OWN_PAGES: bool = true;
    type Peer = Remote;
    type Window = Address;

    fn open(settings: &Settings) -> Result<(Self, Arc<dyn Domain>), SetupError> {
        let guard = Guard::new().map_err(|error| SetupError::new("open a cma iface", error))?;
        permission::check(&guard, settings.get(&CMA_ANY_PTRACER))?;
        Ok((Self { guard, scratch: Vec::new() }, Arc::new(CmaDomain(PrivateDomain::new(settings)))))
    }

    fn features(&self) -> Features {
        Features::ONE_SIDED_RMA | Features::CPU_ATOMICS | Features::TRUSTS_PEER
    }

    fn card(&self) -> Card {
        [self.guard.address(), self.guard.mark(), 0, 0]
    }

    fn meet(&mut self, line: &Line, [guard, mark, ..]: Card) -> Result<Remote> {
        permission::probe(ucs::os::peer_pid(line.as_fd()), guard, mark)
    }

    fn grant(&mut self, _: &mut Remote, _: &mut Line, block: &Arc<Block>) -> Result<Option<Grant>> {
        let address = block.memory().bytes().as_ptr().expose_provenance() as u64;
        Ok(block.registrations().of::<Exposed>().next().map(|_| [address, 0]))
    }

    fn attach(
        &mut self,
        _: &mut Remote,
        _: &mut Line,
        grant: Grant,
        len: usize,
        _: bool,
    ) -> Result<Reach<Address>> {
        self.scratch.resize(Outbox::<Self>::MAX_MESSAGE, 0);
        grant[0]
            .checked_add(len as u64)
            .ok_or(Error::Protocol("it granted a region past the last address"))?;
        Ok(Reach::Window(Address(grant[0])))
    }
}

/// Where a region starts in its owner.
#[derive(Debug)]
pub struct Address(u64);

impl Window<Outbox<CrossMemory>> for Address {
    fn write(
        &self,
        outbox: &mut Outbox<CrossMemory>,
        outlet: &mut Outlet<CrossMemory>,
        offset: u64,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()> {
        let scratch = &mut outbox.backend.scratch[..max_len];
        let len = fill(scratch.into())?;
        outlet.peer.copy_slice(Direction::Put, self.0 + offset, &mut scratch[..len])
    }

    fn read<'a>(
        &self,
        outbox: &'a mut Outbox<CrossMemory>,
        outlet: &mut Outlet<CrossMemory>,
        offset: u64,
        len: usize,
        _: Token,
    ) -> Result<Started<Racy<'a>>> {
        let scratch = &mut outbox.backend.scratch[..len];
        Ok(match outlet.peer.copy_slice(Direction::Get, self.0 + offset, scratch) {
            Ok(()) => Started::Done((&*scratch).into()),
            Err(_) => Started::Declined(()),
        })
    }

    /// What the kernel refuses is left to the queue, which ends in order with the endpoint if the peer is gone.
    fn transfer(
        &self,
        _: &mut Outbox<CrossMemory>,
        outlet: &mut Outlet<CrossMemory>,
        offset: u64,
        direction: Direction,
        mut local: InFlight,
        _: Token,
    ) -> Result<Started<InFlight, InFlight>, Refused> {
        Ok(match outlet.peer.copy(direction, self.0 + offset, &mut local) {
            Ok(()) => Started::Done(local),
            Err(_) => Started::Declined(local),
        })
    }
}

#[derive(Debug)]
struct CmaDomain(PrivateDomain);

impl Domain for CmaDomain {
    fn buffer(&self, len: usize) -> Result<Buffer, SetupError> {
        self.0.buffer(len)
    }

    fn region(&self, len: usize, rights: Rights) -> Result<Region, SetupError> {
        let region = self.0.region(len, rights)?;
        self.register(&region).map(|()| region)
    }

    fn register(&self, region: &Region) -> Result<(), SetupError> {
        let registrations = Block::of(region).registrations();
        if region.rights() != Rights::None && registrations.of::<Exposed>().next().is_none() {
            registrations.push(Exposed);
        }
        Ok(())
    }
}
