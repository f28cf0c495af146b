//! Ranges of addresses.

use std::fmt;

use rustix::param::page_size;

/// The addresses from `start` up to, but not including, `end`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) start: usize,
    pub(super) end: usize,
}

impl Span {
    pub(super) const ALL: Self = Self { start: 0, end: usize::MAX };

    #[inline]
    pub(super) fn new(start: usize, len: usize) -> Self {
        Self { start, end: start.saturating_add(len) }
    }

    pub(super) fn len(self) -> usize {
        self.end - self.start
    }

    /// The whole pages that it touches.
    pub(super) fn pages(self) -> Self {
        let within = page_size() - 1;
        Self { start: self.start & !within, end: self.end.saturating_add(within) & !within }
    }

    #[inline]
    pub(super) fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub(super) fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The part that lies in `other`, which must overlap it.
    pub(super) fn within(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}..{:#x}", self.start, self.end)
    }
}

/// A hash for addresses. With a single multiplication, some regular strides would crowd into few buckets.
#[inline(always)]
pub(super) fn mix(number: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let product = number.wrapping_mul(GOLDEN_RATIO);
    (product ^ product >> 32).wrapping_mul(GOLDEN_RATIO)
}
