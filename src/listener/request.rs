//! The server's side of one call.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use ucs::os::PrivateFd;

use super::watch::Watch;
use super::wire::{self, Kind, Reader};
use crate::{Ep, Error, Iface, Result};

/// A client that waits to be accepted or rejected. Dropping it rejects the client with an empty reply.
#[doc(alias = "uct_conn_request_h")]
pub struct Request {
    /// Taken by the answer.
    socket: Option<PrivateFd>,
    peer_addr: SocketAddr,
    data: Vec<u8>,
    timeout: Duration,
}

impl Request {
    pub(super) fn new(socket: PrivateFd, peer_addr: SocketAddr, data: Vec<u8>, timeout: Duration) -> Self {
        Self { socket: Some(socket), peer_addr, data, timeout }
    }

    /// The client's private data.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The socket address that the client called from.
    pub fn peer_addr(&self) -> SocketAddr {
        self.peer_addr
    }

    /// Sends the client `reply` and the address of `iface`, with which it can connect from now on.
    ///
    /// # Errors
    /// [`Error::TooLarge`] above [`MAX_PRIVATE_DATA`](super::MAX_PRIVATE_DATA), or [`Error::Limit`] for want of
    /// fds: both reject the client with an empty reply. [`Error::Unreachable`] if it has gone.
    #[doc(alias = "uct_iface_accept")]
    pub fn accept(mut self, iface: &impl Iface, reply: &[u8]) -> Result<Accepting> {
        let frame = wire::encode(Kind::Accept, reply, iface.address())?;
        let mut watch = Watch::new()?;
        let socket = self.answer(&frame)?;
        watch.add(&socket, 0, EventFlags::IN)?;
        let deadline = Instant::now() + self.timeout;
        watch.wake_at(Some(deadline));
        Ok(Accepting { watch, socket, reader: Reader::default(), deadline, outcome: None })
    }

    /// Sends the client `reply`, and nothing else.
    ///
    /// # Errors
    /// [`Error::TooLarge`] above [`MAX_PRIVATE_DATA`](super::MAX_PRIVATE_DATA), which rejects the client with
    /// an empty reply. [`Error::Unreachable`] if it has gone.
    #[doc(alias = "uct_listener_reject")]
    pub fn reject(mut self, reply: &[u8]) -> Result<()> {
        self.answer(&wire::encode(Kind::Reject, reply, &[])?).map(drop)
    }

    fn answer(&mut self, frame: &[u8]) -> Result<PrivateFd> {
        let socket = self.socket.take().ok_or(Error::Closed)?;
        wire::write(&socket, frame).map(|()| socket)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Some(socket) = &self.socket {
            let _ = wire::say(socket, Kind::Reject, &[], &[]);
        }
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("peer_addr", &self.peer_addr).finish_non_exhaustive()
    }
}

/// An accepted client whose iface is connecting. Its fd is readable when [`poll`](Self::poll) has work.
#[must_use = "the client's call fails unless this is polled to its end"]
pub struct Accepting {
    watch: Watch,
    socket: PrivateFd,
    reader: Reader,
    deadline: Instant,
    outcome: Option<Result<Ep>>,
}

impl Accepting {
    /// Returns the client's endpoint once it is known, which is before the client's call returns it.
    /// `iface` is the one that accepted, and must progress meanwhile.
    ///
    /// # Errors
    /// [`Error::TimedOut`] after [`CONNECT_TIMEOUT`](crate::settings::CONNECT_TIMEOUT),
    /// [`Error::Unreachable`] if the client has gone, [`Error::Protocol`], or those of [`Iface::connect`].
    pub fn poll(&mut self, iface: &mut impl Iface) -> Result<Option<Ep>> {
        if self.outcome.is_none() {
            self.outcome = self.hear(iface).transpose();
        }
        self.outcome.transpose()
    }

    fn hear(&mut self, iface: &mut impl Iface) -> Result<Option<Ep>> {
        match self.reader.read(&self.socket)? {
            Some(frame) if frame.kind == Kind::Connected => {
                let ep = iface.connect(&frame.address)?;
                wire::say(&self.socket, Kind::Done, &[], &[]).map(|()| Some(ep))
            }
            Some(_) => Err(wire::OUT_OF_TURN),
            None if Instant::now() >= self.deadline => Err(Error::TimedOut),
            None => Ok(None),
        }
    }
}

impl AsFd for Accepting {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watch.as_fd()
    }
}

impl fmt::Debug for Accepting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accepting").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}
