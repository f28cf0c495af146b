//! The `sysv` transport keeps the contract.
#![cfg(feature = "sysv")]

mod support;

uct_conformance::suite!(uct::Sysv, forge = |address| support::with_another_secret("sysv", address));
