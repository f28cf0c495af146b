//! Services beneath the `uct` transport layer. This crate knows no transport.

pub mod os;
pub mod racy;
pub mod accounting;
pub mod alloc;
pub mod settings;
pub mod pool;
