//! The `tcp` transport keeps the contract when it encrypts, as it does between hosts.
#![cfg(feature = "tcp")]

use std::time::Duration;

use uct::settings::{ENCRYPT, Entry, KEEPALIVE_TIMEOUT, NET_DEVICES};
use uct::{Settings, Tcp};

uct_conformance::suite!(Tcp, settings = settings());

fn settings() -> Settings {
    let settings =
        NET_DEVICES.apply(Settings::default(), "lo").and_then(|it| ENCRYPT.apply(it, "always")).unwrap();
    settings.with(&KEEPALIVE_TIMEOUT, Duration::from_secs(5)).unwrap()
}
