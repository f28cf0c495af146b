//! The `posix` transport keeps the contract.
#![cfg(feature = "posix")]

use uct_core::transport::{open_address, seal_address};

uct_conformance::suite!(uct::Posix, forge = with_another_secret);

fn with_another_secret(address: &[u8]) -> Vec<u8> {
    let mut body = open_address("posix", address).unwrap().rest().to_vec();
    // The secret follows the iface's id.
    body[8] ^= 1;
    seal_address("posix", &body)
}
