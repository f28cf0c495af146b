//! The bytes of a remote key. It only names a region: anyone can edit it, so all else comes from the owner.

use super::format::Format;
use crate::Malformed;

const KEY: Format = Format { magic: *b"UCTK", version: 2 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub(crate) process: u64,
    /// Zero for a region that gives peers no rights.
    pub(crate) region: u64,
}

impl Key {
    pub(crate) fn encode(self) -> Vec<u8> {
        KEY.seal([self.process, self.region].map(u64::to_le_bytes).as_flattened())
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut body = KEY.open(bytes)?;
        let key = Self { process: body.u64()?, region: body.u64()? };
        if body.rest().is_empty() { Ok(key) } else { Err(Malformed::Corrupt) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::KEY as FIXTURES;

    #[test]
    fn a_key_has_the_bytes_of_its_fixture() {
        let (key, bytes) = (Key { process: 0x11, region: 0x22 }, FIXTURES.get("key"));
        assert_eq!((Key::parse(&bytes), key.encode()), (Ok(key), bytes));
    }

    #[test]
    fn a_key_of_another_version_is_refused() {
        assert_eq!(Key::parse(&Format { version: 3, ..KEY }.seal(b"")), Err(Malformed::Newer(3)));
        assert_eq!(Key::parse(&Format { version: 1, ..KEY }.seal(b"")), Err(Malformed::Older(1)));
    }
}
