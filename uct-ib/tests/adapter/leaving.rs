//! An iface that is dropped while its peer's adapter takes nothing.

use std::thread;
use std::time::{Duration, Instant};

use uct_conformance::{case, numbered};
use uct_core::{Error, Tx};

use crate::double::{self, Model};
use crate::group::{Group, Spoke};
use crate::rc;

const SENT: u64 = 20;

/// Sends messages to a hub whose receive queue a third party has emptied.
fn send_into_a_full_adapter(vars: &[(&str, &str)]) -> (Group, Spoke) {
    let mut group = Group::on(Model::default(), &[]);
    let (other, index) = (group.spoke(), group.open(vars));
    let spoke = group.dial(index).unwrap();
    (0..128).for_each(|_| double::receive(other.hub_qp, Some(u16::MAX.into()), &[]));
    (0..SENT).for_each(|number| group.ifaces[index].am_short(spoke.ep, 0, &numbered(number)).unwrap());
    assert!(double::rnr_retries() > 0);
    (group, spoke)
}

#[test]
fn it_waits_until_the_peers_adapter_has_every_message() {
    case!(rc(), |_| {
        let (mut group, spoke) = send_into_a_full_adapter(&[]);
        let sender = group.ifaces.pop().unwrap();
        let dropping = thread::spawn(|| drop(sender));
        thread::sleep(Duration::from_millis(1500));
        assert!(!dropping.is_finished());
        assert_eq!(group.end_of(0, spoke.hub_ep), Ok(()));
        assert!(group.logs[0].messages.iter().map(|it| it.bytes.clone()).eq((0..SENT).map(numbered)));
        dropping.join().unwrap();
    });
}

#[test]
fn linger_bounds_the_wait_and_the_peer_sees_a_failure() {
    case!(rc(), |_| {
        let (mut group, spoke) = send_into_a_full_adapter(&[("UCT_LINGER", "50ms")]);
        let start = Instant::now();
        group.ifaces.pop();
        assert!((Duration::from_millis(50)..Duration::from_secs(9)).contains(&start.elapsed()));
        assert_eq!(group.end_of(0, spoke.hub_ep), Err(Error::PeerDied));
    });
}

#[test]
fn two_sides_whose_adapters_are_full_can_drop_at_once() {
    case!(rc(), |_| {
        let mut group = Group::on(Model::default(), &[]);
        let spoke = group.spoke();
        for qp in double::queue_pairs() {
            (0..128).for_each(|_| double::receive(qp, Some(u16::MAX.into()), &[]));
        }
        group.hub().am_short(spoke.hub_ep, 0, b"last").unwrap();
        group.ifaces[1].am_short(spoke.ep, 0, b"last").unwrap();
        assert!(double::rnr_retries() >= 2);
        let start = Instant::now();
        thread::scope(|scope| group.ifaces.drain(..).for_each(|iface| _ = scope.spawn(|| drop(iface))));
        assert!(start.elapsed() < Duration::from_secs(9) && double::is_unused());
    });
}
