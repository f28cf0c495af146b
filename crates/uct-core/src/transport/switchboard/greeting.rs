//! The two messages that open a connection. Numbers are little-endian.
//!
//! Their length, magic and version stay where they are in every version, so that any two can tell that they differ.

use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Malformed;
use crate::transport::Reader;

pub(super) const MAGIC: [u8; 6] = *b"UCTSWB";
/// Covers the greeting and the engine's records.
pub(super) const VERSION: u16 = 2;

/// Who an iface is, and the secret that lets a caller in. It is the part of an address that all transports share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    pub(super) iface: u64,
    pub(super) secret: [u8; 16],
}

impl Identity {
    pub(super) fn random() -> Self {
        Self { iface: ucs::os::random_id(), secret: ucs::os::random() }
    }

    /// Its bytes in an address.
    pub fn to_bytes(self) -> Vec<u8> {
        [&self.iface.to_le_bytes()[..], &self.secret].concat()
    }

    /// Takes it from the body of an address.
    ///
    /// # Errors
    /// If the body is too short.
    pub fn read(body: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { iface: body.u64()?, secret: body.array()? })
    }

    /// Compares in constant time.
    pub(super) fn has_secret(self, secret: [u8; 16]) -> bool {
        std::hint::black_box(u128::from_ne_bytes(self.secret) ^ u128::from_ne_bytes(secret)) == 0
    }
}

impl std::fmt::Debug for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Identity({:016x})", self.iface)
    }
}

/// What a caller says first, and what it is told.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Greeting {
    pub(super) magic: [u8; 6],
    pub(super) version: U16,
    /// In the answer, a [`Verdict`].
    pub(super) verdict: U64,
    /// From the caller, the callee's.
    pub(super) secret: [u8; 16],
    pub(super) iface: U64,
    pub(super) process: U64,
    /// How many calls the speaker has made so far.
    pub(super) calls: U64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Welcome = 1,
    /// The callee's own call to the caller is the one to use.
    Crossed,
    WrongSecret,
    WrongVersion,
    TooManyEndpoints,
    TooManyFiles,
}

impl Verdict {
    pub(super) fn decode(code: u64) -> Option<Self> {
        use Verdict::*;
        [Welcome, Crossed, WrongSecret, WrongVersion, TooManyEndpoints, TooManyFiles]
            .into_iter()
            .find(|&verdict| verdict as u64 == code)
    }
}

impl Greeting {
    /// A new socket always has room for it, and reading shows any failure.
    pub(super) fn send(&self, socket: BorrowedFd<'_>) {
        let _ = send(socket, self.as_bytes(), SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    }
}

/// A greeting that is on its way in.
#[derive(Default)]
pub(super) struct Partial(Vec<u8>);

pub(super) enum Heard {
    NotYet,
    HungUp,
    Whole(Greeting),
}

impl Partial {
    /// Reads no further than the greeting's end: what follows is the transport's.
    pub(super) fn read(&mut self, socket: BorrowedFd<'_>) -> Heard {
        let mut buffer = [0; size_of::<Greeting>()];
        match recv(socket, &mut buffer[self.0.len()..], RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => Heard::NotYet,
            Ok((0, _)) | Err(_) => Heard::HungUp,
            Ok((len, _)) => {
                self.0.extend_from_slice(&buffer[self.0.len()..][..len]);
                Greeting::read_from_bytes(&self.0).map_or(Heard::NotYet, Heard::Whole)
            }
        }
    }
}
