//! The `posix` transport keeps the contract.
#![cfg(feature = "posix")]

uct_conformance::suite!(uct::Posix);
