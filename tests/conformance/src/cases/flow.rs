//! Back-pressure: `WouldBlock`, `Writable` and `pause`.

use std::collections::VecDeque;
use std::thread::sleep;
use std::time::{Duration, Instant};

use uct_core::{Error, Features, Posted, Rights, Tx};

use super::{GLANCE, contents};
use crate::node::Memory;
use crate::pattern::assert_same;
use crate::{Test, numbered, pattern, repeats};

pub(super) fn would_block_sends_nothing_and_writable_follows(t: &Test) {
    t.pair(|side, ep| {
        side.pause(ep).unwrap();
        side.barrier();
        let mut sent = side.fill(ep);
        let len = side.attributes().max_message;
        // A transport may yet find room, for a while.
        while side.am_bcopy(ep, sent as u8, len, |packer| packer.push(&numbered(sent))).is_ok() {
            sent += 1;
        }
        side.log.writable.clear();
        let due = side.exchange_number(sent);
        side.barrier();
        assert!(side.log.messages.is_empty(), "a paused endpoint delivered");
        side.resume(ep).unwrap();
        side.until(|log| log.writable.contains(&ep).then_some(()));
        side.send_numbered(ep, sent..sent + 100);
        side.expect_numbered(ep, 0..due + 100);
    });
}

/// Whoever was refused still waits for `Writable`, although another send was the first to find the room.
pub(super) fn writable_follows_although_a_later_send_succeeds(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    t.pair(|side, ep| {
        let channel = side.channel();
        if side.first {
            let sent = side.fill(ep);
            channel.send_number(sent);
            // A transport that sends in `progress` cannot be drained from here.
            let deadline = Instant::now() + 10 * GLANCE;
            while !channel.has_note() && Instant::now() < deadline {
                sleep(Duration::from_millis(1));
            }
            let again = side.am_short(ep, sent as u8, &numbered(sent));
            side.until(|log| log.writable.contains(&ep).then_some(()));
            side.hear(channel);
            side.send_numbered(ep, sent + u64::from(again.is_ok())..sent + 2);
            channel.signal();
        } else {
            let sent = channel.recv_number();
            side.expect_numbered(ep, 0..sent);
            channel.signal();
            channel.recv();
            side.expect_numbered(ep, sent..sent + 2);
        }
    });
}

pub(super) fn a_refused_send_packs_nothing_and_returns_its_buffer(t: &Test) {
    t.pair(|side, ep| {
        side.pause(ep).unwrap();
        side.barrier();
        let (len, mut sent) = (side.attributes().max_message, side.fill(ep));
        let mut packed = 0;
        while side.am_bcopy(ep, 0, len, |_| packed += 1).is_ok() {
            packed -= 1;
            sent += 1;
        }
        assert_eq!(packed, 0, "`pack` ran without room");
        let mut accepted = Vec::new();
        let refused = loop {
            let (token, body) = (side.token(), side.buffer(1, len));
            match side.am_zcopy(ep, 0, &[], body, token) {
                Ok(posted) => accepted.push((token, posted)),
                Err(refused) => break refused,
            }
        };
        assert_eq!(refused.error, Error::WouldBlock);
        assert_same(&refused.local.into_buffer().unwrap(), &pattern(1, len), "the refused buffer");
        let due = side.exchange_number(sent + accepted.len() as u64);
        side.resume(ep).unwrap();
        accepted.into_iter().for_each(|(token, posted)| drop(side.finish(token, posted).unwrap()));
        (0..due).for_each(|_| drop(side.receive()));
    });
}

pub(super) fn pause_in_a_handler_holds_the_very_next_message(t: &Test) {
    t.pair(|side, ep| {
        if side.first {
            side.send_numbered(ep, 0..15);
        }
        if side.second {
            for number in 0..15 {
                side.handle(1, |tx, message| {
                    assert_eq!(message.payload.to_vec(), numbered(number));
                    tx.pause(ep).unwrap();
                });
                side.linger(Duration::from_millis(2));
                side.resume(ep).unwrap();
            }
        }
    });
}

pub(super) fn a_paused_endpoint_stalls_no_other(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let held = t.role(|parent| {
        let mut node = t.node();
        let ep = node.join(parent);
        let sent = node.fill(ep);
        parent.send_number(sent);
        node.send_numbered(ep, sent..sent + 100);
        node.hear(parent);
    });
    let free = t.role(|parent| {
        let mut node = t.node();
        let ep = node.join(parent);
        node.send_numbered(ep, 0..repeats(20_000));
        node.hear(parent);
    });
    let (mut node, held, free) = (t.node(), held.spawn(), free.spawn());
    let held_ep = node.invite(&held);
    node.pause(held_ep).unwrap();
    let sent = node.hear_number(&held);
    let free_ep = node.invite(&free);
    node.expect_numbered(free_ep, 0..repeats(20_000));
    node.linger(GLANCE);
    assert!(node.log.messages.is_empty(), "a paused endpoint delivered");
    node.resume(held_ep).unwrap();
    node.expect_numbered(held_ep, 0..sent + 100);
    for peer in [held, free] {
        peer.signal();
        peer.join();
    }
}

/// Requests are sent for as long as there is room, so the replies of the handlers meet full queues.
pub(super) fn both_sides_flood_and_handlers_reply(t: &Test) {
    const REQUEST: u8 = 0;
    const REPLY: u8 = 1;
    t.pair(|side, ep| {
        let total = repeats(50_000);
        let (mut sent, mut served, mut answered, mut owed) = (0, 0, 0, VecDeque::new());
        let accepted = |result| match result {
            Err(Error::WouldBlock) => false,
            result => result.is_ok() || panic!("a send gave {result:?}"),
        };
        while answered < total || served < total || !owed.is_empty() {
            while sent < total && accepted(side.am_short(ep, REQUEST, &numbered(sent))) {
                sent += 1;
            }
            while owed.front().is_some_and(|&number| accepted(side.am_short(ep, REPLY, &numbered(number)))) {
                owed.pop_front();
            }
            let work = side.poll_with(|tx, message| {
                let count = if message.id == REQUEST { &mut served } else { &mut answered };
                assert_eq!(message.payload.to_vec(), numbered(*count));
                let mut reply =
                    || tx.am_bcopy(ep, REPLY, message.payload.len(), |to| to.push_from(message.payload));
                if message.id == REQUEST && !(owed.is_empty() && accepted(reply())) {
                    owed.push_back(*count);
                }
                *count += 1;
            });
            if work == 0 && (answered < total || served < total || !owed.is_empty()) {
                side.sleep();
            }
        }
    });
}

pub(super) fn pending_operations_are_bounded_and_each_completes_once(t: &Test) {
    const PART: usize = 1000;
    t.pair(|side, ep| {
        let max_pending = side.attributes().max_pending;
        let count = 3 * max_pending.min(4096);
        for memory in Memory::ALL {
            let bytes = pattern(1, count * PART);
            let (_region, rkey) = side.share_new(ep, memory, &bytes);
            let sink = side.domain().region(bytes.len(), Rights::None).unwrap();
            let mut pending = Vec::new();
            for at in (0..bytes.len()).step_by(PART) {
                let (token, span) = (side.token(), sink.span(at, PART).unwrap().into());
                let get = side.post_local(ep, span, |tx, span| tx.get_zcopy(rkey, at as u64, span, token));
                if let Posted::Pending = get.unwrap() {
                    pending.push(token);
                }
                assert!(pending.len() - side.log.completions.len() <= max_pending);
            }
            pending.into_iter().for_each(|token| drop(side.finish(token, Posted::Pending).unwrap()));
            assert_same(&contents(&sink), &bytes, memory);
            side.barrier();
        }
    });
}
