//! The switchboard against the fixtures of its greeting, in both roles.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::net::SocketAddrUnix;
use ucs::os::{PrivateFd, Process};
use zerocopy::IntoBytes;

use super::greeting::Verdict;
use super::{Identity, Signal, Switchboard};
use crate::fixtures::GREETING;
use crate::transport::Core;
use crate::{Error, Result, Settings};

const VERSION_AT: usize = 6;

fn board(listeners: Vec<PrivateFd>, calls_made: u64) -> Switchboard {
    let mut board = Switchboard::new(listeners, &Settings::default()).unwrap();
    (board.identity, board.calls_made) = (identity(), calls_made);
    board
}

fn identity() -> Identity {
    Identity { iface: 0x11, secret: std::array::from_fn(|index| 0xa0 + index as u8) }
}

fn listen() -> (UnixListener, String) {
    let name = format!("uct-test-{:x}", ucs::os::random_id());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    listener.set_nonblocking(true).unwrap();
    (listener, name)
}

/// Reads a greeting that has come, with the process of the fixtures in the place of ours.
fn hear(socket: &mut UnixStream) -> Vec<u8> {
    let mut bytes = vec![0; 56];
    socket.set_nonblocking(true).and_then(|()| socket.read_exact(&mut bytes)).unwrap();
    if bytes[40..48] == Process::current().id().to_le_bytes() {
        bytes[40..48].copy_from_slice(&0x22_u64.to_le_bytes());
    }
    bytes
}

fn answer_to(call: &[u8]) -> Vec<u8> {
    let (listener, name) = listen();
    let mut board = board(vec![PrivateFd::open(|| Ok::<_, ()>(listener.into())).unwrap()], 3);
    let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    socket.write_all(call).unwrap();
    board.poll(&mut Core::recording(), &mut Vec::new());
    hear(&mut socket)
}

/// The peer's process, if a call that gets `answer` is put through.
fn outcome_of(answer: &[u8]) -> Result<u64> {
    let ((listener, name), mut board, mut core) = (listen(), board(Vec::new(), 2), Core::recording());
    let route = SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap();
    let ep = board.connect(&mut core, identity(), vec![route.into()]).unwrap();
    let (mut socket, mut signals) = (listener.accept().unwrap().0, Vec::new());
    assert_eq!(hear(&mut socket), GREETING.get("call"));
    socket.write_all(answer).unwrap();
    board.poll(&mut core, &mut signals);
    match signals[..] {
        [Signal::Opened { peer_process, .. }] => Ok(peer_process),
        _ => Err(core.failure(ep).unwrap_or(Error::WouldBlock)),
    }
}

#[test]
fn it_answers_as_in_its_fixtures() {
    let mut call = GREETING.get("call");
    assert_eq!(answer_to(&call), GREETING.get("welcome"));
    call[16] ^= 1;
    assert_eq!(answer_to(&call), GREETING.get("wrong secret"));
    for (name, verdict) in [
        ("crossed", Verdict::Crossed),
        ("too many endpoints", Verdict::TooManyEndpoints),
        ("too many files", Verdict::TooManyFiles),
    ] {
        assert_eq!(board(Vec::new(), 3).refusal(verdict).as_bytes(), GREETING.get(name));
    }
}

#[test]
fn it_calls_and_reads_answers_as_in_its_fixtures() {
    assert_eq!(outcome_of(&GREETING.get("welcome")), Ok(0x22));
    assert_eq!(outcome_of(&GREETING.get("crossed")), Err(Error::WouldBlock));
    for (name, reason) in [
        ("wrong secret", "something else"),
        ("wrong version", "another version"),
        ("too many endpoints", "UCT_MAX_ENDPOINTS"),
        ("too many files", "RLIMIT_NOFILE"),
    ] {
        assert!(outcome_of(&GREETING.get(name)).unwrap_err().to_string().contains(reason), "{name}");
    }
}

#[test]
fn another_version_is_refused_in_both_roles() {
    for version in [1, 3] {
        let [mut call, mut welcome] = ["call", "welcome"].map(|name| GREETING.get(name));
        (call[VERSION_AT], welcome[VERSION_AT]) = (version, version);
        assert_eq!(answer_to(&call), GREETING.get("wrong version"));
        assert!(
            matches!(outcome_of(&welcome), Err(Error::Unreachable(why)) if why.contains("another version"))
        );
    }
}
