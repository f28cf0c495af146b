//! The one fd: what wakes it, and what must not.
//!
//! Every wait in the suite sleeps on the fd. These cases make sure that the sleep has begun before its cause.

use std::hint::spin_loop;
use std::thread::sleep;
use std::time::{Duration, Instant};

use uct_core::{Error, Features, Iface, Tx};

use super::{GLANCE, die};
use crate::node::{Memory, Way};
use crate::pattern::scramble;
use crate::{Log, Node, Side, Test, pattern, repeats};

/// Has the second side do nothing until the first has long been asleep, and then `wake` it.
fn fall_asleep(side: &mut Side<'_>, wake: impl FnOnce(&mut Node)) {
    side.barrier_without_progress();
    if side.second {
        sleep(GLANCE);
        wake(side);
    }
}

pub(super) fn data_wakes_it(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    t.pair(|side, ep| {
        for number in 0..3 {
            fall_asleep(side, |node| node.send_numbered(ep, number..number + 1));
            if side.first {
                side.expect_numbered(ep, number..number + 1);
            }
        }
    });
}

pub(super) fn room_wakes_it(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    t.pair(|side, ep| {
        for _ in 0..3 {
            side.barrier();
            if side.first {
                let sent = side.fill(ep);
                side.channel().send_number(sent);
                side.until(|log| log.writable.contains(&ep).then_some(()));
            } else {
                let sent = side.channel().recv_number();
                sleep(GLANCE);
                side.expect_numbered(ep, 0..sent);
            }
        }
    });
}

pub(super) fn a_request_and_its_completion_wake_it(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    t.pair(|side, ep| {
        let (_region, rkey) = side.share_new(ep, Memory::Private, &pattern(1, 64));
        for initiator_is_late in [false, true] {
            if side.first == initiator_is_late {
                sleep(GLANCE);
            }
            if side.first {
                assert_eq!(side.get(Way::Buffer, rkey, 0, 64), Ok(pattern(1, 64)));
            }
            side.barrier();
        }
    });
}

pub(super) fn a_connection_a_close_and_a_death_wake_it(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let caller = t.role(|parent| {
        let (mut node, address) = (t.node(), parent.recv());
        sleep(GLANCE);
        let ep = node.dial(&address).unwrap();
        node.linger(GLANCE);
        node.close(ep).unwrap();
        node.end_of(ep).unwrap();
        node.dial(&address).unwrap();
        node.hear(parent);
        sleep(GLANCE);
        die();
    });
    let (mut node, peer) = (t.node(), caller.spawn());
    peer.send(node.address());
    let ep = node.until(|log| log.connected.pop_front());
    assert_eq!(node.end_of(ep), Ok(()));
    let ep = node.until(|log| log.connected.pop_front());
    peer.signal();
    assert_eq!(node.end_of(ep), Err(Error::PeerDied));
}

pub(super) fn work_that_is_already_there_prevents_sleep(t: &Test) {
    t.pair(|side, ep| {
        side.pause(ep).unwrap();
        side.send_numbered(ep, 0..2);
        side.barrier();
        side.linger(GLANCE);
        side.resume(ep).unwrap();
        side.sleep();
        side.expect_numbered(ep, 0..2);
        side.barrier();
        side.send_numbered(ep, 2..3);
        side.barrier_without_progress();
        side.sleep();
        side.expect_numbered(ep, 2..3);
    });
}

pub(super) fn an_idle_or_stalled_iface_stays_asleep(t: &Test) {
    t.pair(|side, ep| {
        let wake_ups = |side: &mut Side<'_>| {
            side.barrier();
            side.linger(GLANCE);
            let end = Instant::now() + 4 * GLANCE;
            let naps = std::iter::from_fn(|| end.checked_duration_since(Instant::now()));
            naps.filter(|&left| side.poll() > 0 || side.wait(Some(left)).unwrap()).count()
        };
        let idle = wake_ups(side);
        side.pause(ep).unwrap();
        side.barrier();
        let sent = side.fill(ep);
        let stalled = wake_ups(side);
        assert!(idle < 50 && stalled < 50, "it woke {idle} times while idle, and {stalled} while stalled");
        let due = side.exchange_number(sent);
        side.resume(ep).unwrap();
        side.expect_numbered(ep, 0..due);
    });
}

/// Spins for a random instant of up to 65 µs, and mostly far less.
fn dawdle(seed: u64) {
    let end = Instant::now() + Duration::from_nanos(scramble(seed) % (64 << (scramble(!seed) % 11)));
    while Instant::now() < end {
        spin_loop();
    }
}

/// Waits for `done`, and dawdles on the way into sleep, so that the peer acts at every step of that way.
#[track_caller]
fn doze_until(node: &mut Node, mut done: impl FnMut(&mut Log) -> bool) {
    while !done(&mut node.log) {
        if node.poll() == 0 {
            dawdle(node.token());
            node.sleep();
        }
    }
}

pub(super) fn no_wake_up_for_data_is_lost(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    t.pair(|side, ep| {
        for number in 0..repeats(40_000) {
            if side.first == (number % 2 == 0) {
                dawdle(!number);
                side.send_numbered(ep, number..number + 1);
            } else {
                doze_until(side, |log| !log.messages.is_empty());
                side.expect_numbered(ep, number..number + 1);
            }
        }
    });
}

pub(super) fn no_wake_up_for_room_is_lost(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    t.pair(|side, ep| {
        let (count, bytes) = (repeats(20_000), vec![1; side.attributes().max_message.min(64 << 10)]);
        if side.second {
            let mut seeds = 0..;
            return side.handle(count, |_, _| seeds.by_ref().take(2).for_each(dawdle));
        }
        for _ in 0..count {
            while let Err(error) = side.am_short(ep, 0, &bytes) {
                assert_eq!(error, Error::WouldBlock);
                doze_until(side, |log| log.writable.remove(&ep));
            }
        }
    });
}
