//! Dropping an iface, and giving up on a peer.

use std::panic::{catch_unwind, resume_unwind};
use std::thread;
use std::time::Duration;

use uct_core::settings::LINGER;
use uct_core::{Error, Features, Posted, Tx};

use crate::node::Memory;
use crate::{Channel, Node, Test};

/// Sends all that a peer which does not progress has room for, and tells it how many messages that were.
fn fill_for(node: &mut Node, reader: &Channel) -> uct_core::Ep {
    let ep = node.join(reader);
    reader.send_number(node.fill(ep));
    ep
}

/// Checks that what has come from an ended peer is the start of its numbered messages.
fn expect_prefix(node: &mut Node, ep: uct_core::Ep) {
    let arrived = node.log.messages.len() as u64;
    node.expect_numbered(ep, 0..arrived);
}

pub(super) fn a_dropped_iface_waits_for_a_peer_that_computes(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let sender = t.role(|parent| _ = fill_for(&mut t.node(), parent));
    let (mut node, sender) = (t.node(), sender.spawn());
    let ep = node.invite(&sender);
    let sent = sender.recv_number();
    thread::sleep(Duration::from_millis(1500));
    // A socket that was closed answers this with a reset, and drops what it has not sent.
    let _ = node.am_short(ep, 0, b"a reply");
    node.expect_numbered(ep, 0..sent);
    assert_eq!(node.end_of(ep), Ok(()));
    sender.join();
}

pub(super) fn two_full_ifaces_can_be_dropped_at_once(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let fill_and_drop = |mut node: Node, ep, other: &Channel| {
        node.pause(ep).unwrap();
        node.fill(ep);
        other.signal();
        other.recv();
    };
    let other = t.role(|parent| {
        let mut node = t.node();
        let ep = node.join(parent);
        fill_and_drop(node, ep, parent);
    });
    let (mut node, other) = (t.node(), other.spawn());
    let ep = node.invite(&other);
    fill_and_drop(node, ep, &other);
    other.join();
}

pub(super) fn the_death_of_the_peer_ends_the_wait(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let reader = t.role(|parent| {
        let mut node = t.node();
        node.invite(parent);
        parent.recv();
        parent.recv();
    });
    let (mut node, mut reader) = (t.node(), reader.spawn());
    fill_for(&mut node, &reader);
    let dropping = thread::spawn(move || drop(node));
    thread::sleep(super::GLANCE);
    reader.kill();
    dropping.join().unwrap();
}

/// The reader does nothing until the sender's process has ended, so a wait for it would never end.
fn is_not_waited_for(t: &Test, send_and_leave: impl FnOnce(&Channel)) -> uct_core::Result<()> {
    t.needs(Features::INTER_PROCESS);
    let sender = t.role(send_and_leave);
    let (mut node, sender) = (t.node(), sender.spawn());
    let ep = node.invite(&sender);
    let sent = sender.recv_number();
    sender.join();
    let end = node.end_of(ep);
    assert!(end.is_err() || node.log.messages.len() as u64 == sent, "it closed, and messages are missing");
    expect_prefix(&mut node, ep);
    end
}

pub(super) fn linger_bounds_the_wait(t: &Test) {
    let settings = t.subject.settings.clone().with(&LINGER, Duration::from_millis(50)).unwrap();
    let _ = is_not_waited_for(t, |parent| _ = fill_for(&mut t.node_with(&settings), parent));
}

pub(super) fn a_panic_does_not_wait(t: &Test) {
    let end = is_not_waited_for(t, |parent| {
        let _ = catch_unwind(std::panic::AssertUnwindSafe(|| {
            let mut node = t.node();
            fill_for(&mut node, parent);
            resume_unwind(Box::new(()))
        }));
    });
    assert!(end.is_err());
}

pub(super) fn an_aborted_peer_is_not_waited_for_and_sees_a_failure(t: &Test) {
    let end = is_not_waited_for(t, |parent| {
        let mut node = t.node();
        let ep = fill_for(&mut node, parent);
        node.abort(ep).unwrap();
    });
    assert!(end.is_err());
}

pub(super) fn abort_fails_what_is_pending_without_the_peer(t: &Test) {
    t.pair(|side, ep| {
        let (_region, rkey) = side.share_new(ep, Memory::Private, &[0; 64]);
        side.barrier();
        if side.first {
            let (token, sink) = (side.token(), side.buffer(0, 64));
            let holds_memory = matches!(side.get_zcopy(rkey, 0, sink, token).unwrap(), Posted::Pending);
            if !holds_memory {
                assert_eq!(side.atomic_fetch(rkey, 0, uct_core::AtomicOp::Add(0_u64), token), Ok(None));
            }
            side.abort(ep).unwrap();
            assert_eq!(side.am_short(ep, 0, &[]), Err(Error::Aborted));
            let done = side.completion(token);
            assert!(done.result == Err(Error::Aborted) && done.local.is_some() == holds_memory);
            assert_eq!((side.end_of(ep), side.abort(ep)), (Err(Error::Aborted), Err(Error::StaleEp)));
        }
        side.barrier_without_progress();
        assert!(side.end_of(ep).is_err());
    });
}
