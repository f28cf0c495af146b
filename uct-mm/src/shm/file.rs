//! Memory files whose size is sealed.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Resource, getrlimit};
use uct_core::{Error, Limit, Result};

static FILE_SIZE: Limit = Limit { what: "bytes in a file", raise: "RLIMIT_FSIZE (ulimit -f)" };
static MEMORY: Limit = Limit { what: "bytes of memory and swap", raise: "the machine's memory" };

const FIXED_SIZE: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW);

/// A file in memory that keeps its length, so that touching a mapping of it cannot raise `SIGBUS`.
#[derive(Debug)]
pub(crate) struct SharedFile {
    fd: OwnedFd,
    len: usize,
}

impl SharedFile {
    /// A file of `len` zeros, with memory set aside for the first `reserved`.
    pub(crate) fn create(name: &str, len: usize, reserved: usize) -> Result<Self> {
        check_file_size(len as u64)?;
        check_memory(reserved as u64)?;
        let fd = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .map_err(|errno| Error::os("memfd_create", errno))?;
        fs::ftruncate(&fd, len as u64).map_err(|errno| Error::os("ftruncate", errno))?;
        reserve(fd.as_fd(), reserved as u64).map_err(|errno| Error::os("fallocate", errno))?;
        fs::fcntl_add_seals(&fd, FIXED_SIZE).map_err(|errno| Error::os("fcntl", errno))?;
        Ok(Self { fd, len })
    }

    /// Readies the file for peers. Unless `writable`, only the mappings that exist can write from now on.
    pub(crate) fn seal(&self, writable: bool) -> Result<()> {
        let seals = if writable { SealFlags::SEAL } else { SealFlags::SEAL | SealFlags::FUTURE_WRITE };
        fs::fcntl_add_seals(&self.fd, seals).map_err(|errno| Error::os("fcntl", errno))
    }

    /// Whether the kernel has the seal for a file that is not `writable`. It came with Linux 5.1.
    pub(crate) fn can_seal_future_writes() -> bool {
        let probe = fs::memfd_create("uct-probe", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
        probe.and_then(|fd| fs::fcntl_add_seals(fd, SealFlags::FUTURE_WRITE)) != Err(Errno::INVAL)
    }

    /// Takes a file from a peer.
    pub(crate) fn check(fd: OwnedFd) -> Result<Self> {
        // The seals come first: only then is the length final. A hugetlb file faults when its pool runs dry.
        let sound = fs::fcntl_get_seals(&fd).is_ok_and(|seals| seals.contains(FIXED_SIZE | SealFlags::SEAL))
            && fs::fstatfs(&fd).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC as fs::FsWord);
        match fs::fstat(&fd).ok().and_then(|status| usize::try_from(status.st_size).ok()) {
            Some(len) if sound => Ok(Self { fd, len }),
            _ => Err(Error::Protocol("it sent a file that is not sealed memory")),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The kernel would answer with `SIGXFSZ`.
fn check_file_size(len: u64) -> Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(value) if len > value => Err(Error::Limit { limit: &FILE_SIZE, value }),
        _ => Ok(()),
    }
}

/// The kernel would answer with the OOM killer.
pub(crate) fn check_memory(reserved: u64) -> Result<()> {
    let system = rustix::system::sysinfo();
    #[allow(clippy::unnecessary_cast, reason = "these are 32 bits wide on some targets")]
    let value = (system.totalram as u64 + system.totalswap as u64).saturating_mul(system.mem_unit.into());
    if reserved > value { Err(Error::Limit { limit: &MEMORY, value }) } else { Ok(()) }
}

/// In steps, since a signal undoes the call that it interrupts, and a profiler's would undo every long one.
fn reserve(fd: BorrowedFd<'_>, len: u64) -> Result<(), Errno> {
    const STEP: u64 = 1 << 20;
    (0..len).step_by(STEP as usize).try_for_each(|offset| {
        retry_on_intr(|| fs::fallocate(fd, FallocateFlags::empty(), offset, STEP.min(len - offset)))
    })
}
