//! A way in for clients that know only `host:port`. `uct::listener` has the overview and an example.

mod call;
mod listen;
mod one_call;
mod place;
mod request;
mod wire;

pub use call::{Answer, Call};
pub use listen::Listener;
pub use request::{Accepting, Request};
pub(crate) use wire::HUNG_UP;

/// The most bytes of private data in a request, and in its reply.
pub const MAX_PRIVATE_DATA: usize = 1024;
