//! What the supervisor and a member tell each other, outside the library under test.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::Result;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Defect;
use crate::usage::Usage;

/// Names one life of a member: a restarted one has a new id.
pub(crate) type Id = u64;

/// The addresses of a member's plain iface and of its tagged one.
pub(crate) type Addresses = [Vec<u8>; 2];

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Open {
        id: Id,
        transport: String,
        devices: String,
        defect: Option<Defect>,
    },
    Connect(Id, Addresses),
    /// Hold conversations in each direction with every peer.
    Converse {
        seed: u64,
        traffic: Traffic,
    },
    Measure,
    Survey,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Traffic {
    /// A few calls of any kind, mostly short.
    Light,
    /// Enough to keep every link busy, with many operations in flight.
    Heavy,
}

/// How a member's endpoints fare.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Survey {
    /// The devices that each uses.
    pub(crate) devices: Vec<String>,
    /// The longest that a call has waited since the last survey.
    pub(crate) stall: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Opened(Addresses),
    /// All conversations with the peer went to their end.
    Finished {
        peer: Id,
        bytes: u64,
    },
    /// An operation towards the peer gave an error.
    CutOff {
        peer: Id,
        why: String,
    },
    /// Both endpoints to the peer have failed, and every operation on them has ended.
    Lost {
        peer: Id,
        why: String,
    },
    Measured(Usage),
    Surveyed(Survey),
    /// The member met what must never happen, and exits.
    Fault(String),
}

#[derive(Debug)]
pub(crate) struct Channel(pub(crate) OwnedFd);

impl Channel {
    pub(crate) fn pair() -> Result<(Self, Self)> {
        let ends = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(ends.0), Self(ends.1)))
    }

    /// If the other side has gone, that shows in receiving.
    pub(crate) fn send(&self, note: &impl Serialize) -> Result<()> {
        match net::send(self, &serde_json::to_vec(note)?, SendFlags::NOSIGNAL) {
            Ok(_) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Waits for a note, and gives `None` once the other side has gone and left no more.
    pub(crate) fn receive<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let mut bytes = [0; 32 << 10];
        loop {
            match net::recv(self, &mut bytes, RecvFlags::empty()) {
                Ok((0, _)) => return Ok(None),
                Ok((len, _)) => return Ok(Some(serde_json::from_slice(&bytes[..len])?)),
                // A reset comes once, ahead of the notes that are left.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
