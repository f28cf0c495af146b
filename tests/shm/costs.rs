//! The memory that rings take, and the system calls that messages make.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use uct::{Ep, Error, Settings, Tx};
use uct_conformance::{Node, Peer, case};
use uct_core::settings::Size;
use uct_mm::settings::{RING_BUDGET, RING_MAX};

use crate::{exercise, os, posix};

/// The bytes in memory of each ring that this process has mapped, by its inode.
fn rings() -> BTreeMap<u64, usize> {
    let (maps, mut rings) = (fs::read_to_string("/proc/self/smaps").unwrap(), BTreeMap::new());
    let mut lines = maps.lines();
    let number = |line: &str, place| line.split_whitespace().nth(place).unwrap().parse::<u64>().unwrap();
    while let Some(mapping) = lines.find(|line| line.contains("uct-ring")) {
        let resident = lines.find(|line| line.starts_with("Rss:")).unwrap();
        rings.insert(number(mapping, 4), (number(resident, 1) as usize) << 10);
    }
    rings
}

#[test]
fn rings_grow_within_the_budget_and_idle_ones_give_memory_back() {
    const LARGEST: usize = 512 << 10;
    const BUDGET: usize = 896 << 10;
    case!(posix(), |t| {
        let receiver = t.role(|parent| {
            let mut node = t.node();
            let ep = node.join(parent);
            while let count @ 1.. = parent.recv_number() {
                node.expect_numbered(ep, 0..count);
                parent.signal();
            }
            node.hear(parent);
        });
        let settings = Settings::default().with(&RING_MAX, Size(LARGEST)).unwrap();
        let mut node = t.node_with(&settings.with(&RING_BUDGET, Size(BUDGET)).unwrap());
        let [early, late] = [receiver.spawn(), receiver.spawn()].map(|peer| (node.invite(&peer), peer));
        let page = rustix::param::page_size();
        assert_eq!(rings().into_values().collect::<Vec<_>>(), [page; 4]);

        // Returns the ring that has reached the largest size, if one has.
        let mut load = |(ep, peer): &(Ep, Peer)| {
            let sent = node.fill(*ep);
            assert!(rings().values().sum::<usize>() <= BUDGET + 4 * page, "{:?}", rings());
            peer.send_number(sent);
            node.hear(peer);
            rings().into_iter().find(|&(_, bytes)| bytes >= LARGEST).map(|(ring, _)| ring)
        };
        let first = (0..200).find_map(|_| load(&early)).expect("a ring grows under load");
        early.1.send_number(0);
        let second = (0..200).find_map(|_| load(&late).filter(|&ring| ring != first));
        assert!(second.is_some() && rings()[&first] == page, "{:?}", rings());
    });
}

#[test]
fn a_ring_budget_of_zero_still_works() {
    case!(posix(), |t| {
        t.pair_with(&Settings::default().with(&RING_BUDGET, Size(0)).unwrap(), |side, ep| {
            for _ in 0..5000 {
                side.post(ep, |tx| tx.am_short(ep, 0, b"short")).unwrap();
            }
            (0..5000).for_each(|_| assert_eq!(side.receive().bytes, b"short"));
            assert_eq!(rings().into_values().collect::<Vec<_>>(), [rustix::param::page_size(); 2]);
            side.barrier();
            let channel = side.channel();
            exercise(side, ep, channel);
        });
    });
}

/// Sends and receives `count` messages without sleeping.
fn stream(node: &mut Node, ep: Ep, count: u64) {
    let (mut sent, mut received) = (0, 0);
    while sent < count || received < count {
        if sent < count {
            match node.am_short(ep, 0, &sent.to_ne_bytes()) {
                Ok(()) => sent += 1,
                Err(error) => assert_eq!(error, Error::WouldBlock),
            }
        }
        node.poll_with(|_, _| received += 1);
    }
}

#[test]
fn a_message_makes_no_system_call() {
    const MESSAGES: u64 = 500_000;
    case!(posix(), |t| {
        if !t.is_peer() && !os::succeeds_in_child(os::trace_me) {
            t.skip("it needs the privilege to trace a child");
        }
        let other = t.role(|parent| {
            let mut node = t.node();
            let ep = node.join(parent);
            parent.recv();
            stream(&mut node, ep, MESSAGES);
            parent.recv();
        });
        let (other, start) = (other.spawn(), Instant::now());
        let calls = os::count_system_calls(|mark| {
            let mut node = t.node();
            let ep = node.invite(&other);
            // Just after a handshake, every `progress` looks at the sockets.
            node.linger(Duration::from_millis(30));
            other.signal();
            mark();
            stream(&mut node, ep, MESSAGES);
            mark();
            other.signal();
        });
        // The rings grow a few times, and each tick of the kernel's clock has a look at the sockets.
        let allowed = 100 + 4 * start.elapsed().as_millis() as u64;
        assert!((1..allowed).contains(&calls), "{calls} system calls, where {allowed} are allowed");
    });
}
