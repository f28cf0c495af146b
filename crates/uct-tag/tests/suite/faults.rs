//! Peers that end, and mechanisms that fail.

use std::time::Duration;

use uct::{Error, Posted};
use uct_conformance::{pattern, repeats};
use uct_tag::{Event, Filter, Receipt};

use crate::lab::{Lab, Side, assert_holds, sink, source};

const LONG: usize = 1 << 20;

pub(crate) fn a_death_fails_exactly_the_operations_of_that_peer(lab: &Lab<'_>) {
    let doomed = lab.t.role(|parent| {
        lab.open(&[]).play(parent, |side, ep, _| {
            side.send_whole(ep, 1, source(1, 8));
            let _ = [2, 3].map(|tag| side.post(ep, tag, source(tag, LONG), tag));
            side.hear(parent);
        });
    });
    let survivor = lab.t.role(|parent| {
        lab.open(&[]).play(parent, |side, ep, _| {
            side.hear(parent);
            assert_holds(side.recv_whole(Filter::ANY, sink(LONG)), 5, LONG);
            [6, 7].into_iter().for_each(|tag| _ = side.send_whole(ep, tag, source(tag, LONG)));
        });
    });
    let (mut side, mut doomed, survivor) = (lab.open(&[]), doomed.spawn(), survivor.spawn());
    let (dead, alive) = (side.meet(&doomed), side.meet(&survivor));
    side.await_probe(Filter::tag(3));
    doomed.stop();
    for (filter, token) in [
        (Filter::tag(2), 1),
        (Filter::tag(6).from(dead), 2),
        (Filter::tag(6), 3),
        (Filter::tag(7).from(alive), 4),
    ] {
        assert!(!matches!(side.recv(filter, sink(LONG), token).unwrap(), Receipt::Done(_)));
    }
    let _ = [(dead, 5), (alive, 6)].map(|(ep, token)| side.post(ep, 0, source(5, LONG), token));
    doomed.kill();

    let why = side.ended(dead).unwrap_err();
    assert_eq!(side.sent(5).result, Err(why));
    for token in [1, 2] {
        let received = side.received(token);
        // A device or the kernel may have fetched the message while its sender was stopped.
        if token == 1 && received.result.is_ok() {
            assert_holds(received, 2, LONG);
            continue;
        }
        assert!(received.result.is_err() && received.local.into_buffer().unwrap().len() == LONG);
    }
    assert_holds(side.recv_whole(Filter::tag(1).from(dead), sink(8)), 1, 8);
    assert_eq!(side.recv_whole(Filter::ANY.from(dead), sink(LONG)).result, Err(Error::StaleEp));
    assert_eq!(side.recv(Filter::ANY.from(dead), sink(8), 0).unwrap_err().error, Error::StaleEp);
    assert_eq!(side.send_blocking(dead, 0, &[]), Err(Error::StaleEp));

    survivor.signal();
    side.sent(6).result.unwrap();
    assert_holds(side.received(3), 6, LONG);
    assert_holds(side.received(4), 7, LONG);
    side.barrier(&survivor);
}

pub(crate) fn senders_that_are_killed_at_random_leave_a_prefix(lab: &Lab<'_>) {
    let len = |number: u64| [8, 400_000, 30_000][number as usize % 3];
    let sender = lab.t.role(|parent| {
        lab.open(&[]).play(parent, |side, ep, _| {
            (0..1000).for_each(|number| _ = side.post(ep, number, source(number, len(number)), 0));
        });
    });
    let mut side = lab.open(&[]);
    for round in 0..repeats(30) {
        let mut peer = sender.spawn();
        let ep = side.meet(&peer);
        for number in 0.. {
            let mut bytes = vec![0; len(number)];
            let outcome = side.scope(|tagged, scope| {
                let receipt = tagged.recv(Filter::ANY.from(ep), scope.sink(&mut bytes), 0)?;
                if number == round % 7 {
                    (0..round / 7).for_each(|_| _ = tagged.progress());
                    peer.kill();
                }
                let mut done = if let Receipt::Done(received) = receipt { Some(received) } else { None };
                while done.is_none() {
                    done = if let Some(Event::Received(received)) = tagged.poll() {
                        Some(received)
                    } else {
                        None
                    };
                }
                done.unwrap().result
            });
            let Ok(envelope) = outcome else {
                assert!(number >= round % 7, "{outcome:?}");
                break;
            };
            assert!(envelope.tag == number && bytes == pattern(number, len(number)), "round {round}");
        }
    }
}

pub(crate) fn what_was_sent_before_a_close_can_be_received_after_it(lab: &Lab<'_>) {
    lab.pair(
        &[],
        |side, ep, _| {
            (0..3).for_each(|number| _ = side.send_whole(ep, 0, source(number, 50)));
            assert!(matches!(side.post(ep, 0, source(3, LONG), 1), Posted::Pending));
            side.close(ep).unwrap();
            assert_eq!((side.sent(1).result, side.ended(ep)), (Err(Error::Closed), Ok(())));
        },
        |side, ep, _| {
            side.ended(ep).unwrap();
            (0..2)
                .for_each(|number| assert_holds(side.recv_whole(Filter::ANY.from(ep), sink(50)), number, 50));
            side.discard(ep);
            assert_eq!(side.probe(Filter::ANY), None);
        },
    );
}

pub(crate) fn sends_that_finished_reach_a_late_receiver_after_their_process_has_returned(lab: &Lab<'_>) {
    const COUNT: u64 = 300;
    let sender = lab.t.role(|parent| {
        let mut side = lab.open(&[]);
        let ep = side.meet(parent);
        (0..COUNT).for_each(|number| side.send_blocking(ep, number, &pattern(number, 1000)).unwrap());
    });
    let (mut side, sender) = (lab.open(&[]), sender.spawn());
    let ep = side.meet(&sender);
    std::thread::sleep(Duration::from_millis(1500));
    let _ = side.send_blocking(ep, 0, b"a reply");
    (0..COUNT)
        .for_each(|number| assert_holds(side.recv_whole(Filter::ANY.from(ep), sink(1000)), number, 1000));
    sender.join();
}

fn exchange(side: &mut Side, ep: uct::Ep) {
    for number in 1..4 {
        let _ = side.recv(Filter::tag(number), sink(4 * LONG), number).unwrap();
        side.send_whole(ep, number, source(number, 4 * LONG));
        assert_holds(side.received(number), number, 4 * LONG);
    }
}

pub(crate) fn messages_arrive_after_cross_memory_attach_is_denied(lab: &Lab<'_>) {
    let denied = |side: &mut Side, ep, _: &_| {
        exchange(side, ep);
        [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev]
            .into_iter()
            .for_each(uct_conformance::deny_call);
        exchange(side, ep);
    };
    lab.pair(&[], denied, denied);
}

pub(crate) fn messages_arrive_when_memory_cannot_be_pinned(lab: &Lab<'_>) {
    let both = |side: &mut Side, ep, _: &_| exchange(side, ep);
    lab.pair(&[("UCT_RCACHE_MAX_BYTES", "3M")], both, both);
}
