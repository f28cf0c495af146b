//! Peers that die, stop or restart.

use std::thread::sleep;
use std::time::{Duration, Instant};

use uct_core::settings::CONNECT_TIMEOUT;
use uct_core::{Ep, Error, Features, Iface, Malformed, Packer, Posted, Region, Rights, Status, Tx};

use super::{GLANCE, contents, die, open_fds};
use crate::harness::fork;
use crate::node::Way;
use crate::pattern::{assert_same, scramble};
use crate::{Node, Role, Test, numbered, pattern, repeats, scaled};

/// Waits for the report of a death that has just happened.
#[track_caller]
fn expect_death(node: &mut Node, ep: Ep) {
    let (start, deadline) = (Instant::now(), scaled(node.attributes().failure_deadline));
    assert_eq!(node.end_of(ep), Err(Error::PeerDied));
    assert!(start.elapsed() <= deadline, "the report took {:?}", start.elapsed());
}

/// Sends bursts until it hears a note, and then says how many messages that made.
fn steady_sender(t: &Test) -> Role {
    t.role(|parent| {
        let mut node = t.node();
        let (ep, mut sent) = (node.join(parent), 0);
        while !node.hear(parent).is_empty() {
            node.send_numbered(ep, sent..sent + 50);
            sent += 50;
        }
        parent.send_number(sent);
        node.hear(parent);
    })
}

pub(super) fn a_thousand_killed_senders_harm_no_other(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let survivor = steady_sender(t);
    let victim = t.role(|parent| {
        let mut node = t.node();
        let (ep, round) = (node.join(parent), parent.recv_number());
        let flushed = scramble(round) % 100;
        node.send_numbered(ep, 0..flushed);
        node.flushed(ep).unwrap();
        parent.send_number(flushed);
        for number in flushed.. {
            let bytes = numbered(number);
            let pack = |packer: &mut Packer<'_>| {
                packer.push(&bytes[..4]);
                if round % 2 == 0 && number == flushed + round % 50 {
                    die();
                }
                packer.push(&bytes[4..]);
            };
            node.post(ep, |tx| tx.am_bcopy(ep, number as u8, bytes.len(), pack)).unwrap();
        }
    });
    let (mut node, survivors) = (t.node(), [survivor.spawn(), survivor.spawn()]);
    let eps = survivors.each_ref().map(|peer| node.invite(peer));
    let (kills, mut fds) = (repeats(t.subject.kills), 0);
    for round in 0..kills {
        let mut peer = victim.spawn();
        let ep = node.invite(&peer);
        survivors.iter().for_each(|peer| peer.send(b"more"));
        peer.send_number(round);
        let flushed = node.hear_number(&peer);
        if round % 2 == 1 {
            node.linger(Duration::from_micros(scramble(round) % 300));
            peer.kill();
        }
        expect_death(&mut node, ep);
        let arrived = node.log.messages.iter().filter(|message| message.ep == ep).count() as u64;
        assert!(arrived >= flushed, "only {arrived} of {flushed} flushed messages arrived");
        assert!(round % 2 == 1 || arrived <= flushed + round % 50, "a half-packed message arrived");
        eps.into_iter().for_each(|ep| node.expect_numbered(ep, round * 50..(round + 1) * 50));
        node.expect_numbered(ep, 0..arrived);
        if round == 5 {
            fds = open_fds().len();
        }
    }
    assert!(open_fds().len() <= fds + 8, "dead peers leave fds behind");
    assert_eq!(node.log.ended.len() as u64, kills);
    for peer in survivors {
        peer.signal();
        assert_eq!(node.hear_number(&peer), kills * 50);
        peer.signal();
        peer.join();
    }
}

pub(super) fn all_that_was_flushed_arrives_before_the_report(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let victim = t.role(|parent| {
        let mut node = t.node();
        let ep = node.join(parent);
        node.send_numbered(ep, 0..15);
        node.flushed(ep).unwrap();
        parent.signal();
        parent.recv();
    });
    let (mut node, mut peer) = (t.node(), victim.spawn());
    let ep = node.invite(&peer);
    // If the flush needs nothing of this side, the messages stay unread until their sender is dead.
    node.pause(ep).unwrap();
    node.linger(GLANCE);
    if peer.has_note() {
        peer.kill();
        // A send that meets the death first must not cut them off.
        let _ = node.am_short(ep, 0, &[]);
        node.linger(GLANCE);
        assert!(node.log.ended.is_empty(), "the report overtook paused messages");
        node.resume(ep).unwrap();
    } else {
        node.resume(ep).unwrap();
        node.hear(&peer);
        peer.kill();
    }
    expect_death(&mut node, ep);
    node.expect_numbered(ep, 0..15);
}

pub(super) fn a_killed_receiver_frees_a_blocked_sender_and_its_buffers(t: &Test) {
    const LEN: usize = 256 << 10;
    t.needs(Features::INTER_PROCESS);
    let victim = t.role(|parent| {
        let (mut node, region) = (t.node(), Region::new(vec![0; LEN], Rights::ReadWrite));
        node.join(parent);
        parent.send(&region.key());
        node.hear(parent);
    });
    let (mut node, mut peer) = (t.node(), victim.spawn());
    let ep = node.invite(&peer);
    let rkey = node.imported(ep, &peer.recv()).unwrap();
    peer.stop();
    let mut pending = Vec::new();
    for token in 0..20 {
        let (local, call) = (node.buffer(token, LEN), [Tx::put_zcopy, Tx::get_zcopy][token as usize % 2]);
        match call(&mut node.iface, rkey, 0, local, token) {
            Ok(Posted::Pending) => pending.push(token),
            Ok(Posted::Done(_)) => {}
            Err(refused) => assert_eq!(refused.error, Error::WouldBlock),
        }
    }
    let flushes = [(100, node.flush(ep, 100)), (101, node.flush_all(101))];
    node.fill(ep);
    let finished = node.log.completions.len();
    peer.kill();
    expect_death(&mut node, ep);
    let failed = node.log.completions.values().filter(|done| done.result == Err(Error::PeerDied)).count();
    assert_eq!(finished + failed, node.log.completions.len());
    for token in pending {
        let done = node.log.completions.remove(&token).expect("completions come before the report");
        let buffer = done.local.and_then(|local| local.into_buffer()).expect("the buffer comes back");
        assert!(buffer.len() == LEN && (token % 2 == 1 || buffer[..] == pattern(token, LEN)));
    }
    for (token, flush) in flushes {
        assert_eq!(node.log.completions.remove(&token).is_some(), flush == Ok(Status::Pending));
    }
    assert_eq!(node.am_short(ep, 0, &[]), Err(Error::StaleEp));
    assert_eq!(node.put_short(rkey, 0, &[]), Err(Error::StaleRkey));
}

pub(super) fn a_blocking_call_returns_when_its_target_dies(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let victim = t.role(|parent| {
        let (mut node, region) = (t.node(), Region::new(vec![0; 1 << 20], Rights::ReadWrite));
        node.join(parent);
        parent.send(&region.key());
        node.hear(parent);
        parent.signal();
        sleep(GLANCE);
        die();
    });
    let (mut node, peer) = (t.node(), victim.spawn());
    let ep = node.invite(&peer);
    let rkey = node.imported(ep, &peer.recv()).unwrap();
    peer.signal();
    peer.recv();
    while node.get(Way::Slices, rkey, 0, 1 << 20).is_ok() {
        node.linger(Duration::from_millis(1));
    }
    expect_death(&mut node, ep);
}

pub(super) fn a_forked_child_does_not_hide_its_parents_death(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let victim = t.role(|parent| {
        let mut node = t.node();
        node.join(parent);
        let child = fork(|| {
            parent.signal();
            parent.try_recv().into_iter().for_each(|note| parent.send(&note));
        });
        child.join();
    });
    let (mut node, mut peer) = (t.node(), victim.spawn());
    let ep = node.invite(&peer);
    node.hear(&peer);
    peer.kill();
    expect_death(&mut node, ep);
    peer.send(b"still there?");
    assert_eq!(peer.recv(), b"still there?");
}

/// Three peers take nothing for a long time while their queues are full, and a fourth carries on.
pub(super) fn stopped_paused_and_busy_peers_resume_whole(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let survivor = steady_sender(t);
    let laggard = t.role(|parent| {
        let mut node = t.node();
        let (ep, progresses) = (node.join(parent), parent.recv() == b"paused");
        node.pause(ep).unwrap();
        let sent = node.fill(ep);
        parent.send_number(sent);
        let due = if progresses { node.hear_number(parent) } else { parent.recv_number() };
        node.resume(ep).unwrap();
        node.send_numbered(ep, sent..sent + 100);
        node.expect_numbered(ep, 0..due + 100);
        parent.signal();
        node.hear(parent);
    });
    let (mut node, survivor) = (t.node(), survivor.spawn());
    let survivor_ep = node.invite(&survivor);
    let laggards = ["stopped", "paused", "busy"].map(|how| {
        let peer = laggard.spawn();
        let ep = node.invite(&peer);
        node.pause(ep).unwrap();
        peer.send(how.as_bytes());
        let due = node.hear_number(&peer);
        (node.fill(ep), due, ep, peer)
    });
    laggards[0].3.stop();
    let end = Instant::now() + Duration::from_secs(10).max(3 * node.attributes().failure_deadline);
    for burst in (0..).take_while(|_| Instant::now() < end) {
        survivor.send(b"more");
        node.expect_numbered(survivor_ep, burst * 50..(burst + 1) * 50);
        node.linger(GLANCE);
    }
    laggards[0].3.resume();
    for (sent, due, ep, peer) in &laggards {
        peer.send_number(*sent);
        node.resume(*ep).unwrap();
        node.send_numbered(*ep, *sent..sent + 100);
        node.expect_numbered(*ep, 0..due + 100);
        node.hear(peer);
    }
    assert!(node.log.ended.is_empty(), "{:?}", node.log.ended);
}

pub(super) fn a_death_at_any_step_of_the_handshake_is_an_error_in_time(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let victim = t.role(|parent| {
        let mut node = t.node();
        parent.send(node.address());
        let caller = parent.recv();
        if !caller.is_empty() {
            node.connect(&caller).unwrap();
        }
        loop {
            parent.signal();
            parent.recv();
            node.wait(Some(Duration::from_millis(1))).unwrap();
            node.poll();
        }
    });
    let mut node = t.node();
    let deadline = scaled(t.subject.settings.get(&CONNECT_TIMEOUT) + node.attributes().failure_deadline);
    for (steps, we_call, it_calls) in
        (0..5).flat_map(|n| [(n, true, false), (n, false, true), (n, true, true)])
    {
        let mut peer = victim.spawn();
        let address = peer.recv();
        peer.send(if it_calls { node.address() } else { &[] });
        peer.recv();
        let ours = we_call.then(|| node.connect(&address).unwrap());
        for _ in 0..steps {
            peer.signal();
            peer.recv();
            node.linger(Duration::from_millis(1));
        }
        peer.kill();
        let start = Instant::now();
        node.linger(Duration::from_millis(10));
        for ep in std::mem::take(&mut node.log.connected).into_iter().chain(ours) {
            assert!(node.end_of(ep).is_err());
        }
        assert!(start.elapsed() <= deadline, "the error took {:?}", start.elapsed());
    }
}

pub(super) fn an_old_address_or_key_never_reaches_a_new_process(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let server = t.role(|parent| {
        let mut node = t.node();
        let region = node.domain().region(64, Rights::ReadWrite).unwrap();
        parent.send(node.address());
        parent.send(&region.key());
        node.hear(parent);
        assert_eq!(node.log.connected.len(), 1);
        assert_same(&contents(&region), &[0; 64], "the region");
    });
    let (mut node, mut old) = (t.node(), server.spawn());
    let (address, key) = (old.recv(), old.recv());
    old.kill();
    let new = server.spawn();
    let ep = node.dial(&new.recv()).unwrap();
    let refusal = node.dial(&address).unwrap_err();
    assert!(matches!(refusal, Error::Unreachable(_) | Error::TimedOut), "{refusal}");
    assert_eq!(node.imported(ep, &key), Err(Error::BadKey(Malformed::Foreign)));
    let rkey = node.imported(ep, &new.recv()).unwrap();
    node.get(Way::Short, rkey, 0, 8).unwrap();
    new.signal();
    new.join();
}
