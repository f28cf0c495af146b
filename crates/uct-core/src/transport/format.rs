//! The envelope of addresses and keys: magic, version, total length, body, checksum. Numbers are little-endian.

use std::cmp::Ordering;

use crate::{Error, Malformed, Result};

const ADDRESS: Format = Format { magic: *b"UCTA", version: 1 };
const HEADER: usize = 8;
const CHECKSUM: usize = 4;

pub(super) struct Format {
    pub(super) magic: [u8; 4],
    pub(super) version: u16,
}

impl Format {
    pub(super) fn seal(&self, body: &[u8]) -> Vec<u8> {
        let len = u16::try_from(HEADER + body.len() + CHECKSUM).expect("an address or key is under 64 KiB");
        let mut bytes = [&self.magic[..], &self.version.to_le_bytes(), &len.to_le_bytes(), body].concat();
        bytes.extend(checksum(&bytes));
        bytes
    }

    pub(super) fn open<'a>(&self, bytes: &'a [u8]) -> Result<Reader<'a>, Malformed> {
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

fn push_name(body: &mut Vec<u8>, name: &str) {
    body.push(u8::try_from(name.len()).expect("a transport's name is short"));
    body.extend(name.bytes());
}

/// Makes an address of `transport` from `body`.
///
/// # Panics
/// If it would be 64 KiB or longer.
pub fn seal_address(transport: &str, body: &[u8]) -> Vec<u8> {
    let mut named = Vec::new();
    push_name(&mut named, transport);
    named.extend(body);
    ADDRESS.seal(&named)
}

/// Returns the body given to [`seal_address`].
///
/// # Errors
/// [`Error::BadAddress`].
pub fn open_address<'a>(transport: &str, address: &'a [u8]) -> Result<Reader<'a>> {
    let mut body = ADDRESS.open(address).map_err(Error::BadAddress)?;
    match body.name().map_err(Error::BadAddress)? {
        name if name == transport.as_bytes() => Ok(body),
        _ => Err(Error::BadAddress(Malformed::Foreign)),
    }
}

/// Takes fields off the front of a body. A field that is cut short gives [`Malformed::Corrupt`].
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(&'a [u8]);

#[expect(clippy::missing_errors_doc, reason = "the one error stands above")]
impl<'a> Reader<'a> {
    /// The next `N` bytes.
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Malformed::Corrupt)?;
        self.0 = rest;
        Ok(*field)
    }

    /// The next number.
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_le_bytes)
    }

    /// All that is left.
    pub fn rest(self) -> &'a [u8] {
        self.0
    }

    fn name(&mut self) -> Result<&'a [u8], Malformed> {
        let [len] = self.array()?;
        self.0.split_off(..len.into()).ok_or(Malformed::Corrupt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::ADDRESS_1;

    fn refusal(address: &[u8]) -> Malformed {
        match open_address("posix", address) {
            Err(Error::BadAddress(how)) => how,
            other => panic!("{address:?} gave {other:?}"),
        }
    }

    #[test]
    fn the_envelope_is_that_of_version_1() {
        let (address, body) = (ADDRESS_1.get("self"), Vec::from_iter(0xa0..0xb0));
        assert_eq!(open_address("self", &address).unwrap().rest(), body);
        assert_eq!(seal_address("self", &body), address);
    }

    #[test]
    fn bodies_from_empty_to_the_longest_come_back() {
        for len in [0, 1, 300, usize::from(u16::MAX) - HEADER - CHECKSUM - b"\x05posix".len()] {
            let body = vec![7; len];
            assert_eq!(open_address("posix", &seal_address("posix", &body)).unwrap().rest(), body);
        }
    }

    #[test]
    fn every_cut_and_every_changed_bit_is_noticed() {
        let good = seal_address("posix", b"some body");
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
    fn other_transports_kinds_and_versions_are_told_apart() {
        assert_eq!(refusal(&seal_address("posi", b"x")), Malformed::Foreign);
        assert_eq!(refusal(&Format { magic: *b"UCTK", ..ADDRESS }.seal(b"\x05posix")), Malformed::Foreign);
        assert_eq!(refusal(&Format { version: 2, ..ADDRESS }.seal(b"\x05posix")), Malformed::Newer(2));
    }

    #[test]
    fn lengths_that_lie_are_corrupt() {
        assert_eq!(refusal(b"UCTA\x01\0\x08\0"), Malformed::Corrupt);
        assert_eq!(refusal(&ADDRESS.seal(b"")), Malformed::Corrupt);
        assert_eq!(refusal(&ADDRESS.seal(b"\x06posix")), Malformed::Corrupt);
    }

    #[test]
    fn a_field_that_is_cut_short_takes_nothing() {
        let mut reader = Reader(b"\x01\x02\0\0\0\0\0\0abc");
        assert_eq!(reader.u64(), Ok(0x0201));
        assert_eq!(reader.u64(), Err(Malformed::Corrupt));
        assert_eq!((reader.array(), reader.rest()), (Ok(*b"ab"), &b"c"[..]));
    }
}
