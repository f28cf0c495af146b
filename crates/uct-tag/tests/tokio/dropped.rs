//! Futures that are dropped before they return.

use std::pin::pin;

use uct::{Ep, Error, Region, Rights};
use uct_conformance::{Channel, Test, pattern};
use uct_tag::Filter;

use crate::sweep::Sweep;
use crate::{AsyncTagged, LONG, block_on, hear, next, open, pair, sink, source, start};

on_each_transport!(
    receives_that_are_dropped_at_every_poll_lose_nothing,
    sends_that_are_dropped_at_every_poll_arrive_whole_or_not_at_all,
    connects_that_are_dropped_at_every_poll_leave_one_endpoint,
    messages_that_were_left_keep_their_places,
    a_message_that_is_left_wakes_a_receive_that_waits,
    a_dropped_receive_neither_cuts_a_message_nor_touches_its_span,
);

const LAST: u64 = 1 << 32;

fn len_of(tag: u64) -> usize {
    [LONG, 0, 100, LONG - 1, 20_000][tag as usize % 5]
}

fn receives_that_are_dropped_at_every_poll_lose_nothing(t: &Test) {
    const MESSAGES: u64 = 200;
    let far = async |tagged: &AsyncTagged, ep, _: &_| {
        for tag in 0..MESSAGES {
            tagged.send(ep, tag, source(tag, len_of(tag))).await.unwrap();
        }
    };
    pair(t, far, async |tagged, _, _| {
        let (mut sweep, region) = (Sweep::new(0), Region::new(vec![0; LONG], Rights::None));
        for tag in 0..MESSAGES {
            let len = len_of(tag);
            if tag % 2 == 0 {
                assert_eq!(sweep.retry(|| next(tagged, Filter::ANY)).await, (tag, len));
                continue;
            }
            assert_eq!(sweep.retry(|| tagged.probe(Filter::ANY)).await.unwrap().tag, tag);
            let received = sweep.retry(|| tagged.recv(Filter::ANY, region.span(0, LONG).unwrap())).await;
            let (envelope, mut bytes) = (received.unwrap().0, vec![0; len]);
            region.read(0, &mut bytes).unwrap();
            assert!(
                (envelope.tag, envelope.len) == (tag, len) && bytes == pattern(tag, len),
                "message {tag}"
            );
        }
    });
}

fn sends_that_are_dropped_at_every_poll_arrive_whole_or_not_at_all(t: &Test) {
    let far = async |tagged: &AsyncTagged, _, parent: &Channel| {
        let mut tags = Vec::new();
        while let (tag @ ..LAST, len) = next(tagged, Filter::ANY).await {
            assert_eq!(len, len_of(tag));
            tags.push(tag);
        }
        assert!(tags.is_sorted_by(|a, b| a < b), "{tags:?}");
        parent.send(&tags.iter().flat_map(|tag| tag.to_ne_bytes()).collect::<Vec<_>>());
    };
    pair(t, far, async |tagged, ep, peer| {
        let (mut sweep, mut finished, mut unpolled, mut tag) = (Sweep::new(20), Vec::new(), Vec::new(), 0);
        while !sweep.is_done() {
            unpolled.extend((!sweep.will_poll()).then_some(tag));
            let sent = match tag % 3 {
                0 => sweep.run(tagged.send(ep, tag, source(tag, len_of(tag)))).await,
                _ => sweep.run(tagged.send_sync(ep, tag, source(tag, len_of(tag)))).await,
            };
            finished.extend(sent.map(Result::unwrap).map(|_| tag));
            tag += 1;
        }
        tagged.send(ep, LAST, sink(0)).await.unwrap();
        let tags = hear(peer).await;
        let arrived = |tag: &u64| tags.chunks(8).any(|bytes| bytes == tag.to_ne_bytes());
        assert!(finished.iter().all(arrived) && !unpolled.iter().any(arrived));
        assert!(tags.len() / 8 > finished.len(), "no send went on after it was dropped");
    });
}

fn connects_that_are_dropped_at_every_poll_leave_one_endpoint(t: &Test) {
    let role = t.role(|parent| {
        block_on(async {
            let tagged = open(t);
            parent.send(tagged.address());
            let from = tagged.probe(Filter::ANY).await.unwrap().from;
            tagged.send(from, 2, source(2, 10)).await.unwrap();
            hear(parent).await;
        });
    });
    let peer = role.spawn();
    block_on(async {
        let (tagged, address) = (open(t), peer.recv());
        let ep = Sweep::new(0).retry(|| tagged.connect(&address)).await.unwrap();
        assert_eq!(tagged.connect(&address).await, Ok(ep));
        tagged.send(ep, 1, sink(0)).await.unwrap();
        assert_eq!(next(&tagged, Filter::ANY.from(ep)).await, (2, 10));
        peer.signal();
    });
    peer.join();
}

/// Starts to send messages with tags from 0, and leaves them to go on.
async fn send_all(tagged: &AsyncTagged, ep: Ep, lens: &[usize]) {
    for (tag, &len) in (0..).zip(lens) {
        match len {
            LONG => start(pin!(tagged.send(ep, tag, source(tag, len)))).await,
            _ => _ = tagged.send(ep, tag, source(tag, len)).await.unwrap(),
        }
    }
}

/// Drops a receive that has taken a long message.
async fn leave(tagged: &AsyncTagged, tag: u64) {
    tagged.probe(Filter::tag(tag)).await.unwrap();
    start(pin!(tagged.recv(Filter::tag(tag), sink(LONG)))).await;
}

fn messages_that_were_left_keep_their_places(t: &Test) {
    const LENS: [usize; 8] = [LONG, LONG, 5, LONG, 5, LONG, LONG, 5];
    let far = async |tagged: &AsyncTagged, ep, _: &_| send_all(tagged, ep, &LENS).await;
    pair(t, far, async |tagged, _, _| {
        for tag in [0, 1, 6, 3] {
            leave(tagged, tag).await;
        }
        tagged.probe(Filter::tag(7)).await.unwrap();
        for (tag, len) in (0..).zip(LENS) {
            assert_eq!(tagged.probe(Filter::ANY).await.unwrap().tag, tag);
            assert_eq!(next(tagged, Filter::ANY).await, (tag, len));
        }
    });
}

fn a_message_that_is_left_wakes_a_receive_that_waits(t: &Test) {
    let far = async |tagged: &AsyncTagged, ep, _: &_| send_all(tagged, ep, &[LONG]).await;
    pair(t, far, async |tagged, _, _| {
        tagged.probe(Filter::ANY).await.unwrap();
        let (mut first, mut second) =
            (Box::pin(next(tagged, Filter::tag(0))), pin!(next(tagged, Filter::ANY)));
        start(first.as_mut()).await;
        start(second.as_mut()).await;
        drop(first);
        assert_eq!(second.await, (0, LONG));
    });
}

fn a_dropped_receive_neither_cuts_a_message_nor_touches_its_span(t: &Test) {
    let far = async |tagged: &AsyncTagged, ep, _: &_| send_all(tagged, ep, &[LONG, LONG, 5]).await;
    pair(t, far, async |tagged, _, _| {
        let (region, mut bytes) = (Region::new(vec![0; LONG], Rights::None), vec![1; LONG]);
        tagged.probe(Filter::tag(2)).await.unwrap();
        start(pin!(tagged.recv(Filter::ANY, region.span(0, LONG).unwrap()))).await;
        assert_eq!(next(tagged, Filter::ANY).await, (0, LONG));
        region.read(0, &mut bytes).unwrap();
        assert!(bytes.iter().all(|&byte| byte == 0));

        // A sink that is too short ends its receive at the first poll, so there is no moment to drop it.
        leave(tagged, 1).await;
        for size in [LONG, 5] {
            let refused = tagged.recv(Filter::ANY, sink(4)).await.unwrap_err();
            assert_eq!(refused.error, Error::TooLarge { size, limit: 4 });
            assert_eq!(refused.local.into_buffer().unwrap().len(), 4);
            assert_eq!(tagged.recv(Filter::ANY.truncating(), sink(4)).await.unwrap().0.len, size);
        }
    });
}
