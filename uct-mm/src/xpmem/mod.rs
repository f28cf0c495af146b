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
use uct_core::transport::{Block, Grant, Reach};
use uct_core::{Domain, Error, Features, Region, Result, Rights, Settings, SetupError, Transport};

use self::domain::Exporter;
use self::guard::{Guard, Guarded};
use self::segment::{Permit, Segment};
use crate::backend::{Backend, Card};
use crate::queue::{Line, Queues};
use crate::settings::{RING_BUDGET, RING_MAX, SOCKET_DIR, XPMEM_GROUP_ACCESS, XPMEM_GUARD};

uct_core::engine_iface! {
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
    pub struct Xpmem(Queues<Segments>);
}

impl Transport for Xpmem {
    const NAME: &'static str = Segments::NAME;

    fn settings() -> &'static [&'static dyn Entry] {
        static OWN: &[&dyn Entry] =
            &[&RING_MAX, &RING_BUDGET, &SOCKET_DIR, &XPMEM_GUARD, &XPMEM_GROUP_ACCESS];
        OWN
    }

    fn open(device: Option<&str>, settings: &Settings) -> Result<Self, SetupError> {
        Queues::open(device, settings).map(Self)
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
        let (_, core) = self.0.halves().map_err(|error| SetupError::new("export a region", error))?;
        // SAFETY: the caller vouches for the rest of the pages.
        unsafe { core.link.backend.exporter.export(region) }
    }
}

/// Shares regions as XPMEM segments.
#[derive(Debug)]
pub struct Segments {
    exporter: Arc<Exporter>,
    /// A page with which peers find out whether the driver lets them in.
    probe: Region,
    guard: Option<Guard>,
    /// For guarded calls that copy.
    scratch: Vec<u8>,
}

impl Backend for Segments {
    const NAME: &'static str = "xpmem";
    const LENDS_OWN_PAGES: bool = true;
    type Peer = ();
    type Window = Guarded;

    fn open(settings: &Settings) -> Result<(Self, Arc<dyn Domain>), SetupError> {
        let exporter = Arc::new(Exporter::new(library::open()?, settings));
        let probe = exporter.region(1, Rights::ReadWrite)?;
        let guard = settings.get(&XPMEM_GUARD).then(Guard::install).transpose()?;
        Ok((Self { exporter: exporter.clone(), probe, guard, scratch: Vec::new() }, exporter))
    }

    fn features(&self) -> Features {
        let risk = if self.guard.is_some() { Features::empty() } else { Features::DIES_WITH_PEER };
        Features::ONE_SIDED_RMA
            | Features::ONE_SIDED_ATOMICS
            | Features::CPU_ATOMICS
            | Features::TRUSTS_PEER
            | risk
    }

    fn card(&self) -> Card {
        let [segment, _] = grant_of(Block::of(&self.probe)).unwrap_or_default();
        [segment, 0, 0, 0]
    }

    fn meet(&mut self, _: &Line, [segment, ..]: Card) -> Result<()> {
        Permit::get(self.exporter.library, segment).map(drop)
    }

    fn grant(&mut self, (): &mut (), _: &mut Line, block: &Arc<Block>) -> Result<Option<Grant>> {
        Ok(grant_of(block))
    }

    fn attach(
        &mut self,
        (): &mut (),
        line: &mut Line,
        [segment, offset]: Grant,
        len: usize,
        _: bool,
    ) -> Result<Reach<Guarded>> {
        let permit = Permit::get(self.exporter.library, segment);
        // A segment's id holds its owner's pid, so it may name another process's once the peer has gone. The
        // end of the endpoint answers the repeated import.
        if !line.listen()? {
            return Err(Error::WouldBlock);
        }
        let memory = permit?.attach(offset, len)?;
        Ok(match self.guard {
            Some(guard) => Reach::Window(Guarded::new(guard, memory, &mut self.scratch)),
            None => Reach::Mapped(memory),
        })
    }
}

fn grant_of(block: &Block) -> Option<Grant> {
    block.registrations().of::<Segment>().next().map(Segment::grant)
}
