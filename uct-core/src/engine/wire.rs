//! The engine's records. A header is a few little-endian 64-bit words; the greeting's version covers them.
//!
//! A request that is answered gets one [`REPLY`], in the order of asking.

use ucs::racy::{Racy, RacyMut};

use crate::transport::Grant;
use crate::{Atomic, AtomicOp, Error, Result, Rights};

/// Kinds below this are the ids of active messages.
pub(crate) const CONTROL: u16 = 256;
/// Region, offset; bytes. Its failure is kept for the next `SYNC`.
pub(crate) const PUT: u16 = 256;
/// As `PUT`, for a piece of a longer one. If it fails, so does the last.
pub(crate) const PUT_PART: u16 = 257;
/// As `PUT`, and answered.
pub(crate) const PUT_LAST: u16 = 258;
/// Region, offset, length. Answered, after any `DATA`.
pub(crate) const GET: u16 = 259;
/// Region, offset, operation, two operands. Its failure is kept for the next `SYNC`.
pub(crate) const ATOMIC: u16 = 260;
/// As `ATOMIC`, and answered.
pub(crate) const FETCH: u16 = 261;
/// Answered with the first failure since the last one.
pub(crate) const SYNC: u16 = 262;
/// Region. Answered with a grant or none, and then its [`Terms`].
pub(crate) const IMPORT: u16 = 263;
/// Region. Undoes one grant.
pub(crate) const RELEASE: u16 = 264;
/// Region. Asks for its release.
pub(crate) const REVOKE: u16 = 265;
/// Bytes of a get that are not the last.
pub(crate) const DATA: u16 = 266;
/// An [`Answer`]; the last bytes of a get.
pub(crate) const REPLY: u16 = 267;
/// No message or request follows.
pub(crate) const CLOSE: u16 = 268;
/// The server of a listener has the endpoint. It is the first record to its client.
pub(crate) const ACCEPTED: u16 = 269;

/// Tag; a tagged message.
pub(crate) const EAGER: u16 = 270;
/// A tagged message whose bytes are still with its sender: id, tag, length, twice its label plus 1 if they are
/// granted, and that grant.
/// All records from here to `CREDIT` but `TAG_DATA` have six words, and the id is the sender's.
pub(crate) const OFFER: u16 = 271;
/// Id, the start and the end of the range that the sender is to move, and 0 for a stream and then 1 if that is to
/// bypass the cache. Or else 1 more than the epoch in which it may put them, and the grant of just that range. It replaces any earlier one.
pub(crate) const CLEAR: u16 = 272;
/// Id, offset; bytes. Unless the record is a bulk one, zeros pad the two words to a cache line.
pub(crate) const TAG_DATA: u16 = 273;
/// Id. The range has been put.
pub(crate) const PUT_DONE: u16 = 274;
/// Id, and 1 if the message has arrived or 0 if it was withdrawn. The receiver has let go of a grant.
pub(crate) const DONE: u16 = 275;
/// Id. A message that is granted arrives all the same if a receive has taken it.
pub(crate) const WITHDRAW: u16 = 276;
/// The bytes of tagged messages that may be sent beyond those allowed so far.
pub(crate) const CREDIT: u16 = 277;
/// Tag, [label](crate::tag::Label); a tagged message that has a context or data.
pub(crate) const LABELLED: u16 = 278;

/// Starts and ends of ranges. The offsets of the next `GET`, or of the pieces up to the next `PUT_LAST`, count through all
/// such ranges as if they lay end to end.
pub(crate) const LIST: u16 = 279;
/// Bytes of the stream.
pub(crate) const STREAM: u16 = 280;
/// No more of those follow.
pub(crate) const STREAM_END: u16 = 281;
/// The number of those that have been read since the last such record.
pub(crate) const STREAM_CREDIT: u16 = 282;

/// On a rail: the number of one of its bond's records times 2^16 plus its kind, and how many of the peer's have been delivered; that
/// record.
pub(crate) const RAIL_RECORD: u16 = 283;
/// On a rail: a serial number, how many records have been delivered, and four words on each rail.
pub(crate) const RAIL_REPORT: u16 = 284;
/// The last record of a bond whose iface was dropped with nothing missing.
pub(crate) const GOODBYE: u16 = 285;
/// On a rail with a port: the handle that its bond has granted for a region; the rail's own grant and the region's length, or nothing
/// if the grant has ended.
pub(crate) const RAIL_GRANT: u16 = 286;
/// A bond's put that no port can carry: a handle and an offset; the bytes.
pub(crate) const WINDOW_PUT: u16 = 287;
/// The same for a get, with its length. One of no length names no region, and asks only whether all before it has come.
pub(crate) const WINDOW_GET: u16 = 288;
/// The next bytes of the oldest such get. Each get has at least one.
pub(crate) const WINDOW_DATA: u16 = 289;

pub(crate) const NOT_FOR_RAILS: Error = Error::Protocol("it sent a record on a rail without its number");

/// The bytes that `words` take.
pub(crate) const fn len(words: &[u64]) -> usize {
    size_of_val(words)
}

/// Writes `words` and then lets `body` write, and returns the length of both.
#[inline(always)]
pub(crate) fn frame(
    room: RacyMut<'_>,
    words: &[u64],
    body: impl FnOnce(RacyMut<'_>) -> Result<usize>,
) -> Result<usize> {
    let mut rest = room;
    for word in words {
        rest.copy_from(word.to_le_bytes()[..].into());
        rest = rest.split_at(8).expect("the room was reserved for this header").1;
    }
    Ok(len(words) + body(rest)?)
}

/// Writes little-endian `words` and then `body` into `room`, and returns the length of both.
///
/// # Panics
/// If the words do not fit.
#[inline(always)]
pub fn write_record(room: RacyMut<'_>, words: &[u64], body: Racy<'_>) -> usize {
    let (header, rest) = room.split_at(len(words)).expect("the room was reserved for this header");
    // The words come last, as they may share a cache line with what the peer polls.
    let copied = rest.copy_from(body);
    frame(header, words, |_| Ok(copied)).unwrap_or_default()
}

/// Copies the header out of a record, and returns the rest too.
#[inline(always)]
pub(crate) fn parse<const N: usize>(record: Racy<'_>) -> Result<([u64; N], Racy<'_>)> {
    let (header, rest) = record.split_at(N * 8).ok_or(Error::Protocol("a record is too short"))?;
    let mut words = [[0; 8]; N];
    header.copy_to(words.as_flattened_mut());
    Ok((words.map(u64::from_le_bytes), rest))
}

/// How a request went.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Answer {
    Done(u64),
    Granted(Grant),
    Failed(Error),
}

impl Answer {
    pub(super) fn encode(self) -> [u64; 3] {
        match self {
            Self::Done(value) => [0, value, 0],
            Self::Granted([first, second]) => [1, first, second],
            Self::Failed(Error::WouldBlock) => [2, 0, 0],
            Self::Failed(Error::OutOfBounds { end, limit }) => [3, end, limit],
            Self::Failed(Error::Misaligned) => [4, 0, 0],
            Self::Failed(Error::Denied) => [5, 0, 0],
            Self::Failed(_) => [6, 0, 0],
        }
    }

    pub(super) fn decode([status, first, second]: [u64; 3]) -> Result<Self> {
        Ok(match status {
            0 => Self::Done(first),
            1 => Self::Granted([first, second]),
            2 => Self::Failed(Error::WouldBlock),
            3 => Self::Failed(Error::OutOfBounds { end: first, limit: second }),
            4 => Self::Failed(Error::Misaligned),
            5 => Self::Failed(Error::Denied),
            6 => Self::Failed(Error::RegionGone),
            _ => return Err(Error::Protocol("a reply has an unknown status")),
        })
    }
}

/// What the owner of a region says of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(super) len: u64,
    pub(super) rights: Rights,
    /// The owner waits to have the memory back, so it is never cached.
    pub(super) is_borrowed: bool,
}

impl Terms {
    pub(crate) const NONE: Self = Self { len: 0, rights: Rights::None, is_borrowed: false };

    pub(super) fn encode(self) -> [u64; 3] {
        [self.len, self.rights as u64, self.is_borrowed.into()]
    }

    pub(super) fn decode(record: Racy<'_>) -> Result<Self> {
        let ([len, rights, is_borrowed], _) = parse(record)?;
        let rights = Rights::decode(rights).ok_or(Error::Protocol("a region has unknown rights"))?;
        Ok(Self { len, rights, is_borrowed: is_borrowed != 0 })
    }
}

impl From<Result<u64>> for Answer {
    fn from(result: Result<u64>) -> Self {
        result.map_or_else(Self::Failed, Self::Done)
    }
}

pub(crate) fn encode_atomic(region: u64, offset: u64, atomic: Atomic) -> [u64; 5] {
    fn parts<T: Into<u64>>(op: AtomicOp<T>) -> [u64; 3] {
        match op {
            AtomicOp::Add(value) => [0, value.into(), 0],
            AtomicOp::And(value) => [1, value.into(), 0],
            AtomicOp::Or(value) => [2, value.into(), 0],
            AtomicOp::Xor(value) => [3, value.into(), 0],
            AtomicOp::Swap(value) => [4, value.into(), 0],
            AtomicOp::CompareSwap { expected, new } => [5, new.into(), expected.into()],
            AtomicOp::Mul(value) => [6, value.into(), 0],
            AtomicOp::Min(value) => [7, value.into(), 0],
            AtomicOp::Max(value) => [8, value.into(), 0],
            AtomicOp::SignedMin(value) => [9, value.into(), 0],
            AtomicOp::SignedMax(value) => [10, value.into(), 0],
            AtomicOp::LogicalAnd(value) => [11, value.into(), 0],
            AtomicOp::LogicalOr(value) => [12, value.into(), 0],
            AtomicOp::LogicalXor(value) => [13, value.into(), 0],
        }
    }
    let [code, value, expected] = match atomic {
        Atomic::U32(op) => parts(op),
        Atomic::U64(op) => parts(op),
    };
    [region, offset, (atomic.width() as u64) << 8 | code, value, expected]
}

pub(super) fn decode_atomic(operation: u64, value: u64, expected: u64) -> Result<Atomic> {
    fn op<T>(code: u8, value: T, expected: T) -> Option<AtomicOp<T>> {
        Some(match code {
            0 => AtomicOp::Add(value),
            1 => AtomicOp::And(value),
            2 => AtomicOp::Or(value),
            3 => AtomicOp::Xor(value),
            4 => AtomicOp::Swap(value),
            5 => AtomicOp::CompareSwap { expected, new: value },
            6 => AtomicOp::Mul(value),
            7 => AtomicOp::Min(value),
            8 => AtomicOp::Max(value),
            9 => AtomicOp::SignedMin(value),
            10 => AtomicOp::SignedMax(value),
            11 => AtomicOp::LogicalAnd(value),
            12 => AtomicOp::LogicalOr(value),
            13 => AtomicOp::LogicalXor(value),
            _ => return None,
        })
    }
    let atomic = match operation >> 8 {
        4 => op(operation as u8, value as u32, expected as u32).map(Atomic::U32),
        8 => op(operation as u8, value, expected).map(Atomic::U64),
        _ => None,
    };
    atomic.ok_or(Error::Protocol("an atomic operation is unknown"))
}
