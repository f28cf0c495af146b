//! What two ifaces say on their socket after the greeting: single bytes, some with a file.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::cmsg_space;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, send, sendmsg,
};
use ucs::os::PrivateFd;
use uct_core::{Error, Result};

use crate::shm::SharedFile;

/// Look at the rings.
const WAKE: u8 = b'W';
/// A file comes with this byte: first a ring, then a doorbell, then one for each region that is granted.
const FILE: u8 = b'F';
/// The sender could not set the connection up.
const REFUSAL: u8 = b'X';
/// The sender's back end cannot reach the receiver.
const UNREACHABLE: u8 = b'U';

/// No correct peer has more files on their way.
const MAX_FILES: usize = 2;
/// More reads than it takes to empty a full socket, so that a flood cannot hold the thread.
const MAX_READS: usize = 16;

/// The socket to one peer.
#[derive(Debug)]
pub(crate) struct ControlSocket {
    socket: Arc<PrivateFd>,
    /// An error stands for a file that the kernel could not give us.
    files: VecDeque<Result<OwnedFd>>,
}

impl ControlSocket {
    pub(super) fn new(socket: Arc<PrivateFd>) -> Self {
        Self { socket, files: VecDeque::new() }
    }

    pub(super) fn wake(&self) {
        self.say(WAKE);
    }

    /// Tells the peer why the handshake ends, if that is no fault of its own.
    pub(super) fn refuse(&self, error: Error) {
        match error {
            Error::Limit { .. } | Error::Os { .. } => self.say(REFUSAL),
            Error::Unreachable(_) => self.say(UNREACHABLE),
            _ => {}
        }
    }

    /// If the socket is full the peer has reason to wake already, and a hang-up shows when reading.
    fn say(&self, byte: u8) {
        let _ = retry_on_intr(|| send(&self.socket, &[byte], SendFlags::NOSIGNAL));
    }

    /// Gives [`Error::WouldBlock`] while the socket, or the user's allowance of files in flight, is full.
    pub(crate) fn send_file(&self, file: &SharedFile) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
        let (mut control, fds) = (SendAncillaryBuffer::new(&mut space), [file.as_fd()]);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        match sendmsg(&self.socket, &[IoSlice::new(&[FILE])], &mut control, SendFlags::NOSIGNAL) {
            // A hang-up is left for the reader, who may have been told the reason.
            Ok(_) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
            Err(Errno::AGAIN | Errno::TOOMANYREFS | Errno::INTR) => Err(Error::WouldBlock),
            Err(errno) => Err(Error::os("sendmsg", errno)),
        }
    }

    /// The oldest file that [`listen`](Self::listen) has found.
    pub(crate) fn take_file(&mut self) -> Option<Result<SharedFile>> {
        let fd = self.files.pop_front()?;
        // Most sockets never carry another after their handshake.
        self.files.shrink_to_fit();
        Some(fd.and_then(SharedFile::check))
    }

    /// Reads what has come, and returns whether the peer is still there.
    pub(crate) fn listen(&mut self) -> Result<bool> {
        for _ in 0..MAX_READS {
            let (mut bytes, mut space) = ([0; 256], [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let buffers = &mut [IoSliceMut::new(&mut bytes)];
            let received = match recvmsg(&self.socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Ok(received) if received.bytes > 0 => received,
                Err(Errno::AGAIN | Errno::INTR) => break,
                Ok(_) | Err(Errno::CONNRESET) => return Ok(false),
                Err(errno) => return Err(Error::os("recvmsg", errno)),
            };
            let lost = received.flags.contains(ReturnFlags::CTRUNC);
            let mut file = match control.drain().next() {
                Some(RecvAncillaryMessage::ScmRights(mut fds)) => fds.next().map(Ok),
                _ => lost.then(|| Err(Error::os("recvmsg", Errno::MFILE))),
            };
            for &byte in &bytes[..received.bytes] {
                match (byte, file.take_if(|_| byte == FILE)) {
                    (WAKE, _) => {}
                    (FILE, Some(file)) if self.files.len() < MAX_FILES => self.files.push_back(file),
                    (REFUSAL, _) if received.bytes == 1 => {
                        return Err(Error::Unreachable(
                            "it is out of memory, or at its RLIMIT_NOFILE, RLIMIT_FSIZE or vm.max_map_count",
                        ));
                    }
                    (UNREACHABLE, _) if received.bytes == 1 => {
                        return Err(Error::Unreachable(
                            "it cannot reach this process by this transport, for their namespaces or permissions",
                        ));
                    }
                    _ => return Err(Error::Protocol("its socket carries bytes that make no sense")),
                }
            }
        }
        Ok(true)
    }
}

impl AsFd for ControlSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::RING;

    #[test]
    fn the_bytes_are_those_of_their_fixture() {
        assert_eq!(RING.get("socket"), [WAKE, FILE, REFUSAL, UNREACHABLE]);
    }
}
