//! Any address is refused, or gives an endpoint that fails. The iface has only `self`, so nothing is dialled.
#![no_main]

use uct::{Error, Iface, Loopback, Settings, Transport};
use uct_fuzz::seal_address;

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow(seeds()), |input: &[u8]| {
    check(input);
    // No mutation gets past the checksum, so the bytes are also tried as a body.
    check(&seal_address(&input[..input.len().min(60_000)]));
});

fn seeds() -> Vec<Vec<u8>> {
    let settings = uct_fuzz::settings(&[("UCT_NET_DEVICES", "lo")]);
    let iface = uct::open_with("auto", None, &settings).unwrap();
    let both = |address: &[u8]| [address.to_vec(), address[8..address.len() - 4].to_vec()];
    [both(iface.address()), both(&iface.short_address())].concat()
}

fn check(bytes: &[u8]) {
    let mut iface = Loopback::open(None, &Settings::default()).unwrap();
    let outcome = iface.connect(bytes);
    assert!(matches!(outcome, Ok(_) | Err(Error::BadAddress(_) | Error::Unreachable(_))), "{outcome:?}");
    iface.progress(|_, event| assert!(matches!(event, uct::Event::Failed(..)), "{event:?}"));
}
