//! The `tcp` transport keeps the contract.
#![cfg(feature = "tcp")]

use std::time::Duration;

use uct::settings::{Entry, KEEPALIVE_TIMEOUT, NET_DEVICES};
use uct::{Settings, Tcp};

uct_conformance::suite!(Tcp, settings = settings());

fn settings() -> Settings {
    let settings = NET_DEVICES.apply(Settings::default(), "lo").unwrap();
    settings.with(&KEEPALIVE_TIMEOUT, Duration::from_secs(5)).unwrap()
}
