//! Cuts a stream of bytes into frames. It knows nothing of sockets, and allocates nothing.
//!
//! A stream starts with [`HELLO`]. A frame is an 8-byte header and a body: a length (4 bytes, little-endian), a
//! tag (2), a kind (1), and how many 8-byte words of head precede a bulk body (1).

use uct_core::{Error, Result};

/// "UCTTCP" and the version.
pub const HELLO: [u8; HEADER] = *b"UCTTCP\x01\0";
/// The last frame of an iface that was dropped with nothing missing.
pub const GOODBYE: [u8; HEADER] = [0, 0, 0, 0, 0, 0, END, 0];
/// The length of a header.
pub const HEADER: usize = 8;
/// The longest body of a record, which is gathered before it is delivered.
pub const MAX_RECORD: usize = (64 << 10) + uct_core::transport::MAX_HEADER;
/// The longest body of a bulk frame, which is handed on as it comes.
pub const MAX_BULK: usize = 1 << 20;

const RECORD: u8 = 0xA1;
const BULK: u8 = 0xB2;
const END: u8 = 0xD4;
const MAX_HEAD: usize = 2;

fn header(len: usize, tag: u16, kind: u8, words: usize) -> [u8; HEADER] {
    ((words as u64) << 56 | u64::from(kind) << 48 | u64::from(tag) << 32 | len as u64).to_le_bytes()
}

/// The header of a record of `len` bytes.
#[inline]
pub fn record_header(tag: u16, len: usize) -> [u8; HEADER] {
    header(len, tag, RECORD, 0)
}

/// All that precedes the `len` bytes of a bulk frame.
pub fn bulk_header(tag: u16, head: &[u64], len: usize) -> impl Iterator<Item = u8> {
    header(len, tag, BULK, head.len()).into_iter().chain(head.iter().flat_map(|word| word.to_le_bytes()))
}

/// A bulk frame that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bulk {
    /// Its tag.
    pub tag: u16,
    /// Its head, and zeros after that.
    pub head: [u64; MAX_HEAD],
    /// The bytes of its body that have passed.
    pub done: usize,
    /// Those still to come.
    pub left: usize,
}

/// What comes next in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A whole record, with its tag.
    Record(u16, &'a [u8]),
    /// The next bytes of a bulk frame, and how that stood before them.
    Part(Bulk, &'a [u8]),
    /// [`GOODBYE`].
    End,
}

/// Where a stream stands. It is `Copy`, so a frame can be looked at and left for later.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decoder {
    greeted: bool,
    bulk: Option<Bulk>,
}

impl Decoder {
    /// Takes the next frame from the front of `input`. Without one, what it leaves there must come again.
    ///
    /// # Errors
    /// If the bytes are no stream of this version. A length is refused as soon as its header has come.
    #[inline(always)]
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Frame<'a>>> {
        loop {
            if let Some(bulk) = self.bulk {
                let bytes = input.split_off(..bulk.left.min(input.len())).unwrap_or_default();
                self.skip(bytes.len());
                return Ok((!bytes.is_empty()).then_some(Frame::Part(bulk, bytes)));
            }
            let Some((&first, rest)) = input.split_first_chunk::<HEADER>() else { return Ok(None) };
            let word = u64::from_le_bytes(first);
            let (len, tag, kind, words) =
                (word as u32 as usize, (word >> 32) as u16, first[6], first[7] as usize);
            match kind {
                _ if !self.greeted => (self.greeted, *input) = (check_hello(first)?, rest),
                RECORD if words == 0 && len <= MAX_RECORD => {
                    let Some((bytes, rest)) = rest.split_at_checked(len) else { return Ok(None) };
                    *input = rest;
                    return Ok(Some(Frame::Record(tag, bytes)));
                }
                BULK if words <= MAX_HEAD && (1..=MAX_BULK).contains(&len) => {
                    let Some((bytes, rest)) = rest.split_at_checked(8 * words) else { return Ok(None) };
                    let word =
                        |index| bytes.as_chunks().0.get(index).map_or(0, |&word| u64::from_le_bytes(word));
                    (self.bulk, *input) =
                        (Some(Bulk { tag, head: std::array::from_fn(word), done: 0, left: len }), rest);
                }
                END if first == GOODBYE => {
                    *input = rest;
                    return Ok(Some(Frame::End));
                }
                _ => return Err(Error::Protocol("a frame is too long, or of an unknown kind")),
            }
        }
    }

    /// The bulk frame that the next bytes belong to.
    pub fn bulk(&self) -> Option<Bulk> {
        self.bulk
    }

    /// Notes that `len` bytes of that frame went elsewhere.
    pub fn skip(&mut self, len: usize) {
        let rest = |bulk: Bulk| Bulk { done: bulk.done + len, left: bulk.left - len, ..bulk };
        self.bulk = self.bulk.filter(|bulk| bulk.left > len).map(rest);
    }
}

#[cold]
fn check_hello(bytes: [u8; HEADER]) -> Result<bool> {
    match bytes {
        HELLO => Ok(true),
        _ if bytes[..6] == HELLO[..6] => Err(Error::Unreachable("it speaks another version of tcp")),
        _ => Err(Error::Protocol("its stream does not start as one of tcp")),
    }
}
