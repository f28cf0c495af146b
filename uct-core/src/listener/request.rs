//! The server's side of one call.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};
use ucs::os::PrivateFd;

use super::wire::{self, Kind};
use crate::encryption::Cipher;
use crate::switchboard::CallState;
use crate::transport::Core;
use crate::{Ep, Error, Iface, Result};

/// A client that waits to be accepted or rejected. Dropping it rejects the client with an empty reply.
#[doc(alias = "uct_conn_request_h")]
pub struct Request {
    /// Taken by the answer.
    socket: Option<PrivateFd>,
    cipher: Option<Cipher>,
    peer_addr: SocketAddr,
    data: Vec<u8>,
    timeout: Duration,
}

impl Request {
    pub(super) fn new(
        (socket, cipher): (PrivateFd, Option<Cipher>),
        peer_addr: SocketAddr,
        data: Vec<u8>,
        timeout: Duration,
    ) -> Self {
        Self { socket: Some(socket), cipher, peer_addr, data, timeout }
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
        let (call, deadline) = (CallState::new()?, Instant::now() + self.timeout);
        let client = self.invite(iface.address(), reply)?;
        let (socket, unclaimed) = (Arc::downgrade(&client.1), Some(client));
        Ok(Accepting { call, unclaimed, socket, ep: None, deadline, outcome: None })
    }

    /// Accepts it, and leaves the rest to the engine.
    pub(super) fn let_in(mut self, core: &mut Core) -> Result<()> {
        let (client, deadline) =
            (self.invite(core.switchboard.address(), &[])?, Instant::now() + self.timeout);
        let ep = core.switchboard.expect_client(&mut core.endpoints, client, Weak::new(), deadline)?;
        core.endpoint(ep).map(|endpoint| endpoint.owes_acceptance = true)
    }

    /// Returns the number by which both sides know the endpoint, and the socket.
    fn invite(&mut self, address: &[u8], reply: &[u8]) -> Result<(u64, Arc<PrivateFd>)> {
        let invitation = ucs::os::random_id();
        let frame = wire::encode(Kind::Accept, reply, &[&invitation.to_le_bytes(), address].concat())?;
        Ok((invitation, self.answer(&frame)?.into()))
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
        wire::write(&socket, &wire::seal(frame, self.cipher.as_ref())?).map(|()| socket)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // It fails if the client has had its answer.
        let _ = wire::encode(Kind::Reject, &[], &[]).and_then(|frame| self.answer(&frame));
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
    call: Arc<CallState>,
    /// The invitation and the socket, until the first `poll` hands them to the iface.
    unclaimed: Option<(u64, Arc<PrivateFd>)>,
    socket: Weak<PrivateFd>,
    ep: Option<Ep>,
    deadline: Instant,
    outcome: Option<Result<Ep>>,
}

impl Accepting {
    /// Returns the client's endpoint once it is up, which is before the client's call returns it.
    /// `iface` is the one that accepted, and must progress meanwhile.
    ///
    /// # Errors
    /// [`Error::TimedOut`] after [`CONNECT_TIMEOUT`](crate::settings::CONNECT_TIMEOUT),
    /// [`Error::Unreachable`] if the client has gone, [`Error::Protocol`] or [`Error::Limit`].
    pub fn poll(&mut self, iface: &mut impl Iface) -> Result<Option<Ep>> {
        if self.outcome.is_none() {
            self.outcome = self.step(&mut iface.engine().core).transpose();
            self.call.watch.wake_at(self.outcome.is_none().then_some(self.deadline));
        }
        self.outcome.transpose()
    }

    /// The client's endpoint, from the first [`poll`](Self::poll) on. Its `Connected` can come before `poll` returns it.
    pub fn ep(&self) -> Option<Ep> {
        self.ep
    }

    fn step(&mut self, core: &mut Core) -> Result<Option<Ep>> {
        core.check_process()?;
        if let Some(client) = self.unclaimed.take() {
            self.ep = Some(core.switchboard.expect_client(
                &mut core.endpoints,
                client,
                Arc::downgrade(&self.call),
                self.deadline,
            )?);
        }
        let ep = self.ep.ok_or(Error::StaleEp)?;
        if self.call.has_come_up()? {
            core.confirm_call(ep);
            Ok(Some(ep))
        } else if Instant::now() >= self.deadline {
            core.abort(ep, Error::TimedOut).and(Err(Error::TimedOut))
        } else {
            Ok(None)
        }
    }
}

/// The hang-up tells the client, and the iface too.
impl Drop for Accepting {
    fn drop(&mut self) {
        if let (None, Some(socket)) = (self.outcome, self.socket.upgrade())
            && self.call.process.is_current()
        {
            let _ = shutdown(&*socket, Shutdown::Both);
        }
    }
}

impl AsFd for Accepting {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.call.as_fd()
    }
}

impl fmt::Debug for Accepting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accepting").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}
