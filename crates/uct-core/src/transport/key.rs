//! The bytes of a remote key.

use super::format::{Format, Reader, push_name};
use crate::{Malformed, Rights};

const KEY: Format = Format { magic: *b"UCTK", version: 1 };

/// A parsed key.
pub(crate) struct Key<'a> {
    pub(crate) process: u64,
    pub(crate) region: u64,
    pub(crate) len: u64,
    pub(crate) rights: Rights,
    /// The owner waits to have the memory back.
    pub(crate) borrowed: bool,
    /// The names of the transports that can do better for this region than their queue.
    transports: Reader<'a>,
}

impl<'a> Key<'a> {
    pub(crate) fn encode<'n>(
        process: u64,
        region: u64,
        len: u64,
        rights: Rights,
        borrowed: bool,
        transports: impl Iterator<Item = &'n str>,
    ) -> Vec<u8> {
        let mut body = [process, region, len].map(u64::to_le_bytes).concat();
        body.extend([rights as u8, borrowed.into()]);
        let mut names: Vec<_> = transports.collect();
        names.sort_unstable();
        names.dedup();
        names.into_iter().for_each(|name| push_name(&mut body, name));
        KEY.seal(&body)
    }

    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut body = KEY.open(bytes)?;
        let (process, region, len) = (body.u64()?, body.u64()?, body.u64()?);
        let rights = match body.array()? {
            [0] => Rights::None,
            [1] => Rights::Read,
            [2] => Rights::ReadWrite,
            _ => return Err(Malformed::Corrupt),
        };
        let borrowed = body.array()? != [0];
        Ok(Self { process, region, len, rights, borrowed, transports: body })
    }

    pub(crate) fn offers(&self, transport: &str) -> bool {
        let mut names = self.transports;
        std::iter::from_fn(|| names.name().ok()).any(|name| name == transport.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::KEY_1;

    #[test]
    fn keys_are_read_and_written_as_in_version_1() {
        for (name, rights, borrowed, transports) in [
            ("direct", Rights::ReadWrite, false, &["rc", "posix"][..]),
            ("borrowed", Rights::Read, true, &[]),
            ("no rights", Rights::None, false, &[]),
        ] {
            let bytes = KEY_1.get(name);
            let key = Key::parse(&bytes).unwrap();
            assert_eq!((key.process, key.region, key.len), (0x11, 0x22, 4096));
            assert_eq!((key.rights, key.borrowed), (rights, borrowed));
            assert!(transports.iter().all(|name| key.offers(name)) && !key.offers("tcp"));
            assert_eq!(Key::encode(0x11, 0x22, 4096, rights, borrowed, transports.iter().copied()), bytes);
        }
    }

    #[test]
    fn a_newer_key_is_refused() {
        assert_eq!(Key::parse(&Format { version: 2, ..KEY }.seal(b"")).err(), Some(Malformed::Newer(2)));
    }
}
