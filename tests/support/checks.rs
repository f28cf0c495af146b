//! What the fault tests of several transports check.

use std::time::Duration;

use uct::{Ep, Iface, Tx};
use uct_conformance::{Node, Peer, Role, Test};

/// A correct peer that sends every message back.
pub(crate) struct Bystander {
    _process: Peer,
    pub(crate) ep: Ep,
    sent: u64,
}

impl Bystander {
    pub(crate) fn role(t: &Test) -> Role {
        t.role(|parent| {
            let mut node = t.node();
            let ep = node.join(parent);
            loop {
                let message = node.receive();
                node.post(ep, |tx| tx.am_short(ep, message.id, &message.bytes)).unwrap();
            }
        })
    }

    pub(crate) fn start(role: Role, node: &mut Node) -> Self {
        let process = role.spawn();
        Self { ep: node.invite(&process), _process: process, sent: 0 }
    }

    /// Checks that no message is lost which is on its way during `trouble`.
    pub(crate) fn survives(&mut self, node: &mut Node, trouble: impl FnOnce(&mut Node)) {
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
pub(crate) fn assert_sleeps(node: &mut Node) {
    let slept = (0..2000).any(|_| node.poll() == 0 && !node.wait(Some(Duration::from_millis(20))).unwrap());
    assert!(slept, "the iface does not stay asleep");
}

#[track_caller]
pub(crate) fn assert_says(error: impl std::fmt::Display, words: &str) {
    assert!(error.to_string().contains(words), "{:?} does not say {words:?}", error.to_string());
}
