//! The `sysv` transport: a region is a System V segment, which each importer attaches by its id.

mod attachment;
mod segment;

use std::os::fd::AsFd;
use std::sync::Arc;

use ucs::settings::Entry;
use uct_core::transport::{Block, Grant, Reach, Registration, Setup, memory_device};
use uct_core::{Error, Features, Result, SetupError, Transport};

use self::segment::{DENIED, MISSING, Segment, Ticket};
use crate::backend::{Backend, Card, Peer, Slot};
use crate::domain::{Mappable, MappingDomain};
use crate::queue::add_backend;

const OTHER_NAMESPACE: Error = Error::Unreachable("it is in another IPC namespace, which sysv cannot cross");

uct_core::iface! {
    /// The `sysv` transport: System V segments, between the processes of one user and one IPC namespace.
    ///
    /// Peers attach the regions that its [`Domain`](uct_core::Domain) allocates. Those keep no file open, and each counts against
    /// `kernel.shmmni`, as does the iface. Messages, and access to all other memory, travel through the same
    /// queues as those of `posix`.
    ///
    /// A region of more than half a huge page gets huge pages, if enough are free and the process has
    /// `CAP_IPC_LOCK` or is in `vm.hugetlb_shm_group`. Its segment is 8 bytes longer than its ordinary pages,
    /// which may take one more huge page.
    ///
    /// A segment goes when its last process does, however that ends. The exception is a process that is killed
    /// in the instant between making a segment and marking it for removal, with one `shmat` in between. That
    /// leaves an untouched segment for `ipcrm`, unless `kernel.shm_rmid_forced` is 1.
    ///
    /// Segments belong to a user: any of that user's processes can attach one without its key, and can lift
    /// the protection of a read-only one.
    ///
    /// ```
    /// use uct_core::{Rights, Settings, Transport, Tx};
    /// use uct_mm::Sysv;
    ///
    /// let iface = Sysv::open(None, &Settings::default())?;
    /// let region = iface.domain().region(1 << 20, Rights::ReadWrite)?;
    /// let key = region.key(); // for a peer to import
    /// # Ok::<(), uct_core::SetupError>(())
    /// ```
    pub struct Sysv;
    inline crate::ShmLane
}

impl Transport for Sysv {
    const NAME: &'static str = Slot::Sysv.name();

    fn settings() -> &'static [&'static dyn Entry] {
        crate::settings::OWN
    }

    fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        memory_device(Self::NAME, device)?;
        let sample = Segment::new(0).map_err(|error| SetupError::new("open a sysv iface", error))?;
        let domain = Arc::new(MappingDomain::<Segment>::new(&setup.settings));
        let features = Features::ONE_SIDED_RMA | Features::ONE_SIDED_ATOMICS | Features::CPU_ATOMICS;
        add_backend(setup, Slot::Sysv, features, (Segments { sample, namespace: ipc_namespace() }, domain))
    }
}

/// Shares regions as System V segments.
#[derive(Debug)]
struct Segments {
    /// An empty segment. A peer that can attach it can attach the regions too.
    sample: Segment,
    namespace: u64,
}

impl Backend for Segments {
    fn card(&self) -> Card {
        let Ticket([id, mark]) = self.sample.ticket();
        [id, mark, self.namespace]
    }

    fn meet(&mut self, peer: Peer<'_>, [id, mark, theirs]: Card) -> Result<()> {
        Ticket([id, mark]).attach(0, true).map(drop).map_err(|error| match (error, ipc_namespace(), theirs) {
            (_, 0, _) | (_, _, 0) => error,
            (MISSING | DENIED, ours, _) if ours != theirs => OTHER_NAMESPACE,
            // It may have ended for that very reason.
            (MISSING, ..) if is_another_user(&peer) => DENIED,
            (MISSING, ..) => Error::PeerDied,
            _ => error,
        })
    }

    fn grant(&mut self, _: Peer<'_>, block: &Arc<Block>) -> Result<Option<Grant>> {
        Ok(block.registrations().of::<Ticket>().next().map(|&Ticket([id, mark])| [mark, id]))
    }

    fn attach(&mut self, _: Peer<'_>, [mark, id]: Grant, len: usize, writable: bool) -> Result<Reach> {
        Ticket([id, mark]).attach(len, writable).map(Reach::Mapped)
    }
}

fn is_another_user(peer: &Peer<'_>) -> bool {
    ucs::os::peer_uid(peer.socket.as_fd()).is_some_and(|uid| uid != rustix::process::geteuid())
}

/// This thread's IPC namespace, or 0 without `/proc`. It only explains why a probe failed.
fn ipc_namespace() -> u64 {
    rustix::fs::stat("/proc/thread-self/ns/ipc").map_or(0, |status| status.st_ino)
}

impl Mappable for Segment {
    const TRANSPORT: &'static str = Slot::Sysv.name();
    type Handle = Ticket;

    fn allocate(len: usize) -> Result<Self> {
        Self::new(len)
    }

    fn share(&self, writable: bool) -> Result<Ticket> {
        if !writable {
            self.forbid_writing()?;
        }
        Ok(self.ticket())
    }
}

impl Registration for Ticket {}
