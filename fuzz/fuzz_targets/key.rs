//! Any key is refused or comes back from its own encoding, and none is imported without its owner's answer.
#![no_main]

#[path = "../../uct-core/src/transport/format.rs"]
#[allow(dead_code, unfulfilled_lint_expectations)]
mod format;
#[path = "../../uct-core/src/transport/key.rs"]
mod key;

use std::sync::LazyLock;

use key::Key;
use uct::{Malformed, Settings, Tx};
use uct_fuzz::scripted::{self, Scripted};

static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::default);

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow(seeds()), |input: &[u8]| {
    check(input);
    // No mutation gets past the checksum, so the bytes are also tried as a body.
    check(&format::Format { magic: *b"UCTK", version: 2 }.seal(&input[..input.len().min(60_000)]));
});

fn seeds() -> Vec<Vec<u8>> {
    let key = scripted::key(1);
    vec![key[8..key.len() - 4].to_vec(), key]
}

fn check(bytes: &[u8]) {
    if let Ok(key) = Key::parse(bytes) {
        assert_eq!(key.encode(), bytes);
    }
    let (mut iface, ep, _peer) = Scripted::open(&SETTINGS);
    assert!(iface.import(ep, bytes).is_err());
}
