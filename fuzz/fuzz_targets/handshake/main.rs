//! What peers say before an endpoint is up. The first byte chooses the handshake.
//!
//! Each talks to a socket or an iface that the target has made itself, and no input chooses an address.
#![no_main]

mod listener;
mod perftest;
#[path = "../../../crates/uct-tools/src/bin/uct-perftest/spec/mod.rs"]
#[allow(dead_code)]
mod spec;
mod switchboard;

// The included files look for these here.
/// The listener's frames are included by their path, and look for it here.
mod encryption {
    pub(crate) use uct::transport::Cipher;
}

use uct::{Error, Result};

/// Stands for what `uct-perftest` says only to processes that it has started itself.
mod crowd {
    pub type Word = serde_json::Value;
}

type Part = (fn(&[u8]), fn() -> Vec<Vec<u8>>);

const PARTS: [Part; 4] = [
    (switchboard::answer, switchboard::seeds),
    (switchboard::dial, switchboard::seeds),
    (listener::play, listener::seeds),
    (perftest::play, perftest::seeds),
];

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow(seeds()), |input: &[u8]| {
    // No more than a new socket has room for.
    if let [part, bytes @ ..] = &input[..input.len().min(16 << 10)] {
        PARTS[usize::from(*part) % PARTS.len()].0(bytes);
    }
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let parts = (0..).zip(PARTS);
    parts.flat_map(|(part, (_, seeds))| seeds().into_iter().map(move |seed| [vec![part], seed].concat()))
}

/// Cuts all but the first byte of `input` into up to three pieces, at places that this byte chooses.
fn pieces(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (&cut, mut rest) = input.split_first().unwrap_or((&0, &[]));
    let lens = [cut.into(), (cut / 8).into(), usize::MAX];
    lens.into_iter().filter_map(move |len| rest.split_off(..len.min(rest.len())))
}
