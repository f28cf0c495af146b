//! What the conformance suite leaves to `tcp`.
#![cfg(feature = "tcp")]

#[path = "../support/checks.rs"]
mod checks;
mod encryption;
mod ending;
mod hosts;
mod loss;
mod mock;
#[path = "../support/netns.rs"]
mod netns;
mod rails;
mod routes;
mod strangers;
mod target;

use uct::Tcp;
use uct_conformance::Subject;

fn on_loopback() -> Subject {
    Subject::of::<Tcp>().device("lo")
}

/// For cases that enter a namespace before they open an iface.
fn on_every_interface() -> Subject {
    Subject::of::<Tcp>()
}
