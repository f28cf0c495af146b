//! Services beneath the `uct` transport layer. This crate knows no transport.

pub mod accounting;
pub mod alloc;
pub mod os;
pub mod pool;
pub mod racy;
pub mod settings;
