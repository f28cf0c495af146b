//! Many tasks, and none with work.

use std::pin::pin;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Builder;
use tokio::task::JoinSet;
use uct::Rights;
use uct_conformance::{Channel, Test, pattern};
use uct_tag::Filter;

use crate::{AsyncTagged, LONG, hear, meet, next, pair, sink, source, start};

on_each_transport!(
    tasks_on_several_threads_flood_each_other,
    a_synchronous_send_waits_for_its_receive_at_no_cost,
    spans_of_a_region_are_sent,
    tasks_that_claim_and_then_receive_lose_nothing,
    many_tasks_send_and_receive_on_one_filter,
    one_driver_serves_tagged_and_active_messages,
);

fn tasks_on_several_threads_flood_each_other(t: &Test) {
    const TASKS: u64 = 200;
    const LENS: [usize; 5] = [0, 20_000, 8, LONG, 3000];
    let flood = |other: &Channel| {
        Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap().block_on(async {
            let ((tagged, ep), mut tasks) = (meet(t, other).await, JoinSet::new());
            for tag in 0..TASKS {
                let (sender, receiver) = (tagged.clone(), tagged.clone());
                tasks.spawn(async move {
                    for len in LENS {
                        sender.send(ep, tag, source(tag, len)).await.unwrap();
                    }
                });
                tasks.spawn(async move {
                    for len in LENS {
                        assert_eq!(next(&receiver, Filter::tag(tag).from(ep)).await, (tag, len));
                    }
                });
            }
            tasks.join_all().await;
            other.signal();
            hear(other).await;
        });
    };
    let peer = t.role(flood).spawn();
    flood(&peer);
    peer.join();
}

async fn assert_idle(waiting: impl Future) {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let watch = async {
        let mut used = Vec::new();
        // The first spell can still hold the end of earlier work.
        while used.last().is_none_or(|&time| time > Duration::from_millis(1)) {
            assert!(used.len() < 20, "it used {used:?}");
            let start = cpu_time();
            tokio::time::sleep(Duration::from_millis(250)).await;
            used.push(cpu_time() - start);
        }
    };
    tokio::select! {
        () = watch => {}
        _ = waiting => panic!("what should wait has finished"),
    }
}

fn a_synchronous_send_waits_for_its_receive_at_no_cost(t: &Test) {
    let far = async |tagged: &AsyncTagged, _, parent: &Channel| {
        assert_eq!(tagged.probe(Filter::ANY).await.unwrap().len, 10);
        assert_idle(tagged.recv(Filter::tag(2), sink(10))).await;
        parent.signal();
        hear(parent).await;
        assert_eq!(next(tagged, Filter::ANY).await, (1, 10));
    };
    pair(t, far, async |tagged, ep, peer| {
        let mut send = pin!(tagged.send_sync(ep, 1, source(1, 10)));
        assert_idle(send.as_mut()).await;
        hear(peer).await;
        start(send.as_mut()).await;
        peer.signal();
        assert!(send.await.unwrap().into_buffer().unwrap()[..] == pattern(1, 10));
    });
}

fn spans_of_a_region_are_sent(t: &Test) {
    let far = async |tagged: &AsyncTagged, _, _: &_| {
        for len in [10, LONG, LONG] {
            assert_eq!(next(tagged, Filter::ANY).await, (1, len));
        }
    };
    pair(t, far, async |tagged, ep, _| {
        let region = tagged.domain().region(LONG, Rights::Read).unwrap();
        for len in [10, LONG] {
            region.write(0, &pattern(1, len)).unwrap();
            tagged.send(ep, 1, region.span(0, len).unwrap()).await.unwrap();
        }
        let parts = vec![region.span(0, 7).unwrap(), region.span(7, LONG - 7).unwrap()];
        tagged.send(ep, 1, parts).await.unwrap();
    });
}

fn tasks_that_claim_and_then_receive_lose_nothing(t: &Test) {
    const COUNT: u64 = 5000;
    let len = |tag: u64| (tag * 7919 % 30_000) as usize;
    let far = async |tagged: &AsyncTagged, ep, _: &_| {
        for tag in 0..COUNT {
            tagged.send(ep, tag, source(tag, len(tag))).await.unwrap();
        }
    };
    pair(t, far, async |tagged, _, _| {
        let task = |tagged: AsyncTagged| async move {
            let mut tags = Vec::new();
            for _ in 0..COUNT / 4 {
                let claim = tagged.claim(Filter::ANY).await.unwrap();
                tokio::task::yield_now().await;
                let (envelope, sink) =
                    tagged.recv(Filter::claimed(claim), sink(claim.envelope.len)).await.unwrap();
                assert!(sink.into_buffer().unwrap()[..] == pattern(envelope.tag, len(envelope.tag)));
                tags.push(envelope.tag);
            }
            tags
        };
        let mut tags = JoinSet::from_iter((0..4).map(|_| task(tagged.clone()))).join_all().await.concat();
        tags.sort_unstable();
        assert!(tags.into_iter().eq(0..COUNT));
    });
}

/// At a cost that grew with the square of their number, these would not finish.
fn many_tasks_send_and_receive_on_one_filter(t: &Test) {
    const TASKS: usize = 100_000;
    let run = |other: &Channel, sends: bool| {
        crate::block_on(async {
            let tagged = AsyncTagged::new(t.node().iface.into()).unwrap();
            let ep = crate::greet(&tagged, other).await;
            let task = |tagged: AsyncTagged| async move {
                match sends {
                    true => _ = tagged.send(ep, 1, source(1, 100)).await.unwrap(),
                    false => assert_eq!(tagged.recv_vec(Filter::tag(1)).await.unwrap().1, pattern(1, 100)),
                }
            };
            JoinSet::from_iter((0..TASKS).map(|_| task(tagged.clone()))).join_all().await;
            other.signal();
            hear(other).await;
        });
    };
    let peer = t.role(|parent| run(parent, true)).spawn();
    run(&peer, false);
    peer.join();
}

fn one_driver_serves_tagged_and_active_messages(t: &Test) {
    let far = async |tagged: &AsyncTagged, ep, parent: &Channel| {
        let endpoint = tagged.iface().incoming().await.unwrap();
        endpoint.send(255, b"active").await.unwrap();
        tagged.iface().tagged().send(ep, 1, source(1, LONG)).await.unwrap();
        hear(parent).await;
    };
    pair(t, far, async |tagged, ep, peer| {
        assert_eq!(next(tagged, Filter::ANY).await, (1, LONG));
        let endpoint = tagged.iface().incoming().await.unwrap();
        let message = endpoint.recv().await.unwrap().unwrap();
        assert_eq!((message.ep, message.id, &message.payload[..]), (ep, 255, &b"active"[..]));
        peer.signal();
    });
}
