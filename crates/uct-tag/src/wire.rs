//! The active messages of the protocol. Each starts with a few little-endian 64-bit words.

use uct::ucs::racy::Racy;
use uct::{Error, Result};

pub(crate) const VERSION: u64 = u64::from_le_bytes(*b"UCTTAG\x02\0");

/// [`VERSION`], the credit in bytes, and that in headers. It is each side's first message.
pub(crate) const HELLO: u8 = 0;
/// Tag; the message.
pub(crate) const EAGER: u8 = 1;
/// Tag, length, the send's id; the key to get the message from, if there is one.
pub(crate) const OFFER: u8 = 2;
/// The send's id, the receive's, and the range that the sender is to move; the key of just that range, or none for
/// a stream. The receiver gets what lies before the range.
pub(crate) const CLEAR: u8 = 3;
/// The next bytes of the oldest stream.
pub(crate) const DATA: u8 = 4;
/// The other side's id, and 1 if our get or put worked.
pub(crate) const MOVED: u8 = 5;
/// Bytes and headers.
pub(crate) const CREDIT: u8 = 6;

/// What an unexpected message costs beyond its bytes.
pub(crate) const OVERHEAD: usize = 96;
/// Far above the length of any key.
pub(crate) const MAX_KEY: usize = 512;

/// A message whose bytes are still with its sender.
#[derive(Debug)]
pub(crate) struct Offer {
    pub(crate) id: u64,
    /// Empty if the bytes can only be streamed.
    pub(crate) key: Vec<u8>,
}

/// A message that no credit holds up.
#[derive(Debug)]
pub(crate) struct Control {
    pub(crate) id: u8,
    words: [[u8; 8]; 4],
    count: usize,
    key: Vec<u8>,
}

impl Control {
    pub(crate) fn new<const N: usize>(id: u8, words: [u64; N]) -> Self {
        let words = std::array::from_fn(|index| words.get(index).unwrap_or(&0).to_le_bytes());
        Self { id, words, count: N, key: Vec::new() }
    }

    pub(crate) fn with_key(self, key: Vec<u8>) -> Self {
        Self { key, ..self }
    }

    pub(crate) fn parts(&self) -> [&[u8]; 2] {
        [self.words[..self.count].as_flattened(), &self.key]
    }
}

/// Copies the words out of a message, and returns the rest too.
#[inline(always)]
pub(crate) fn words<const N: usize>(payload: Racy<'_>) -> Option<([u64; N], Racy<'_>)> {
    let (head, rest) = payload.split_at(8 * N)?;
    let mut words = [[0; 8]; N];
    head.copy_to(words.as_flattened_mut());
    Some((words.map(u64::from_le_bytes), rest))
}

pub(crate) fn parse<const N: usize>(payload: Racy<'_>) -> Result<([u64; N], Racy<'_>)> {
    words(payload).ok_or(Error::Protocol("a tagged message is too short"))
}

pub(crate) fn key(payload: Racy<'_>) -> Result<Vec<u8>> {
    if payload.len() <= MAX_KEY { Ok(payload.to_vec()) } else { Err(Error::Protocol("a key is too long")) }
}

pub(crate) fn length(word: u64) -> Result<usize> {
    usize::try_from(word).map_err(|_| Error::Protocol("a length is beyond this machine's"))
}
