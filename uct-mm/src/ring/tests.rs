//! The ring against a plain queue, and against a peer that writes anything.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use proptest::collection::vec;
use proptest::prelude::*;
use uct_core::{Error, Result};

use super::layout::{CREDIT_AT, FORMAT_AT, Header, MIN_SIZE};
use super::{Attention, Budget, Consumer, FIRST_PAGE, Introduction, Next, Producer};
use crate::fixtures::RING;
use crate::shm::{Mapping, SharedFile};

const MAX_SIZE: usize = 256 << 10;
const MAX_RECORD: usize = (64 << 10) + 64;

struct Ring {
    producer: Producer,
    consumer: Consumer,
    budget: Budget,
    file: SharedFile,
}

impl Ring {
    fn new(limit: usize) -> Self {
        let mut budget = Budget::new(MAX_SIZE, limit);
        let file = SharedFile::create("test", budget.file_len(), FIRST_PAGE).unwrap();
        let map = || Mapping::new(&file, FIRST_PAGE).unwrap();
        let introduction = Introduction { bell: 7, cards: [Some([1, 2, 3]), None, Some([4, 5, 6]), None] };
        let producer = Producer::new(map(), introduction, &mut budget);
        let (consumer, heard) = Consumer::new(map()).unwrap();
        assert_eq!(heard, introduction);
        Self { producer, consumer, budget, file }
    }

    /// Reserves `slack` bytes more than it uses.
    fn push(&mut self, kind: u16, bytes: &[u8], slack: usize) -> Result<()> {
        let max_len = MAX_RECORD.min(bytes.len() + slack);
        if !self.producer.has_room(max_len) {
            self.producer.make_room(max_len, &mut self.budget)?;
        }
        self.producer.push(kind, 0, max_len, |room| Ok(room.copy_from(bytes.into())))
    }

    fn pop(&mut self) -> Result<Option<(u16, Vec<u8>)>> {
        loop {
            if self.consumer.owes_credit() {
                self.consumer.return_credit();
            }
            match self.consumer.peek() {
                Next::Record(record) => return Ok(Some((record.kind, self.consumer.take(record).to_vec()))),
                Next::Marker if self.consumer.follow()? => {}
                Next::Marker => return Err(Error::Closed),
                Next::Nothing => return Ok(None),
            }
        }
    }

    fn scribble(&self, offset: usize, word: u64) {
        Mapping::new(&self.file, self.file.len()).unwrap().word(offset).store(word, Relaxed);
    }

    fn bytes_in_memory(&self) -> usize {
        rustix::fs::fstat(self.file.as_fd()).unwrap().st_blocks as usize * 512
    }
}

#[derive(Clone, Debug)]
enum Step {
    Push { len: usize, slack: usize, times: usize },
    Abandon(usize),
    Pop(usize),
    Shrink,
    Expect,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let len =
        || prop_oneof![4 => 0..40_usize, 2 => 200..800_usize, 1 => 0..=MAX_RECORD, 1 => Just(MAX_RECORD)];
    let push = (len(), prop_oneof![Just(0), 0..300_usize], 1..12_usize);
    let step = prop_oneof![
        6 => push.prop_map(|(len, slack, times)| Step::Push { len, slack, times }),
        1 => len().prop_map(Step::Abandon),
        6 => (1..16_usize).prop_map(Step::Pop),
        3 => Just(Step::Shrink),
        4 => Just(Step::Expect),
    ];
    vec(step, 1..150)
}

/// Every word of it is a valid header, as old bytes must never be taken for one.
fn decoy(number: u16, len: usize) -> Vec<u8> {
    let mut bytes = Header::record(number, 0, 8).0.to_ne_bytes().repeat(len.div_ceil(8));
    bytes.truncate(len);
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_is_a_queue_that_never_gets_stuck(steps in steps(), limit in prop_oneof![Just(0), 0..MAX_SIZE * 2]) {
        let (mut ring, mut model, mut number) = (Ring::new(limit), VecDeque::new(), 0_u16);
        let mut refused = false;
        for step in steps {
            match step {
                Step::Push { len, slack, times } => for _ in 0..times {
                    let outcome = ring.push(number, &decoy(number, len), slack);
                    refused |= outcome.is_err();
                    match outcome {
                        Ok(()) => model.push_back((number, decoy(number, len))),
                        Err(error) => prop_assert_eq!(error, Error::WouldBlock),
                    }
                    number += 1;
                },
                Step::Abandon(len) if ring.producer.has_room(len) => {
                    let outcome = ring.producer.push(0, 0, len, |room| {
                        room.copy_from(decoy(0, len)[..].into());
                        Err(Error::Denied)
                    });
                    prop_assert_eq!(outcome, Err(Error::Denied));
                }
                Step::Abandon(_) => {}
                Step::Expect => ring.producer.expect_push(true),
                Step::Pop(times) => for _ in 0..times {
                    let expected = model.pop_front();
                    let drained = expected.is_none();
                    prop_assert_eq!(ring.pop(), Ok(expected));
                    prop_assert!(!(refused && drained) || ring.producer.has_new_credit());
                },
                Step::Shrink => _ = ring.producer.shrink_if_idle(&mut ring.budget).unwrap(),
            }
        }
        ring.producer.end();
        for expected in model {
            prop_assert_eq!(ring.pop(), Ok(Some(expected)));
        }
        prop_assert_eq!(ring.pop(), Err(Error::Closed));
        ring.producer.retire(&mut ring.budget);
        prop_assert_eq!(ring.budget.used(), 0);
    }

    #[test]
    fn scribbles_cause_errors_at_worst(
        steps in steps(),
        scribbles in vec((0..FIRST_PAGE, prop::sample::select(vec![0xA1_u64, 0xB2, 0xC3, 0xD4, 0]), 0..33, any::<u64>()), 150),
    ) {
        let mut ring = Ring::new(usize::MAX / 2);
        for (step, (offset, kind, bits, noise)) in steps.into_iter().zip(scribbles) {
            let word = [kind << 48 | noise >> 32 >> bits, kind << 48 | 1_u64 << bits, noise][offset % 3];
            ring.scribble(offset, word);
            let outcome = match step {
                Step::Push { len, slack, .. } => ring.push(0, &decoy(0, len), slack),
                Step::Shrink => ring.producer.shrink_if_idle(&mut ring.budget).map(drop),
                Step::Abandon(_) | Step::Expect | Step::Pop(_) => ring.pop().map(drop),
            };
            prop_assert!(matches!(outcome, Ok(()) | Err(Error::WouldBlock | Error::Protocol(_) | Error::Closed)));
        }
    }
}

#[test]
fn it_starts_at_a_page_grows_under_load_and_gives_memory_back() {
    let (mut ring, page) = (Ring::new(usize::MAX / 2), rustix::param::page_size());
    assert_eq!(ring.bytes_in_memory(), page);
    let sent = (0..).take_while(|_| ring.push(0, &[0; 8], 0).is_ok()).count();
    assert!(sent > MAX_SIZE / 16, "only {sent} records fitted");
    assert_eq!(std::iter::from_fn(|| ring.pop().unwrap()).count(), sent);
    assert_eq!(ring.bytes_in_memory(), page + MAX_SIZE);

    assert_eq!(ring.producer.shrink_if_idle(&mut ring.budget), Ok(false));
    assert_eq!(ring.producer.shrink_if_idle(&mut ring.budget), Ok(true));
    assert_eq!(ring.pop(), Ok(None));
    assert_eq!(ring.producer.shrink_if_idle(&mut ring.budget), Ok(false));
    assert_eq!((ring.bytes_in_memory(), ring.budget.used()), (page, MIN_SIZE));
}

#[test]
fn growth_stops_at_the_budget() {
    let mut ring = Ring::new(64 << 10);
    while ring.push(0, &[0; 8], 0).is_ok() {}
    assert_eq!((ring.budget.used(), ring.budget.wanting), ((2 + 8 + 32) << 10, true));
}

#[test]
fn long_records_that_are_taken_at_once_grow_it_only_while_memory_is_plentiful() {
    for (len, limit, size) in
        [(4096, 8 * MAX_SIZE, MAX_SIZE), (4096, MAX_SIZE, 16 << 10), (7, 8 * MAX_SIZE, MIN_SIZE)]
    {
        let mut ring = Ring::new(limit);
        for number in 0..1000 {
            ring.push(number, &decoy(number, len), 0).unwrap();
            assert_eq!(ring.pop(), Ok(Some((number, decoy(number, len)))));
        }
        assert_eq!(ring.budget.used(), size, "with {len} bytes and a limit of {limit}");
    }
}

#[test]
fn each_kind_of_bad_header_is_refused() {
    let past_the_end = Header::record(0, 0, MIN_SIZE - 2 * Header::LEN + 1);
    let bad_moves = [0, MIN_SIZE / 2, MIN_SIZE, MIN_SIZE * 3, MAX_SIZE * 2, 1 << 31].map(Header::move_to);
    let others = [Header(1), Header(u64::MAX), Header::WRAP, Header::record(0, 64, 0), past_the_end];
    for header in bad_moves.into_iter().chain(others) {
        let mut ring = Ring::new(0);
        ring.scribble(MIN_SIZE, header.0);
        assert!(matches!(ring.pop(), Err(Error::Protocol(_))), "{header:x?}");
    }
}

#[test]
fn credit_for_what_was_not_sent_is_refused() {
    let mut ring = Ring::new(0);
    ring.scribble(CREDIT_AT, ring.consumer.position() + 8);
    assert!(matches!(ring.producer.make_room(8, &mut ring.budget), Err(Error::Protocol(_))));
}

#[test]
fn another_version_is_refused() {
    let ring = Ring::new(0);
    ring.scribble(FORMAT_AT, u64::from_le_bytes(*b"UCTRNG\x01\0"));
    assert!(matches!(
        Consumer::new(Mapping::new(&ring.file, FIRST_PAGE).unwrap()),
        Err(Error::Unreachable(_))
    ));
}

fn records_of_the_fixture() -> [(u16, Vec<u8>); 3] {
    [(7, b"hello".to_vec()), (256, vec![0; 256]), (1, vec![0; 1680])]
}

#[test]
fn it_is_written_as_in_its_fixture() {
    let mut ring = Ring::new(0);
    records_of_the_fixture().iter().for_each(|(kind, bytes)| ring.push(*kind, bytes, 0).unwrap());
    ring.producer.end();
    ring.producer.want_room();
    ring.consumer.ask_for(Attention::Socket);
    let all = Mapping::new(&ring.file, 16 << 10).unwrap();
    let words = (0..16 << 10).step_by(8).map(|at| [at as u64, all.word(at).load(Relaxed)]);
    assert_eq!(Vec::from_iter(words.filter(|&[_, word]| word != 0).flatten()), RING.words("ring"));
    assert_eq!(RING.words("wrap"), [Header::WRAP.0]);
}

#[test]
fn the_ring_of_its_fixture_is_read() {
    let mut ring = Ring::new(0);
    (0..FIRST_PAGE).step_by(8).for_each(|at| ring.scribble(at, 0));
    RING.words("ring").chunks(2).for_each(|pair| ring.scribble(pair[0] as usize, pair[1]));
    let (consumer, introduction) = Consumer::new(Mapping::new(&ring.file, FIRST_PAGE).unwrap()).unwrap();
    assert_eq!(introduction, Introduction { bell: 7, cards: [Some([1, 2, 3]), None, Some([4, 5, 6]), None] });
    ring.consumer = consumer;
    assert_eq!(ring.producer.take_attention(), Attention::Socket);
    assert!(ring.consumer.return_credit(), "the producer wants room");
    records_of_the_fixture().into_iter().for_each(|record| assert_eq!(ring.pop(), Ok(Some(record))));
    assert_eq!(ring.pop(), Err(Error::Closed));
}
