//! The `self` transport keeps the contract.
#![cfg(feature = "self")]

use uct_core::transport::{open_address, seal_address};

uct_conformance::suite!(uct::Loopback, forge = with_another_secret);

fn with_another_secret(address: &[u8]) -> Vec<u8> {
    let mut secret = open_address("self", address).unwrap().rest().to_vec();
    secret[0] ^= 1;
    seal_address("self", &secret)
}
