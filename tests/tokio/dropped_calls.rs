//! The futures of an endpoint, dropped at every poll.

use std::thread;
use std::time::Duration;

use tokio::task::unconstrained;
use uct::{AtomicOp, Buffer, Error, Region, Rights, Rkey};
use uct_conformance::{Test, numbered, pattern};

use crate::sweep::Sweep;
use crate::{Endpoint, end_of, hear, next, pair};

on_each_transport!(send, recv, put, get, atomic, flush, import, close);

/// Several records long.
const LEN: usize = 600 << 10;

fn send(t: &Test) {
    let message = |number| pattern(number, 32 << 10);
    let far = async |ep: Endpoint, parent: &_| {
        let mut received = 0;
        while let Some(got) = ep.recv().await.unwrap() {
            assert!(got.payload == message(received), "message {received} was lost or doubled");
            received += 1;
            // Slower than the sender, which therefore has to wait.
            thread::sleep(Duration::from_micros(200));
        }
        assert_eq!(hear(parent).await, received.to_ne_bytes());
    };
    pair(t, far, async |ep, peer| {
        let (mut sweep, mut sent) = (Sweep::new(5), 0);
        while !sweep.is_done() {
            if let Some(result) = sweep.run(ep.send(0, &message(sent))).await {
                result.unwrap();
                sent += 1;
            }
        }
        ep.close().await.unwrap();
        peer.send_number(sent);
    })
    .join();
}

fn recv(t: &Test) {
    let far = async |ep: Endpoint, _: &_| {
        let mut sent = 0;
        while ep.recv().await.unwrap().is_some() {
            for number in sent..sent + 3 {
                ep.send(number as u8, &numbered(number)).await.unwrap();
            }
            sent += 3;
        }
    };
    pair(t, far, async |ep, _| {
        let (mut sweep, mut received) = (Sweep::new(50), 0);
        while !sweep.is_done() {
            ep.send(0, b"three more").await.unwrap();
            for number in received..received + 3 {
                let message = sweep.retry(|| ep.recv()).await.unwrap().unwrap();
                assert_eq!((message.id, message.payload), (number as u8, numbered(number)));
            }
            received += 3;
        }
        ep.close().await.unwrap();
        assert_eq!(end_of(&ep).await, Ok(()));
    })
    .join();
}

/// Runs `near` with the key of a peer's region of `pattern(0, LEN)`. That is private memory, so operations on it
/// have to wait for the peer, which also echoes messages.
fn with_key(t: &Test, near: impl AsyncFnOnce(&Endpoint, &[u8])) {
    let far = async |ep: Endpoint, _: &_| {
        let region = Region::new(pattern(0, LEN), Rights::ReadWrite);
        ep.send(0, &region.key()).await.unwrap();
        while let Some(message) = ep.recv().await.unwrap() {
            ep.send(message.id, &message.payload).await.unwrap();
        }
    };
    pair(t, far, async |ep, _| {
        near(&ep, &next(&ep).await).await;
        ep.close().await.unwrap();
    })
    .join();
}

fn with_region(t: &Test, near: impl AsyncFnOnce(&Endpoint, Rkey)) {
    with_key(t, async |ep, key| near(ep, ep.import(key).await.unwrap()).await);
}

async fn contents(ep: &Endpoint, rkey: Rkey) -> Vec<u8> {
    ep.get(rkey, 0, Buffer::from(vec![0; LEN])).await.unwrap().into_buffer().unwrap().into_vec()
}

/// Runs `work` between two messages, neither of which may be lost.
async fn between_messages<T>(ep: &Endpoint, work: impl Future<Output = T>) -> T {
    ep.send(0, b"before").await.unwrap();
    let output = work.await;
    ep.send(0, b"after").await.unwrap();
    assert_eq!([next(ep).await, next(ep).await], [&b"before"[..], b"after"]);
    output
}

fn put(t: &Test) {
    with_region(t, async |ep, rkey| {
        let (mut sweep, mut seed, mut before) = (Sweep::new(3), 0, pattern(0, LEN));
        while !sweep.is_done() {
            seed += 1;
            let source = pattern(seed, LEN);
            let put = between_messages(ep, sweep.run(ep.put(rkey, 0, Buffer::from(source.clone())))).await;
            ep.flush().await.unwrap();
            let after = contents(ep, rkey).await;
            match put {
                Some(back) => assert!(after == source && *back.unwrap().into_buffer().unwrap() == *source),
                None => assert!(after == source || after == before, "a dropped put went half-way"),
            }
            before = after;
        }
    });
}

fn get(t: &Test) {
    with_region(t, async |ep, rkey| {
        let mut sweep = Sweep::new(3);
        while !sweep.is_done() {
            let get = sweep.retry(|| ep.get(rkey, 0, Buffer::from(vec![0; LEN])));
            let sink = between_messages(ep, get).await.unwrap().into_buffer().unwrap();
            assert!(*sink == *pattern(0, LEN));
        }
    });
}

fn atomic(t: &Test) {
    with_region(t, async |ep, rkey| {
        let (mut sweep, mut before) = (Sweep::new(10), 0);
        ep.atomic_fetch(rkey, 0, AtomicOp::Swap(0_u64)).await.unwrap();
        while !sweep.is_done() {
            let old = between_messages(ep, sweep.run(ep.atomic_fetch(rkey, 0, AtomicOp::Add(1_u64)))).await;
            ep.flush().await.unwrap();
            let after = ep.atomic_fetch(rkey, 0, AtomicOp::Add(0_u64)).await.unwrap();
            match old {
                Some(old) => assert_eq!((old, after), (Ok(before), before + 1)),
                None => assert!(after - before <= 1),
            }
            before = after;
        }
    });
}

fn flush(t: &Test) {
    with_region(t, async |ep, rkey| {
        let (mut sweep, mut seed) = (Sweep::new(5), 0);
        while !sweep.is_done() {
            seed += 1;
            between_messages(ep, async {
                // A put that is left under way gives the flush something to wait for.
                tokio::select! {
                    biased;
                    put = unconstrained(ep.put(rkey, 0, Buffer::from(pattern(seed, LEN)))) => drop(put.unwrap()),
                    () = async {} => {}
                }
                sweep.retry(|| ep.flush()).await.unwrap();
                assert!(contents(ep, rkey).await == pattern(seed, LEN));
            })
            .await;
        }
    });
}

fn import(t: &Test) {
    with_key(t, async |ep, key| {
        let rkey = between_messages(ep, Sweep::new(1).retry(|| ep.import(key))).await.unwrap();
        assert!(contents(ep, rkey).await == pattern(0, LEN));
        // The dropped imports left nothing that would need a release of its own.
        ep.release(rkey).unwrap();
        assert_eq!(ep.release(rkey), Err(Error::StaleRkey));
    });
}

fn close(t: &Test) {
    let far = async |ep: Endpoint, _: &_| {
        for number in 0..100 {
            assert_eq!(next(&ep).await, numbered(number));
        }
        assert_eq!(end_of(&ep).await, Ok(()));
    };
    pair(t, far, async |ep, _| {
        for number in 0..100 {
            ep.send(0, &numbered(number)).await.unwrap();
        }
        Sweep::new(1).retry(|| ep.close()).await.unwrap();
        assert_eq!(ep.send(0, b"late").await, Err(Error::Closed));
    })
    .join();
}
