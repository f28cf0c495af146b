//! Peers that stop, or compute, or send much.

use std::time::Duration;

use uct::{Error, Features, IfaceExt, Region, Rights, Tx};
use uct_conformance::{pattern, scaled};
use uct_tag::Filter;

use crate::lab::{Lab, sink, source};

const MOMENT: Duration = Duration::from_millis(50);
const LONG: usize = 4 << 20;

pub(crate) fn a_client_that_stops_holds_up_no_other(lab: &Lab<'_>) {
    const LEN: usize = 100_000;
    let stopper = lab.t.role(|parent| {
        lab.open(&[]).play(parent, |side, ep, _| {
            let requests = [LEN, 8].map(|len| side.post_send(ep, 99, source(99, len)).unwrap());
            parent.signal();
            parent.recv();
            requests.into_iter().for_each(|request| request.wait(&mut **side).result.unwrap());
        });
    });
    let healthy = lab.t.role(|parent| {
        lab.open(&[]).play(parent, |side, ep, _| {
            side.hear(parent);
            (0..10).for_each(|tag| side.send_blocking(ep, tag, &pattern(tag, LEN)).unwrap());
        });
    });
    let (mut side, stopper, healthy) = (lab.open(&[]), stopper.spawn(), healthy.spawn());
    let _eps = [&stopper, &healthy].map(|peer| side.meet(peer));
    side.hear(&stopper);
    side.await_probe(Filter::tag(99));
    stopper.stop();
    healthy.signal();
    let (mut bytes, mut served, mut timeouts) = (vec![0; LEN], Vec::new(), 0);
    while served.len() < 12 {
        if served.iter().filter(|&&(tag, _)| tag != 99).count() == 10 && timeouts >= 0 {
            stopper.resume();
            timeouts = i32::MIN;
            stopper.signal();
        }
        match side.recv_timeout(Filter::ANY, &mut bytes, scaled(MOMENT)) {
            Ok(envelope) => {
                assert!(bytes[..envelope.len] == pattern(envelope.tag, envelope.len));
                served.push((envelope.tag, envelope.len));
            }
            Err(error) => {
                timeouts += 1;
                assert!(error == Error::TimedOut && timeouts < 100, "{error} after {served:?}");
            }
        }
    }
    if timeouts >= 0 {
        stopper.resume();
        stopper.signal();
    }
    served.retain(|&(tag, _)| tag == 99);
    assert_eq!(served, [(99, LEN), (99, 8)]);
    [&stopper, &healthy].into_iter().for_each(|peer| side.barrier(peer));
}

pub(crate) fn deadlines_hold_while_the_peer_is_stopped(lab: &Lab<'_>) {
    let peer = lab.t.role(|parent| {
        lab.open(&[])
            .play(parent, |side, _, _| assert_eq!(side.recv_vec(Filter::ANY).unwrap().1, b"in time"));
    });
    let (mut side, peer) = (lab.open(&[]), peer.spawn());
    let ep = side.meet(&peer);
    peer.stop();
    assert_eq!(side.send_timeout(ep, 0, &vec![0; LONG], MOMENT), Err(Error::TimedOut));
    assert_eq!(side.recv_timeout(Filter::ANY, &mut [], MOMENT), Err(Error::TimedOut));
    side.send_blocking(ep, 0, b"in time").unwrap();
    peer.resume();
    side.barrier(&peer);
    peer.join();
}

/// For transports that have cross-memory attach.
pub(crate) fn bytes_arrive_while_their_owner_computes(lab: &Lab<'_>) {
    const LENS: [usize; 3] = [20_000, 300_000, LONG];
    if lab.open(&[]).iface().transports().all(|it| it.transport != "cma") {
        lab.t.skip("the kernel allows no cross-memory attach");
    }
    lab.pair(
        &[],
        |side, ep, other| {
            let region = Region::new(pattern(1, LONG), Rights::Read);
            other.send(&region.key());
            side.hear(other);
            let post = |(tag, len)| side.post_send(ep, tag, source(tag, len)).unwrap();
            let requests: Vec<_> = (0..30).zip(LENS.into_iter().cycle()).map(post).collect();
            other.recv();
            requests.into_iter().for_each(|request| request.wait(&mut **side).result.unwrap());
        },
        |side, ep, other| {
            assert!(side.attributes_of(ep).features.contains(Features::ONE_SIDED_RMA));
            let (key, mut bytes) = (side.hear(other), vec![0; LONG]);
            let rkey = side.import_blocking(ep, &key, |_, _| {}).unwrap();
            other.signal();
            for (tag, len) in (0..30).zip(LENS.into_iter().cycle()) {
                assert!(side.recv_vec(Filter::ANY).unwrap().1 == pattern(tag, len));
            }
            side.get_blocking(rkey, 0, &mut bytes, |_, _| {}).unwrap();
            assert!(bytes == pattern(1, LONG));
            other.signal();
        },
    );
}

pub(crate) fn a_short_message_passes_a_long_one_of_another_tag(lab: &Lab<'_>) {
    const HUGE: usize = 256 << 20;
    lab.pair(
        &[],
        |side, ep, _| {
            let long = side.post_send(ep, 1, sink(HUGE)).unwrap();
            side.recv_blocking(Filter::ANY, &mut []).unwrap();
            side.send_blocking(ep, 2, b"short").unwrap();
            side.send_blocking(ep, 3, &pattern(3, 100_000)).unwrap();
            long.wait(&mut **side).result.unwrap();
        },
        |side, ep, _| {
            side.await_probe(Filter::tag(1));
            let long = side.post_recv(Filter::tag(1), sink(HUGE)).unwrap();
            side.send_blocking(ep, 0, &[]).unwrap();
            [2, 3].into_iter().for_each(|tag| _ = side.recv_vec(Filter::tag(tag)).unwrap());
            assert!(!long.test(&mut **side), "the long message came first");
            long.wait(&mut **side).result.unwrap();
        },
    );
}

pub(crate) fn a_send_that_has_returned_needs_no_more_progress(lab: &Lab<'_>) {
    const LEN: usize = 32 << 20;
    lab.pair(
        &[],
        |side, ep, other| {
            for round in 0..6 {
                match round % 2 {
                    0 => side.send_blocking(ep, 0, &vec![0; LEN]).unwrap(),
                    _ => side.post_send(ep, 0, sink(LEN)).unwrap().wait(&mut **side).result.unwrap(),
                }
                other.recv();
            }
        },
        |side, _, other| {
            for _ in 0..6 {
                let receive = side.post_recv(Filter::ANY, sink(LEN)).unwrap();
                // A slow receiver keeps the sender's socket full.
                while !receive.test(&mut **side) {
                    std::thread::sleep(Duration::from_micros(200));
                }
                receive.wait(&mut **side).result.unwrap();
                other.signal();
            }
        },
    );
}
