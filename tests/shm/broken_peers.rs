//! A peer that breaks the rules harms only its own endpoint.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, SealFlags, fallocate};
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use uct::{Ep, Error, Iface, Rights, Tx};
use uct_conformance::{Node, Peer, Role, Test, case, pattern, repeats};

use crate::mock::{self, FIRST_HEADER, Mock, PAGE, SEALED};
use crate::{Bystander, assert_says, assert_sleeps, os, posix};

/// For each address that it is sent, connects, waits for a seed, does `harm`, and says so.
fn vandal(t: &Test, harm: fn(&Mock, u64)) -> Role {
    t.role(|parent| {
        let mut mocks = Vec::new();
        loop {
            let mock = Mock::connect(&parent.recv());
            harm(&mock, parent.recv_number());
            mocks.push(mock);
            parent.signal();
        }
    })
}

fn suffer(node: &mut Node, vandal: &Peer, seed: u64) -> Ep {
    vandal.send(node.address());
    let ep = node.until(|log| log.connected.pop_front());
    vandal.send_number(seed);
    node.hear(vandal);
    ep
}

/// Has a vandal do `harm` many times, beside a bystander. `check` gets the vandal's endpoint.
fn with_vandal(t: &Test, harm: fn(&Mock, u64), check: fn(&mut Node, Ep)) {
    let (vandal, bystander) = (vandal(t, harm), Bystander::role(t));
    let mut node = t.node();
    let (mut bystander, vandal) = (Bystander::start(bystander, &mut node), vandal.spawn());
    for seed in 0..repeats(40) {
        bystander.survives(&mut node, |node| {
            let ep = suffer(node, &vandal, seed);
            check(node, ep);
        });
    }
    assert_sleeps(&mut node);
}

fn expect_breach(node: &mut Node, ep: Ep) {
    assert_says(node.end_of(ep).unwrap_err(), "broke the protocol");
}

#[test]
fn random_bytes_over_the_ring_that_it_writes_fail_its_endpoint() {
    case!(posix(), |t| with_vandal(
        t,
        |mock, seed| {
            mock.our_ring.write_all_at(&pattern(seed, PAGE), 0).unwrap();
            mock.wake();
        },
        expect_breach
    ));
}

#[test]
fn random_bytes_over_the_ring_that_it_reads_fail_its_endpoint() {
    case!(posix(), |t| with_vandal(
        t,
        |mock, seed| mock.their_ring.write_all_at(&pattern(seed, PAGE), 0).unwrap(),
        |node, ep| {
            let refusal = (0..PAGE).find_map(|_| node.am_short(ep, 0, b"anyone?").err());
            assert!(matches!(refusal, Some(Error::Protocol(_))), "{refusal:?}");
            expect_breach(node, ep);
        }
    ));
}

#[test]
fn random_bytes_on_its_socket_fail_its_endpoint() {
    case!(posix(), |t| with_vandal(
        t,
        |mock, seed| mock.say(&pattern(seed, 2 << (seed % 16))),
        expect_breach
    ));
}

#[test]
fn files_that_nobody_asked_for_fail_its_endpoint() {
    case!(posix(), |t| with_vandal(
        t,
        |mock, _| (0..3).for_each(|_| mock::send_file(&mock.socket, &mock.our_ring).unwrap()),
        expect_breach
    ));
}

/// All peers share the doorbell, so none can be blamed.
#[test]
fn random_bytes_over_the_doorbell_lose_no_message() {
    case!(posix(), |t| {
        let bystander = Bystander::role(t);
        let vandal = t.role(|parent| {
            let doorbell = Mock::connect(&parent.recv()).their_doorbell;
            let len = doorbell.metadata().unwrap().len() as usize;
            parent.signal();
            // Most of the time it silences every bell.
            for seed in (0..).take_while(|_| !parent.has_note()) {
                let bytes = if seed % 4096 == 0 { pattern(seed, len) } else { vec![0; len] };
                doorbell.write_all_at(&bytes, 0).unwrap();
            }
        });
        let mut node = t.node();
        let (mut bystander, vandal) = (Bystander::start(bystander, &mut node), vandal.spawn());
        vandal.send(node.address());
        node.hear(&vandal);
        for round in 0..repeats(20) {
            bystander.survives(&mut node, |_| {});
            // Spinning lets the ring go over to the doorbell, and asks for no wake-up on the socket.
            let start = std::time::Instant::now();
            while start.elapsed().as_millis() < 12 {
                node.poll();
            }
            node.send_numbered(bystander.ep, round..round + 1);
            while node.log.messages.is_empty() {
                node.poll();
            }
            node.expect_numbered(bystander.ep, round..round + 1);
        }
        vandal.signal();
        vandal.join();
        assert_sleeps(&mut node);
    });
}

#[test]
fn a_dead_peers_ring_that_never_ends_fails_its_endpoint() {
    case!(posix(), |t| {
        let vandal = vandal(t, |mock, _| {
            // An empty message, and a marker that leads back to it.
            let circle = [0xA1_u64 << 48, 0xB2 << 48].map(u64::to_ne_bytes).concat();
            mock.our_ring.write_all_at(&circle, FIRST_HEADER).unwrap();
            mock.wake();
        });
        let (mut node, mut vandal) = (t.node(), vandal.spawn());
        let ep = suffer(&mut node, &vandal, 0);
        vandal.kill();
        let ended = (0..repeats(1_000_000).max(100_000)).any(|_| {
            node.poll_with(|_, _| {});
            node.log.ended.contains_key(&ep)
        });
        assert!(ended, "the death was never reported");
        expect_breach(&mut node, ep);
        assert_sleeps(&mut node);
    });
}

#[test]
fn a_file_that_is_unsealed_short_or_no_memory_is_refused() {
    case!(posix(), |t| {
        let bystander = Bystander::role(t);
        let sender = t.role(|parent| {
            let address = parent.recv();
            let good = || mock::ring(PAGE, SEALED);
            let bad = || {
                [
                    mock::ring(PAGE, SealFlags::empty()),
                    mock::ring(PAGE, SEALED - SealFlags::SHRINK),
                    mock::ring(PAGE, SEALED - SealFlags::SEAL),
                    mock::ring(8, SEALED),
                    mock::memory_file(0, SEALED),
                    mock::memory_file(PAGE, SEALED | SealFlags::WRITE),
                    File::open("/dev/zero").unwrap(),
                ]
            };
            let as_ring = bad().into_iter().chain([mock::ring(1 << 30, SEALED)]).map(|bad| [bad, good()]);
            for files in as_ring.chain(bad().map(|bad| [good(), bad])) {
                let mut socket = mock::greet(&address);
                files.iter().for_each(|file| _ = mock::send_file(&socket, file));
                let end = socket.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
                assert!(matches!(end, Ok(_) | Err(io::ErrorKind::ConnectionReset)), "{end:?}");
            }
            parent.signal();
        });
        let mut node = t.node();
        Bystander::start(bystander, &mut node).survives(&mut node, |node| {
            let sender = sender.spawn();
            sender.send(node.address());
            while !sender.has_note() {
                node.linger(std::time::Duration::from_millis(5));
                assert_eq!(node.log.connected, [], "a bad file was taken");
            }
            sender.join();
            assert!(node.log.ended.is_empty(), "the user heard of an endpoint that never came up");
        });
    });
}

#[test]
fn a_read_only_region_cannot_be_changed_through_its_file() {
    case!(posix(), |t| {
        let reader = t.role(|parent| {
            let path = String::from_utf8(parent.recv()).unwrap();
            let file = File::options().read(true).write(true).open(path).unwrap();
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let allowed = [
                file.write_all_at(b"x", 0).is_ok(),
                fallocate(&file, punch, 0, PAGE as u64).is_ok(),
                os::can_map_for_writing(&file),
                file.set_len(0).is_ok(),
            ];
            parent.send(&allowed.map(u8::from));
        });
        let node = t.node();
        // A writable region shows that the attempts can succeed.
        for (rights, allowed) in [(Rights::Read, [0, 0, 0, 0]), (Rights::ReadWrite, [1, 1, 1, 0])] {
            let (region, reader) = (node.domain().region(PAGE, rights).unwrap(), reader.spawn());
            region.write(0, &pattern(0, PAGE)).unwrap();
            let mut fds = fs::read_dir(format!("/proc/{}/fd", std::process::id())).unwrap();
            let is_region =
                |fd: &_| fs::read_link(fd).is_ok_and(|to| to.to_string_lossy().contains("uct-region"));
            let path = fds.by_ref().map(|entry| entry.unwrap().path()).find(is_region).unwrap();
            reader.send(path.to_str().unwrap().as_bytes());
            assert_eq!(reader.recv(), allowed, "{rights:?}");
            let mut bytes = vec![0; PAGE];
            region.read(0, &mut bytes).unwrap();
            assert_eq!(bytes == pattern(0, PAGE), rights == Rights::Read);
        }
    });
}

#[test]
fn a_death_is_seen_while_something_else_holds_the_socket_open() {
    case!(posix(), |t| {
        if !t.is_peer() && pidfd_open(getpid(), PidfdFlags::empty()).is_err() {
            t.skip("it needs pidfds");
        }
        let doomed = t.role(|parent| {
            let mock = Mock::connect(&parent.recv());
            // Nobody reads it, so it stays open in the channel.
            mock::send_file(parent, &mock.socket).unwrap();
            parent.recv();
        });
        let (mut node, doomed) = (t.node(), doomed.spawn());
        doomed.send(node.address());
        let ep = node.until(|log| log.connected.pop_front());
        assert_sleeps(&mut node);
        doomed.signal();
        assert_eq!(node.end_of(ep), Err(Error::PeerDied));
        assert!(doomed.has_note());
        assert_sleeps(&mut node);
    });
}
