//! Any key is refused or comes back from its own encoding, and grants no access beyond what it says.
#![no_main]

#[path = "../../crates/uct-core/src/transport/format.rs"]
#[allow(dead_code, unfulfilled_lint_expectations)]
mod format;
#[path = "../../crates/uct-core/src/transport/key.rs"]
mod key;

use std::sync::LazyLock;

use key::Key;
use uct::{AtomicOp, Error, Iface, Malformed, Result, Rights, Settings, Tx};
use uct_fuzz::input::word;
use uct_fuzz::scripted::{self, PEER, Scripted};

static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::default);

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow(seeds()), |input: &[u8]| {
    let mut bytes = input;
    let offset = word(&mut bytes);
    check(bytes, offset);
    // No mutation gets past the checksum, so the bytes are also tried as a body.
    check(&format::Format { magic: *b"UCTK", version: 1 }.seal(&bytes[..bytes.len().min(60_000)]), offset);
});

fn seeds() -> Vec<Vec<u8>> {
    let keys = [false, true].map(|is_direct| scripted::key(1, 4096, is_direct));
    keys.iter().flat_map(|key| [key, &key[8..key.len() - 4]]).map(|bytes| [&[0; 8], bytes].concat()).collect()
}

fn check(bytes: &[u8], offset: u64) {
    let Ok(key) = Key::parse(bytes) else { return };
    let names = ["posix", "scripted"].into_iter().filter(|name| key.offers(name));
    let again = Key::encode(key.process, key.region, key.len, key.rights, key.borrowed, names);
    let fields =
        |key: &Key<'_>| (key.process, key.region, key.len, key.rights, key.borrowed, key.offers("posix"));
    assert_eq!(fields(&Key::parse(&again).unwrap()), fields(&key));

    let (mut iface, _peer) = Scripted::open(&SETTINGS);
    let ep = iface.connect(&[]).unwrap();
    let Ok(rkey) = iface.import(ep, bytes) else { return };
    assert!(key.process == PEER && key.rights != Rights::None);
    let is_inside = offset.checked_add(8).is_some_and(|end| end <= key.len);
    let is_writable = is_inside && key.rights == Rights::ReadWrite;
    assert_eq!(iface.get_short(rkey, offset, &mut [0; 8], 0).is_ok(), is_inside);
    assert_eq!(iface.put_short(rkey, offset, &[0; 8]).is_ok(), is_writable);
    assert!(iface.atomic(rkey, offset, AtomicOp::Add(1_u64)).is_err() || is_writable);
    iface.release(rkey).unwrap();
}
