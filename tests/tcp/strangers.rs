//! Callers that cannot be served, and peers that talk nonsense.

use std::fs::{self, File};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use uct::settings::CONNECT_TIMEOUT;
use uct::{Error, Iface, Settings};
use uct_conformance::{case, pattern};
use uct_tcp::framing::{HELLO, MAX_BULK, MAX_RECORD, bulk_header, record_header};

use crate::checks::{Bystander, assert_says, assert_sleeps};
use crate::mock::{GREETING_LEN, answer_to, greeting, locate};
use crate::on_loopback;

#[test]
fn strangers_are_sent_away_and_learn_nothing() {
    case!(on_loopback(), |t| {
        let bystander = Bystander::role(t);
        let stranger = t.role(|parent| {
            let (identity, place) = locate(&parent.recv());
            for seed in 0..50 {
                assert_eq!(answer_to(place, &pattern(seed, GREETING_LEN << (seed % 10))), []);
                drop(TcpStream::connect(place).unwrap());
            }
            let mut wrong_secret = greeting(identity, 1);
            wrong_secret[16] ^= 1;
            assert_eq!(answer_to(place, &wrong_secret)[16..], [0; GREETING_LEN - 16]);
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
    case!(on_loopback(), |t| {
        let bystander = Bystander::role(t);
        let crowd = t.role(|parent| {
            let (_, place) = locate(&parent.recv());
            let _sockets: Vec<_> = (0..300).map(|_| TcpStream::connect(place).unwrap()).collect();
            parent.signal();
            parent.recv();
        });
        let (mut node, crowd) = (t.node(), crowd.spawn());
        Bystander::start(bystander, &mut node).survives(&mut node, |node| {
            let open_fds = || fs::read_dir("/proc/self/fd").unwrap().count();
            let before = open_fds();
            crowd.send(node.address());
            node.hear(&crowd);
            assert_sleeps(node);
            assert!(open_fds() <= before + 64, "{before} fds became {}", open_fds());
        });
        Bystander::start(bystander, &mut node).survives(&mut node, |_| {});
    });
}

#[test]
fn a_sleeping_iface_hangs_up_on_silent_callers_at_the_deadline() {
    case!(on_loopback(), |t| {
        let silent = t.role(|parent| {
            let (identity, place) = locate(&parent.recv());
            for len in [0, GREETING_LEN - 1] {
                assert_eq!(answer_to(place, &greeting(identity, 1)[..len]), []);
            }
            parent.signal();
        });
        let settings = Settings::default().with(&CONNECT_TIMEOUT, Duration::from_millis(50)).unwrap();
        let (mut node, silent) = (t.node_with(&settings), silent.spawn());
        silent.send(node.address());
        node.hear(&silent);
        assert!(node.log.connected.is_empty() && node.log.ended.is_empty(), "{:?}", node.log);
    });
}

#[test]
fn a_full_fd_table_turns_callers_away_and_keeps_its_endpoints() {
    case!(on_loopback(), |t| {
        let bystander = Bystander::role(t);
        let caller = t.role(|parent| {
            assert_says(t.node().dial(&parent.recv()).unwrap_err(), "RLIMIT_NOFILE");
            parent.signal();
        });
        let (mut node, caller) = (t.node(), caller.spawn());
        Bystander::start(bystander, &mut node).survives(&mut node, |node| {
            setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) }).unwrap();
            let _hoard: Vec<_> = (0..64).map_while(|_| File::open("/dev/null").ok()).collect();
            caller.send(node.address());
            node.hear(&caller);
            assert_sleeps(node);
        });
        Bystander::start(bystander, &mut node).survives(&mut node, |_| {});
    });
}

/// Streams that each break the protocol, the later ones only behind a valid header.
fn nonsense() -> Vec<Vec<u8>> {
    let greeted = |bytes: &[u8]| [&HELLO, bytes].concat();
    let random = |seed| pattern(seed, 8 << (seed % 16));
    let mut streams: Vec<_> = (0..32).flat_map(|seed| [random(seed), greeted(&random(seed))]).collect();
    streams.extend([MAX_RECORD + 1, u32::MAX as usize].map(|len| greeted(&record_header(0, len))));
    streams.push(greeted(&Vec::from_iter(bulk_header(257, &[], MAX_BULK + 1))));
    // The tag that is left out closes the endpoint in order.
    for tag in (250..275).filter(|&tag| tag != 268) {
        let frames = [record_header(tag, 48).to_vec(), bulk_header(tag, &[1, u64::MAX], 48).collect()];
        streams.extend(frames.map(|header| greeted(&[header, pattern(tag.into(), 48), vec![0; 8]].concat())));
    }
    streams
}

#[test]
fn a_peer_that_sends_random_bytes_breaks_only_its_own_endpoint() {
    case!(on_loopback(), |t| {
        let bystander = Bystander::role(t);
        let babbler = t.role(|parent| {
            let (identity, place) = locate(&parent.recv());
            for (caller, stream) in (1..).zip(nonsense()) {
                answer_to(place, &[greeting(identity, caller), stream].concat());
            }
            parent.signal();
        });
        let mut node = t.node();
        Bystander::start(bystander, &mut node).survives(&mut node, |node| {
            let babbler = babbler.spawn();
            babbler.send(node.address());
            node.hear(&babbler);
        });
        assert_eq!(node.log.ended.len(), nonsense().len());
        node.log.ended.values().for_each(|end| assert!(matches!(end, Err(Error::Protocol(_))), "{end:?}"));
        assert_sleeps(&mut node);
    });
}
