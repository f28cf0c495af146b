//! Back-pressure, sleep, and many tasks at once.

use std::pin::pin;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Builder;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use uct::listener::Answer;
use uct_conformance::{Channel, Test, numbered, pattern};

use crate::{Endpoint, block_on, end_of, hear, listen, next, open, pair, patient, place_from};

on_each_transport!(
    a_receiver_that_takes_nothing_holds_up_the_sender_at_no_cost,
    an_idle_server_uses_no_cpu,
    tasks_on_several_threads_flood_each_other,
);

/// More bulky messages than all queues and socket buffers hold.
const TOTAL: u64 = 2048;

fn bulky(number: u64) -> Vec<u8> {
    pattern(number, 32 << 10)
}

/// Sends until there has been no room for a while, and returns the number of messages.
pub(crate) async fn fill(ep: &Endpoint) -> u64 {
    let mut sent = 0;
    while let Ok(result) = timeout(Duration::from_millis(200), ep.send(0, &bulky(sent))).await {
        result.unwrap();
        sent += 1;
        assert!(sent < TOTAL, "64 MiB met no back-pressure");
    }
    sent
}

/// Fails unless this process goes a quarter of a second with hardly any CPU time, while `waiting` is pending.
async fn assert_idle(waiting: impl Future) {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let watch = async {
        let mut used = Vec::new();
        // The first spell can still hold the end of earlier work.
        while used.last().is_none_or(|&time| time > Duration::from_millis(1)) {
            assert!(used.len() < 20, "it used {used:?}");
            let start = cpu_time();
            sleep(Duration::from_millis(250)).await;
            used.push(cpu_time() - start);
        }
    };
    tokio::select! {
        () = watch => {}
        _ = waiting => panic!("what should wait has finished"),
    }
}

fn a_receiver_that_takes_nothing_holds_up_the_sender_at_no_cost(t: &Test) {
    let far = async |ep: Endpoint, parent: &Channel| {
        hear(parent).await;
        assert_idle(std::future::pending::<()>()).await;
        parent.signal();
        hear(parent).await;
        for number in 0..TOTAL {
            assert!(next(&ep).await == bulky(number), "message {number}");
        }
        assert_eq!(end_of(&ep).await, Ok(()));
    };
    pair(t, far, async |ep, peer| {
        let sent = fill(&ep).await;
        peer.signal();
        // If the receiver was only slow to start, this sends more before it has to wait.
        let mut flood = pin!(async {
            for number in sent..TOTAL {
                ep.send(0, &bulky(number)).await.unwrap();
            }
        });
        assert_idle(&mut flood).await;
        hear(peer).await;
        peer.signal();
        flood.await;
        ep.close().await.unwrap();
    })
    .join();
}

fn an_idle_server_uses_no_cpu(t: &Test) {
    let client = t.role(|parent| {
        block_on(async {
            let answer = open(t).call(&place_from(parent), b"", &patient()).await.unwrap();
            let Answer::Accepted { ep, .. } = answer else { panic!("{answer:?}") };
            ep.send(0, b"early").await.unwrap();
            assert_idle(ep.recv()).await;
            hear(parent).await;
            ep.send(0, b"late").await.unwrap();
            ep.close().await.unwrap();
        });
    });
    let client = client.spawn();
    block_on(async {
        let (iface, listener) = (open(t), listen(&client).await);
        let ep = iface.accept(listener.request().await.unwrap(), b"").await.unwrap();
        assert_eq!(next(&ep).await, b"early");
        assert_idle(async {
            tokio::select! {
                _ = ep.recv() => {}
                _ = iface.incoming() => {}
                _ = listener.request() => {}
            }
        })
        .await;
        client.signal();
        assert_eq!(next(&ep).await, b"late");
        assert_eq!(end_of(&ep).await, Ok(()));
    });
    client.join();
}

fn tasks_on_several_threads_flood_each_other(t: &Test) {
    const SENDERS: u8 = 4;
    const MESSAGES: u64 = 3000;
    let flood = async |ep: Endpoint| {
        let mut senders = JoinSet::new();
        for id in 0..SENDERS {
            let ep = ep.clone();
            senders.spawn(async move {
                for number in 0..MESSAGES {
                    ep.send(id, &numbered(number)).await.unwrap();
                }
            });
        }
        let mut received = [0; SENDERS as usize];
        while received != [MESSAGES; SENDERS as usize] {
            let message = ep.recv().await.unwrap().unwrap();
            let count = &mut received[usize::from(message.id)];
            assert_eq!(message.payload, numbered(*count));
            *count += 1;
        }
        senders.join_all().await;
        ep.close().await.unwrap();
    };
    let runtime = || Builder::new_multi_thread().worker_threads(3).enable_io().build().unwrap();
    let peer = t.role(|parent| {
        runtime().block_on(async { flood(open(t).connect(&parent.recv()).await.unwrap()).await });
    });
    let peer = peer.spawn();
    runtime().block_on(async {
        let iface = open(t);
        peer.send(iface.address());
        flood(iface.incoming().await.unwrap()).await;
    });
    peer.join();
}
