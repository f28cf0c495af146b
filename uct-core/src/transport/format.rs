//! The envelope of addresses and keys: magic, version, total length, body, checksum. Numbers are little-endian.

use std::cmp::Ordering;

use crate::Malformed;

const HEADER: usize = 8;
const CHECKSUM: usize = 4;
/// The bytes that it adds to a body.
pub(crate) const ENVELOPE: usize = HEADER + CHECKSUM;

pub(crate) struct Format {
    pub(crate) magic: [u8; 4],
    pub(crate) version: u16,
}

impl Format {
    pub(crate) fn seal(&self, body: &[u8]) -> Vec<u8> {
        let len = u16::try_from(ENVELOPE + body.len()).expect("an address or key is under 64 KiB");
        let mut bytes = [&self.magic[..], &self.version.to_le_bytes(), &len.to_le_bytes(), body].concat();
        bytes.extend(checksum(&bytes));
        bytes
    }

    pub(crate) fn open<'a>(&self, bytes: &'a [u8]) -> Result<Reader<'a>, Malformed> {
        if bytes.iter().zip(self.magic).any(|(&byte, expected)| byte != expected) {
            return Err(Malformed::Foreign);
        }
        let &[.., v0, v1, l0, l1] = bytes.first_chunk::<HEADER>().ok_or(Malformed::Truncated)?;
        let (version, len) = (u16::from_le_bytes([v0, v1]), u16::from_le_bytes([l0, l1]).into());
        match version.cmp(&self.version) {
            Ordering::Greater => return Err(Malformed::Newer(version)),
            Ordering::Less => return Err(Malformed::Older(version)),
            Ordering::Equal => {}
        }
        if bytes.len() < len {
            return Err(Malformed::Truncated);
        }
        match bytes.split_last_chunk() {
            Some((sealed, &sum))
                if bytes.len() == len && sealed.len() >= HEADER && sum == checksum(sealed) =>
            {
                Ok(Reader(&sealed[HEADER..]))
            }
            _ => Err(Malformed::Corrupt),
        }
    }
}

/// FNV-1a, which notices a change to any one byte.
fn checksum(bytes: &[u8]) -> [u8; CHECKSUM] {
    let mix = |sum: u32, &byte: &u8| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    bytes.iter().fold(0x811c_9dc5, mix).to_le_bytes()
}

/// Takes fields off the front of a body. A field that is cut short gives [`Malformed::Corrupt`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// The next `N` bytes.
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Malformed::Corrupt)?;
        self.0 = rest;
        Ok(*field)
    }

    /// The next number.
    pub(crate) fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_le_bytes)
    }

    /// All that is left.
    pub(crate) fn rest(self) -> &'a [u8] {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: Format = Format { magic: *b"UCTA", version: 1 };

    fn refusal(bytes: &[u8]) -> Malformed {
        ADDRESS.open(bytes).unwrap_err()
    }

    #[test]
    fn bodies_from_empty_to_the_longest_come_back() {
        for len in [0, 1, 300, usize::from(u16::MAX) - ENVELOPE] {
            let body = vec![7; len];
            assert_eq!(ADDRESS.open(&ADDRESS.seal(&body)).unwrap().rest(), body);
        }
    }

    #[test]
    fn every_cut_and_every_changed_bit_is_noticed() {
        let good = ADDRESS.seal(b"some body");
        for at in 0..good.len() {
            assert_eq!(refusal(&good[..at]), Malformed::Truncated);
            for bit in 0..8 {
                let mut changed = good.clone();
                changed[at] ^= 1 << bit;
                match (at, refusal(&changed)) {
                    (0..4, Malformed::Foreign) | (4..6, Malformed::Newer(_) | Malformed::Older(_)) => {}
                    (6..8, Malformed::Truncated) | (4.., Malformed::Corrupt) => {}
                    (_, how) => panic!("a change to byte {at} made it {how}"),
                }
            }
        }
        assert_eq!(refusal(&[&good[..], &[0]].concat()), Malformed::Corrupt);
    }

    #[test]
    fn other_kinds_and_versions_are_told_apart() {
        assert_eq!(refusal(&Format { magic: *b"UCTK", ..ADDRESS }.seal(b"\x05posix")), Malformed::Foreign);
        assert_eq!(refusal(&Format { version: 2, ..ADDRESS }.seal(b"\x05posix")), Malformed::Newer(2));
    }

    #[test]
    fn lengths_that_lie_are_corrupt() {
        assert_eq!(refusal(b"UCTA\x01\0\x08\0"), Malformed::Corrupt);
    }

    #[test]
    fn a_field_that_is_cut_short_takes_nothing() {
        let mut reader = Reader(b"\x01\x02\0\0\0\0\0\0abc");
        assert_eq!(reader.u64(), Ok(0x0201));
        assert_eq!(reader.u64(), Err(Malformed::Corrupt));
        assert_eq!((reader.array(), reader.rest()), (Ok(*b"ab"), &b"c"[..]));
    }
}
