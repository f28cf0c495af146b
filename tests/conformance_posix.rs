//! The `posix` transport keeps the contract.
#![cfg(feature = "posix")]

mod support;

uct_conformance::suite!(uct::Posix, forge = |address| support::with_another_secret("posix", address));
