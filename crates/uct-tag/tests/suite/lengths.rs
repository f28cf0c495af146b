//! Every length, on either side of each change of protocol.

use uct::{Error, Iface, Posted};
use uct_conformance::pattern;
use uct_tag::{Filter, Receipt};

use crate::lab::{Lab, assert_holds, sink, source};

fn lengths() -> impl Iterator<Item = usize> {
    let edges = [1, 32, 8 << 10, 16 << 10, 32 << 10, 128 << 10, 256 << 10];
    edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]).chain([(3 << 20) + 5])
}

pub(crate) fn slices_of_every_length_arrive(lab: &Lab<'_>) {
    lab.pair(
        &[],
        |side, ep, _| {
            for len in lengths() {
                side.send_blocking(ep, 1, &pattern(len as u64, len)).unwrap();
                side.send_sync_blocking(ep, 2, &pattern(!len as u64, len)).unwrap();
            }
        },
        |side, ep, _| {
            for len in lengths() {
                for (tag, seed) in [(1, len as u64), (2, !len as u64)] {
                    let mut sink = vec![7; len + 3];
                    let envelope = side.recv_blocking(Filter::ANY, &mut sink).unwrap();
                    assert_eq!((envelope.from, envelope.tag, envelope.len), (ep, tag, len));
                    assert!(sink == [pattern(seed, len), vec![7; 3]].concat(), "wrong bytes at length {len}");
                }
            }
        },
    );
}

pub(crate) fn an_iface_can_send_to_itself(lab: &Lab<'_>) {
    let mut side = lab.open(&[]);
    let address = side.iface().address().to_vec();
    let ep = side.dial(&address);
    for len in lengths() {
        assert!(matches!(side.recv(Filter::tag(1), sink(len), 1).unwrap(), Receipt::Posted(_)));
        side.send_whole(ep, 1, source(1, len));
        assert_holds(side.received(1), 1, len);

        let posted = side.post(ep, 2, source(2, len), 2);
        assert_eq!(side.await_probe(Filter::ANY).len, len);
        assert_holds(side.recv_whole(Filter::tag(2), sink(len)), 2, len);
        if let Posted::Pending = posted {
            side.sent(2).result.unwrap();
        }
    }
}

pub(crate) fn a_message_that_is_too_long_stays_unless_it_may_be_truncated(lab: &Lab<'_>) {
    let cuts = || {
        [8, 20_000, 1 << 20].into_iter().flat_map(|len| [0, 1, 2, len / 2, len - 1].map(|room| (len, room)))
    };
    lab.pair(
        &[],
        |side, ep, _| {
            cuts().for_each(|(len, _)| side.send_blocking(ep, 0, &pattern(3, len)).unwrap());
            side.send_blocking(ep, 0, b"next").unwrap();
        },
        |side, _, _| {
            for (len, room) in cuts() {
                let mut memory = vec![7; room + 64];
                let result = side.recv_blocking(Filter::ANY, &mut memory[..room]);
                assert_eq!(result, Err(Error::TooLarge { size: len, limit: room }));
                let envelope = side.recv_blocking(Filter::ANY.truncating(), &mut memory[..room]).unwrap();
                assert_eq!(envelope.len, len);
                assert!(memory == [&pattern(3, len)[..room], &[7; 64]].concat(), "{len} bytes into {room}");
            }
            assert_eq!(side.recv_blocking(Filter::ANY, &mut [0; 8]).unwrap().len, 4);
        },
    );
}

pub(crate) fn a_message_can_be_longer_than_four_gib(lab: &Lab<'_>) {
    const LEN: usize = (4 << 30) + 4099;
    // Only these bytes are written, so the rest of the source takes no memory.
    let marks = || (0..LEN).step_by(99_999_989).chain([LEN - 1]).zip(1_u8..);
    if !lab.t.is_peer() && available_memory() < 3 * LEN {
        lab.t.skip("it needs 12 GiB of free memory");
    }
    lab.pair(
        &[],
        |side, ep, _| {
            let mut source = vec![0; LEN];
            marks().for_each(|(at, mark)| source[at] = mark);
            side.send_blocking(ep, 0, &source).unwrap();
        },
        |side, _, _| {
            let mut sink = vec![0; LEN];
            assert_eq!(side.recv_blocking(Filter::ANY, &mut sink).unwrap().len, LEN);
            marks().for_each(|(at, mark)| assert_eq!(std::mem::take(&mut sink[at]), mark, "at {at}"));
            assert!(sink.chunks(4096).all(|page| *page == [0; 4096][..page.len()]));
        },
    );
}

fn available_memory() -> usize {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}
