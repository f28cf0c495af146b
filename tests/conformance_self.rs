//! The `self` transport keeps the contract.
#![cfg(feature = "self")]

uct_conformance::suite!(uct::Loopback);
