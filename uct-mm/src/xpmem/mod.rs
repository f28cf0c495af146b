//! The `xpmem` transport: a kernel module maps pages of one process into another.

mod domain;
mod guard;
mod library;
mod segment;
mod sys;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use ucs::settings::Entry;
use uct_core::transport::{Block, Grant, Reach, Setup, memory_device};
use uct_core::{Domain, Error, Features, Region, Result, Rights, SetupError, Transport};

use self::domain::Exporter;
use self::guard::{Guard, Guarded};
use self::segment::{Permit, Segment};
use crate::backend::{Backend, Card, Peer, Slot};
use crate::queue::{ShmDriver, ShmLink, add_backend};
use crate::settings::{RING_BUDGET, RING_MAX, XPMEM_GROUP_ACCESS, XPMEM_GUARD};

uct_core::iface! {
    /// The `xpmem` transport: peers map this process's own pages, through the XPMEM kernel module.
    ///
    /// They map a writable region that a [`Domain`] allocated, or that was [exported](Self::export). All other
    /// memory is reached through the message queue.
    ///
    /// It installs a `SIGBUS` handler, so that an access to a region whose owner has crashed or exited gives
    /// [`Error::PeerDied`]. With [`XPMEM_GUARD`] off, keys have a direct pointer, and such an access kills this process.
    ///
    /// ```no_run
    /// use uct_core::{Rights, Settings, Transport, Tx};
    /// use uct_mm::Xpmem;
    ///
    /// let iface = Xpmem::open(None, &Settings::default())?;
    /// let region = iface.domain().region(1 << 20, Rights::ReadWrite)?;
    /// let key = region.key(); // for a peer to import
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub struct Xpmem;
    inline crate::ShmLane
}

impl Transport for Xpmem {
    const NAME: &'static str = Slot::Xpmem.name();

    fn settings() -> &'static [&'static dyn Entry] {
        static OWN: &[&dyn Entry] = &[&RING_MAX, &RING_BUDGET, &XPMEM_GUARD, &XPMEM_GROUP_ACCESS];
        OWN
    }

    fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        memory_device(Self::NAME, device)?;
        let exporter = Arc::new(Exporter::new(library::open()?, &setup.settings));
        let probe = exporter.region(1, Rights::ReadWrite)?;
        let guard = setup.settings.get(&XPMEM_GUARD).then(Guard::install).transpose()?;
        let mut features = Features::ONE_SIDED_RMA
            | Features::ONE_SIDED_ATOMICS
            | Features::CPU_ATOMICS
            | Features::TRUSTS_PEER;
        features.set(Features::DIES_WITH_PEER, guard.is_none());
        add_backend(
            setup,
            Slot::Xpmem,
            features,
            (Segments { exporter: exporter.clone(), probe, guard }, exporter),
        )
    }
}

impl Xpmem {
    /// Lets peers map `region`, whatever its memory, address and length. Keys made afterwards offer that.
    /// A region that is empty, or lacks [`Rights::ReadWrite`], stays with the queue.
    ///
    /// # Safety
    /// XPMEM exposes whole pages. Until the region is [idle](uct_core::Retired::is_idle), no process that may
    /// attach them writes the bytes that share the region's first and last page. This library never does.
    ///
    /// # Errors
    /// If the driver refuses, or in the child of a fork.
    #[allow(unsafe_code)]
    pub unsafe fn export(&mut self, region: &Region) -> Result<(), SetupError> {
        let (_, core) =
            self.0.halves::<ShmDriver>().map_err(|error| SetupError::new("export a region", error))?;
        let segments = core.link::<ShmLink>().backend::<Segments>().expect("an xpmem iface has its back end");
        // SAFETY: the caller vouches for the rest of the pages.
        unsafe { segments.exporter.export(region) }
    }
}

/// Shares regions as XPMEM segments.
#[derive(Debug)]
struct Segments {
    exporter: Arc<Exporter>,
    /// A page with which peers find out whether the driver lets them in.
    probe: Region,
    guard: Option<Guard>,
}

impl Backend for Segments {
    fn card(&self) -> Card {
        let [segment, _] = grant_of(Block::of(&self.probe)).unwrap_or_default();
        [segment, 0, 0]
    }

    fn meet(&mut self, _: Peer<'_>, [segment, ..]: Card) -> Result<()> {
        Permit::get(self.exporter.library, segment).map(drop)
    }

    fn grant(&mut self, _: Peer<'_>, block: &Arc<Block>) -> Result<Option<Grant>> {
        Ok(grant_of(block))
    }

    fn attach(&mut self, peer: Peer<'_>, [segment, offset]: Grant, len: usize, _: bool) -> Result<Reach> {
        let permit = Permit::get(self.exporter.library, segment);
        // A segment's id holds its owner's pid, so it may name another process's once the peer has gone. The
        // end of the endpoint answers the repeated import.
        if !peer.socket.listen()? {
            return Err(Error::WouldBlock);
        }
        let memory = permit?.attach(offset, len)?;
        Ok(match self.guard {
            Some(guard) => Reach::Window(Box::new(Guarded { guard, memory })),
            None => Reach::Mapped(memory),
        })
    }
}

fn grant_of(block: &Block) -> Option<Grant> {
    block.registrations().of::<Segment>().next().map(Segment::grant)
}
