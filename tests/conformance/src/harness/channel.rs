//! The line between a process and its parent, apart from the transport.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Carries short notes between a case and one peer. Its calls block, progress no iface, and panic if the other
/// process has gone. [`Node::hear`](crate::Node::hear) progresses while it waits.
#[derive(Debug)]
pub struct Channel(pub(super) UnixStream);

impl Channel {
    pub(super) fn from_stdin() -> Self {
        Self(io::stdin().as_fd().try_clone_to_owned().unwrap().into())
    }

    /// Sends one note.
    #[track_caller]
    pub fn send(&self, note: &[u8]) {
        (&self.0).write_all(&[&note.len().to_ne_bytes(), note].concat()).expect("the other process is there");
    }

    /// Waits for one note.
    #[track_caller]
    pub fn recv(&self) -> Vec<u8> {
        self.try_recv().expect("the other process is there")
    }

    /// Whether [`recv`](Self::recv) would return at once.
    pub fn has_note(&self) -> bool {
        poll(&mut [PollFd::new(self, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Sends an empty note.
    #[track_caller]
    pub fn signal(&self) {
        self.send(&[]);
    }

    /// Sends a number as one note.
    #[track_caller]
    pub fn send_number(&self, number: u64) {
        self.send(&number.to_ne_bytes());
    }

    /// Waits for a number.
    #[track_caller]
    pub fn recv_number(&self) -> u64 {
        u64::from_ne_bytes(self.recv().try_into().expect("the note is a number"))
    }

    pub(super) fn recv_within(&self, limit: Duration) -> io::Result<Vec<u8>> {
        self.0.set_read_timeout(Some(limit))?;
        let note = self.try_recv();
        self.0.set_read_timeout(None).and(note)
    }

    pub(crate) fn try_recv(&self) -> io::Result<Vec<u8>> {
        let mut len = [0; size_of::<usize>()];
        (&self.0).read_exact(&mut len)?;
        let mut note = vec![0; usize::from_ne_bytes(len)];
        (&self.0).read_exact(&mut note).map(|()| note)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
