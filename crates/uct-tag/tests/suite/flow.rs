//! Credit and back-pressure.

use uct::{Error, Posted};
use uct_conformance::repeats;
use uct_tag::{Event, Filter};

use crate::lab::{Lab, Side, assert_holds, sink, source};

pub(crate) fn unexpected_messages_are_bounded_and_hold_up_no_control_message(lab: &Lab<'_>) {
    // An eager message of 4 bytes costs 100.
    const EAGER: u64 = 10;
    const HEADERS: u64 = 20;
    lab.pair(
        &[("UCT_TAG_EAGER_CREDIT", "1000"), ("UCT_TAG_MAX_HEADERS", "20")],
        |side, ep, other| {
            for number in 0..EAGER + HEADERS {
                let is_eager = matches!(side.post(ep, 0, source(number, 4), number), Posted::Done(_));
                assert_eq!(is_eager, number < EAGER, "message {number}");
            }
            side.glance();
            assert_eq!(side.send(ep, 0, source(0, 4), 0).unwrap_err().error, Error::WouldBlock);
            // Clearing and acknowledging this one takes control messages in the direction that is full.
            assert_holds(side.recv_whole(Filter::ANY, sink(1 << 20)), 9, 1 << 20);
            assert!(!side.seen.iter().any(|event| matches!(event, Event::Sent(_))));
            other.signal();
            side.take(|event| matches!(event, Event::Writable(_)));
            side.send_whole(ep, 0, source(EAGER + HEADERS, 4));
            (EAGER..EAGER + HEADERS).for_each(|number| side.sent(number).result.unwrap());
        },
        |side, ep, other| {
            side.send_whole(ep, 0, source(9, 1 << 20));
            side.hear(other);
            (0..=EAGER + HEADERS)
                .for_each(|number| assert_holds(side.recv_whole(Filter::ANY, sink(4)), number, 4));
        },
    );
}

pub(crate) fn both_sides_can_flood(lab: &Lab<'_>) {
    let len = |number: u64| [8, 3000, 0, 20_000, 100, 8, 8, 300_000][number as usize % 8];
    let flood = |side: &mut Side, ep, _: &_| {
        let (count, mut pending) = (repeats(1000), Vec::new());
        for number in 0..count {
            if let Posted::Pending = side.post(ep, number, source(number, len(number)), number + 1) {
                pending.push(number + 1);
            }
        }
        for number in 0..count {
            assert_holds(side.recv_whole(Filter::ANY, sink(len(number))), number, len(number));
        }
        pending.into_iter().for_each(|token| side.sent(token).result.unwrap());
    };
    lab.pair(&[], flood, flood);
}

pub(crate) fn a_receive_ends_only_when_its_answer_has_left(lab: &Lab<'_>) {
    lab.pair(
        &[("UCT_TAG_EAGER_CREDIT", "1G")],
        |side, ep, other| {
            assert!(matches!(side.send_sync(ep, 1, sink(0), 1), Ok(Posted::Pending)));
            other.recv();
            side.sent(1).result.unwrap();
        },
        |side, ep, other| {
            side.await_probe(Filter::ANY);
            for len in [8000, 100, 0] {
                while side.send(ep, 9, sink(len), 0).is_ok() {}
            }
            let _ = side.recv(Filter::ANY, sink(0), 1).unwrap();
            side.glance();
            assert!(!side.seen.iter().any(|event| matches!(event, Event::Received(_))));
            other.signal();
            side.received(1).result.unwrap();
            side.close(ep).unwrap();
        },
    );
}
