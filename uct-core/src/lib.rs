//! The traits, types and engine of the `uct` transport layer. Applications use them through the `uct` crate.
//!
//! - [`Iface`] and [`Tx`] are the contract that every transport keeps, and [`IfaceExt`] adds blocking calls.
//! - [`tag`] has messages of any length, and [`listener`] lets in clients that know only `host:port`.
//! - [`Buffer`] and [`Region`] are the two kinds of registered memory.
//! - [`transport`] is for those who write a transport.

mod any_error;
mod atomic;
mod attributes;
mod blocking;
mod choice;
mod encryption;
mod engine;
mod error;
mod event;
#[cfg(test)]
#[path = "../../tests/fixtures/mod.rs"]
mod fixtures;
mod handle;
mod iface;
pub mod listener;
mod loopback;
mod memory;
mod network;
mod overlap;
mod packer;
mod payload;
pub mod raw;
mod request;
mod stream;
mod switchboard;
pub mod tag;
pub mod transport;
mod values;

pub use any_error::AnyError;
pub use atomic::{Atomic, AtomicOp};
pub use attributes::{Attributes, Features};
pub use blocking::IfaceExt;
pub use choice::{Choice, Reason};
pub use engine::Sender;
pub use engine::wait::Backoff;
pub use error::{Error, Limit, Malformed, Result, SetupError};
pub use event::{Completion, Event, Message, Posted, RESERVED_TOKEN, Refused, Status, Token};
pub use handle::{Ep, PeerId, Rkey};
pub use iface::{Device, HasSender, Iface, Transport, Tx};
pub use loopback::Loopback;
pub use memory::{Buffer, Domain, Local, Plain, Region, Retired, Returning, Rights, SharedVec, Span};
pub use packer::Packer;
pub use payload::{Kept, Payload};
pub use request::{Done, Outcome, Request, Returned, Scope, Ticket};
pub use stream::Stream;
pub use ucs;
pub use ucs::settings::Settings;

/// The settings that every transport reads.
pub mod settings;
