//! The `rc` transport keeps the contract. Without a verbs device, each case says that it was skipped.
#![cfg(feature = "rc")]

use std::time::Duration;

use uct::settings::{Entry, KEEPALIVE_TIMEOUT, NET_DEVICES};
use uct::{Rc, Settings};

uct_conformance::suite!(Rc, optional = true, settings = settings());

fn settings() -> Settings {
    let settings = NET_DEVICES.apply(Settings::default(), "lo").unwrap();
    settings.with(&KEEPALIVE_TIMEOUT, Duration::from_secs(5)).unwrap()
}
