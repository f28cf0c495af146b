//! What the conformance suite leaves to the shared-memory transports.
//!
//! Limits and namespaces are tested on each. The queues that they share are tested through `posix`.
#![cfg(feature = "posix")]
#![allow(clippy::extra_unused_type_parameters, reason = "every case on each transport has one signature")]

mod broken_peers;
#[path = "../support/checks.rs"]
mod checks;
mod costs;
mod import_cache;
mod limits;
mod mock;
mod namespaces;
mod old_kernel;
mod os;
mod strangers;
#[cfg(feature = "sysv")]
mod sysv;
mod transports;

use uct::{Ep, Rights, Tx};
use uct_conformance::{Channel, Node, Role, Subject, pattern};

use crate::checks::{Bystander, assert_says, assert_sleeps};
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
