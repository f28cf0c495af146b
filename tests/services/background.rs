//! Servers that compute, and the news of their clients.

use std::time::Duration;

use uct::prelude::*;
use uct::settings::PROGRESS_THREAD;
use uct::tokio::{AsyncIface, PeerEvent};
use uct::{Error, Settings};
use uct_conformance::{Channel, Peer, Test};

use crate::{LOOPBACK, SHORT, awaited, block_on, floats, import, place_from, plain, tell_place, threaded};

on_each_transport!(
    an_iface_that_overlaps_serves_and_sleeps,
    a_shared_iface_serves_and_sleeps,
    an_async_iface_with_a_thread_serves_and_sleeps,
    subscribers_learn_who_joins_and_leaves,
    a_client_that_left_only_a_tagged_message_still_comes_in,
    a_vector_comes_back_from_an_iface_that_sleeps,
);

const LEN: usize = 500_000;

/// A client that calls, gets a tensor, sends it back as a long message, and then stays without a word.
fn client(t: &Test) -> Peer {
    let role = t.role(|parent| {
        let (mut tagged, mut sink) = (plain(t), vec![0_f32; LEN]);
        let ep = tagged.dial(&place_from(parent)).unwrap();
        let rkey = import(&mut tagged, ep, &parent.recv());
        tagged.get_values(rkey, 0, &mut sink).unwrap();
        tagged.send_values(ep, 0, &sink).unwrap();
        parent.signal();
        crate::serve_until_signal(&mut tagged, parent);
    });
    role.spawn()
}

/// Makes no call on any iface until the client is done, and then checks that the process is asleep.
fn compute(client: &Channel) {
    let tensor = SharedVec::new(floats(LEN), Rights::Read);
    client.send(&tensor.key());
    client.recv();
    std::thread::sleep(SHORT);
    let cpu_time =
        || Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime)).unwrap();
    let before = cpu_time();
    std::thread::sleep(5 * SHORT);
    assert!(cpu_time() - before < SHORT);
    client.signal();
}

fn an_iface_that_overlaps_serves_and_sleeps(t: &Test) {
    let (client, mut tagged) = (client(t), plain(t));
    tell_place(&client, tagged.listen(LOOPBACK).unwrap());
    let receive = tagged.post_recv_alloc_of::<f32>(Filter::ANY).unwrap();
    tagged.overlap(|| compute(&client)).unwrap();
    assert_eq!(receive.wait(&mut tagged).memory.into_values(), Ok(floats(LEN)));
}

fn a_shared_iface_serves_and_sleeps(t: &Test) {
    let (client, iface) = (client(t), threaded(t));
    tell_place(&client, iface.listen(LOOPBACK).unwrap());
    let receive = std::thread::spawn({
        let iface = iface.clone();
        move || iface.recv_vec_of(Filter::ANY).unwrap().1
    });
    compute(&client);
    assert_eq!(receive.join().ok(), Some(floats(LEN)));
}

fn an_async_iface_with_a_thread_serves_and_sleeps(t: &Test) {
    let client = client(t);
    let settings: Settings = t.node().iface.opened_with().clone().with(&PROGRESS_THREAD, true).unwrap();
    block_on(async {
        let iface = AsyncIface::new(t.node_with(&settings).iface).unwrap();
        tell_place(&client, iface.listen(LOOPBACK).await.unwrap());
        let tagged = iface.tagged();
        let busy = async {
            tokio::time::sleep(Duration::from_millis(5)).await;
            compute(&client);
        };
        let (received, ()) = tokio::join!(tagged.recv_vec_of::<f32>(Filter::ANY), busy);
        assert_eq!(received.unwrap().1, floats(LEN));
    });
}

fn subscribers_learn_who_joins_and_leaves(t: &Test) {
    let stay = |parent: &Channel| {
        let _server = threaded(t).dial(&place_from(parent)).unwrap();
        parent.recv();
    };
    let (first, second) = (t.role(stay), t.role(stay));
    let (first, mut second) = (first.spawn(), second.spawn());
    block_on(async {
        let iface = awaited(t);
        let place = iface.listen(LOOPBACK).await.unwrap();
        tell_place(&first, place);
        let early = iface.incoming().await.unwrap();
        let peers = iface.peers();
        assert_eq!(peers.next().await, Ok(PeerEvent::Joined(early.ep())));
        tell_place(&second, place);
        let Ok(PeerEvent::Joined(late)) = peers.next().await else { panic!("nobody has joined") };
        second.kill();
        assert_eq!(peers.next().await, Ok(PeerEvent::Left(late, Err(Error::PeerDied))));
        first.signal();
        assert_eq!(peers.next().await, Ok(PeerEvent::Left(early.ep(), Ok(()))));
        assert_eq!(early.ended().await, Ok(()));
    });
}

fn a_client_that_left_only_a_tagged_message_still_comes_in(t: &Test) {
    let client =
        t.role(|parent| threaded(t).dial(&place_from(parent)).unwrap().send_tagged(7, &[0.5_f32]).unwrap());
    let (client, iface) = (client.spawn(), threaded(t));
    tell_place(&client, iface.listen(LOOPBACK).unwrap());
    client.join();
    std::thread::sleep(SHORT);
    assert_eq!(iface.incoming().unwrap().recv_tagged_vec(7), Ok(vec![0.5_f32]));
}

fn a_vector_comes_back_from_an_iface_that_sleeps(t: &Test) {
    let (client, lender, tensor) = (client(t), threaded(t), SharedVec::new(floats(LEN), Rights::Read));
    lender.domain().register(tensor.region()).unwrap();
    tell_place(&client, lender.listen(LOOPBACK).unwrap());
    client.send(&tensor.key());
    lender.recv_vec_of::<f32>(Filter::ANY).unwrap();
    std::thread::sleep(SHORT);
    assert_eq!(threaded(t).take_back(tensor), floats(LEN));
}
