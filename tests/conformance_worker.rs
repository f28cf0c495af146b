//! The worker keeps the contract, whichever transport it chooses.
#![cfg(all(feature = "posix", feature = "tcp"))]

use std::time::Duration;

use uct::settings::{Entry, KEEPALIVE_TIMEOUT, NET_DEVICES, TLS};
use uct::{Settings, Worker};
use uct_core::transport::{open_address, seal_address};

mod support;

uct_conformance::suite!(Worker, settings = settings("all"), forge = with_other_secrets);

mod without_shared_memory {
    uct_conformance::cases!(
        uct::Worker,
        settings = crate::settings("tcp"),
        forge = crate::with_other_secrets
    );
}

fn settings(transports: &str) -> Settings {
    let settings = NET_DEVICES.apply(TLS.apply(Settings::default(), transports).unwrap(), "lo").unwrap();
    settings.with(&KEEPALIVE_TIMEOUT, Duration::from_secs(5)).unwrap()
}

/// After the worker's id come three fields for each transport: its name, its risk and its address.
fn with_other_secrets(address: &[u8]) -> Vec<u8> {
    let body = open_address("auto", address).unwrap().rest();
    let (mut forged, mut rest) = (body[..8].to_vec(), &body[8..]);
    while !rest.is_empty() {
        let [name, risk, inner] = [(); 3].map(|()| {
            let len = u16::from_le_bytes(rest.split_off(..2).unwrap().try_into().unwrap());
            rest.split_off(..len.into()).unwrap()
        });
        if name != b"self" {
            for field in [name, risk, &support::with_another_secret(str::from_utf8(name).unwrap(), inner)] {
                forged.extend((field.len() as u16).to_le_bytes().iter().chain(field));
            }
        }
    }
    seal_address("auto", &forged)
}
