//! Credit and back-pressure.

use uct::Posted;
use uct_conformance::repeats;
use uct_tag::Filter;

use crate::lab::{Lab, Side, assert_holds, sink, source};

pub(crate) fn a_direction_without_credit_still_carries_answers(lab: &Lab<'_>) {
    const COUNT: u64 = 20_000;
    lab.pair(
        &[("UCT_TAG_BUDGET", "1M")],
        |side, ep, other| {
            let requests =
                Vec::from_iter((0..COUNT).map(|number| side.post_send(ep, 0, source(number, 4)).unwrap()));
            assert_holds(side.recv_whole(Filter::ANY, sink(1 << 20)), 9, 1 << 20);
            side.glance();
            assert!(
                !requests[requests.len() - 1].test(&mut **side),
                "the receiver has kept more than its budget"
            );
            other.signal();
            requests.into_iter().for_each(|request| request.wait(&mut **side).result.unwrap());
        },
        |side, ep, other| {
            side.glance();
            side.send_whole(ep, 0, source(9, 1 << 20));
            side.hear(other);
            (0..COUNT).for_each(|number| assert_holds(side.recv_whole(Filter::ANY, sink(4)), number, 4));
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
