//! Endpoints are two-way and close gracefully, and only the holder of an address can connect.

use std::time::Duration;

use uct_core::{Error, Features, Iface, Malformed, Posted, Tx};

use super::{contents, malformed};
use crate::node::Memory;
use crate::pattern::{assert_same, scramble};
use crate::{Channel, Test, pattern, repeats};

pub(super) fn one_call_gives_both_sides_the_one_endpoint(t: &Test) {
    t.pair(|side, ep| {
        let address = side.other_address();
        assert_eq!([side.connect(&address), side.connect(&address)], [Ok(ep); 2]);
        side.send_numbered(ep, 0..10);
        side.expect_numbered(ep, 0..10);
        assert!(side.log.connected.is_empty());
    });
}

pub(super) fn an_iface_reaches_itself(t: &Test) {
    let mut node = t.node();
    let address = node.address().to_vec();
    let ep = node.connect(&address).unwrap();
    node.post(ep, |tx| tx.am_short(ep, 1, b"ping")).unwrap();
    let ping = node.receive();
    node.post(ping.ep, |tx| tx.am_short(ping.ep, 2, b"pong")).unwrap();
    let pong = node.receive();
    assert_eq!((&ping.bytes[..], &pong.bytes[..], pong.ep), (&b"ping"[..], &b"pong"[..], ep));
}

pub(super) fn is_connected_follows_the_life_of_an_endpoint(t: &Test) {
    let mut node = t.node();
    if node.attributes().features.contains(Features::INTER_PROCESS) {
        let idle = t.node();
        let ep = node.connect(idle.address()).unwrap();
        node.poll();
        assert_eq!(node.is_connected(ep), Ok(false));
    }
    let mut node = t.node();
    let address = node.address().to_vec();
    let ep = node.connect(&address).unwrap();
    node.post(ep, |tx| tx.am_short(ep, 1, &[])).unwrap();
    assert_eq!(node.is_connected(ep), Ok(true));
    node.close(ep).unwrap();
    assert_eq!(node.is_connected(ep), Err(Error::Closed));
    node.end_of(ep).unwrap();
    assert_eq!(node.is_connected(ep), Err(Error::StaleEp));
}

pub(super) fn both_sides_connect_at_once(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let play = |channel: &Channel, seed| {
        for round in 0..repeats(100) {
            let mut node = t.node();
            channel.send(node.address());
            let address = channel.recv();
            // Each side may or may not have seen the other's call when it makes its own.
            for _ in 0..scramble(seed + round) % 3 {
                node.linger(Duration::from_micros(100));
            }
            let ep = node.connect(&address).unwrap();
            node.send_numbered(ep, 0..3);
            node.expect_numbered(ep, 0..3);
            channel.signal();
            node.hear(channel);
            assert_eq!(node.log.connected, [ep]);
            channel.signal();
            channel.recv();
            assert!(node.log.ended.is_empty(), "{:?}", node.log.ended);
        }
    };
    let peer = t.role(|parent| play(parent, 1 << 32)).spawn();
    play(&peer, 0);
    peer.join();
}

pub(super) fn each_of_many_callers_is_answered_on_its_own_endpoint(t: &Test) {
    const CALLERS: u8 = 32;
    t.needs(Features::INTER_PROCESS);
    let callers = t.role(|parent| {
        let address = parent.recv();
        let mut nodes: Vec<_> = (0..CALLERS).map(|_| t.node()).collect();
        let eps: Vec<_> = nodes.iter_mut().map(|node| node.connect(&address).unwrap()).collect();
        for (id, node) in (0..).zip(&mut nodes) {
            let ep = eps[usize::from(id)];
            node.post(ep, |tx| tx.am_short(ep, id, &[id; 9])).unwrap();
        }
        for (id, node) in (0..).zip(&mut nodes) {
            let answer = node.receive();
            assert_eq!((answer.ep, answer.bytes), (eps[usize::from(id)], vec![id; 9]));
        }
        parent.signal();
    });
    let (mut node, peer) = (t.node(), callers.spawn());
    peer.send(node.address());
    let calls: Vec<_> = (0..CALLERS).map(|_| node.receive()).collect();
    let mut indices: Vec<_> = calls.iter().map(|call| call.ep.index()).collect();
    indices.sort_unstable();
    indices.dedup();
    assert_eq!(indices.len(), calls.len());
    for call in calls {
        node.post(call.ep, |tx| tx.am_short(call.ep, call.id, &call.bytes)).unwrap();
    }
    node.hear(&peer);
    peer.join();
}

pub(super) fn close_delivers_and_completes_all_that_was_accepted(t: &Test) {
    const LEN: usize = 2 << 20;
    t.pair(|side, ep| {
        let (region, rkey) = side.share_new(ep, Memory::Private, &vec![0; LEN]);
        side.send_numbered(ep, 0..100);
        side.barrier();
        if side.first {
            let (token, source) = (side.token(), side.buffer(1, LEN));
            let put = side.post_local(ep, source, |tx, source| tx.put_zcopy(rkey, 0, source, token)).unwrap();
            side.pause(ep).unwrap();
            side.close(ep).unwrap();
            assert_eq!([side.am_short(ep, 0, b"late"), side.close(ep)], [Err(Error::Closed); 2]);
            assert_eq!(side.end_of(ep), Ok(()));
            assert!(matches!(put, Posted::Done(_)) || side.log.completions.contains_key(&token));
            side.finish(token, put).unwrap();
        }
        if side.second {
            assert_eq!(side.end_of(ep), Ok(()));
            assert_same(&contents(&region), &pattern(1, LEN), "the put before the close");
        }
        side.expect_numbered(ep, 0..100);
        assert_eq!(side.am_short(ep, 0, b"late"), Err(Error::StaleEp));
    });
}

pub(super) fn both_sides_close_at_once_and_connect_again(t: &Test) {
    t.pair(|side, mut ep| {
        let address = side.other_address();
        for _ in 0..repeats(30) {
            side.send_numbered(ep, 0..20);
            side.barrier();
            side.close(ep).unwrap();
            side.expect_numbered(ep, 0..20);
            assert_eq!(side.end_of(ep), Ok(()));
            let old = std::mem::replace(&mut ep, side.dial(&address).unwrap());
            assert_ne!(ep, old);
        }
    });
}

pub(super) fn closing_while_connecting_ends_the_endpoint(t: &Test) {
    t.pair(|side, _| {
        let theirs = side.other_address();
        if side.first {
            let mut caller = t.node();
            let address = if side.second { caller.address().to_vec() } else { theirs };
            let ep = caller.connect(&address).unwrap();
            caller.close(ep).unwrap();
            assert_eq!(caller.end_of(ep), Ok(()));
        }
    });
}

pub(super) fn dropping_an_iface_closes_its_endpoints(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let dropper = t.role(|parent| {
        let mut node = t.node();
        let ep = node.join(parent);
        node.send_numbered(ep, 0..100);
        drop(node);
        parent.recv();
    });
    let (mut node, peer) = (t.node(), dropper.spawn());
    let ep = node.invite(&peer);
    assert_eq!(node.end_of(ep), Ok(()));
    node.expect_numbered(ep, 0..100);
    peer.signal();
    peer.join();
}

pub(super) fn a_malformed_address_is_refused_and_says_how(t: &Test) {
    let mut node = t.node();
    let address = node.address().to_vec();
    assert_eq!(node.connect(b"not an address at all"), Err(Error::BadAddress(Malformed::Foreign)));
    malformed(&address, |bytes| match node.connect(bytes) {
        Err(Error::BadAddress(how)) => how,
        other => panic!("a bad address gave {other:?}"),
    });
    for len in 0..address.len() {
        assert_eq!(node.connect(&address[..len]), Err(Error::BadAddress(Malformed::Truncated)));
    }
    node.dial(&address).unwrap();
    assert!(node.log.ended.is_empty(), "a refused address made an endpoint");
}

pub(super) fn a_caller_with_the_wrong_secret_is_refused(t: &Test) {
    t.pair(|side, ep| {
        let theirs = side.other_address();
        let mut stranger = t.node();
        if side.first {
            let address = if side.second { stranger.address().to_vec() } else { theirs };
            let refusal = stranger.dial(&crate::with_another_secret(&address)).unwrap_err();
            assert!(
                matches!(refusal, Error::Unreachable(_) | Error::BadAddress(Malformed::Foreign)),
                "{refusal}"
            );
        }
        side.send_numbered(ep, 0..10);
        side.expect_numbered(ep, 0..10);
        assert!(side.log.connected.is_empty() && side.log.ended.is_empty(), "the stranger was noticed");
    });
}
