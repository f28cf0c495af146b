//! Registered memory: buffers that only their holder touches, and regions that peers may access.

mod block;
mod buffer;
mod domain;
mod local;
mod region;
mod registry;

pub use block::{Block, Registration, Registrations};
pub(crate) use block::{readable, writable};
pub use buffer::Buffer;
pub use domain::{Domain, PrivateDomain};
pub use local::{InFlight, Local, Owner, Piece};
pub use region::{Region, Retired, Rights, Span};
pub(crate) use registry::{Obituaries, RegionCache};
