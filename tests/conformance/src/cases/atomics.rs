//! Atomic operations, alone and under contention.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use uct_core::{Atomic, AtomicOp, Error, Event, Features, Iface, IfaceExt, Region, Rights, Tx};

use super::contents;
use crate::node::{Memory, Way};
use crate::pattern::scramble;
use crate::{Node, Test, pattern, repeats};

/// `op` on a word of `width` bytes, with its operands cut to fit.
fn sized(op: AtomicOp<u64>, width: usize) -> Atomic {
    Atomic::U32(match op {
        _ if width == 8 => return op.into(),
        AtomicOp::Add(value) => AtomicOp::Add(value as u32),
        AtomicOp::And(value) => AtomicOp::And(value as u32),
        AtomicOp::Or(value) => AtomicOp::Or(value as u32),
        AtomicOp::Xor(value) => AtomicOp::Xor(value as u32),
        AtomicOp::Swap(value) => AtomicOp::Swap(value as u32),
        AtomicOp::CompareSwap { expected, new } => {
            AtomicOp::CompareSwap { expected: expected as u32, new: new as u32 }
        }
        _ => unreachable!("the cases use no other"),
    })
}

fn to_bytes(word: u64, width: usize) -> Vec<u8> {
    if width == 8 { word.to_ne_bytes().into() } else { (word as u32).to_ne_bytes().into() }
}

/// Every operation, with what it makes of `old`. The sum overflows.
fn operations(old: u64, value: u64) -> [(AtomicOp<u64>, u64); 8] {
    [
        (AtomicOp::Add(value), old.wrapping_add(value)),
        (AtomicOp::Add(u64::MAX), old.wrapping_sub(1)),
        (AtomicOp::And(value), old & value),
        (AtomicOp::Or(value), old | value),
        (AtomicOp::Xor(value), old ^ value),
        (AtomicOp::Swap(value), value),
        (AtomicOp::CompareSwap { expected: old, new: value }, value),
        (AtomicOp::CompareSwap { expected: old ^ 1 << 31, new: value }, old),
    ]
}

pub(super) fn every_operation_changes_its_word_and_no_other(t: &Test) {
    t.pair(|side, ep| {
        let mut plan = Vec::new();
        for (width, at, fetch) in [(4, 0, false), (4, 4, true), (4, 0, true), (8, 8, false), (8, 0, true)] {
            let old = scramble(plan.len() as u64) >> (64 - 8 * width);
            plan.extend(
                operations(old, scramble(old)).map(|(op, new)| (sized(op, width), at, fetch, old, new)),
            );
        }
        let (mut before, mut after) = (pattern(1, 16 * plan.len()), pattern(1, 16 * plan.len()));
        for (slot, (op, at, _, old, new)) in plan.iter_mut().enumerate() {
            *at += 16 * slot;
            before[*at..][..op.width()].copy_from_slice(&to_bytes(*old, op.width()));
            after[*at..][..op.width()].copy_from_slice(&to_bytes(*new, op.width()));
        }
        for memory in Memory::ALL {
            let (region, rkey) = side.share_new(ep, memory, &before);
            for &(op, at, fetch, old, _) in &plan {
                if fetch {
                    assert_eq!(side.fetched(rkey, at as u64, op), Ok(old), "{memory:?}, {op:?}");
                } else {
                    side.post(ep, |tx| tx.atomic(rkey, at as u64, op)).unwrap();
                }
            }
            side.flushed(ep).unwrap();
            side.barrier();
            assert_eq!(contents(&region), after, "{memory:?}");
        }
    });
}

pub(super) fn blocking_calls_take_only_their_own_completions(t: &Test) {
    let mut node = t.node();
    let address = node.address().to_vec();
    let ep = node.connect(&address).unwrap();
    let region = Region::new(vec![0; 16], Rights::ReadWrite);
    let rkey = node.imported(ep, &region.key()).unwrap();
    region.atomic(0, AtomicOp::Swap(40_u64)).unwrap();
    let other = node.post(ep, |tx| tx.atomic_fetch(rkey, 8, AtomicOp::Or(0_u64), 0)).unwrap();

    let Node { iface, log, .. } = &mut node;
    let old = iface.atomic_fetch_blocking(rkey, 0, AtomicOp::Add(2_u64), |_, event| log.record(event));
    assert_eq!(old, Ok(40));
    iface.retry(|iface| iface.put_short(rkey, 12, b"last"), |_, event| log.record(event)).unwrap();
    iface.flush_blocking(ep, |_, event| log.record(event)).unwrap();
    assert_eq!(contents(&region), [&42_u64.to_ne_bytes()[..], &[0; 4], b"last"].concat());
    assert!(log.completions.keys().copied().eq(other.is_none().then_some(0)));

    // The completion of a call whose handler panics must not be taken for that of the next.
    iface.retry(|iface| iface.am_short(ep, 1, &[]), |_, event| log.record(event)).unwrap();
    let _ = catch_unwind(AssertUnwindSafe(|| {
        iface.atomic_fetch_blocking(rkey, 0, AtomicOp::Add(1_u64), |_, event| match event {
            Event::Message(_) => resume_unwind(Box::new(())),
            event => log.record(event),
        })
    }));
    let old = iface.atomic_fetch_blocking(rkey, 0, AtomicOp::Add(1_u64), |_, event| log.record(event));
    assert_eq!(old, Ok(43));

    drop(region);
    let late = iface.atomic_fetch_blocking(rkey, 0, AtomicOp::Add(1_u64), |_, event| log.record(event));
    assert!(late == Err(Error::RegionGone) || rkey.is_direct(), "{late:?}");
}

pub(super) fn a_misaligned_word_is_refused(t: &Test) {
    t.pair(|side, ep| {
        for memory in Memory::ALL {
            let (_region, rkey) = side.share_new(ep, memory, &[0; 64]);
            for (width, at) in [(4, 1), (4, 2), (8, 4), (8, 7)] {
                let op = sized(AtomicOp::Add(1), width);
                assert_eq!(side.atomic(rkey, at, op), Err(Error::Misaligned));
                assert_eq!(side.fetched(rkey, at, op), Err(Error::Misaligned));
            }
            assert_eq!(side.get(Way::Short, rkey, 0, 64), Ok(vec![0; 64]));
            side.barrier();
        }
    });
}

pub(super) fn one_sided_atomics_need_no_progress_by_the_target(t: &Test) {
    t.needs(Features::INTER_PROCESS | Features::ONE_SIDED_ATOMICS);
    t.pair(|side, ep| {
        let (_region, rkey) = side.share_new(ep, Memory::Domain, &[0; 8]);
        for width in if side.first { vec![4, 8] } else { vec![] } {
            for (op, new) in operations(12, 10) {
                side.fetched(rkey, 0, sized(AtomicOp::Swap(12), width)).unwrap();
                side.post(ep, |tx| tx.atomic(rkey, 0, sized(op, width))).unwrap();
                side.flushed(ep).unwrap();
                assert_eq!(side.fetched(rkey, 0, sized(AtomicOp::Add(0), width)), Ok(new), "{op:?}");
            }
        }
        side.barrier_without_progress();
    });
}

const PEERS: u64 = 3;

/// One round of the contender `who`. Only operations of one kind and width share a word, but for and with or.
/// Returns the ticket that it drew and the value that it swapped out.
fn contend(who: u64, round: u64, width: usize, mut apply: impl FnMut(u64, Atomic) -> u64) -> [u64; 2] {
    let mut apply = |word: u64, op| apply(word * 8, sized(op, width));
    let mine = 1 << who;
    assert_eq!(apply(0, AtomicOp::Or(mine)) & mine, 0, "an and was lost");
    assert_eq!(apply(0, AtomicOp::And(!mine)) & mine, mine, "an or was lost");
    assert_eq!(apply(1, AtomicOp::Xor(mine)) & mine, round % 2 * mine, "a xor was lost");
    let mut expected = 0;
    loop {
        match apply(2, AtomicOp::CompareSwap { expected, new: expected + 1 }) {
            old if old == expected => break,
            old => expected = old,
        }
    }
    [apply(3, AtomicOp::Add(1)), apply(4, AtomicOp::Swap(1 + who + round * 8))]
}

pub(super) fn contenders_lose_no_update(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let contender = t.role(|parent| {
        let mut node = t.node();
        let (ep, who) = (node.join(parent), parent.recv_number());
        for _ in 0..4 {
            let key = node.hear(parent);
            let (width, rkey) = (parent.recv_number() as usize, node.imported(ep, &key).unwrap());
            let rounds = repeats(if rkey.is_direct() { 30_000 } else { 300 });
            parent.send_number(rounds);
            node.hear(parent);
            let mut apply = |at, op| node.fetched(rkey, at, op).unwrap();
            let drawn = (0..rounds).flat_map(|round| contend(who, round, width, &mut apply));
            parent.send(&drawn.flat_map(u64::to_ne_bytes).collect::<Vec<_>>());
        }
    });
    let mut node = t.node();
    let peers: Vec<_> = (0..PEERS).map(|_| contender.spawn()).collect();
    for (who, peer) in (0..).zip(&peers) {
        node.invite(peer);
        peer.send_number(who);
    }
    let owner_contends = node.attributes().features.contains(Features::CPU_ATOMICS);
    for (memory, width) in
        [(Memory::Domain, 4), (Memory::Domain, 8), (Memory::Private, 4), (Memory::Private, 8)]
    {
        let region = memory.region(&**node.domain(), 40, Rights::ReadWrite);
        let mut rounds = Vec::new();
        for peer in &peers {
            peer.send(&region.key());
            peer.send_number(width as u64);
            rounds.push(node.hear_number(peer));
        }
        rounds.push(if owner_contends { rounds[0] } else { 0 });
        peers.iter().for_each(|peer| peer.signal());
        let drawn = std::thread::scope(|scope| {
            let owner = scope.spawn(|| {
                let apply = |at, op| region.atomic(at as usize, op).unwrap();
                (0..rounds[PEERS as usize])
                    .flat_map(|round| contend(PEERS, round, width, apply))
                    .collect::<Vec<_>>()
            });
            let notes: Vec<_> = peers.iter().flat_map(|peer| node.hear(peer)).collect();
            let mut drawn = owner.join().unwrap();
            drawn.extend(notes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)));
            drawn
        });
        check_contest(&region, width, &rounds, &drawn);
    }
    peers.into_iter().for_each(|peer| peer.join());
}

fn check_contest(region: &Region, width: usize, rounds: &[u64], drawn: &[u64]) {
    let word = |word: usize| region.atomic(word * 8, sized(AtomicOp::Add(0), width)).unwrap();
    let total: u64 = rounds.iter().sum();
    assert_eq!([word(0), word(2), word(3)], [0, total, total]);
    let (mut tickets, mut swapped): (Vec<_>, Vec<_>) = drawn.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..total), "a ticket was drawn twice");
    swapped.push(word(4));
    swapped.sort_unstable();
    swapped.dedup();
    assert_eq!(swapped.len() as u64, total + 1, "a value was swapped out twice");
}
