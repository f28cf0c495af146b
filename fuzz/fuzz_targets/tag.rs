//! Whatever a peer says, each tagged send and receive ends exactly once, and so does the endpoint.
#![no_main]

use std::collections::HashSet;
use std::sync::LazyLock;

use uct::{Posted, Settings, Tx};
use uct_fuzz::input::{step, steps, take};
use uct_fuzz::scripted::{self, FIRST_CALL, Scripted};
use uct_tag::{Event, Filter, Receipt, Tagged};

const SEND: u8 = FIRST_CALL;
const SEND_SYNC: u8 = SEND + 1;
const RECEIVE: u8 = SEND + 2;
const CLOSE: u8 = SEND + 3;

/// Small limits, so that short inputs reach them.
static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    uct_fuzz::settings(&[
        ("UCT_ALLOC_METHODS", "heap"),
        ("UCT_TAG_EAGER_MAX", "16"),
        ("UCT_TAG_MAX_QUEUED", "4"),
    ])
});

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow(seeds()), |input: &[u8]| drop(play(input)));

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    [4, 90, 250].into_iter().flat_map(|len| {
        let calls = [SEND, RECEIVE].map(|kind| step(kind, &[1, len]));
        scripted::converse([&calls[0], &calls[1]], play)
    })
}

fn play(input: &[u8]) -> Vec<u8> {
    let (iface, ep, peer) = Scripted::open(&SETTINGS);
    let domain = iface.domain().clone();
    let mut tagged = Tagged::new(iface, &SETTINGS);
    let (mut open, mut ends) = (HashSet::new(), 0);
    let mut drain = |tagged: &mut Tagged<Scripted>, open: &mut HashSet<u64>| {
        // A call of `progress` can do something and raise no event.
        for _ in 0..4 {
            while let Some(event) = tagged.poll() {
                match event {
                    Event::Sent(sent) => assert!(open.remove(&sent.token)),
                    Event::Received(received) => assert!(open.remove(&received.token)),
                    Event::Closed(_) | Event::Failed(..) => ends += 1,
                    _ => {}
                }
            }
        }
    };
    drain(&mut tagged, &mut open);

    for (token, (kind, mut body)) in (0..).zip(steps(input)) {
        match kind % (CLOSE + 1) {
            kind @ ..FIRST_CALL => peer.act(kind, body),
            CLOSE => _ = tagged.close(ep),
            kind => {
                let [tag, half] = take(&mut body);
                let mut buffer = domain.buffer(512).unwrap();
                buffer.set_len(2 * usize::from(half)).unwrap();
                let filter = if tag == 0 { Filter::ANY } else { Filter::tag(tag.into()) }.from(ep);
                let is_pending = match kind {
                    SEND => matches!(tagged.send(ep, tag.into(), buffer, token), Ok(Posted::Pending)),
                    SEND_SYNC => tagged.send_sync(ep, tag.into(), buffer, token).is_ok(),
                    _ => matches!(
                        tagged.recv(filter, buffer, token),
                        Ok(Receipt::Matched | Receipt::Posted(_))
                    ),
                };
                open.extend(is_pending.then_some(token));
            }
        }
        drain(&mut tagged, &mut open);
    }

    let sent = peer.die();
    drain(&mut tagged, &mut open);
    assert_eq!((open.len(), ends), (0, 1));
    sent
}
