//! Transports between the processes of one host.
//!
//! Messages travel through one ring in shared memory for each direction. The transports differ only in how
//! a peer reaches a region.
#![cfg_attr(
    any(loom, not(all(feature = "posix", feature = "sysv", feature = "cma", feature = "xpmem"))),
    allow(unused, unreachable_pub)
)]

#[cfg(not(loom))]
mod backend;
#[cfg(all(feature = "cma", not(loom)))]
mod cma;
#[cfg(not(loom))]
mod domain;
#[cfg(test)]
#[path = "../../tests/fixtures/mod.rs"]
mod fixtures;
#[cfg(all(feature = "posix", not(loom)))]
mod posix;
#[cfg(not(loom))]
mod queue;
mod ring;
pub mod settings;
mod shm;
#[cfg(all(feature = "sysv", not(loom)))]
mod sysv;
#[cfg(all(feature = "xpmem", not(loom)))]
mod xpmem;

#[cfg(all(feature = "cma", not(loom)))]
pub use cma::Cma;
#[cfg(all(feature = "posix", not(loom)))]
pub use posix::Posix;
#[cfg(not(loom))]
#[doc(hidden)] // For `uct::Worker`, and no part of the API.
pub use queue::ShmLane;
#[cfg(all(feature = "sysv", not(loom)))]
pub use sysv::Sysv;
#[cfg(all(feature = "xpmem", not(loom)))]
pub use xpmem::Xpmem;
