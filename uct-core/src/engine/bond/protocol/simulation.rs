//! Two sides of a bond over simulated links, with seeded faults.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{Protocol, RailId, WINDOW};
use crate::Error;
use crate::engine::wire;
use crate::fixtures::ENGINE;

const TICK: Duration = Duration::from_micros(500);
/// What a socket holds, and the ticks after which its kernel finds a cut link silent.
const SOCKET: usize = 1 << 20;
const SILENT_AFTER: u32 = 8;
/// Bytes in a tick.
const GIGABIT: usize = 62_500;
const PIECE: usize = 32 << 10;

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    records: VecDeque<(u16, Vec<u8>)>,
    len: usize,
    credit: usize,
    unanswered: u32,
}

struct Connection {
    id: RailId,
    /// By side, and the leader is side 0.
    is_open: [bool; 2],
    pipes: [Pipe; 2],
}

struct World {
    now: Instant,
    sides: [Protocol; 2],
    speeds: Vec<usize>,
    /// By link, whether what each side sends is dropped.
    cuts: Vec<[bool; 2]>,
    connections: Vec<Connection>,
    is_paused: [bool; 2],
    /// By sender: the lengths of its records, and how many were appended and delivered.
    lengths: [Vec<usize>; 2],
    appended: [usize; 2],
    delivered: [usize; 2],
}

fn content(number: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![number as u8; len];
    bytes.iter_mut().zip(number.to_le_bytes()).for_each(|(place, byte)| *place = byte);
    bytes
}

impl World {
    fn new(speeds: &[usize], lengths: [Vec<usize>; 2]) -> Self {
        let mut world = Self {
            now: Instant::now(),
            sides: [true, false].map(|leads| Protocol::new(leads, speeds.len(), 0)),
            speeds: speeds.to_vec(),
            cuts: vec![[false; 2]; speeds.len()],
            connections: Vec::new(),
            is_paused: [false; 2],
            lengths,
            appended: [0; 2],
            delivered: [0; 2],
        };
        world.call();
        world
    }

    fn open_on(&mut self, side: usize, slot: usize) -> Option<&mut Connection> {
        self.connections.iter_mut().find(|it| it.id.slot == slot && it.is_open[side])
    }

    fn close(&mut self, side: usize, slot: usize) {
        let Some(connection) = self.open_on(side, slot) else { return };
        connection.is_open[side] = false;
        let id = connection.id;
        self.sides[side].close(id);
    }

    fn call(&mut self) {
        for slot in 0..self.speeds.len() {
            if self.open_on(0, slot).is_none() && self.cuts[slot] == [false; 2] {
                let id = self.sides[0].next_rail(slot);
                assert!(self.sides[1].is_new(id));
                self.close(1, slot);
                self.sides.iter_mut().for_each(|side| side.open(id));
                self.connections.push(Connection { id, is_open: [true; 2], pipes: Default::default() });
            }
        }
    }

    fn transmit(&mut self, side: usize) {
        let connections = &mut self.connections;
        self.sides[side].transmit(self.now, |slot, kind, words, bytes| {
            if kind == wire::RAIL_RECORD {
                let is_live_copy = |(its_kind, record): &(u16, Vec<u8>)| {
                    *its_kind == kind && record[..8] == words[0].to_le_bytes()
                };
                let mut abandoned = connections.iter().filter(|it| !it.is_open[side] && it.is_open[1 - side]);
                assert!(
                    !abandoned.any(|it| it.pipes[side].records.iter().any(is_live_copy)),
                    "an early replay"
                );
            }
            let connection =
                connections.iter_mut().find(|it| it.id.slot == slot && it.is_open[side]).unwrap();
            let pipe = &mut connection.pipes[side];
            let has_room = pipe.len < SOCKET;
            if has_room {
                let words: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
                pipe.len += words.len() + bytes.len();
                pipe.records.push_back((kind, [&words, bytes].concat()));
            }
            has_room
        });
    }

    fn note_delivery(&mut self, sender: usize, kind: u16, bytes: &[u8]) {
        let number = self.delivered[sender];
        assert!(kind == u16::from(number as u8) && bytes == content(number, self.lengths[sender][number]));
        self.delivered[sender] += 1;
    }

    /// Moves what `sender` has written to a connection for one tick.
    fn carry(&mut self, index: usize, sender: usize) {
        let (receiver, Connection { id, is_open, pipes }) = (1 - sender, &mut self.connections[index]);
        let (slot, is_open, pipe) = (id.slot, *is_open, &mut pipes[sender]);
        let (is_cut, is_idle) = (self.cuts[slot] != [false; 2], pipe.records.is_empty());
        pipe.unanswered = if is_cut && (!is_idle || pipe.unanswered > 0) { pipe.unanswered + 1 } else { 0 };
        pipe.credit = if is_idle || self.cuts[slot][sender] { 0 } else { pipe.credit + self.speeds[slot] };
        if is_open[sender] {
            self.sides[sender].set_silent(slot, pipe.unanswered >= SILENT_AFTER);
        } else if is_idle && is_open[receiver] && !self.cuts[slot][sender] {
            return self.close(receiver, slot);
        }
        while let pipe = &mut self.connections[index].pipes[sender]
            && pipe.records.front().is_some_and(|(_, record)| record.len() <= pipe.credit)
            && let Some((kind, record)) = pipe.records.pop_front()
        {
            (pipe.credit, pipe.len) = (pipe.credit - record.len(), pipe.len - record.len());
            let takes = |_| !self.is_paused[receiver];
            if is_open[receiver]
                && let Some((kind, bytes)) =
                    self.sides[receiver].receive(slot, (kind, record[..].into()), self.now, takes).unwrap()
            {
                self.note_delivery(sender, kind, &bytes.to_vec());
            }
        }
    }

    fn tick(&mut self) {
        self.now += TICK;
        for side in 0..2 {
            (0..self.connections.len()).for_each(|index| self.carry(index, 1 - side));
            while let Some(record) = (!self.is_paused[side]).then(|| self.sides[side].take_next()).flatten() {
                self.note_delivery(1 - side, record.kind, record.bytes());
                self.sides[side].recycle(record);
            }
            while let Some(slot) = self.sides[side].condemned() {
                self.close(side, slot);
            }
            self.transmit(side);
            while let Some(&len) =
                self.lengths[side].get(self.appended[side]).filter(|_| self.sides[side].has_room())
            {
                let bytes = content(self.appended[side], len);
                let kind = (self.appended[side] as u8).into();
                self.sides[side].append(kind, len, &mut |room| Ok(room.copy_from(bytes[..].into()))).unwrap();
                self.appended[side] += 1;
                self.transmit(side);
            }
        }
        self.connections.retain(|connection| connection.is_open != [false; 2]);
        assert!(self.sides[0].has_rails(), "the leader gave up its last rail");
    }

    /// Returns the ticks until all is delivered.
    fn finish(&mut self) -> usize {
        let is_done = |_: &usize| {
            self.call();
            self.tick();
            self.delivered == self.lengths.each_ref().map(Vec::len)
        };
        (1..20_000).find(is_done).expect("it hangs")
    }
}

#[test]
fn every_record_arrives_once_and_in_order_whatever_is_cut() {
    for seed in 0..if cfg!(miri) { 0 } else { 100 } {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let mut below = |bound: usize| random.next_u64() as usize % bound;
        let speeds: Vec<_> = (0..2 + below(3)).map(|_| GIGABIT >> below(5)).collect();
        let lengths = [(); 2].map(|()| (0..below(600)).map(|_| [0, 8, 100, 9000, PIECE][below(5)]).collect());
        let mut world = World::new(&speeds, lengths);
        for _ in 0..400 {
            match below(40) {
                0..3 => world.cuts[below(speeds.len())] = [below(3) > 0, below(3) > 0],
                3..6 => world.cuts[below(speeds.len())] = [false; 2],
                6 => world.is_paused[below(2)] ^= true,
                7..12 => world.call(),
                _ => {}
            }
            world.tick();
        }
        // One link is enough.
        (world.cuts[below(speeds.len())], world.is_paused) = ([false; 2], [false; 2]);
        world.finish();
    }
}

#[test]
#[cfg_attr(miri, ignore = "it takes too long")]
fn a_long_transfer_has_the_speed_of_all_links_together() {
    let ticks = |speeds: &[usize]| World::new(speeds, [vec![PIECE; 512], Vec::new()]).finish() as f64;
    let alone = ticks(&[GIGABIT]);
    assert!(alone / ticks(&[GIGABIT; 2]) > 1.9 && alone / ticks(&[GIGABIT; 4]) > 3.6);
    assert!(ticks(&[GIGABIT, GIGABIT / 10]) < alone && ticks(&[GIGABIT / 10, GIGABIT]) < alone);
}

#[test]
#[cfg_attr(miri, ignore = "it takes too long")]
fn a_link_that_was_slow_when_it_was_measured_is_tried_again() {
    let mut world = World::new(&[GIGABIT, GIGABIT / 20], Default::default());
    let ticks_for = |world: &mut World, transfers| -> usize {
        let transfer = |_| {
            world.lengths[0].extend([PIECE; 16]);
            world.finish()
        };
        (0..transfers).map(transfer).sum()
    };
    let before = ticks_for(&mut world, 40);
    world.speeds[1] = GIGABIT;
    ticks_for(&mut world, 700);
    assert!(before as f64 / ticks_for(&mut world, 40) as f64 > 1.5);
}

#[test]
fn a_record_is_written_as_in_its_fixture() {
    let mut world = World::new(&[GIGABIT], Default::default());
    for kind in [0, 7] {
        world.sides[0].append(kind, 2, &mut |room| Ok(room.copy_from(b"hi"[..].into()))).unwrap();
    }
    world.transmit(0);
    assert_eq!(world.connections[0].pipes[0].records[1], (283, ENGINE.get("rail record")));
}

#[test]
#[cfg_attr(miri, ignore = "it takes too long")]
fn a_peer_that_ignores_the_window_is_refused() {
    let [_, mut side] = World::new(&[GIGABIT], Default::default()).sides;
    let mut record = vec![0; PIECE];
    let refusal = (1..3 * (WINDOW / PIECE) as u64).find_map(|number| {
        record[..8].copy_from_slice(&(number << 16).to_le_bytes());
        side.receive(0, (wire::RAIL_RECORD, record[..].into()), Instant::now(), |_| true).err()
    });
    assert_eq!(refusal, Some(Error::Protocol("it sent more than its window allows")));
}

proptest! {
    #[test]
    #[cfg_attr(miri, ignore = "it takes too long")]
    fn no_words_from_a_peer_cause_a_panic(
        records in prop::collection::vec((283..286_u16, prop::collection::vec(prop_oneof![0..4_u64, any::<u64>()], 0..12)), 0..20),
    ) {
        let mut world = World::new(&[GIGABIT; 2], [vec![8, PIECE, PIECE], Vec::new()]);
        world.tick();
        for (index, (kind, words)) in records.into_iter().enumerate() {
            let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            let result = world.sides[0].receive(index % 2, (kind, bytes[..].into()), world.now, |_| true);
            prop_assert!(matches!(result, Ok(_) | Err(Error::Protocol(_))));
            world.sides[0].transmit(world.now, |_, _, _, _| true);
        }
    }
}
