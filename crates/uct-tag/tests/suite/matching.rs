//! Probe, cancel and synchronous sends.

use uct::Posted;
use uct_tag::{Filter, Receipt};

use crate::lab::{Lab, assert_holds, sink, source};

pub(crate) fn a_probe_sees_what_a_receive_would_get(lab: &Lab<'_>) {
    const SENT: [(u64, usize); 3] = [(0x10, 5), (0x21, 500_000), (0x22, 0)];
    lab.pair(
        &[],
        |side, ep, _| SENT.into_iter().for_each(|(tag, len)| _ = side.post(ep, tag, source(tag, len), tag)),
        |side, ep, _| {
            side.await_probe(Filter::tag(0x22));
            assert_eq!(side.probe(Filter::tag(0x23)), None);
            let twenties = Filter::masked(0x2f, 0xf0).from(ep);
            for (filter, (tag, len)) in [(twenties, SENT[1]), (Filter::ANY, SENT[0]), (twenties, SENT[2])] {
                let seen = side.probe(filter).unwrap();
                assert_eq!((seen.from, seen.tag, seen.len), (ep, tag, len));
                assert_holds(side.recv_whole(filter, sink(len)), tag, len);
            }
            assert_eq!(side.probe(Filter::ANY), None);
        },
    );
}

pub(crate) fn a_receive_can_be_cancelled_until_it_has_its_message(lab: &Lab<'_>) {
    lab.pair(
        &[],
        |side, ep, other| {
            side.barrier(other);
            side.send_whole(ep, 1, source(1, 100_000));
        },
        |side, _, other| {
            let [first, second] = [1, 2].map(|token| match side.recv(Filter::tag(1), sink(100_000), token) {
                Ok(Receipt::Posted(ticket)) => ticket,
                other => panic!("{other:?}"),
            });
            assert_eq!(side.cancel(first).unwrap().into_buffer().unwrap().len(), 100_000);
            assert!(side.cancel(first).is_none());
            side.barrier(other);
            assert_holds(side.received(2), 1, 100_000);
            assert!(side.cancel(second).is_none() && side.seen.is_empty());
        },
    );
}

pub(crate) fn a_synchronous_send_ends_only_after_its_receive(lab: &Lab<'_>) {
    const LENGTHS: [usize; 3] = [0, 8, 400_000];
    lab.pair(
        &[],
        |side, ep, other| {
            for len in LENGTHS {
                assert!(matches!(side.send_sync(ep, 0, source(0, len), 1), Ok(Posted::Pending)));
                side.hear(other);
                side.glance();
                assert!(side.seen.is_empty(), "{:?}", side.seen);
                other.signal();
                side.sent(1).result.unwrap();
            }
        },
        |side, _, other| {
            for len in LENGTHS {
                side.await_probe(Filter::ANY);
                side.barrier(other);
                assert_holds(side.recv_whole(Filter::ANY, sink(len)), 0, len);
            }
        },
    );
}
