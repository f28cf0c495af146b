//! The transport of `examples/transport` keeps the contract.

#[path = "../examples/transport/pipes/mod.rs"]
mod pipes;
mod support;

uct_conformance::suite!(pipes::Pipes, forge = |address| support::with_another_secret("pipes", address));
