//! The parts that a transport is made of.
//!
//! A transport supplies a [`Link`], which sends records in order, and a [`Driver`], which connects and
//! receives. The [`Engine`] builds the rest of the contract on those, and [`engine_iface!`](crate::engine_iface)
//! gives the result a name. One that meets its peers over sockets leaves that to a [`Switchboard`].

mod engine;
mod format;
mod key;
mod link;
pub(crate) mod network;
mod switchboard;
mod table;
mod window;

pub use engine::{Core, Engine, Handler, Host, Sender};
pub use format::{Reader, open_address, seal_address};
pub(crate) use key::Key;
pub use link::{Driver, Grant, Link, MAX_HEADER};
#[doc(hidden)] // For sibling crates, and no part of the API.
pub use network::Network;
pub use switchboard::{Identity, Signal, Switchboard};
pub use table::{Id, Table};
pub use window::{Direction, Reach, Started, Window};

use crate::SetupError;
pub use crate::memory::{Block, InFlight, Owner, Piece, PrivateDomain, Registration, Registrations};
pub use crate::packer::pack_into;
pub use crate::payload::Keeper;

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
