//! A worker keeps the contract on `rc` with `tcp` standing by. Without a verbs device, each case says that it was skipped.
#![cfg(all(feature = "rc", feature = "tcp"))]

use std::time::Duration;

use uct::settings::{Entry, KEEPALIVE_TIMEOUT, NET_DEVICES};
use uct::transport::Setup;
use uct::{Rc, Settings, SetupError, Tcp, Transport};

uct::iface! {
    /// It does not open without its `rc`.
    struct Both;
}

impl Transport for Both {
    const NAME: &'static str = "rc with tcp";

    fn add_to(setup: &mut Setup, _device: Option<&str>) -> Result<(), SetupError> {
        Rc::add_to(setup, None).and_then(|()| Tcp::add_to(setup, None))
    }
}

uct_conformance::suite!(Both, optional = true, settings = settings());

fn settings() -> Settings {
    let settings = NET_DEVICES.apply(Settings::default(), "lo").unwrap();
    settings.with(&KEEPALIVE_TIMEOUT, Duration::from_secs(5)).unwrap()
}
