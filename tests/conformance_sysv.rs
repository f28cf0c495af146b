//! The `sysv` transport keeps the contract.
#![cfg(feature = "sysv")]

uct_conformance::suite!(uct::Sysv);
