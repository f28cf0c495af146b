//! The message queues that every shared-memory transport uses.
//!
//! Each pair of ifaces has a ring in each direction, and a socket that carries files, wake-ups and hang-ups.

mod doorbell;
mod driver;
mod estate;
mod handshake;
mod inbox;
mod index_set;
mod lag;
mod line;
mod outbox;
mod place;

pub(crate) use driver::Queues;
pub(crate) use line::Line;
pub(crate) use outbox::{Outbox, Outlet};
