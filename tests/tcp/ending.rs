//! Endpoints that end while the peer's kernel has no room for their last bytes.

use std::io::{self, BufRead, BufReader};
use std::thread;
use std::time::Duration;

use uct::{Iface, Tx};
use uct_conformance::case;

use crate::checks::assert_sleeps;
use crate::on_loopback;

/// The kernel gives up on the unsent bytes of a closed socket, although the peer's kernel answers.
#[test]
fn a_close_waits_until_its_last_bytes_can_leave() {
    case!(on_loopback(), |t| {
        const MESSAGES: usize = 8;
        let busy = t.role(|parent| {
            let mut node = t.node();
            let ep = node.join(parent);
            parent.recv();
            node.close(ep).unwrap();
            parent.signal();
            parent.recv();
            assert_eq!(node.end_of(ep), Ok(()));
            assert_eq!(node.log.messages.len(), MESSAGES);
        });
        let (mut node, busy) = (t.node(), busy.spawn());
        let ep = node.invite(&busy);
        // More than a new socket receives, and less than it buffers for sending.
        (0..MESSAGES).for_each(|_| node.post(ep, |tx| tx.am_short(ep, 0, &[7; 64 << 10])).unwrap());
        busy.signal();
        node.hear(&busy);
        node.linger(Duration::from_millis(200));
        assert_sleeps(&mut node);
        assert_eq!(node.log.ended.get(&ep), None);
        busy.signal();
        assert_eq!(node.end_of(ep), Ok(()));
        busy.join();
    });
}

/// The first peer reads only once the second has all, which it never would if they were waited for in turn.
#[test]
fn a_peer_that_does_not_read_costs_no_other_its_last_messages() {
    case!(on_loopback(), |t| {
        let reader = t.role(|parent| {
            let mut node = t.node();
            let ep = node.join(parent);
            node.expect_numbered(ep, 0..1);
            parent.signal();
            parent.recv();
            // A socket that has been closed answers this with a reset, and drops what it has not sent.
            node.am_short(ep, 0, &[]).unwrap();
            let is_whole = node.end_of(ep).is_ok();
            parent.send_number(if is_whole { node.log.messages.len() as u64 } else { 0 });
        });
        let mut node = t.node();
        let [first, second] = [(); 2].map(|()| {
            let peer = reader.spawn();
            let ep = node.invite(&peer);
            node.send_numbered(ep, 0..1);
            node.hear(&peer);
            (peer, node.fill(ep))
        });
        let dropping = thread::spawn(move || drop(node));
        thread::sleep(Duration::from_millis(50));
        for (peer, sent) in [second, first] {
            peer.signal();
            assert_eq!(peer.recv_number(), sent);
        }
        dropping.join().unwrap();
    });
}

/// Both waits take 10 s, so they run side by side.
#[test]
fn a_drop_gives_up_on_its_own_process_and_names_any_other_that_it_waits_for() {
    case!(on_loopback(), |t| {
        let sender = t.role(|parent| {
            let mut node = t.node();
            let ep = node.join(parent);
            parent.send_number(node.fill(ep));
        });
        let (warnings, stderr) = io::pipe().unwrap();
        let (mut node, sender) = (t.node(), sender.spawn_with(|command| _ = command.stderr(stderr)));
        let ep = node.invite(&sender);
        let sent = sender.recv_number();

        let (mut near, mut idle) = (t.node(), t.node());
        let near_ep = near.connect(idle.address()).unwrap();
        while idle.log.connected.is_empty() || near.log.connected.is_empty() {
            _ = (near.poll(), idle.poll());
        }
        near.fill(near_ep);
        drop(near);
        let idle_ep = idle.log.connected[0];
        assert!(idle.end_of(idle_ep).is_err());

        let warning = BufReader::new(warnings).lines().next().unwrap().unwrap();
        assert!(warning.contains("endpoint 0 at 127.0.0.1:") && warning.contains("UCT_LINGER"), "{warning}");
        node.expect_numbered(ep, 0..sent);
        assert_eq!(node.end_of(ep), Ok(()));
        sender.join();
    });
}
