//! The message queues that every shared-memory transport uses.
//!
//! Each pair of ifaces has a ring in each direction, and a socket that carries files, wake-ups and hang-ups.

mod consumers;
mod doorbell;
mod driver;
mod handshake;
mod index_set;
mod lag;
mod link;
mod retained;
mod socket;

pub use driver::ShmLane;
pub(crate) use driver::{ShmDriver, add_backend};
pub(crate) use link::ShmLink;
pub(crate) use socket::ControlSocket;
