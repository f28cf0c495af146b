//! Where an iface listens on the network.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;

use siphasher::sip::SipHasher;

use crate::{Error, Result};

/// The most addresses that an iface listens on.
pub(crate) const MAX_CANDIDATES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Location {
    pub(crate) stack: Stack,
    pub(crate) port: u16,
    /// Those that can best be spared are last.
    pub(crate) candidates: Vec<Candidate>,
}

/// A network namespace of a running kernel: as far as a loopback address reaches. Its top 16 bits are the kernel's alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stack(pub(crate) u64);

/// One IP address that an iface listens at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub(crate) ip: IpAddr,
    pub(crate) on_container_bridge: bool,
}

impl Stack {
    pub(super) fn current() -> Result<Self> {
        let boot = fs::read("/proc/sys/kernel/random/boot_id")
            .map_err(|error| Error::os("reading /proc/sys/kernel/random/boot_id", error))?;
        let namespace = fs::metadata("/proc/thread-self/ns/net")
            .map_err(|error| Error::os("reading /proc/thread-self/ns/net", error))?;
        let hash = |key| SipHasher::new_with_keys(key, 0).hash(&boot);
        Ok(Self(hash(0) << 48 | hash(namespace.ino()) >> 16))
    }

    /// A wrong yes only changes the order in which addresses are tried.
    pub(super) fn is_probably_on_host_of(self, other: Self) -> bool {
        self.0 >> 48 == other.0 >> 48
    }
}
