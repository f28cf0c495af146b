//! One side dies or stops in the middle of the handshake.

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Signal, getpid, kill_process};
use uct::Error;
use uct::listener::Call;
use uct_conformance::Test;

use crate::{
    accept, accepted, assert_says, call, call_with, exchange, finish, impatient, listen, next_request,
    patient, place_from,
};

on_each_transport!(
    a_server_that_dies_before_it_answers_fails_the_call,
    a_server_that_dies_after_it_accepts_fails_the_call,
    a_stopped_server_times_out_and_then_serves_the_next_call,
    a_client_that_dies_fails_only_its_own_accept,
);

fn a_server_that_dies_before_it_answers_fails_the_call(t: &Test) {
    let server = t.role(|parent| {
        let (mut node, mut listener) = (t.node(), listen(parent, &patient()));
        let _request = next_request(&mut node, &mut listener);
        die();
    });
    let (mut node, server) = (t.node(), server.spawn());
    assert_says(call(&mut node, &place_from(&server), b"").unwrap_err(), "nothing listens");
}

fn a_server_that_dies_after_it_accepts_fails_the_call(t: &Test) {
    let server = t.role(|parent| {
        let (mut node, mut listener) = (t.node(), listen(parent, &patient()));
        let mut accepting = next_request(&mut node, &mut listener).accept(&node.iface, b"").unwrap();
        if parent.recv_number() == 1 {
            assert_eq!(accepting.poll(&mut node.iface), Ok(None));
            node.until(|log| log.connected.pop_front());
        }
        die();
    });
    for endpoint_comes_up in [0, 1] {
        let (mut node, server) = (t.node(), server.spawn());
        server.send_number(endpoint_comes_up);
        let answer = call(&mut node, &place_from(&server), b"");
        assert!(matches!(answer, Err(Error::Unreachable(_) | Error::PeerDied)), "{answer:?}");
    }
}

fn a_stopped_server_times_out_and_then_serves_the_next_call(t: &Test) {
    let server = t.role(|parent| {
        let (mut node, mut listener) = (t.node(), listen(parent, &patient()));
        loop {
            let request = next_request(&mut node, &mut listener);
            if let Ok(ep) = accept(&mut node, request, b"") {
                exchange(&mut node, ep);
            }
        }
    });
    let (mut node, server) = (t.node(), server.spawn());
    let place = place_from(&server);
    server.stop();
    assert_eq!(call_with(&mut node, &place, b"", &impatient()), Err(Error::TimedOut));
    server.resume();
    let (ep, _) = accepted(call(&mut node, &place, b""));
    exchange(&mut node, ep);
}

fn a_client_that_dies_fails_only_its_own_accept(t: &Test) {
    let dying = t.role(|parent| {
        let mut call = Call::start(&place_from(parent), b"", &patient()).unwrap();
        let answered =
            finish(&mut t.node(), &mut call, |call, node| call.poll(&mut node.iface).map(|_| call.ep()));
        answered.unwrap();
        die();
    });
    let living = t.role(|parent| {
        let mut node = t.node();
        let (ep, _) = accepted(call(&mut node, &place_from(parent), b""));
        exchange(&mut node, ep);
    });
    let (mut node, dying, living) = (t.node(), dying.spawn(), living.spawn());
    let mut listener = listen(&dying, &patient());
    let mut accepting = next_request(&mut node, &mut listener).accept(&node.iface, b"").unwrap();
    retry_on_intr(|| poll(&mut [PollFd::new(&*dying, PollFlags::HUP)], None)).unwrap();
    let outcome = finish(&mut node, &mut accepting, |accepting, node| accepting.poll(&mut node.iface));
    // Its greeting may have come first.
    let end = outcome.and_then(|ep| node.end_of(ep));
    assert!(matches!(end, Err(Error::Unreachable(_) | Error::PeerDied)), "{end:?}");

    living.send(listener.local_addr().to_string().as_bytes());
    let request = next_request(&mut node, &mut listener);
    let ep = accept(&mut node, request, b"").unwrap();
    exchange(&mut node, ep);
    living.join();
}

fn die() {
    kill_process(getpid(), Signal::KILL).unwrap();
}
