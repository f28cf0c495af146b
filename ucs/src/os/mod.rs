//! What transports need from the operating system.

mod bell;
mod fork;
mod peer;
mod per_process;
mod usage;

use std::fs::File;
use std::io::Read;

pub use bell::Bell;
pub use fork::{PrivateFd, Process};
#[doc(hidden)] // For sibling crates, and no part of the API.
pub use peer::{peer_pid, peer_pidfd, peer_uid};
pub use per_process::PerProcess;
use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};
#[doc(hidden)] // For sibling crates, and no part of the API.
pub use usage::preemptions;

/// Random bytes that are fit for a secret.
///
/// # Panics
/// If the kernel has no `getrandom`, which came with Linux 3.17.
pub fn random<const N: usize>() -> [u8; N] {
    const { assert!(N <= 256, "longer reads may come back short") };
    let mut bytes = [0; N];
    retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty())).expect("the kernel has getrandom");
    bytes
}

/// A random number that is not zero.
pub fn random_id() -> u64 {
    u64::from_ne_bytes(random()).max(1)
}

/// The value of `vm.max_map_count`, if this process is so near to it that the kernel refuses to map.
///
/// It allocates nothing, since an allocation may need a mapping.
#[doc(hidden)] // For sibling crates, and no part of the API.
pub fn exhausted_mapping_limit() -> Option<u64> {
    /// The kernel keeps a few in hand when it moves a mapping.
    const SLACK: u64 = 8;
    let mut buffer = [0; 4096];
    let len = File::open("/proc/sys/vm/max_map_count").ok()?.read(&mut buffer).ok()?;
    let limit: u64 = str::from_utf8(&buffer[..len]).ok()?.trim().parse().ok()?;
    let (mut maps, mut count) = (File::open("/proc/self/maps").ok()?, 0);
    while let Ok(len @ 1..) = maps.read(&mut buffer) {
        count += buffer[..len].iter().filter(|&&byte| byte == b'\n').count() as u64;
    }
    (count + SLACK >= limit).then_some(limit)
}
