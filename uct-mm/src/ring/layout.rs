//! Where things are in a ring's file. Words are in the host's byte order.
//!
//! The file is sparse. A ring of `size` bytes, a power of two, lies at `size..2 * size`, so it can move to
//! another size without a new file. The control words come first, on cache lines of their own.

use std::ops::Range;

/// "UCTRNG" and the version, which also covers the doorbell and the socket's bytes.
pub(super) const FORMAT: u64 = u64::from_le_bytes(*b"UCTRNG\x02\0");

/// [`FORMAT`].
pub(super) const FORMAT_AT: usize = 0;
/// The bit of the producer's own doorbell that stands for this peer.
pub(super) const BELL_AT: usize = 8;
/// Three words from each of the producer's back ends.
pub(super) const CARDS_AT: usize = 16;
/// A bit for each of those that it has, and for each by which it reaches the consumer.
pub(super) const BACKENDS_AT: usize = 112;
pub(super) const REACH_AT: usize = 120;
/// The position up to which the consumer has finished.
pub(super) const CREDIT_AT: usize = 128;
/// An [`Attention`].
pub(super) const ATTENTION_AT: usize = 256;
/// Not zero while the producer sleeps until there is credit.
pub(super) const WANTS_ROOM_AT: usize = 384;
/// The word by which the producer can take back the consumer's right to put into its memory.
pub(crate) const LEASE_AT: usize = 448;

pub(super) const MIN_SIZE: usize = if cfg!(all(test, loom)) { 512 } else { 2048 };
pub(crate) const MAX_SIZE: usize = 64 << 20;
/// The control words and the smallest ring.
pub(crate) const FIRST_PAGE: usize = 2 * MIN_SIZE;

/// Positions count the bytes that have passed. They wrap early, so that every use of a ring tests that.
pub(super) const FIRST_POSITION: u64 = 0_u64.wrapping_sub(1 << 14);

pub(super) const fn area(size: usize) -> Range<usize> {
    size..2 * size
}

#[inline(always)]
pub(super) const fn whole_words(len: usize) -> usize {
    (len + 7) & !7
}

/// What a new ring tells its consumer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Introduction {
    pub(crate) bell: usize,
    pub(crate) cards: [Option<[u64; 3]>; 4],
}

/// How the consumer learns of the next record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Attention {
    Polling,
    Doorbell,
    /// By the doorbell, after a byte on the socket has woken it.
    Socket,
}

impl Attention {
    pub(super) fn decode(word: u64) -> Self {
        match word {
            0 => Self::Polling,
            1 => Self::Doorbell,
            _ => Self::Socket,
        }
    }
}

/// From the low bits up: a length (32 bits), the record's kind (16), the header's own (8) and the words of padding (8).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header(pub(super) u64);

impl Header {
    pub(super) const LEN: usize = 8;
    pub(super) const NONE: Self = Self(0);
    /// The next header is at the start of the area.
    pub(super) const WRAP: Self = Self(0xB2 << 48);
    /// The producer was dropped, and nothing is missing.
    pub(super) const END: Self = Self(0xD4 << 48);
    const RECORD: u64 = 0xA1 << 48;
    const MOVE: u64 = 0xC3 << 48;

    #[inline(always)]
    pub(super) fn record(kind: u16, padding: usize, len: usize) -> Self {
        Self(((padding / 8) as u64) << 56 | Self::RECORD | u64::from(kind) << 32 | len as u64)
    }

    /// The next header is at the start of the area of this size.
    pub(super) fn move_to(size: usize) -> Self {
        Self(Self::MOVE | size as u64)
    }

    #[inline(always)]
    pub(super) fn is_record(self) -> bool {
        self.0 & 0xF8FF << 48 == Self::RECORD
    }

    pub(super) fn new_size(self) -> Option<usize> {
        let size = self.len();
        (self == Self::move_to(size) && size.is_power_of_two() && (MIN_SIZE..=MAX_SIZE).contains(&size))
            .then_some(size)
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    pub(super) fn kind(self) -> u16 {
        (self.0 >> 32) as u16
    }

    #[inline(always)]
    pub(super) fn padding(self) -> usize {
        (self.0 >> 56) as usize * 8
    }
}

/// A place in a ring.
#[derive(Debug)]
pub(super) struct Cursor {
    /// The offset of the next header in the file.
    pub(super) offset: usize,
    pub(super) size: usize,
    /// The position minus the offset.
    base: u64,
}

impl Cursor {
    pub(super) const FIRST: Self =
        Self { offset: MIN_SIZE, size: MIN_SIZE, base: FIRST_POSITION - MIN_SIZE as u64 };

    pub(super) fn position(&self) -> u64 {
        self.base.wrapping_add(self.offset as u64)
    }

    #[inline(always)]
    pub(super) fn end(&self) -> usize {
        area(self.size).end
    }

    pub(super) fn wrap(&mut self) {
        (self.offset, self.base) = (area(self.size).start, self.base.wrapping_add(self.size as u64));
    }

    pub(super) fn move_to(&mut self, size: usize) {
        let (position, offset) = (self.position().wrapping_add(Header::LEN as u64), area(size).start);
        *self = Self { offset, size, base: position.wrapping_sub(offset as u64) };
    }
}
