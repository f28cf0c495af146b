//! A plain `posix` iface plays a worker. The user hears of an endpoint only between its start and its one end.

#[path = "../../../src/worker/hello.rs"]
#[allow(dead_code)]
mod hello;

use std::collections::HashSet;
use std::sync::LazyLock;

use hello::{HELLO, Hello};
use uct::{Ep, Error, Event, Iface, Posix, Settings, Transport, Tx, Worker};
use uct_core::transport::{open_address, seal_address};
use uct_fuzz::input::{step, steps};

/// Kinds of step. Any other is the id of a message.
const DIAL_WORKER: u8 = 255;
const DIAL_ROGUE_AS_JUDGE: u8 = 254;
const DIAL_ROGUE: u8 = 253;
const HANG_UP: u8 = 252;

static SETTINGS: LazyLock<Settings> =
    LazyLock::new(|| uct_fuzz::settings(&[("UCT_TLS", "posix"), ("UCT_MAX_ENDPOINTS", "2")]));

/// Each way to meet, with the verdict that a real worker gives.
pub fn seeds() -> Vec<Vec<u8>> {
    let hello = |id: u64| step(HELLO, &Hello { id, is_full: false }.encode());
    let said = converse(&[step(DIAL_WORKER, &[]), hello(u64::MAX)].concat());
    let verdict: Vec<_> = steps(&said).skip(1).flat_map(|(id, body)| step(id, body)).collect();
    let openings =
        [(DIAL_WORKER, 0), (DIAL_WORKER, u64::MAX), (DIAL_ROGUE_AS_JUDGE, 0), (DIAL_ROGUE, u64::MAX)];
    openings.map(|(dial, id)| [step(dial, &[]), hello(id), verdict.clone(), step(9, b"user")].concat()).into()
}

pub fn play(input: &[u8]) {
    converse(input);
}

/// Returns the worker's messages, as steps.
fn converse(input: &[u8]) -> Vec<u8> {
    let mut worker = Worker::open(Some("memory"), &SETTINGS).unwrap();
    let mut rogue = Posix::open(None, &SETTINGS).unwrap();
    // The worker's address is its id, these fields, and the length and bytes of its one transport's address.
    let body = open_address("auto", worker.address()).unwrap().rest().to_vec();
    let (fields, door) = (&body[8..18], &body[20..]);
    let (mut wire, mut said, mut known) = (None::<Ep>, Vec::new(), HashSet::new());

    for (kind, bytes) in steps(input).take(16) {
        match (kind, wire) {
            (DIAL_WORKER, _) => _ = rogue.connect(door),
            (DIAL_ROGUE_AS_JUDGE | DIAL_ROGUE, _) => {
                let id = [if kind == DIAL_ROGUE { 0xff } else { 0 }; 8];
                let len = (rogue.address().len() as u16).to_le_bytes();
                let address = seal_address("auto", &[&id, fields, &len, rogue.address()].concat());
                known.extend(worker.connect(&address));
            }
            (HANG_UP, Some(wire)) => _ = rogue.close(wire),
            (id, Some(wire)) => {
                let sent = rogue.am_short(wire, id, bytes);
                assert!(!matches!(sent, Err(Error::Protocol(_))), "the worker has broken its ring");
            }
            _ => {}
        }
        for _ in 0..if kind >= HANG_UP { 6 } else { 2 } {
            // After `arm`, progress looks at the sockets at once.
            _ = (worker.arm(), rogue.arm());
            worker.progress(|_, event| match event {
                Event::Connected(ep) => _ = known.insert(ep),
                Event::Message(message) => assert!(known.contains(&message.ep)),
                Event::Closed(ep) | Event::Failed(ep, _) => assert!(known.remove(&ep)),
                _ => {}
            });
            rogue.progress(|_, event| match event {
                Event::Connected(ep) => wire = Some(ep),
                Event::Message(message) => said.extend(step(message.id, &message.payload.to_vec())),
                _ => {}
            });
        }
    }
    said
}
