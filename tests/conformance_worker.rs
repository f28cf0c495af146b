//! The worker keeps the contract, whichever transport it chooses.
#![cfg(all(feature = "posix", feature = "tcp"))]

use std::time::Duration;

use uct::settings::{Entry, KEEPALIVE_TIMEOUT, NET_DEVICES, TLS};
use uct::{Settings, Worker};

uct_conformance::suite!(Worker, settings = settings("all"));

mod without_shared_memory {
    uct_conformance::cases!(uct::Worker, settings = crate::settings("tcp"));
}

fn settings(transports: &str) -> Settings {
    let settings = NET_DEVICES.apply(TLS.apply(Settings::default(), transports).unwrap(), "lo").unwrap();
    settings.with(&KEEPALIVE_TIMEOUT, Duration::from_secs(5)).unwrap()
}
