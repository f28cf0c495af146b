//! An iface that many tasks or threads share. Its calls are futures that need no runtime: [`crate::threads`] blocks on them,
//! and the module `tokio` gives them out as they are.
#![cfg_attr(
    not(feature = "tokio"),
    allow(dead_code, unreachable_pub, reason = "only that feature uses all of it")
)]

pub(crate) mod endpoint;
pub(crate) mod iface;
mod inbox;
pub(crate) mod peers;
mod registry;
mod remote;
pub(crate) mod request;
pub(crate) mod spin;
pub(crate) mod state;
pub(crate) mod stream;
pub(crate) mod tagged;
mod thread;
