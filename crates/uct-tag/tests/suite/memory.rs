//! The kinds of memory that messages come from and go to.

use std::panic::{AssertUnwindSafe, catch_unwind};

use uct::{Buffer, Error, Local, Posted, Rc, Region, Rights, Transport, Tx};
use uct_conformance::{CountingAllocator, pattern};
use uct_tag::Filter;

use crate::lab::{Lab, Side, assert_holds, sink, source};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Buffer,
    Private,
    Shared,
    List,
}

const KINDS: [Kind; 4] = [Kind::Buffer, Kind::Private, Kind::Shared, Kind::List];
const MARGIN: usize = 100;

/// Memory that holds `bytes`, and the region that it lies in between two margins.
fn make(side: &Side, kind: Kind, bytes: Vec<u8>) -> (Local, Option<Region>) {
    let len = bytes.len();
    let region = match kind {
        Kind::Buffer => return (Buffer::from(bytes).into(), None),
        Kind::Private => Region::new(vec![0; len + 2 * MARGIN], Rights::None),
        _ => side.iface().domain().region(len + 2 * MARGIN, Rights::ReadWrite).unwrap(),
    };
    region.write(MARGIN, &bytes).unwrap();
    let span = |from, to| region.span(MARGIN + from, to - from).unwrap();
    let local = match kind {
        Kind::List => vec![span(0, 3), span(3, 3), span(3, len / 2), span(len / 2, len)].into(),
        _ => span(0, len).into(),
    };
    (local, Some(region))
}

pub(crate) fn every_kind_of_source_reaches_every_kind_of_sink(lab: &Lab<'_>) {
    let pairs = || KINDS.into_iter().flat_map(|from| KINDS.map(|to| (from, to)));
    let cases =
        || [10, 40_000, 300_001].into_iter().flat_map(|len| pairs().map(move |pair| (len, pair))).zip(0..);
    lab.pair(
        &[],
        |side, ep, _| {
            for ((len, (kind, _)), seed) in cases() {
                let (source, _region) = make(side, kind, pattern(seed, len));
                side.send_whole(ep, seed, source);
            }
        },
        |side, _, _| {
            for (case @ (len, (_, kind)), seed) in cases() {
                let (sink, region) = make(side, kind, vec![0; len]);
                let received = side.recv_whole(Filter::tag(seed), sink);
                let Some(region) = region else {
                    assert_holds(received, seed, len);
                    continue;
                };
                let mut all = vec![1; region.len()];
                region.read(0, &mut all).unwrap();
                assert_eq!(received.result.unwrap().len, len);
                assert!(all == [vec![0; MARGIN], pattern(seed, len), vec![0; MARGIN]].concat(), "{case:?}");
            }
        },
    );
}

pub(crate) fn a_scope_that_panics_loses_no_message(lab: &Lab<'_>) {
    const LEN: usize = 1 << 20;
    lab.pair(
        &[],
        |side, ep, _| {
            let bytes = pattern(5, LEN);
            side.scope(|tagged, scope| {
                Ok::<_, Error>(tagged.send(ep, 1, scope.source(&bytes), 9).map(drop)?)
            })
            .unwrap();
            side.sent(9).result.unwrap();
            side.recv_blocking(Filter::ANY, &mut []).unwrap();
            side.send_blocking(ep, 2, b"late").unwrap();
        },
        |side, ep, _| {
            let (mut matched, mut unmatched) = (vec![0; LEN], [0; 4]);
            side.await_probe(Filter::tag(1));
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                side.scope::<(), Error>(|tagged, scope| {
                    let _ = tagged.recv(Filter::tag(1), scope.sink(&mut matched), 1).unwrap();
                    let _ = tagged.recv(Filter::tag(2), scope.sink(&mut unmatched), 2).unwrap();
                    std::panic::resume_unwind(Box::new(()))
                })
            }));
            assert!(outcome.is_err());
            // A receive that could not be stopped has finished, and any other has left its message.
            if side.received(1).result.is_err() {
                side.recv_blocking(Filter::tag(1), &mut matched).unwrap();
            }
            assert!(matched == pattern(5, LEN));
            assert_eq!(side.received(2).result, Err(Error::RegionGone));
            side.send_blocking(ep, 0, &[]).unwrap();
            assert_eq!(side.recv_whole(Filter::tag(2), sink(4)).result.unwrap().len, 4);
            assert_eq!(unmatched, [0; 4]);
        },
    );
}

pub(crate) fn a_scope_waits_for_both_halves_of_an_exchange(lab: &Lab<'_>) {
    let exchange = |side: &mut Side, ep, _: &_| {
        for len in [8, 1 << 20] {
            let (source, mut sink) = (pattern(1, len), vec![0; len]);
            let both = side.scope(|tagged, scope| {
                let _ = tagged.recv(Filter::ANY, scope.sink(&mut sink), 0)?;
                Ok::<_, Error>(tagged.send(ep, 0, scope.source(&source), 0).map(drop)?)
            });
            assert!(both.is_ok() && sink == source);
        }
    };
    lab.pair(&[], exchange, exchange);
}

pub(crate) fn a_span_outlives_its_region(lab: &Lab<'_>) {
    const LEN: usize = 1 << 20;
    lab.pair(
        &[],
        |side, ep, other| {
            let (source, region) = make(side, Kind::Shared, pattern(1, LEN));
            assert!(matches!(side.post(ep, 0, source, 1), Posted::Pending));
            drop(region);
            other.signal();
            side.sent(1).result.unwrap();
        },
        |side, _, other| {
            side.hear(other);
            assert_holds(side.recv_whole(Filter::ANY, sink(LEN)), 1, LEN);
        },
    );
}

pub(crate) fn eager_messages_allocate_nothing(lab: &Lab<'_>) {
    let ping_pong = |side: &mut Side, ep, _: &_| {
        let mut memory = (Local::from(source(0, 8)), Local::from(sink(8)));
        let mut before = 0;
        for round in 0..20_000 {
            if round == 10_000 {
                before = CountingAllocator::count();
            }
            memory = (side.send_whole(ep, 0, memory.0), side.recv_whole(Filter::tag(0), memory.1).local);

            let receive = side.post_recv(Filter::tag(1), memory.1).unwrap();
            let send = side.post_send(ep, 1, memory.0).unwrap();
            memory = (send.wait(&mut **side).memory, receive.wait(&mut **side).memory);

            let (source, mut sink) = ([2; 8], [0_u8; 8]);
            side.send_blocking(ep, 2, &source).unwrap();
            side.recv_blocking(Filter::tag(2), &mut sink).unwrap();

            let posted = side.scope(|tagged, scope| {
                let receive = scope.post_recv(tagged, Filter::tag(3), &mut sink)?;
                scope.post_send(tagged, ep, 3, &source)?.wait(tagged).result.and(receive.wait(tagged).result)
            });
            posted.unwrap();

            let as_spans = side.scope(|tagged, scope| {
                let receive = tagged.post_recv(Filter::tag(4), scope.sink(&mut sink))?;
                tagged
                    .post_send(ep, 4, scope.source(&source))?
                    .wait(tagged)
                    .result
                    .and(receive.wait(tagged).result)
            });
            as_spans.unwrap();
        }
        // A queue may yet see its first overlap of two messages, and double.
        assert!(CountingAllocator::count() - before < 8);
    };
    lab.pair(&[], ping_pong, ping_pong);
}

pub(crate) fn a_buffer_is_registered_once_however_often_it_is_used(lab: &Lab<'_>) {
    const LEN: usize = 100_000;
    let play = |other: &_, sends| {
        let settings = lab.settings(&[]);
        Side::new(Rc::open(None, &settings).unwrap(), &settings).play(other, |side, ep, _| {
            let (mut local, before) = (Local::from(source(0, LEN)), side.iface().cache_stats().misses);
            for _ in 0..20 {
                local = match sends {
                    true => side.send_whole(ep, 0, local),
                    false => side.recv_whole(Filter::ANY, local).local,
                };
            }
            assert_eq!(side.iface().cache_stats().misses - before, 1);
        });
    };
    let peer = lab.t.role(|parent| play(parent, false)).spawn();
    play(&peer, true);
    peer.join();
}
