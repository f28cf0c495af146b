//! Whatever is written over a ring, both of its ends stay inside it. Until then it is a queue.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use uct::{Error, Result};
use uct_fuzz::input::{step, steps, take, word};

use crate::ring::{Budget, Consumer, FIRST_PAGE, Introduction, Next, Producer};
use crate::shm::{Mapping, SharedFile};

const SCRIBBLE: u8 = 0;
const PUSH: u8 = 1;
const POP: u8 = 2;
const SHRINK: u8 = 3;
const EXPECT: u8 = 4;
const MAX_SIZE: usize = 32 << 10;

/// What the producer writes, as scribbles for the consumer to read.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(len, times): (u16, usize)| {
        let pushes = step(PUSH, &len.to_le_bytes()).repeat(times);
        let (file, pops) = (play(&pushes), step(POP, &[]).repeat(times));
        let mapping = Mapping::new(&file, file.len()).unwrap();
        let words = (0..file.len() / 8).map(|index| (index as u16, mapping.word(8 * index).load(Relaxed)));
        let scribbles = words.filter(|&(_, word)| word != 0).flat_map(|(index, word)| {
            step(SCRIBBLE, &[&index.to_le_bytes()[..], &word.to_le_bytes()].concat())
        });
        [[&pushes[..], &pops].concat(), scribbles.chain(pops.iter().copied()).collect()]
    };
    [(8, 3), (600, 5), (5000, 2)].into_iter().flat_map(seed).collect()
}

pub fn play(input: &[u8]) -> SharedFile {
    let mut budget = Budget::new(MAX_SIZE, usize::MAX / 2);
    let file = SharedFile::create("fuzz", budget.file_len(), FIRST_PAGE).unwrap();
    let map = |len| Mapping::new(&file, len).unwrap();
    let mut producer = Producer::new(map(FIRST_PAGE), Introduction::default(), &mut budget);
    let (mut consumer, whole) = (Consumer::new(map(FIRST_PAGE)).unwrap().0, map(file.len()));
    let (mut model, mut is_intact) = (VecDeque::new(), true);

    for (tag, (kind, mut body)) in (0..).zip(steps(input)) {
        let number = usize::from(u16::from_le_bytes(take(&mut body)));
        let outcome = match kind % (EXPECT + 1) {
            SCRIBBLE => {
                whole.word(8 * number % file.len()).store(word(&mut body), Relaxed);
                is_intact = false;
                Ok(())
            }
            PUSH => {
                let len = number % (MAX_SIZE / 4);
                let room = if producer.has_room(len) { Ok(()) } else { producer.make_room(len, &mut budget) };
                room.and_then(|()| producer.push(tag, 0, len, |_| Ok(len)))
                    .map(|()| model.push_back((tag, len)))
            }
            POP => pop(&mut consumer).map(|record| assert!(record == model.pop_front() || !is_intact)),
            SHRINK => producer.shrink_if_idle(&mut budget).map(drop),
            _ => {
                producer.expect_push(true);
                Ok(())
            }
        };
        match outcome {
            Ok(()) | Err(Error::WouldBlock) => {}
            Err(Error::Protocol(_) | Error::Closed) if !is_intact => break,
            Err(error) => panic!("{error}"),
        }
    }
    producer.retire(&mut budget);
    file
}

/// The tag and length of the next record. Markers can form a loop, so it follows only a few, as the driver does.
fn pop(consumer: &mut Consumer) -> Result<Option<(u16, usize)>> {
    for _ in 0..64 {
        if consumer.owes_credit() {
            consumer.return_credit();
        }
        match consumer.peek() {
            Next::Record(record) => return Ok(Some((record.kind, consumer.take(record).to_vec().len()))),
            Next::Marker if consumer.follow()? => {}
            Next::Marker => return Err(Error::Closed),
            Next::Nothing => break,
        }
    }
    Ok(None)
}
