//! The transport of `examples/transport` keeps the contract.

#[path = "../examples/transport/pipes/mod.rs"]
mod pipes;

uct_conformance::suite!(pipes::Pipes);
