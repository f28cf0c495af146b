//! Services beneath the `uct` transport layer. This crate knows no transport.
