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
