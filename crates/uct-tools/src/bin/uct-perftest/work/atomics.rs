//! The tests of atomic operations, on one word of 4 or 8 bytes.

use anyhow::{Result, ensure};
use uct::{Atomic, AtomicOp, Region, Rkey, Tx};

use super::bench::Bench;
use super::mode::Mode;
use crate::spec::Test;

/// A word's width. Values travel as `u64`, of which only this many bytes count.
pub(super) trait Word: Sized {
    const MASK: u64;

    fn atomic(op: impl FnOnce(fn(u64) -> Self) -> AtomicOp<Self>) -> Atomic;

    fn read(region: &Region) -> uct::Result<u64>;
}

macro_rules! word {
    ($word:ty) => {
        impl Word for $word {
            const MASK: u64 = Self::MAX as u64;

            #[inline(always)]
            fn atomic(op: impl FnOnce(fn(u64) -> Self) -> AtomicOp<Self>) -> Atomic {
                op(|value| value as Self).into()
            }

            #[inline(always)]
            fn read(region: &Region) -> uct::Result<u64> {
                let mut bytes = [0; size_of::<Self>()];
                region.read(0, &mut bytes).map(|()| Self::from_ne_bytes(bytes) as u64)
            }
        }
    };
}

word!(u32);
word!(u64);

impl Bench<'_> {
    pub(super) fn atomics<M: Mode>(&mut self, count: u64) -> Result<()> {
        if self.spec.size() == 4 { self.on_word::<M, u32>(count) } else { self.on_word::<M, u64>(count) }
    }

    fn on_word<M: Mode, W: Word>(&mut self, count: u64) -> Result<()> {
        let test = self.spec.test;
        match test {
            Test::AddLat => return self.add_lat::<M, W>(count),
            Test::AddMr => self.stream::<M>(count, Self::add::<M, W>),
            Test::Fadd => self.stream::<M>(count, |bench, rkey| bench.fetch::<M, W>(rkey, Test::Fadd)),
            Test::Swap => self.stream::<M>(count, |bench, rkey| bench.fetch::<M, W>(rkey, Test::Swap)),
            _ => self.stream::<M>(count, |bench, rkey| bench.fetch::<M, W>(rkey, Test::Cswap)),
        }?;
        if !self.verifies::<M>() {
            return Ok(());
        }
        self.ask_follower(|bench| {
            (0..count).for_each(|_| bench.expect_next::<M>());
            check::<W>(W::read(bench.regions.own()?)?, bench.own_word, bench.awaited)
        })
    }

    fn add_lat<M: Mode, W: Word>(&mut self, count: u64) -> Result<()> {
        let (rkey, one_sided) = (self.remote()?, self.is_one_sided());
        self.ping_pong::<M>(
            count,
            |bench| bench.add::<M, W>(rkey),
            |bench| {
                let before = bench.own_word & W::MASK;
                bench.expect_next::<M>();
                bench.watch(one_sided, |region| Ok(W::read(region)? != before))?;
                if bench.verifies::<M>() {
                    // The read that saw the change may have been torn by it.
                    check::<W>(W::read(bench.regions.own()?)?, bench.own_word, bench.awaited)?;
                }
                Ok(())
            },
        )
    }

    #[inline(always)]
    fn add<M: Mode, W: Word>(&mut self, rkey: Rkey) -> Result<()> {
        let operand = self.next_operand::<M>();
        let op = W::atomic(|word| AtomicOp::Add(word(operand)));
        self.link.retry::<M, _>(
            #[inline(always)]
            |link| link.iface.atomic(rkey, 0, op),
        )
    }

    #[inline(always)]
    fn fetch<M: Mode, W: Word>(&mut self, rkey: Rkey, test: Test) -> Result<()> {
        let (number, before, operand) = (self.sent, self.remote_word, self.next_operand::<M>());
        let op = fetching::<W>(test, before, operand);
        self.remote_word = apply(test, before, self.operand::<M>(number));
        match self.link.retry::<M, _>(
            #[inline(always)]
            |link| link.iface.atomic_fetch(rkey, 0, op, 0),
        )? {
            Some(old) => self.link.inbox.fetched = old,
            None => {
                self.link.inbox.pending += 1;
                self.link.throttle(if self.verifies::<M>() { 1 } else { self.spec.outstanding })?;
            }
        }
        if self.verifies::<M>() { check::<W>(self.link.inbox.fetched, before, number) } else { Ok(()) }
    }

    #[inline(always)]
    fn operand<M: Mode>(&self, number: u64) -> u64 {
        if self.verifies::<M>() { self.link.inbox.pattern.word(number) } else { 1 }
    }

    #[inline(always)]
    fn next_operand<M: Mode>(&mut self) -> u64 {
        self.sent += 1;
        if self.verifies::<M>() { self.link.inbox.pattern.sent_word(self.sent - 1) } else { 1 }
    }

    /// Works out this side's word after the peer's next operation.
    #[inline(always)]
    fn expect_next<M: Mode>(&mut self) {
        self.own_word = apply(self.spec.test, self.own_word, self.operand::<M>(self.awaited));
        self.awaited += 1;
    }
}

/// The operation of `test` on a word that holds `before`.
#[inline(always)]
pub(super) fn fetching<W: Word>(test: Test, before: u64, operand: u64) -> Atomic {
    W::atomic(|word| match test {
        Test::Fadd => AtomicOp::Add(word(operand)),
        Test::Swap => AtomicOp::Swap(word(operand)),
        _ => AtomicOp::CompareSwap { expected: word(before), new: word(operand) },
    })
}

#[inline(always)]
pub(super) fn apply(test: Test, word: u64, operand: u64) -> u64 {
    if matches!(test, Test::Swap | Test::Cswap) { operand } else { word.wrapping_add(operand) }
}

pub(super) fn check<W: Word>(found: u64, expected: u64, operations: u64) -> Result<()> {
    let expected = expected & W::MASK;
    ensure!(
        found == expected,
        "verification failed: after {operations} operations the word is {found:#x}, not {expected:#x}"
    );
    Ok(())
}
