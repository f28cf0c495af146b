//! One page on which all of an iface's peers mark the rings that it has stopped polling.
//!
//! Every peer can write it, so it is only ever a hint.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use uct_core::Result;

use crate::shm::{Mapping, SharedFile};

/// Endpoints whose indexes differ by a multiple of this share a bell.
pub(super) const BELLS: usize = 64 * 64;
/// A word with a bit for each word of bells, which follow it.
const SUMMARY_AT: usize = 0;
const BELLS_AT: usize = 8;
const LEN: usize = BELLS_AT + BELLS / 8;

#[derive(Debug)]
pub(super) struct Doorbell(Mapping);

impl Doorbell {
    pub(super) fn create() -> Result<(Self, SharedFile)> {
        let file = SharedFile::create("uct-doorbell", LEN, LEN)?;
        file.seal(true)?;
        Ok((Self::open(&file)?, file))
    }

    pub(super) fn open(file: &SharedFile) -> Result<Self> {
        Mapping::new(file, LEN).map(Self)
    }

    pub(super) fn ring(&self, bell: usize) {
        let (group, bit) = (bell % BELLS / 64, bell % 64);
        self.0.word(BELLS_AT + group * 8).fetch_or(1 << bit, Release);
        self.0.word(SUMMARY_AT).fetch_or(1 << group, Release);
    }

    #[inline(always)]
    pub(super) fn is_ringing(&self) -> bool {
        self.0.word(SUMMARY_AT).load(Relaxed) != 0
    }

    /// Silences the bells that were rung, and lists them.
    pub(super) fn answer(&self) -> impl Iterator<Item = usize> {
        set_bits(self.0.word(SUMMARY_AT).swap(0, Acquire)).flat_map(|group| {
            set_bits(self.0.word(BELLS_AT + group * 8).swap(0, Acquire)).map(move |bit| group * 64 + bit)
        })
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then_some(word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::RING;

    #[test]
    fn each_bell_is_heard_once() {
        let (ours, file) = Doorbell::create().unwrap();
        let theirs = Doorbell::open(&file).unwrap();
        assert!(!ours.is_ringing());
        [4095, 0, 64, 63, 64, BELLS + 7].into_iter().for_each(|bell| theirs.ring(bell));
        assert!(ours.is_ringing());
        assert_eq!(ours.answer().collect::<Vec<_>>(), [0, 7, 63, 64, 4095]);
        assert_eq!((ours.is_ringing(), ours.answer().count()), (false, 0));
    }

    #[test]
    fn the_layout_is_that_of_its_fixture() {
        let (doorbell, _file) = Doorbell::create().unwrap();
        doorbell.ring(66);
        let words = (0..LEN).step_by(8).map(|at| [at as u64, doorbell.0.word(at).load(Relaxed)]);
        assert_eq!(Vec::from_iter(words.filter(|&[_, word]| word != 0).flatten()), RING.words("doorbell"));
        assert_eq!(doorbell.answer().collect::<Vec<_>>(), [66]);
    }
}
