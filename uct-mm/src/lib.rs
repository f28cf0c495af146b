//! Transports between the processes of one host.
//!
//! Messages travel through one ring in shared memory for each direction. The transports differ only in how
//! a peer reaches a region.
#![cfg_attr(not(feature = "posix"), allow(dead_code, unused_imports, unreachable_pub))]

mod backend;
#[cfg(feature = "posix")]
mod posix;
mod queue;
mod ring;
pub mod settings;
mod shm;

#[cfg(feature = "posix")]
pub use posix::Posix;
