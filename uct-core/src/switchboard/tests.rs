//! The switchboard against the fixtures of its greeting, in both roles.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use ucs::os::Process;
use ucs::settings::Entry;
use zerocopy::IntoBytes;

use super::greeting::{ENCRYPTED, Greeting, Verdict};
use super::{Notice, Switchboard};
use crate::encryption::Identity;
use crate::fixtures::GREETING;
use crate::settings::{ENCRYPT, NET_DEVICES};
use crate::transport::Engine;
use crate::{Attributes, Error, Features, Result, Settings};

const VERSION_AT: usize = 6;

fn board(calls_made: u64) -> Switchboard {
    let settings = NET_DEVICES.apply(Settings::default(), "lo").unwrap();
    let mut board = Switchboard::new(&settings).unwrap();
    let identity = Identity { iface: 0x11, secret: std::array::from_fn(|index| 0xa0 + index as u8) };
    (board.identity, board.calls_made) = (identity, calls_made);
    board.offer(&Attributes::new("recorder", "lo", Features::INTER_HOST, 16), &settings).unwrap();
    board.publish();
    board
}

/// Lets it act on all that loopback has for it.
fn settle(board: &mut Switchboard, engine: &mut Engine) -> Vec<Notice> {
    let mut notices = Vec::new();
    for _ in 0..5 {
        std::thread::sleep(Duration::from_millis(5));
        board.poll(&mut engine.core.endpoints, &mut notices);
    }
    notices
}

/// Reads a greeting, with the process of the fixtures in the place of ours.
fn hear(socket: &mut TcpStream) -> Vec<u8> {
    let mut bytes = vec![0; size_of::<Greeting>()];
    socket
        .set_read_timeout(Some(Duration::from_secs(10)))
        .and_then(|()| socket.read_exact(&mut bytes))
        .unwrap();
    if bytes[40..48] == Process::current().id().to_le_bytes() {
        bytes[40..48].copy_from_slice(&0x22_u64.to_le_bytes());
    }
    bytes
}

fn answer_to(call: &[u8]) -> Vec<u8> {
    let mut board = board(3);
    let mut socket = TcpStream::connect(("127.0.0.1", board.own_address().location.port)).unwrap();
    socket.write_all(call).unwrap();
    settle(&mut board, &mut Engine::recording(Features::empty()));
    hear(&mut socket)
}

/// The peer's process, if a call that gets `answer` is put through.
fn outcome_of(answer: &[u8]) -> Result<u64> {
    let (listener, mut board, mut engine) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), board(2), Engine::recording(Features::empty()));
    let mut callee = board.own_address();
    callee.identity.iface += 1;
    callee.location.port = listener.local_addr().unwrap().port();
    callee.location.candidates.retain(|candidate| candidate.ip.is_ipv4());
    let super::Connect::Peer(ep) = board.connect(&mut engine.core.endpoints, &callee.encode()).unwrap()
    else {
        panic!("it is another iface")
    };
    let mut socket = listener.accept().unwrap().0;
    settle(&mut board, &mut engine);
    assert_eq!(hear(&mut socket), GREETING.get("call"));
    socket.write_all(answer).unwrap();
    match settle(&mut board, &mut engine)[..] {
        [Notice::Opened { peer_process, .. }, ..] => Ok(peer_process),
        _ => Err(engine.core.failure(ep).unwrap_or(Error::WouldBlock)),
    }
}

fn refusal(verdict: Verdict) -> Vec<u8> {
    let mut bytes = GREETING.get("call")[..8].to_vec();
    bytes.extend(GREETING.words("verdicts")[verdict as usize - 2].to_le_bytes());
    bytes.resize(size_of::<Greeting>(), 0);
    assert_eq!(Greeting::anonymous(verdict as u64).as_bytes(), bytes);
    bytes
}

fn welcome() -> Vec<u8> {
    let mut welcome = GREETING.get("welcome");
    welcome[32] += 1;
    welcome
}

#[test]
fn it_answers_as_in_its_fixtures() {
    assert_eq!(answer_to(&GREETING.get("call")), GREETING.get("welcome"));
    for (at, verdict) in [(16, Verdict::WrongSecret), (56, Verdict::NotInvited), (72, Verdict::NoTransport)] {
        let mut call = GREETING.get("call");
        call[at] ^= 1;
        assert_eq!(answer_to(&call), refusal(verdict));
    }
}

#[test]
fn it_passes_over_extensions_that_it_does_not_know() {
    let mut call = GREETING.get("call");
    call[64..72].copy_from_slice(&(!ENCRYPTED).to_le_bytes());
    assert_eq!(answer_to(&call), GREETING.get("welcome"));
}

#[test]
fn it_calls_and_reads_answers_as_in_its_fixtures() {
    assert_eq!(outcome_of(&welcome()), Ok(0x22));
    assert_eq!(outcome_of(&refusal(Verdict::Crossed)), Err(Error::WouldBlock));
    for (verdict, reason) in [
        (Verdict::WrongSecret, "something else"),
        (Verdict::WrongVersion, "another version"),
        (Verdict::TooManyEndpoints, "UCT_MAX_ENDPOINTS"),
        (Verdict::TooManyFiles, "RLIMIT_NOFILE"),
        (Verdict::TooManyMessages, "UCT_TAG_BUDGET"),
    ] {
        let error = outcome_of(&refusal(verdict)).unwrap_err().to_string();
        assert!(error.contains(reason), "{verdict:?}: {error}");
    }
}

#[test]
fn another_version_is_refused_in_both_roles() {
    for version in [1, 4, 6] {
        let [mut call, mut welcome] = [GREETING.get("call"), welcome()];
        (call[VERSION_AT], welcome[VERSION_AT]) = (version, version);
        assert_eq!(answer_to(&call), refusal(Verdict::WrongVersion));
        assert!(
            matches!(outcome_of(&welcome), Err(Error::Unreachable(why)) if why.contains("another version"))
        );
    }
}

#[test]
fn a_holder_of_an_address_cannot_pose_as_its_owner_in_either_role() {
    let encrypting = || {
        let settings =
            ENCRYPT.apply(NET_DEVICES.apply(Settings::default(), "lo").unwrap(), "always").unwrap();
        let mut board = Switchboard::new(&settings).unwrap();
        board.offer(&Attributes::new("recorder", "lo", Features::INTER_HOST, 16), &settings).unwrap();
        (board, Engine::recording(Features::empty()))
    };
    for impostor in [None, Some(0), Some(1)] {
        let mut sides = [encrypting(), encrypting()];
        // It knows all that the owner's address holds.
        impostor.inspect(|&side| sides[side].0.identity = encrypting().0.identity);
        let address = sides[1].0.own_address().encode();
        let [(caller, engine), _] = &mut sides;
        caller.connect(&mut engine.core.endpoints, &address).unwrap();
        let mut opened = 0;
        for turn in 0..8 {
            let (board, engine) = &mut sides[turn % 2];
            opened += settle(board, engine)
                .iter()
                .filter(|it| matches!(it, Notice::Opened { cipher: Some(_), .. }))
                .count();
        }
        assert_eq!(opened, if impostor.is_none() { 2 } else { 0 }, "{impostor:?}");
    }
}
