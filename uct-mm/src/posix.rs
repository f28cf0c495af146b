//! The `posix` transport: a region is a memory file, which its owner passes to each importer.

use std::sync::Arc;

use ucs::settings::Entry;
use uct_core::transport::{Block, Grant, Reach, Registration, Setup, memory_device};
use uct_core::{Error, Features, Result, SetupError, Transport};

use crate::backend::{Backend, Card, Peer, Slot};
use crate::domain::{Mappable, MappingDomain};
use crate::queue::add_backend;
use crate::shm::{Mapping, SharedFile, SharedPages};

uct_core::iface! {
    /// The `posix` transport: shared memory between any processes of one host.
    ///
    /// Peers map the regions that its [`Domain`](uct_core::Domain) allocates. Each of those keeps one file open. All other
    /// memory is reached through the message queue, and before Linux 5.1 so are read-only regions.
    ///
    /// ```
    /// use uct_core::{Error, Event, Iface, Settings, Transport, Tx};
    /// use uct_mm::Posix;
    ///
    /// let mut left = Posix::open(None, &Settings::default())?;
    /// let mut right = Posix::open(None, &Settings::default())?;
    /// let ep = left.connect(right.address())?;
    /// while left.am_short(ep, 1, b"hello") == Err(Error::WouldBlock) {
    ///     left.progress(|_, _| {});
    ///     right.progress(|_, _| {});
    /// }
    /// let mut heard = Vec::new();
    /// while heard.is_empty() {
    ///     right.progress(|_, event| {
    ///         if let Event::Message(message) = event {
    ///             heard = message.payload.to_vec();
    ///         }
    ///     });
    /// }
    /// assert_eq!(heard, b"hello");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub struct Posix;
    inline crate::ShmLane
}

impl Transport for Posix {
    const NAME: &'static str = Slot::Posix.name();

    fn settings() -> &'static [&'static dyn Entry] {
        crate::settings::OWN
    }

    fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        memory_device(Self::NAME, device)?;
        let domain = Arc::new(MappingDomain::<SharedPages>::new(&setup.settings));
        let features = Features::ONE_SIDED_RMA | Features::ONE_SIDED_ATOMICS | Features::CPU_ATOMICS;
        add_backend(setup, Slot::Posix, features, (Files, domain))
    }
}

/// Shares regions as memory files.
#[derive(Debug)]
struct Files;

pub(crate) struct RegionFile(Arc<SharedFile>);

impl Registration for RegionFile {}

impl Backend for Files {
    fn meet(&mut self, _: Peer<'_>, _: Card) -> Result<()> {
        Ok(())
    }

    fn grant(&mut self, peer: Peer<'_>, block: &Arc<Block>) -> Result<Option<Grant>> {
        let file = block.registrations().of::<RegionFile>().next();
        file.map(|RegionFile(file)| peer.socket.send_file(file).map(|()| Grant::default())).transpose()
    }

    fn attach(&mut self, peer: Peer<'_>, _: Grant, len: usize, writable: bool) -> Result<Reach> {
        peer.socket.listen()?;
        let file =
            peer.socket.take_file().ok_or(Error::Protocol("it granted a region and sent no file"))??;
        Mapping::memory(&file, len, writable).map(Reach::Mapped)
    }
}

impl Mappable for SharedPages {
    const TRANSPORT: &'static str = Slot::Posix.name();
    type Handle = RegionFile;

    fn allocate(len: usize) -> Result<Self> {
        Self::new("uct-region", len)
    }

    // A read-only fd is no substitute for the seal: its holder can open it again for writing, through /proc.
    fn can_share_read_only() -> bool {
        SharedFile::can_seal_future_writes()
    }

    fn share(&self, writable: bool) -> Result<RegionFile> {
        self.file().seal(writable).map(|()| RegionFile(self.file().clone()))
    }
}
