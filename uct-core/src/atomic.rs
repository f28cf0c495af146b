//! Atomic operations on a word of a region.

use std::cmp::{max_by_key, min_by_key};

use ucs::racy::RacyMut;

use crate::{Error, Result};

/// What to do to a `u32` or `u64`, which lies in the region in its owner's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "uct_atomic_op_t")]
pub enum AtomicOp<T> {
    /// Wrapping addition.
    Add(T),
    /// Bitwise and.
    And(T),
    /// Bitwise or.
    Or(T),
    /// Bitwise exclusive or.
    Xor(T),
    /// Replace the word.
    Swap(T),
    /// Replace the word if it holds `expected`.
    CompareSwap {
        /// The value that the word must hold.
        expected: T,
        /// The value that it then gets.
        new: T,
    },
    /// Wrapping multiplication.
    Mul(T),
    /// Keep the lesser.
    Min(T),
    /// Keep the greater.
    Max(T),
    /// Keep the lesser, with both read as signed numbers.
    SignedMin(T),
    /// Keep the greater, with both read as signed numbers.
    SignedMax(T),
    /// Store 1 if neither is zero, and else 0.
    LogicalAnd(T),
    /// Store 0 if both are zero, and else 1.
    LogicalOr(T),
    /// Store 1 if exactly one is zero, and else 0.
    LogicalXor(T),
}

/// An [`AtomicOp`] with its width. Calls take `impl Into<Atomic>`, so write `AtomicOp::Add(1_u64)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomic {
    /// On a 32-bit word.
    U32(AtomicOp<u32>),
    /// On a 64-bit word.
    U64(AtomicOp<u64>),
}

impl Atomic {
    /// The word's length in bytes, which is also its alignment.
    #[inline]
    pub fn width(self) -> usize {
        match self {
            Self::U32(_) => 4,
            Self::U64(_) => 8,
        }
    }

    /// Applies the operation to the word at the start of `bytes`, and returns its old value.
    ///
    /// # Errors
    /// [`Error::Misaligned`], if no aligned word starts there.
    #[inline]
    #[doc(hidden)] // For sibling crates, and no part of the API.
    pub fn apply(self, bytes: RacyMut<'_>) -> Result<u64> {
        macro_rules! apply {
            ($op:expr, $word:expr) => {{
                let word = $word.ok_or(Error::Misaligned)?;
                match $op {
                    AtomicOp::Add(value) => word.fetch_add(value),
                    AtomicOp::And(value) => word.update(|old| old & value),
                    AtomicOp::Or(value) => word.update(|old| old | value),
                    AtomicOp::Xor(value) => word.update(|old| old ^ value),
                    AtomicOp::Swap(value) => word.update(|_| value),
                    AtomicOp::CompareSwap { expected, new } => word.compare_swap(expected, new),
                    AtomicOp::Mul(value) => word.update(|old| old.wrapping_mul(value)),
                    AtomicOp::Min(value) => word.update(|old| old.min(value)),
                    AtomicOp::Max(value) => word.update(|old| old.max(value)),
                    AtomicOp::SignedMin(value) => {
                        word.update(|old| min_by_key(old, value, |it| it.cast_signed()))
                    }
                    AtomicOp::SignedMax(value) => {
                        word.update(|old| max_by_key(old, value, |it| it.cast_signed()))
                    }
                    AtomicOp::LogicalAnd(value) => word.update(|old| (old != 0 && value != 0).into()),
                    AtomicOp::LogicalOr(value) => word.update(|old| (old != 0 || value != 0).into()),
                    AtomicOp::LogicalXor(value) => word.update(|old| ((old != 0) != (value != 0)).into()),
                }
            }};
        }
        Ok(match self {
            Self::U32(op) => apply!(op, bytes.atomic_u32(0)).into(),
            Self::U64(op) => apply!(op, bytes.atomic_u64(0)),
        })
    }
}

impl From<AtomicOp<u32>> for Atomic {
    #[inline]
    fn from(op: AtomicOp<u32>) -> Self {
        Self::U32(op)
    }
}

impl From<AtomicOp<u64>> for Atomic {
    #[inline]
    fn from(op: AtomicOp<u64>) -> Self {
        Self::U64(op)
    }
}
