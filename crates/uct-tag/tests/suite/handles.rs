//! Handles on posted operations, and the scopes that lend them slices.

use std::time::Duration;

use uct::{Error, IfaceExt, Region, Rights, Tx};
use uct_conformance::pattern;
use uct_tag::{Event, Filter};

use crate::lab::{Lab, Side, sink, source};

const LONG: usize = 1 << 20;
const MOMENT: Duration = Duration::from_millis(30);

pub(crate) fn handles_are_tested_and_awaited_in_any_order(lab: &Lab<'_>) {
    lab.pair(
        &[],
        |side, ep, other| {
            for tag in [2, 0, 1] {
                side.hear(other);
                side.send_blocking(ep, tag, &pattern(tag, LONG)).unwrap();
            }
        },
        |side, _, other| {
            let requests = [0, 1, 2, 3].map(|tag| side.post_recv(Filter::tag(tag), sink(LONG)).unwrap());
            let tickets = requests.each_ref().map(|request| request.ticket());
            assert_eq!(side.wait_any(&tickets, Some(MOMENT)), None);
            other.signal();
            assert_eq!(side.wait_any(&tickets, None), Some(2));
            assert_eq!(
                requests.each_ref().map(|request| request.test(&mut **side)),
                [false, false, true, false]
            );
            (0..2).for_each(|_| other.signal());
            assert!(side.wait_all(&tickets[..3], None) && !side.wait_all(&tickets, Some(MOMENT)));

            let [first, second, third, unmatched] = requests;
            let unmatched = unmatched.wait_timeout(&mut **side, MOMENT).unwrap_err();
            assert_eq!(unmatched.cancel(&mut **side).unwrap().into_buffer().unwrap().len(), LONG);
            for (tag, request) in (0..).zip([first, second, third]) {
                let done = request.cancel(&mut **side).unwrap_err().wait(&mut **side);
                assert_eq!(done.result.unwrap().tag, tag);
                assert!(done.memory.into_buffer().unwrap()[..] == pattern(tag, LONG));
            }
        },
    );
}

pub(crate) fn a_send_that_is_cancelled_does_not_arrive(lab: &Lab<'_>) {
    lab.pair(
        &[],
        |side, ep, other| {
            let request = side.post_send(ep, 1, source(1, LONG)).unwrap();
            side.hear(other);
            if let Err(request) = request.cancel(&mut **side) {
                assert_eq!(request.wait(&mut **side).result, Err(Error::Cancelled));
            }
            side.send_blocking(ep, 2, b"instead").unwrap();
        },
        |side, _, other| {
            side.await_probe(Filter::tag(1));
            other.signal();
            side.await_probe(Filter::tag(2));
            assert_eq!(side.recv_vec(Filter::ANY).unwrap().1, b"instead");
        },
    );
}

pub(crate) fn slices_come_back_and_are_posted_again(lab: &Lab<'_>) {
    let exchange = |side: &mut Side, ep, _: &_| {
        for len in [8, 20_000, LONG] {
            let (mut source, mut sink) = (vec![0_u8; len], vec![0_u8; len]);
            let rounds = side.scope(|tagged, scope| {
                let (mut source, mut sink) = (&mut source[..], &mut sink[..]);
                for round in 0..20 {
                    source.copy_from_slice(&pattern(round, len));
                    let receive = scope.post_recv(tagged, Filter::tag(round), sink)?;
                    source = scope.post_send_mut(tagged, ep, round, source)?.wait(tagged).memory;
                    sink = receive.wait(tagged).memory;
                    assert!(sink == source, "round {round} of {len} bytes");
                }
                Ok::<_, Error>(())
            });
            rounds.unwrap();
        }
    };
    lab.pair(&[], exchange, exchange);
}

pub(crate) fn a_scope_reports_a_failure_unless_its_body_has_seen_it(lab: &Lab<'_>) {
    lab.pair(
        &[],
        |side, ep, _| side.send_blocking(ep, 0, b"too long").unwrap(),
        |side, _, _| {
            let (mut bytes, too_large) = ([0_u8; 4], Error::TooLarge { size: 8, limit: 4 });
            let unseen =
                side.scope(|tagged, scope| scope.post_recv(tagged, Filter::ANY, &mut bytes).map(drop));
            let seen = side.scope(|tagged, scope| {
                scope.post_recv(tagged, Filter::ANY, &mut bytes).map(|request| request.wait(tagged).result)
            });
            assert_eq!((unseen, seen), (Err(too_large), Ok(Err(too_large))));
        },
    );
}

pub(crate) fn a_scope_reports_a_transfer_whose_peer_died(lab: &Lab<'_>) {
    let owner = lab.t.role(|parent| {
        lab.open(&[]).play(parent, |side, _, _| {
            let region = Region::new(vec![1; LONG], Rights::Read);
            parent.send(&region.key());
            side.hear(parent);
        });
    });
    let (mut side, mut owner, mut bytes) = (lab.open(&[]), owner.spawn(), vec![0; LONG]);
    let (ep, key) = (side.meet(&owner), side.hear(&owner));
    let rkey = side.import_blocking(ep, &key, |_, _| {}).unwrap();
    owner.kill();
    let (for_get, for_receive) = bytes.split_at_mut(LONG / 2);
    let mut receive = Ok::<(), Error>(());
    let get = IfaceExt::scope(
        &mut *side,
        |tagged, scope| {
            _ = tagged.get_zcopy(rkey, 0, scope.sink(for_get).into(), 0)?;
            receive = tagged.scope(|tagged, scope| {
                Ok(_ = tagged.recv(Filter::ANY.from(ep), scope.sink(for_receive), 0)?)
            });
            Ok::<_, Error>(())
        },
        |_, _| {},
    );
    assert!(get.is_err() && receive.is_err(), "{get:?}, {receive:?}");
}

pub(crate) fn two_that_leave_their_scopes_with_an_error_do_not_wait_for_each_other(lab: &Lab<'_>) {
    let fail = |side: &mut Side, ep, _: &_| {
        for len in [32 << 10, LONG] {
            let bytes = vec![0_u8; len];
            let outcome = side.scope(|tagged, scope| {
                _ = scope.post_send(tagged, ep, 0, &bytes)?;
                _ = tagged.send(ep, 0, scope.source(&bytes), 0)?;
                Err::<(), _>(Error::Denied)
            });
            assert_eq!(outcome, Err(Error::Denied));
        }
    };
    lab.pair(&[], fail, fail);
}

pub(crate) fn posted_sends_queue_in_order_up_to_their_limit(lab: &Lab<'_>) {
    const QUEUED: usize = 3000;
    lab.pair(
        &[("UCT_TAG_MAX_QUEUED", "3000")],
        |side, ep, other| {
            let post =
                |number| side.post_send(ep, number, source(number, 2000)).map_err(|refused| refused.error);
            let requests: Vec<_> = (0..100_000).map(post).map_while(Result::ok).collect();
            assert!((QUEUED..100_000).contains(&requests.len()));
            other.send_number(requests.len() as u64);
            side.take(|event| matches!(event, Event::Writable(_)));
            requests.into_iter().for_each(|request| request.wait(&mut **side).result.unwrap());
        },
        |side, _, other| {
            for number in 0..other.recv_number() {
                let (envelope, bytes) = side.recv_vec(Filter::ANY).unwrap();
                assert!(envelope.tag == number && bytes == pattern(number, 2000));
            }
        },
    );
}

pub(crate) fn a_claimed_message_goes_to_no_other_receive(lab: &Lab<'_>) {
    lab.pair(
        &[("UCT_TAG_MAX_ALLOC", "100k")],
        |side, ep, _| {
            let requests = [LONG, 8].map(|len| side.post_send(ep, 1, source(1, len)).unwrap());
            requests.into_iter().for_each(|request| request.wait(&mut **side).result.unwrap());
        },
        |side, _, _| {
            assert!(side.recv_vec(Filter::ANY).unwrap_err().to_string().contains("UCT_TAG_MAX_ALLOC"));
            let claim = side.claim(Filter::ANY).unwrap();
            assert_eq!(side.recv_vec(Filter::ANY).unwrap().1, pattern(1, 8));
            let mut bytes = vec![0; claim.envelope.len];
            side.recv_blocking(Filter::claimed(claim), &mut bytes).unwrap();
            assert!(bytes == pattern(1, LONG));
            assert_eq!(side.recv_blocking(Filter::claimed(claim), &mut bytes), Err(Error::Cancelled));
        },
    );
}
