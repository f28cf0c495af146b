//! Sends and closes with a time limit, and replies that nobody wants.

use uct::prelude::*;
use uct::{Ep, Error};
use uct_conformance::{Channel, Peer, Test, pattern};

use crate::{LONG, Plain, SHORT, awaited, block_on, plain, serve_until_signal, server, threaded};

on_each_transport!(
    a_plain_send_says_what_became_of_it,
    a_threads_send_says_what_became_of_it,
    a_tasks_send_says_what_became_of_it,
    ignored_messages_are_dropped_whenever_they_come,
    a_close_keeps_its_deadline,
);

const BIG: usize = 1 << 20;

/// Receives only after a signal, and must find exactly the messages that were not withdrawn.
fn late_receiver(tagged: &mut Plain, ep: Ep, parent: &Channel) {
    serve_until_signal(tagged, parent);
    tagged.recv_vec(Filter::tag(4)).unwrap();
    let rest = std::iter::from_fn(|| tagged.recv_vec(Filter::ANY.from(ep)).ok());
    assert!(
        Vec::from_iter(rest.map(|(envelope, bytes)| (envelope.tag, bytes)))
            == [1, 3].map(|tag| (tag, pattern(tag, 8)))
    );
}

fn check_sends(
    peer: &Peer,
    mut send: impl FnMut(u64, Vec<u8>, std::time::Duration) -> uct::Result<Delivery>,
) {
    assert_eq!(send(1, pattern(1, 8), LONG), Ok(Delivery::Delivered));
    peer.stop();
    assert_eq!(send(2, pattern(2, BIG), SHORT), Ok(Delivery::Withdrawn));
    // Shared memory needs no word from the peer.
    assert!(matches!(send(3, pattern(3, 8), SHORT), Ok(Delivery::Unknown | Delivery::Delivered)));
    peer.resume();
    peer.signal();
    assert_eq!(send(4, pattern(4, BIG), LONG), Ok(Delivery::Delivered));
}

fn a_plain_send_says_what_became_of_it(t: &Test) {
    let ((peer, place), mut tagged) = (server(t, late_receiver), plain(t));
    let ep = tagged.dial(&place).unwrap();
    check_sends(&peer, |tag, bytes, timeout| tagged.send_within(ep, tag, &bytes, timeout));
    tagged.close_within(ep, LONG).unwrap();
    peer.join();
}

fn a_threads_send_says_what_became_of_it(t: &Test) {
    let (peer, place) = server(t, late_receiver);
    let ep = threaded(t).dial(&place).unwrap();
    check_sends(&peer, |tag, bytes, timeout| ep.iface().send_within(ep.ep(), tag, &bytes, timeout));
    ep.close_within(LONG).unwrap();
    peer.join();
}

fn a_tasks_send_says_what_became_of_it(t: &Test) {
    let (peer, place) = server(t, late_receiver);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let ep = runtime.block_on(async { awaited(t).dial(&place).await.unwrap() });
    check_sends(&peer, |tag, bytes, timeout| {
        runtime.block_on(ep.tagged().send_within(ep.ep(), tag, bytes, timeout))
    });
    runtime.block_on(ep.close_within(LONG)).unwrap();
    peer.join();
}

fn ignored_messages_are_dropped_whenever_they_come(t: &Test) {
    let (peer, place) = server(t, |tagged, ep, _| {
        tagged.send_blocking(ep, 1, b"early").unwrap();
        tagged.recv_vec(Filter::ANY).unwrap();
        for (tag, len) in [(2, 8), (3, BIG), (2, 9)] {
            tagged.send_blocking(ep, tag, &pattern(tag, len)).unwrap();
        }
    });
    let mut tagged = plain(t);
    let ep = tagged.dial(&place).unwrap();
    tagged.post_probe(Filter::tag(1)).unwrap().wait(&mut tagged).result.unwrap();
    (1..=3).try_for_each(|tag| tagged.ignore(Filter::tag(tag).from(ep))).unwrap();
    tagged.send_blocking(ep, 0, b"go on").unwrap();
    assert_eq!(tagged.recv_vec(Filter::ANY).unwrap().1, pattern(2, 9));
    peer.join();
}

fn a_close_keeps_its_deadline(t: &Test) {
    let (peer, place) = server(t, |tagged, _, parent| serve_until_signal(tagged, parent));
    block_on(async {
        let (mut tagged, shared) = (plain(t), threaded(t).dial(&place).unwrap());
        let (ep, task) = (tagged.dial(&place).unwrap(), awaited(t).dial(&place).await.unwrap());
        peer.stop();
        assert_eq!(tagged.close_within(ep, SHORT), Err(Error::TimedOut));
        assert_eq!(tagged.is_connected(ep), Err(Error::StaleEp));
        assert_eq!((shared.close_within(SHORT), shared.ended()), (Err(Error::TimedOut), Err(Error::Aborted)));
        assert_eq!(
            (task.close_within(SHORT).await, task.ended().await),
            (Err(Error::TimedOut), Err(Error::Aborted))
        );
    });
}
