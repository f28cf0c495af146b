//! The TCP connection beside each queue pair. It carries frames of one length, in little-endian.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use ucs::os::PrivateFd;
use uct_core::transport::{Cipher, Grant};
use uct_core::{Error, Result};

use crate::memlock;

/// It also covers the records and grants that travel on the queue pair.
const VERSION: u16 = 2;
/// The version (2 bytes), the kind (1), zeros (5), a number (8) and a body.
const LEN: usize = 16 + BODY;
const BODY: usize = 40;

const NONSENSE: Error = Error::Protocol("its side channel carries bytes that make no sense");

/// A *round* is the life of one pair of queue pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Frame {
    /// The sender's queue pair for this round.
    Address { round: u64, address: [u8; BODY] },
    /// The sender can receive in this round, and has buffers for this many records.
    Ready { round: u64, credits: u64 },
    /// A packet of the sender has been acknowledged in this round, and its new keys work.
    Reached { round: u64 },
    /// The sender gave up the round before this one, and had not been ready in it.
    Skip { round: u64 },
    /// Start nothing more: the sender is suspending.
    Stop,
    /// All of the sender's work has completed, after this many sends in all.
    Quiet { sends: u64 },
    /// The region that was granted so has a new key.
    Key { grant: Grant, key: u32 },
    /// The sender's iface was dropped, after this many sends in all.
    Goodbye { sends: u64 },
    /// The sender could not set up this round.
    Refusal(Refusal),
}

/// Why a side gives up. The numbers are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Device = 0,
    LockedMemory = 1,
    NoPath = 2,
}

impl Refusal {
    pub(super) fn of(error: Error) -> Self {
        match error {
            Error::Limit { limit, .. } if limit.raise == memlock::NAME => Self::LockedMemory,
            Error::Unreachable(_)
            | Error::Os { errno: libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH, .. } => {
                Self::NoPath
            }
            _ => Self::Device,
        }
    }

    /// What it means to the other side.
    pub(super) fn error(self) -> Error {
        Error::Unreachable(match self {
            Self::Device => "its verbs device could not set up the connection; its log says why",
            Self::LockedMemory => "it has no room for a queue pair within its RLIMIT_MEMLOCK (ulimit -l)",
            Self::NoPath => {
                "no RDMA packet gets from its port to ours; check subnets, partitions and firewalls"
            }
        })
    }
}

impl Frame {
    fn encode(self) -> [u8; LEN] {
        let mut bytes = [0; LEN];
        let (kind, number) = match self {
            Self::Address { round, address } => {
                bytes[16..].copy_from_slice(&address);
                (1, round)
            }
            Self::Ready { round, credits } => {
                bytes[16..24].copy_from_slice(&credits.to_le_bytes());
                (2, round)
            }
            Self::Skip { round } => (3, round),
            Self::Stop => (4, 0),
            Self::Quiet { sends } => (5, sends),
            Self::Key { grant, key } => {
                bytes[16..32].copy_from_slice(grant.map(u64::to_le_bytes).as_flattened());
                (6, key.into())
            }
            Self::Goodbye { sends } => (7, sends),
            Self::Refusal(why) => (8, why as u64),
            Self::Reached { round } => (9, round),
        };
        bytes[..8].copy_from_slice(&(kind << 16 | u64::from(VERSION)).to_le_bytes());
        bytes[8..16].copy_from_slice(&number.to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8; LEN]) -> Result<Self> {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let number = word(1);
        Ok(match (word(0) as u16, word(0) >> 16) {
            (VERSION, 1) => Self::Address { round: number, address: std::array::from_fn(|i| bytes[16 + i]) },
            (VERSION, 2) => Self::Ready { round: number, credits: word(2) },
            (VERSION, 3) => Self::Skip { round: number },
            (VERSION, 4) => Self::Stop,
            (VERSION, 5) => Self::Quiet { sends: number },
            (VERSION, 6) => Self::Key { grant: [word(2), word(3)], key: number as u32 },
            (VERSION, 7) => Self::Goodbye { sends: number },
            (VERSION, 8) => Self::Refusal(match number {
                1 => Refusal::LockedMemory,
                2 => Refusal::NoPath,
                _ => Refusal::Device,
            }),
            (VERSION, 9) => Self::Reached { round: number },
            (_, 1..=9) => return Err(Error::Unreachable("it speaks another version of rc")),
            _ => return Err(NONSENSE),
        })
    }
}

pub(super) enum Heard {
    Frame(Frame),
    Nothing,
    HungUp,
}

#[derive(Debug)]
pub(super) struct SideChannel {
    socket: Arc<PrivateFd>,
    cipher: Option<Cipher>,
    /// Each frame is sealed by itself.
    heard: [u8; Cipher::sealed_len(LEN)],
    heard_len: usize,
    unsent: Vec<u8>,
}

impl SideChannel {
    pub(super) fn new(socket: Arc<PrivateFd>, cipher: Option<Cipher>) -> Self {
        Self { socket, cipher, heard: [0; Cipher::sealed_len(LEN)], heard_len: 0, unsent: Vec::new() }
    }

    /// It leaves with the next [`flush`](Self::flush).
    pub(super) fn say(&mut self, frame: Frame) {
        match &self.cipher {
            Some(cipher) => self.unsent.extend(cipher.seal_to_vec(&frame.encode())),
            None => self.unsent.extend(frame.encode()),
        }
    }

    /// Returns whether all has left. A hang-up shows when reading.
    pub(super) fn flush(&mut self) -> bool {
        if !self.unsent.is_empty() {
            match send(&self.socket, &self.unsent, SendFlags::NOSIGNAL) {
                Ok(len) => drop(self.unsent.drain(..len)),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(_) => self.unsent.clear(),
            }
        }
        self.unsent.is_empty()
    }

    pub(super) fn unsent(&self) -> usize {
        self.unsent.len()
    }

    pub(super) fn hear(&mut self) -> Result<Heard> {
        let whole = if self.cipher.is_some() { self.heard.len() } else { LEN };
        match recv(&self.socket, &mut self.heard[self.heard_len..whole], RecvFlags::empty()) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(Heard::Nothing),
            Ok((0, _)) | Err(_) => Ok(Heard::HungUp),
            Ok((len, _)) => {
                self.heard_len = (self.heard_len + len) % whole;
                if self.heard_len == 0 { self.decode().map(Heard::Frame) } else { self.hear() }
            }
        }
    }

    fn decode(&self) -> Result<Frame> {
        let opened = self.cipher.as_ref().map(|cipher| cipher.open_to_vec(&self.heard)).transpose()?;
        Frame::decode(opened.as_deref().unwrap_or(&self.heard).first_chunk().ok_or(NONSENSE)?)
    }
}

impl AsFd for SideChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::RC;

    #[test]
    fn frames_are_read_and_written_as_in_version_2_and_others_refused() {
        let address = RC.get("address")[16..].try_into().unwrap();
        for (name, frame) in [
            ("address", Frame::Address { round: 1, address }),
            ("ready", Frame::Ready { round: 2, credits: 32 }),
            ("reached", Frame::Reached { round: 2 }),
            ("skip", Frame::Skip { round: 3 }),
            ("stop", Frame::Stop),
            ("quiet", Frame::Quiet { sends: 4 }),
            ("key", Frame::Key { grant: RC.words("grant").try_into().unwrap(), key: 0x5678 }),
            ("goodbye", Frame::Goodbye { sends: 5 }),
            ("refusal", Frame::Refusal(Refusal::LockedMemory)),
        ] {
            let mut bytes: [u8; LEN] = RC.get(name).try_into().unwrap();
            assert_eq!((Frame::decode(&bytes), frame.encode()), (Ok(frame), bytes));
            for other in [1, 3] {
                bytes[0] = other;
                assert!(
                    matches!(Frame::decode(&bytes), Err(Error::Unreachable(why)) if why.contains("version"))
                );
            }
        }
        assert!(matches!(Frame::decode(&[0xAB; LEN]), Err(Error::Protocol(_))));
    }

    #[test]
    fn the_largest_numbers_come_back() {
        for frame in [
            Frame::Ready { round: u64::MAX, credits: u64::MAX },
            Frame::Key { grant: [u64::MAX; 2], key: u32::MAX },
        ] {
            assert_eq!(Frame::decode(&frame.encode()), Ok(frame));
        }
    }
}
