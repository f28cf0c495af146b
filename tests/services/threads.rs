//! One iface in many threads.

use std::thread;

use uct::prelude::*;
use uct::{AtomicOp, Error, Region};
use uct_conformance::Test;

use crate::{LOOPBACK, SHORT, floats, place_from, server, tell_place, threaded};

on_each_transport!(threads_share_an_endpoint_for_every_kind_of_call, a_death_ends_the_calls_of_all_threads);

const THREADS: u64 = 6;
const ROUNDS: usize = 20;

fn threads_share_an_endpoint_for_every_kind_of_call(t: &Test) {
    let role = t.role(|parent| {
        let iface = threaded(t);
        tell_place(parent, iface.listen(LOOPBACK).unwrap());
        let (ep, region) = (iface.incoming().unwrap(), Region::new(vec![0; 1 << 20], Rights::ReadWrite));
        ep.send(0, &region.key()).unwrap();
        thread::scope(|threads| {
            for _ in 0..3 {
                threads.spawn(|| {
                    while let Ok((envelope, values)) = iface.recv_vec_of::<f32>(Filter::ANY.from(ep.ep())) {
                        ep.send_tagged(envelope.tag, &values).unwrap();
                    }
                });
            }
        });
        assert_eq!(region.atomic(0, AtomicOp::Add(0_u64)), Ok(THREADS * ROUNDS as u64));
    });
    let peer = role.spawn();
    let ep = threaded(t).dial(&place_from(&peer)).unwrap();
    let rkey = ep.import(&ep.recv().unwrap().unwrap().payload).unwrap();
    let converse = |tag: u64| {
        let ep = ep.clone();
        thread::spawn(move || {
            for len in (0..ROUNDS).map(|round| round * round * 50 + tag as usize) {
                let (values, mut sink, offset) = (floats(len), vec![0.0; len], (tag + 1) * 100_000);
                ep.send_tagged(tag, &values).unwrap();
                assert_eq!(ep.recv_tagged(tag, &mut sink).unwrap().len, 4 * len);
                ep.put(rkey, offset, &sink).unwrap();
                sink.fill(0.0);
                ep.get(rkey, offset, &mut sink).unwrap();
                assert_eq!(sink, values);
                ep.atomic_fetch(rkey, 0, AtomicOp::Add(1_u64)).unwrap();
            }
        })
    };
    Vec::from_iter((0..THREADS).map(converse)).into_iter().for_each(|thread| thread.join().unwrap());
    ep.close().unwrap();
    peer.join();
}

fn a_death_ends_the_calls_of_all_threads(t: &Test) {
    let (mut peer, place) = server(t, |tagged, _, parent| crate::serve_until_signal(tagged, parent));
    let ep = threaded(t).dial(&place).unwrap();
    assert_eq!(ep.iface().recv_timeout(Filter::ANY, &mut [0_u8], SHORT), Err(Error::TimedOut));
    thread::scope(|threads| {
        let calls = [
            threads.spawn(|| ep.send_tagged(0, &floats(1 << 20))),
            threads.spawn(|| ep.recv_tagged(0, &mut [0_u8]).map(drop)),
            threads.spawn(|| ep.recv().map(drop)),
            threads.spawn(|| ep.ended()),
        ];
        thread::sleep(SHORT);
        peer.kill();
        // One that starts after the end finds the endpoint gone.
        assert!(
            calls
                .map(|call| call.join().unwrap())
                .iter()
                .all(|it| matches!(it, Err(Error::PeerDied | Error::StaleEp)))
        );
    });
}
