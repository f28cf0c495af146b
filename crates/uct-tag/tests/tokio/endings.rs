//! What waiting tasks learn when the peer, the endpoint or the runtime goes.

use std::pin::pin;

use uct::{Error, Local, Refused};
use uct_conformance::Test;
use uct_tag::Filter;

use crate::{AsyncTagged, LONG, QUEUED, block_on, greet, hear, meet, next, open, pair, sink, source, start};

on_each_transport!(
    a_death_ends_exactly_the_waits_on_that_peer,
    a_close_ends_the_waits_and_leaves_the_messages,
    a_handle_that_outlives_its_runtime_gives_errors,
);

/// The error, and the length of the buffer that came back.
fn failure<T>(result: Result<T, Refused>) -> (Error, Option<usize>) {
    let Err(Refused { error, local }) = result else { panic!("it worked") };
    (error, Local::into_buffer(local).map(|buffer| buffer.len()))
}

fn a_death_ends_exactly_the_waits_on_that_peer(t: &Test) {
    let doomed = t.role(|parent| {
        block_on(async {
            let (tagged, ep) = meet(t, parent).await;
            for tag in [1, 2] {
                tagged.send(ep, tag, source(tag, 10)).await.unwrap();
            }
            tagged.send(ep, 3, source(3, LONG)).await.unwrap();
        });
    });
    let survivor = t.role(|parent| {
        block_on(async {
            let (tagged, ep) = meet(t, parent).await;
            hear(parent).await;
            tagged.send_sync(ep, 9, source(9, 10)).await.unwrap();
        });
    });
    let (mut doomed, survivor) = (doomed.spawn(), survivor.spawn());
    block_on(async {
        let (tagged, ep) = meet(t, &doomed).await;
        greet(&tagged, &survivor).await;

        tagged.probe(Filter::tag(3)).await.unwrap();
        doomed.stop();
        let mut offered = pin!(tagged.send(ep, 0, source(0, LONG)));
        start(offered.as_mut()).await;
        for _ in 1..QUEUED {
            start(pin!(tagged.send_sync(ep, 0, sink(0)))).await;
        }
        let mut from_anyone = pin!(next(&tagged, Filter::tag(9)));
        start(from_anyone.as_mut()).await;
        let (offered, blocked, matched, posted, probe, ()) = tokio::join!(
            offered,
            tagged.send_sync(ep, 0, sink(1)),
            tagged.recv(Filter::tag(3), sink(LONG)),
            tagged.recv(Filter::tag(4).from(ep), sink(2)),
            tagged.probe(Filter::tag(4).from(ep)),
            async {
                tokio::task::yield_now().await;
                doomed.kill();
            }
        );
        let failures = [failure(offered), failure(blocked), failure(matched), failure(posted)];
        assert_eq!(failures, [LONG, 1, LONG, 2].map(|len| (Error::PeerDied, Some(len))));
        assert_eq!(probe, Err(Error::PeerDied));

        assert_eq!(next(&tagged, Filter::ANY.from(ep)).await, (1, 10));
        tagged.discard(ep);
        assert_eq!(tagged.probe(Filter::ANY.from(ep)).await, Err(Error::StaleEp));
        assert_eq!(failure(tagged.send(ep, 0, sink(3)).await), (Error::StaleEp, Some(3)));
        survivor.signal();
        assert_eq!(from_anyone.await, (9, 10));
    });
    survivor.join();
}

fn a_close_ends_the_waits_and_leaves_the_messages(t: &Test) {
    let far = async |tagged: &AsyncTagged, ep, parent: &_| {
        hear(parent).await;
        tagged.send(ep, 1, source(1, 10)).await.unwrap();
        assert_eq!(tagged.close(ep).await, Ok(()));
    };
    pair(t, far, async |tagged, ep, peer| {
        let mut waiting = pin!(tagged.recv(Filter::tag(2).from(ep), sink(1)));
        start(waiting.as_mut()).await;
        peer.signal();
        assert_eq!(failure(waiting.await), (Error::Closed, Some(1)));
        assert_eq!(next(tagged, Filter::ANY.from(ep)).await, (1, 10));
    });
}

fn a_handle_that_outlives_its_runtime_gives_errors(t: &Test) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
    let tagged = runtime.block_on(async { open(t) });
    block_on(async {
        let ep = tagged.connect(tagged.address()).await.unwrap();
        let (sent, received, ()) =
            tokio::join!(tagged.send_sync(ep, 1, sink(1)), tagged.recv(Filter::tag(2), sink(1)), async {
                runtime.shutdown_background();
            });
        assert!(matches!(
            (failure(sent).0, failure(received).0),
            (Error::Unreachable(_), Error::Unreachable(_))
        ));
        assert!(matches!(tagged.probe(Filter::ANY).await, Err(Error::Unreachable(_))));
    });
}
