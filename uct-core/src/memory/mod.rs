//! Registered memory: buffers that only their holder touches, and regions that peers may access.

mod block;
mod buffer;
mod domain;
mod domains;
mod iov;
mod local;
mod part;
mod plain;
mod region;
mod registry;
mod shared_vec;

pub use block::{Block, Registration, Registrations};
pub(crate) use block::{readable, writable};
pub use buffer::Buffer;
pub use domain::{Domain, PrivateDomain};
pub(crate) use domains::Domains;
pub(crate) use iov::Iov;
pub use local::{InFlight, Local, Owner, Piece};
pub use part::Part;
pub(crate) use part::Shared;
pub use plain::Plain;
pub(crate) use plain::bytes_of;
pub use region::{Region, Retired, Rights, Span};
pub(crate) use registry::{DroppedRegions, RegionCache};
pub use shared_vec::{Returning, SharedVec};
