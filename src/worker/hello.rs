//! The active messages of the handshake between workers. Numbers are little-endian.

use crate::{Error, Result};

/// A [`Hello`].
pub(super) const HELLO: u8 = 1;
/// The judge's verdicts, which are empty.
pub(super) const ACCEPTED: u8 = 2;
pub(super) const NO_ROOM: u8 = 3;

/// It starts the hello of every version.
const VERSION: [u8; 2] = 1_u16.to_le_bytes();

pub(super) const NO_WORKER: Error = Error::Protocol("it does not greet as a worker does");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hello {
    pub(super) id: u64,
    /// The worker has no room for another endpoint.
    pub(super) is_full: bool,
}

impl Hello {
    pub(super) fn encode(self) -> Vec<u8> {
        [&VERSION[..], &self.id.to_le_bytes(), &[self.is_full.into()]].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let (&version, rest) = bytes.split_first_chunk().ok_or(NO_WORKER)?;
        if version != VERSION {
            return Err(Error::Unreachable("it speaks another version of the worker's handshake"));
        }
        let [id @ .., is_full] = <[u8; 9]>::try_from(rest).map_err(|_| NO_WORKER)?;
        Ok(Self { id: u64::from_le_bytes(id), is_full: is_full != 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::WORKER_1;

    #[test]
    fn messages_are_read_and_written_as_in_version_1() {
        let (hello, bytes) = (Hello { id: 0x77, is_full: true }, WORKER_1.get("hello"));
        assert_eq!(Hello::decode(&bytes[1..]), Ok(hello));
        assert_eq!([vec![HELLO], hello.encode()].concat(), bytes);
        assert_eq!([WORKER_1.get("accepted"), WORKER_1.get("no room")], [[ACCEPTED], [NO_ROOM]]);
    }

    #[test]
    fn a_newer_version_is_told_from_nonsense() {
        assert!(matches!(Hello::decode(&[2, 0]), Err(Error::Unreachable(why)) if why.contains("version")));
        for nonsense in [&[][..], &[1], &[1, 0, 7]] {
            assert_eq!(Hello::decode(nonsense), Err(NO_WORKER));
        }
    }
}
