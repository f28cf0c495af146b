//! Callers that do not have the address's secret.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use uct::{Iface, Settings};
use uct_conformance::{case, pattern};
use uct_core::settings::CONNECT_TIMEOUT;

use crate::mock::{self, GREETING_LEN};
use crate::{Bystander, assert_sleeps, host, play_guest, posix};

/// All that is said before the hang-up, which may be a reset.
fn answer(mut socket: UnixStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = socket.read_to_end(&mut bytes);
    bytes
}

#[test]
fn strangers_are_sent_away_and_learn_nothing() {
    case!(posix(), |t| {
        let bystander = Bystander::role(t);
        let stranger = t.role(|parent| {
            let address = parent.recv();
            let answer_to = |bytes: &[u8]| {
                let mut socket = mock::call(&address);
                let _ = socket.write_all(bytes);
                answer(socket)
            };
            for seed in 0..50 {
                assert_eq!(answer_to(&pattern(seed, GREETING_LEN << (seed % 10))), []);
                drop(mock::call(&address));
            }
            for byte_of_secret in 16..32 {
                let mut greeting = mock::greeting(&address);
                greeting[byte_of_secret] ^= 1;
                assert_eq!(answer_to(&greeting)[16..], [0; GREETING_LEN - 16]);
            }
            parent.signal();
        });
        let mut node = t.node();
        Bystander::start(bystander, &mut node).survives(&mut node, |node| {
            let stranger = stranger.spawn();
            stranger.send(node.address());
            node.hear(&stranger);
        });
        assert!(node.log.connected.is_empty() && node.log.ended.is_empty(), "{:?}", node.log);
        assert_sleeps(&mut node);
    });
}

#[test]
fn a_silent_crowd_takes_few_fds_and_keeps_nobody_out() {
    case!(posix(), |t| {
        let guest = t.role(|parent| play_guest(t.node(), parent));
        let crowd = t.role(|parent| {
            let address = parent.recv();
            let _sockets: Vec<_> = (0..300).map(|_| mock::call(&address)).collect();
            parent.signal();
            parent.recv();
        });
        let (mut node, crowd) = (t.node(), crowd.spawn());
        let open_fds = || fs::read_dir("/proc/self/fd").unwrap().count();
        let before = open_fds();
        crowd.send(node.address());
        node.hear(&crowd);
        assert_sleeps(&mut node);
        assert!(open_fds() <= before + 64, "{before} fds became {}", open_fds());
        host(&mut node, guest);
    });
}

#[test]
fn a_sleeping_iface_hangs_up_on_silent_callers_at_the_deadline() {
    case!(posix(), |t| {
        let silent = t.role(|parent| {
            let address = parent.recv();
            let (mute, mut halting) = (mock::call(&address), mock::call(&address));
            let _ = halting.write_all(&mock::greeting(&address)[..GREETING_LEN - 1]);
            assert_eq!([mute, halting].map(answer), [[], []]);
            parent.signal();
        });
        let settings = Settings::default().with(&CONNECT_TIMEOUT, Duration::from_millis(50)).unwrap();
        let (mut node, silent) = (t.node_with(&settings), silent.spawn());
        silent.send(node.address());
        node.hear(&silent);
        assert!(node.log.connected.is_empty() && node.log.ended.is_empty(), "{:?}", node.log);
    });
}
