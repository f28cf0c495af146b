//! What the conformance suite leaves to the shared-memory transports.
//!
//! Limits and namespaces are tested on each. The queues that they share are tested through `posix`.
#![cfg(feature = "posix")]
#![allow(clippy::extra_unused_type_parameters, reason = "every case on each transport has one signature")]

mod broken_peers;
mod costs;
mod import_cache;
mod limits;
mod mock;
mod namespaces;
mod os;
mod strangers;
#[cfg(feature = "sysv")]
mod sysv;
mod transports;

use std::time::Duration;

use uct::{Ep, Iface, Rights, Tx};
use uct_conformance::{Channel, Node, Peer, Role, Subject, Test, pattern};

use crate::transports::{Shared, on_each_transport};

fn posix() -> Subject {
    Subject::of::<uct::Posix>()
}

/// Uses `ep` in every way, with more bytes than a new ring holds. The other process must do the same.
fn exercise(node: &mut Node, ep: Ep, channel: &Channel) {
    const LEN: usize = 2 << 20;
    node.send_numbered(ep, 0..2000);
    node.expect_numbered(ep, 0..2000);
    exchange_longest(node, ep);

    let region = node.domain().region(LEN, Rights::ReadWrite).unwrap();
    channel.send(&region.key());
    let key = node.hear(channel);
    let rkey = node.imported(ep, &key).unwrap();
    node.post(ep, |tx| tx.put_short(rkey, LEN as u64 - 8, b"the last")).unwrap();
    node.flushed(ep).unwrap();
    channel.signal();
    node.hear(channel);
    let mut last = [0; 8];
    region.read(LEN - 8, &mut last).unwrap();
    assert_eq!(&last, b"the last");
}

fn exchange_longest(node: &mut Node, ep: Ep) {
    let longest = pattern(1, 64 << 10);
    node.post(ep, |tx| tx.am_short(ep, 0, &longest)).unwrap();
    assert!(node.receive().bytes == longest);
}

/// Joins the case, and is [exercised](exercise).
fn play_guest(mut node: Node, parent: &Channel) {
    let ep = node.join(parent);
    exercise(&mut node, ep, parent);
}

fn host(node: &mut Node, guest: Role) {
    let guest = guest.spawn();
    let ep = node.invite(&guest);
    exercise(node, ep, &guest);
    guest.join();
}

/// A correct peer that sends every message back.
struct Bystander {
    _process: Peer,
    ep: Ep,
    sent: u64,
}

impl Bystander {
    fn role(t: &Test) -> Role {
        t.role(|parent| {
            let mut node = t.node();
            let ep = node.join(parent);
            loop {
                let message = node.receive();
                node.post(ep, |tx| tx.am_short(ep, message.id, &message.bytes)).unwrap();
            }
        })
    }

    fn start(role: Role, node: &mut Node) -> Self {
        let process = role.spawn();
        Self { ep: node.invite(&process), _process: process, sent: 0 }
    }

    /// Checks that no message is lost which is on its way during `trouble`.
    fn survives(&mut self, node: &mut Node, trouble: impl FnOnce(&mut Node)) {
        let first = self.sent;
        self.sent += 200;
        node.send_numbered(self.ep, first..first + 100);
        trouble(node);
        node.send_numbered(self.ep, first + 100..self.sent);
        node.expect_numbered(self.ep, first..self.sent);
    }
}

/// Fails if the iface wakes again and again, and so never sleeps for 20 ms.
#[track_caller]
fn assert_sleeps(node: &mut Node) {
    let slept = (0..2000).any(|_| node.poll() == 0 && !node.wait(Some(Duration::from_millis(20))).unwrap());
    assert!(slept, "the iface does not stay asleep");
}

#[track_caller]
fn assert_says(error: impl std::fmt::Display, words: &str) {
    assert!(error.to_string().contains(words), "{:?} does not say {words:?}", error.to_string());
}
