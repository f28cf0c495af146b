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
/// Where the key starts in the step of an offer or a clearance.
const KEY_AT: usize = 2 + 24;

/// Small limits, so that short inputs reach them.
static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    uct_fuzz::settings(&[
        ("UCT_ALLOC_METHODS", "heap"),
        ("UCT_TAG_EAGER_MAX", "16"),
        ("UCT_TAG_EAGER_CREDIT", "400"),
        ("UCT_TAG_MAX_HEADERS", "4"),
        ("UCT_TAG_RMA_FROM", "200"),
    ])
});

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow(seeds()), |input: &[u8]| drop(play(input)));

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let hello = play(&[]);
    [4, 90, 250].into_iter().flat_map(move |len| {
        let calls = [SEND, RECEIVE].map(|kind| [hello.clone(), step(kind, &[1, len])].concat());
        scripted::converse([&calls[0], &calls[1]], |input| {
            steps(&play(input)).skip(1).flat_map(|(kind, body)| step(kind, body)).collect()
        })
    })
}

fn play(input: &[u8]) -> Vec<u8> {
    let (iface, peer) = Scripted::open(&SETTINGS);
    let domain = iface.domain().clone();
    let mut tagged = Tagged::new(iface, &SETTINGS);
    let ep = tagged.connect(&[]).unwrap();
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
            // No mutation gets past a key's checksum, so a good key takes the place of one that starts well.
            kind @ ..FIRST_CALL => match body.split_at_checked(KEY_AT) {
                Some((head, [b'U', b'C', b'T', b'K', ..])) => {
                    peer.act(kind, &[head, &scripted::key(1)].concat());
                }
                _ => peer.act(kind, body),
            },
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
