//! The traits and types of the `uct` transport layer. Applications use them through the `uct` crate.
//!
//! - [`Iface`] and [`Tx`] are the contract that every transport keeps, and [`IfaceExt`] adds blocking calls.
//! - [`Buffer`] and [`Region`] are the two kinds of registered memory.
//! - [`transport`] is for those who write a transport.

mod atomic;
mod attributes;
mod blocking;
#[doc(hidden)] // For sibling crates, and no part of the API.
pub mod erased;
mod error;
mod event;
#[cfg(test)]
#[path = "../../../tests/fixtures/mod.rs"]
mod fixtures;
mod handle;
mod iface;
mod loopback;
mod memory;
mod packer;
mod payload;
pub mod transport;

pub use atomic::{Atomic, AtomicOp};
pub use attributes::{Attributes, Features};
pub use blocking::{IfaceExt, Scope};
pub use error::{Error, Limit, Malformed, Result, SetupError};
pub use event::{Completion, Event, Message, Posted, RESERVED_TOKEN, Refused, Status, Token};
pub use handle::{Ep, Rkey};
pub use iface::{Device, Iface, Transport, Tx};
pub use loopback::Loopback;
pub use memory::{Buffer, Domain, Local, Region, Retired, Rights, Span};
pub use packer::Packer;
pub use payload::{Kept, Payload};
pub use ucs;
pub use ucs::settings::Settings;

/// The settings that every transport reads.
pub mod settings;
