//! Correct clients and servers.

use uct::listener::{Call, Listener, MAX_PRIVATE_DATA};
use uct::{Error, Tx};
use uct_conformance::{Test, pattern};

use crate::{
    accept, accepted, assert_says, call, exchange, listen, next_request, patient, place_from, rejected,
};

on_each_transport!(
    accepting_carries_private_data_and_gives_both_an_endpoint,
    rejecting_carries_private_data_and_gives_no_endpoint,
    a_reply_above_the_limit_or_none_rejects,
);

const LENGTHS: [usize; 4] = [0, 1, MAX_PRIVATE_DATA - 1, MAX_PRIVATE_DATA];

fn accepting_carries_private_data_and_gives_both_an_endpoint(t: &Test) {
    let client = t.role(|parent| {
        let (mut node, place) = (t.node(), place_from(parent));
        for len in LENGTHS {
            let (ep, reply) = accepted(call(&mut node, &place, &pattern(1, len)));
            assert_eq!(reply, pattern(2, len));
            exchange(&mut node, ep);
            node.close(ep).unwrap();
            assert_eq!(node.end_of(ep), Ok(()));
        }
    });
    let (mut node, client) = (t.node(), client.spawn());
    let mut listener = listen(&client, &patient());
    for len in LENGTHS {
        let request = next_request(&mut node, &mut listener);
        assert_eq!(request.data(), pattern(1, len));
        assert!(request.peer_addr().ip().is_loopback());
        let ep = accept(&mut node, request, &pattern(2, len)).unwrap();
        exchange(&mut node, ep);
        assert_eq!(node.end_of(ep), Ok(()));
    }
    client.join();
}

fn rejecting_carries_private_data_and_gives_no_endpoint(t: &Test) {
    let client = t.role(|parent| {
        let (mut node, place) = (t.node(), place_from(parent));
        for len in LENGTHS {
            assert_eq!(rejected(call(&mut node, &place, b"please")), pattern(3, len));
        }
        assert!(node.log.connected.is_empty());
    });
    let (mut node, client) = (t.node(), client.spawn());
    let mut listener = listen(&client, &patient());
    for len in LENGTHS {
        next_request(&mut node, &mut listener).reject(&pattern(3, len)).unwrap();
    }
    client.join();
    node.poll();
    assert!(node.log.connected.is_empty());
}

fn a_reply_above_the_limit_or_none_rejects(t: &Test) {
    let client = t.role(|parent| {
        let (mut node, place) = (t.node(), place_from(parent));
        (0..3).for_each(|_| assert_eq!(rejected(call(&mut node, &place, b"please")), b""));
    });
    let (mut node, client) = (t.node(), client.spawn());
    let mut listener = listen(&client, &patient());
    let reply = [7; MAX_PRIVATE_DATA + 1];
    let too_large = Error::TooLarge { size: reply.len(), limit: MAX_PRIVATE_DATA };
    assert_eq!(next_request(&mut node, &mut listener).reject(&reply), Err(too_large));
    let request = next_request(&mut node, &mut listener);
    assert_eq!(accept(&mut node, request, &reply), Err(too_large));
    drop(next_request(&mut node, &mut listener));
    client.join();
}

#[test]
fn a_request_above_the_limit_is_not_sent() {
    let mut listener = Listener::bind("127.0.0.1:0", &patient()).unwrap();
    let place = listener.local_addr().to_string();
    let error = Call::start(&place, &[7; MAX_PRIVATE_DATA + 1], &patient()).unwrap_err();
    assert_says(error, "1025 is above this call's limit of 1024");
    assert!(listener.poll().is_none());
}

#[test]
fn a_place_that_cannot_be_had_says_what_to_do() {
    let listener = Listener::bind("127.0.0.1:0", &patient()).unwrap();
    assert_says(Listener::bind(&listener.local_addr().to_string(), &patient()).unwrap_err(), "a free port");
    assert_says(Listener::bind("127.0.0.1", &patient()).unwrap_err(), "write host:port");
}
