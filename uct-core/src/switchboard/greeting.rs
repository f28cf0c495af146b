//! The two messages that open a connection. Numbers are little-endian.
//!
//! The magic and the version stay where they are in every version, so that any two can tell that they differ.

use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, TryFromBytes};

pub(super) const MAGIC: [u8; 6] = *b"UCTSWB";
/// Covers the greeting and the engine's records.
pub(super) const VERSION: u16 = 5;
/// No version has a shorter greeting.
const SHORTEST: usize = 56;
/// The room for the names of transports, each with a space behind it.
pub(super) const MAX_NAMES: usize = 112;

/// The extension by which all that follows the greetings is encrypted.
pub(super) const ENCRYPTED: u64 = 1;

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
    /// A bit for each addition that the caller asks for, and in the answer for each that is used. Unknown ones are passed over.
    pub(super) extensions: U64,
    /// Those that the caller offers, best first, and in the answer the one that is chosen.
    pub(super) transports: [u8; MAX_NAMES],
    /// The token of a bond, or zero. The answer repeats it to agree to a new one.
    pub(super) bond: U64,
    /// For a new bond, how many rails it is to have on sockets, and on RDMA ports.
    pub(super) sockets: U32,
    pub(super) ports: U32,
    /// For a call that adds to a bond, which rail it is.
    pub(super) rail: U64,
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
    /// The caller is to start again, with a Noise handshake.
    MustEncrypt,
    /// From either side: the place of the transports holds a message of that handshake.
    Handshake,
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

    pub(super) fn says(&self, verdict: Verdict) -> bool {
        self.is_ours() && self.verdict == verdict as u64
    }

    pub(super) fn is_ours(&self) -> bool {
        self.magic == MAGIC && self.version == VERSION
    }

    pub(super) fn send(&self, socket: BorrowedFd<'_>) {
        send_whole(socket, self.as_bytes());
    }
}

/// A new socket always has room for a greeting, and reading shows any failure.
pub(super) fn send_whole(socket: BorrowedFd<'_>, bytes: &[u8]) {
    let _ = send(socket, bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
}

/// A greeting, or another message of a known length, that is on its way in.
#[derive(Default)]
pub(super) struct Partial(Vec<u8>);

/// Why there is none.
pub(super) enum Unheard {
    NotYet,
    HungUp,
}

impl Partial {
    /// Of one that is foreign or of another version, only the magic and the version count.
    pub(super) fn read_greeting(&mut self, socket: BorrowedFd<'_>) -> Result<Greeting, Unheard> {
        let (mut greeting, read) = (Greeting::new_zeroed(), self.read(socket, size_of::<Greeting>()));
        let bytes = read.as_ref().unwrap_or(&self.0);
        greeting.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        if bytes.len() >= SHORTEST && !greeting.is_ours() { Ok(greeting) } else { read.map(|_| greeting) }
    }

    /// Reads no further than `len` bytes: what follows is the lane's.
    pub(super) fn read(&mut self, socket: BorrowedFd<'_>, len: usize) -> Result<Vec<u8>, Unheard> {
        let mut rest = vec![0; len - self.0.len()];
        match recv(socket, &mut rest, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => return Err(Unheard::NotYet),
            Ok((0, _)) | Err(_) => return Err(Unheard::HungUp),
            Ok((read, _)) => self.0.extend_from_slice(&rest[..read]),
        }
        if self.0.len() == len { Ok(std::mem::take(&mut self.0)) } else { Err(Unheard::NotYet) }
    }
}
