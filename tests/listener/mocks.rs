//! Mock clients and servers on loopback that are silent, or send what no correct peer does.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use uct::Error;
use uct_conformance::{Channel, Test, pattern};

use crate::{
    accept, accepted, assert_says, call, call_with, exchange, impatient, listen, next_request, patient,
    place_from,
};

on_each_transport!(
    garbage_is_dropped_and_never_becomes_a_request,
    a_crowd_of_silent_clients_keeps_nobody_out,
    a_silent_client_is_dropped_at_the_deadline,
    an_accepted_client_that_misbehaves_fails_the_accept,
    a_server_that_misbehaves_fails_the_call,
);

const VERSION: u16 = 3;
const REQUEST: u16 = 1;
const REJECT: u16 = 2;
const ACCEPT: u16 = 3;

fn header(version: u16, kind: u16, data_len: u16, address_len: u16) -> Vec<u8> {
    [b"UCTL", [version, kind, data_len, address_len].map(u16::to_le_bytes).as_flattened()].concat()
}

fn mock_client(place: &str, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(place).unwrap();
    socket.write_all(bytes).unwrap();
    socket
}

/// Waits until the other side hangs up, and returns what it sent.
fn last_words(mut socket: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    bytes
}

/// Checks that the first request is that of a correct client, and serves it.
fn serve_one(t: &Test, parent: &Channel) {
    let (mut node, mut listener) = (t.node(), listen(parent, &patient()));
    let request = next_request(&mut node, &mut listener);
    assert_eq!(request.data(), b"correct");
    let ep = accept(&mut node, request, b"").unwrap();
    exchange(&mut node, ep);
}

fn call_correctly(t: &Test, place: &str) {
    let mut node = t.node();
    let (ep, _) = accepted(call(&mut node, place, b"correct"));
    exchange(&mut node, ep);
}

fn garbage_is_dropped_and_never_becomes_a_request(t: &Test) {
    let server = t.role(|parent| serve_one(t, parent)).spawn();
    let place = place_from(&server);
    for garbage in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        b"X".to_vec(),
        pattern(5, 4096),
        header(VERSION, 0, 0, 0),
        header(VERSION, ACCEPT, 0, 0),
        header(VERSION, REQUEST, 1025, 0),
        header(VERSION, REQUEST, 0, u16::MAX),
    ] {
        assert_eq!(last_words(mock_client(&place, &garbage)), b"");
    }
    assert_eq!(
        last_words(mock_client(&place, &header(VERSION - 1, REQUEST, 0, 0))),
        header(VERSION, REJECT, 0, 0)
    );
    let request = [header(VERSION, REQUEST, 2, 0), vec![7; 2]].concat();
    (0..request.len()).for_each(|len| drop(mock_client(&place, &request[..len])));
    call_correctly(t, &place);
    server.join();
}

fn a_crowd_of_silent_clients_keeps_nobody_out(t: &Test) {
    let server = t.role(|parent| serve_one(t, parent)).spawn();
    let place = place_from(&server);
    let mut crowd: Vec<_> = (0..100).map(|_| mock_client(&place, b"UC")).collect();
    // The listener keeps the latest 64.
    crowd.drain(..36).for_each(|oldest| assert_eq!(last_words(oldest), b""));
    call_correctly(t, &place);
    server.join();
}

fn a_silent_client_is_dropped_at_the_deadline(t: &Test) {
    let server = t.role(|parent| {
        let request = next_request(&mut t.node(), &mut listen(parent, &impatient()));
        panic!("{request:?} was never made");
    });
    let server = server.spawn();
    let place = place_from(&server);
    for start in [&[][..], &header(VERSION, REQUEST, 1, 0)] {
        assert_eq!(last_words(mock_client(&place, start)), b"");
    }
}

fn an_accepted_client_that_misbehaves_fails_the_accept(t: &Test) {
    let sequels = [(vec![], "did not answer in time"), (pattern(6, 64), "does not greet")];
    let client = t.role(|parent| {
        let place = place_from(parent);
        for (sequel, _) in &sequels {
            let socket = mock_client(&place, &[&header(VERSION, REQUEST, 0, 0)[..], sequel].concat());
            parent.signal();
            last_words(socket);
        }
    });
    let (mut node, client) = (t.node(), client.spawn());
    let mut listener = listen(&client, &impatient());
    for (_, words) in sequels {
        // All its bytes are here before any deadline starts.
        client.recv();
        let request = next_request(&mut node, &mut listener);
        assert_says(accept(&mut node, request, b"").unwrap_err(), words);
    }
    client.join();
}

fn a_server_that_misbehaves_fails_the_call(t: &Test) {
    let answers = [
        (b"SSH-2.0\r\n".to_vec(), "something other than a uct listener"),
        (header(VERSION - 1, REJECT, 0, 0), "another version"),
        (header(VERSION, REQUEST, 0, 0), "out of turn"),
        (header(VERSION, REJECT, 1025, 0), "malformed"),
        ([header(VERSION, ACCEPT, 0, 64), pattern(7, 64)].concat(), "the address is"),
    ];
    let server = t.role(|parent| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        parent.send(listener.local_addr().unwrap().to_string().as_bytes());
        for (answer, _) in &answers {
            let (mut socket, _) = listener.accept().unwrap();
            socket.write_all(answer).unwrap();
            last_words(socket);
        }
        parent.recv();
    });
    let (mut node, server) = (t.node(), server.spawn());
    let place = place_from(&server);
    for (_, words) in answers {
        assert_says(call(&mut node, &place, b"").unwrap_err(), words);
    }
    assert_eq!(call_with(&mut node, &place, b"", &impatient()), Err(Error::TimedOut));
}
