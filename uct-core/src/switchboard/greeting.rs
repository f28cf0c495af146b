//! The two messages that open a connection. Numbers are little-endian.
//!
//! The magic and the version stay where they are in every version, so that any two can tell that they differ.

use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, TryFromBytes};

pub(super) const MAGIC: [u8; 6] = *b"UCTSWB";
/// Covers the greeting and the engine's records.
pub(super) const VERSION: u16 = 4;
/// No version has a shorter greeting.
const SHORTEST: usize = 56;
/// The room for the names of transports, each with a space behind it.
pub(super) const MAX_NAMES: usize = 112;

/// Who an iface is, and the secret that lets a caller in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) iface: u64,
    pub(super) secret: [u8; 16],
}

impl Identity {
    pub(super) fn random() -> Self {
        Self { iface: ucs::os::random_id(), secret: ucs::os::random() }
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
    /// The number that a listener has given the caller, or zero.
    pub(super) invitation: U64,
    /// A bit for each addition that the caller can use, such as encryption or a further connection to a peer, and in
    /// the answer for each that is used. None is defined, and unknown ones are passed over.
    pub(super) extensions: U64,
    /// Those that the caller offers, best first, and in the answer the one that is chosen.
    transports: [u8; MAX_NAMES],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub(super) enum Verdict {
    Welcome = 1,
    /// The callee's own call to the caller is the one to use.
    Crossed,
    WrongSecret,
    WrongVersion,
    TooManyEndpoints,
    TooManyFiles,
    NoTransport,
    /// The callee does not expect this invitation, or not yet.
    NotInvited,
    TooManyMessages,
}

impl Verdict {
    pub(super) fn decode(code: u64) -> Option<Self> {
        Self::try_read_from_bytes(&[u8::try_from(code).ok()?]).ok()
    }
}

impl Greeting {
    /// One that tells a stranger nothing.
    pub(super) fn anonymous(verdict: u64) -> Self {
        Self { magic: MAGIC, version: VERSION.into(), verdict: verdict.into(), ..Self::new_zeroed() }
    }

    pub(super) fn transports(&self) -> impl Iterator<Item = &[u8]> {
        self.transports.split(|&byte| byte == b' ')
    }

    pub(super) fn with_transports<'a>(mut self, names: impl Iterator<Item = &'a str>) -> Self {
        let bytes = names.flat_map(|name| name.bytes().chain(*b" "));
        self.transports.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
        self
    }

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
    /// Of one that is foreign or of another version, only the magic and the version count.
    Whole(Box<Greeting>),
}

impl Partial {
    /// Reads no further than the greeting's end: what follows is the lane's.
    pub(super) fn read(&mut self, socket: BorrowedFd<'_>) -> Heard {
        let (mut greeting, had) = (Greeting::new_zeroed(), self.0.len());
        let bytes = greeting.as_mut_bytes();
        match recv(socket, &mut bytes[had..], RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => return Heard::NotYet,
            Ok((0, _)) | Err(_) => return Heard::HungUp,
            Ok((len, _)) => self.0.extend_from_slice(&bytes[had..][..len]),
        }
        bytes[..had].copy_from_slice(&self.0[..had]);
        let is_ours = greeting.magic == MAGIC && greeting.version == VERSION;
        let len = if is_ours { size_of::<Greeting>() } else { SHORTEST };
        if self.0.len() >= len { Heard::Whole(greeting.into()) } else { Heard::NotYet }
    }
}
