//! The `tcp` transport keeps the contract between hosts that share two links. Each process of a case is such a host.
#![cfg(feature = "tcp")]

#[path = "support/netns.rs"]
mod netns;

use std::time::Duration;

use netns::Host;
use uct::settings::{Entry, KEEPALIVE_TIMEOUT, NET_DEVICES};
use uct::{Settings, Tcp};

uct_conformance::suite!(Tcp, settings = enter_host(), optional = true, kills = 100);

/// The case's own host is the switch of both networks, and its peers start there.
fn enter_host() -> Settings {
    let settings = Settings::default().with(&KEEPALIVE_TIMEOUT, Duration::from_secs(5)).unwrap();
    let Ok(role) = std::env::var("CONFORMANCE_ROLE") else { return settings };
    // An iface that cannot open has its case skipped.
    let Ok([host]) = Host::several() else {
        return NET_DEVICES.apply(settings, "needs-namespaces").unwrap();
    };
    let (switch, id) = (Host::current(), std::process::id());
    host.ip("link set dev lo up");
    for net in 0..2 {
        let name = format!("eth{net}");
        let [_, high, middle, low] = id.to_be_bytes();
        let address = format!("10.{}.{middle}.{low}/9", net * 128 + high);
        if role == "0" {
            host.add_bridge(&name, &address);
        } else {
            host.plug_into(&switch, &name, &address);
        }
    }
    host.enter();
    settings
}
