//! Any address is refused, or gives a bounded list of routes. Nothing is dialled.
#![no_main]

#[path = "../../src/worker/address.rs"]
mod address;
#[path = "../../src/worker/lanes.rs"]
mod lanes;
#[path = "../../uct-mm/src/queue/place.rs"]
mod place;

use std::sync::LazyLock;

use place::Place;
use uct::{Ep, Error, Iface, Malformed, Result, Settings, Transport, Worker, settings};
use uct_core::transport::{Identity, Network, open_address, seal_address};

const TRANSPORTS: [&str; 8] = ["auto", "self", "posix", "sysv", "cma", "xpmem", "rc", "tcp"];

static PLACE: LazyLock<Place> = LazyLock::new(|| Place::listen(&Settings::default()).unwrap().0);
static NETWORK: LazyLock<Network> =
    LazyLock::new(|| Network::listen(Some("lo"), &Settings::default()).unwrap().0);

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow(seeds()), |input: &[u8]| {
    let Some((&choice, bytes)) = input.split_first() else { return };
    let transport = TRANSPORTS[usize::from(choice) % TRANSPORTS.len()];
    check(transport, bytes);
    // No mutation gets past the checksum, so the bytes are also tried as a body.
    let body = &bytes[..bytes.len().min(60_000)];
    let sealed = seal_address(transport, body);
    assert_eq!(open_address(transport, &sealed).unwrap().rest(), body);
    check(transport, &sealed);
});

fn seeds() -> Vec<Vec<u8>> {
    let own = seal_address("self", &[1; 24]);
    let identity = Identity::read(&mut open_address("self", &own).unwrap()).unwrap();
    let of_lane = |transport| match transport {
        "self" => own.clone(),
        "rc" | "tcp" => NETWORK.address(transport, identity),
        _ => PLACE.address(transport, identity),
    };
    let doors = || {
        lanes::Lane::ALL.map(|lane| address::Door { lane, is_risky: false, address: of_lane(lane.name()) })
    };
    let both = |(choice, transport)| {
        let address = if transport == "auto" { address::seal(1, doors()) } else { of_lane(transport) };
        [&address, open_address(transport, &address).unwrap().rest()].map(|bytes| [&[choice], bytes].concat())
    };
    (0..).zip(TRANSPORTS).flat_map(both).collect()
}

fn check(transport: &str, bytes: &[u8]) {
    let outcome = match transport {
        "auto" => address::parse(bytes).map(|(_, doors)| {
            assert!(doors.len() <= lanes::LANES);
            for door in doors {
                check(door.lane.name(), &door.address);
                // Its checksum is in the way as well.
                let body = door.address.get(9 + door.lane.name().len()..door.address.len().saturating_sub(4));
                check(door.lane.name(), &seal_address(door.lane.name(), body.unwrap_or_default()));
            }
        }),
        "self" => open_address(transport, bytes).map(drop),
        "rc" | "tcp" => NETWORK.routes(transport, bytes).map(|(_, to)| assert!((1..=8).contains(&to.len()))),
        _ => PLACE.routes(transport, bytes).map(|(_, to)| assert!((1..=3).contains(&to.len()))),
    };
    assert!(matches!(outcome, Ok(()) | Err(Error::BadAddress(_) | Error::Unreachable(_))), "{outcome:?}");
}
