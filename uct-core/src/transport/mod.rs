//! The parts that a transport is made of.
//!
//! A transport adds a *lane* to a [`Setup`]: a [`Link`], which sends records in order, and a [`Driver`], which
//! receives them. The [`Engine`] finds the peers, hands the lane a socket to each, and builds the rest of the
//! contract on its records. [`iface!`](crate::iface!) gives an engine with that one lane a name.

pub(crate) mod format;
mod key;
mod link;
mod newtype;
mod setup;
mod table;
mod window;

pub(crate) use key::Key;
pub use link::{Driver, Fill, Grant, Link, MAX_BULK_PARTS, MAX_HEADER, RAIL_HEADER};
pub use setup::Setup;
pub(crate) use table::{Id, Table, VACANT};
pub use window::{Direction, Reach, Started, Window};

use crate::SetupError;
pub use crate::encryption::Cipher;
#[doc(hidden)] // For `iface!`, and no part of the API.
pub use crate::engine::InlineLane;
pub use crate::engine::wire::write_record;
pub use crate::engine::{Core, Engine, Host};
pub use crate::memory::{Block, InFlight, Owner, Part, Piece, PrivateDomain, Registration, Registrations};
#[doc(hidden)] // For sibling crates, and no part of the API.
pub use crate::network::Network;
pub use crate::switchboard::{Signal, Switchboard};

/// The most operations that await completion on one endpoint.
pub const MAX_PENDING: usize = 256;

/// The name of the one device of a transport that needs no hardware.
///
/// # Errors
/// If another was asked for.
pub fn memory_device(transport: &str, asked: Option<&str>) -> Result<&'static str, SetupError> {
    match asked {
        Some(name) if !name.trim().eq_ignore_ascii_case("memory") => {
            Err(SetupError::new(format!("open {transport} on {name:?}"), "there is no such device")
                .with_remedy("its only device is memory"))
        }
        _ => Ok("memory"),
    }
}
