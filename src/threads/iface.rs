//! The ways to get an endpoint, and tagged messages with any peer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use zerocopy::IntoBytes;

use super::Endpoint;
use super::lend::{as_sink, as_source};
use super::wait::Deadline;
use crate::listener::{Answer, Call, Listener};
use crate::shared::iface::AsyncIface;
use crate::shared::state::Shared;
use crate::shared::tagged::AsyncTagged;
use crate::tag::{Delivery, Envelope, Filter};
use crate::{AnyIface, Domain, Ep, Error, Iface, Plain, Result, SetupError, SharedVec};

/// An iface for many threads. Clones share it, and it is dropped with the last of them and of its [`Endpoint`]s.
///
/// # Errors
/// Each call gives those of its namesake in [`Tagged`](crate::tag::Tagged).
#[derive(Debug)]
pub struct SharedIface<I: Iface = AnyIface>(pub(super) AsyncTagged<I>);

#[expect(clippy::missing_errors_doc, reason = "the errors stand once, above")]
impl<I: Iface> SharedIface<I> {
    /// Takes an iface, and starts the thread that progresses it. `connect` gives a handle on an endpoint that it has already.
    pub fn new(iface: I) -> Result<Self> {
        let shared = Shared::new(iface.into(), true, false);
        shared.start_thread().map(|()| Self(AsyncTagged(AsyncIface { shared })))
    }

    /// The bytes that a peer needs to connect. They hold a secret: whoever has them can.
    pub fn address(&self) -> &[u8] {
        self.0.address()
    }

    /// The memory domain, whose memory the iface moves fastest.
    pub fn domain(&self) -> &Arc<dyn Domain> {
        self.0.domain()
    }

    /// Returns the endpoint to the iface at `address` once it is up.
    pub fn connect(&self, address: &[u8]) -> Result<Endpoint<I>> {
        self.shared().block_on(self.0.iface().connect(address)).map(Endpoint)
    }

    /// Lets in every client that calls `place`, from now on. Returns the first address that it listens at.
    pub fn listen(&self, place: &str) -> Result<SocketAddr, SetupError> {
        self.0.iface().listen_with(Listener::bind(place, &self.shared().settings)?)
    }

    /// Calls the server at `place`, and returns the endpoint once it is up.
    pub fn dial(&self, place: &str) -> Result<Endpoint<I>, SetupError> {
        let (mut call, mut held) = (Call::start(place, &[], &self.shared().settings)?, None);
        let answer = loop {
            let polled = self.0.iface().poll_holding(&mut held, |iface| (call.poll(iface), call.ep()));
            if let Some(answer) = polled.transpose() {
                break answer;
            }
            // A failure to sleep only makes this loop spin.
            let _ = poll(&mut [PollFd::new(&call, PollFlags::IN)], None);
        };
        let held = answer.and_then(Answer::into_ep).and_then(|_| held.ok_or(Error::StaleEp));
        held.map(|held| Endpoint(held.claim()))
            .map_err(|error| SetupError::new(format!("call {place:?}"), error))
    }

    /// Waits for an endpoint that a peer has made, and that has had no handle yet. Tagged messages and gets need no handle.
    pub fn incoming(&self) -> Result<Endpoint<I>> {
        self.incoming_timeout(Duration::MAX)
    }

    /// The same, for at most `timeout`.
    pub fn incoming_timeout(&self, timeout: Duration) -> Result<Endpoint<I>> {
        self.shared().block_within(timeout, self.0.iface().incoming()).map(Endpoint)
    }

    /// Sends a tagged message, and returns when `values` may be changed. For a long one that is only after a receive has taken it.
    pub fn send_values<T: Plain>(&self, ep: Ep, tag: u64, values: &[T]) -> Result<()> {
        if self.0.try_send(ep, tag, values.as_bytes())? {
            return Ok(());
        }
        as_source(values, |span| Ok(self.shared().block_on(self.0.send(ep, tag, span)).map(drop)?))
    }

    /// The same, and says within `timeout` what has become of it, also if the peer is stopped.
    pub fn send_within<T: Plain>(
        &self,
        ep: Ep,
        tag: u64,
        values: &[T],
        timeout: Duration,
    ) -> Result<Delivery> {
        let deadline = Deadline::after(timeout);
        as_source(values, |span| {
            self.shared().block_until(deadline, self.0.send_before((ep, tag, span.into()), deadline.expiry()))
        })
    }

    /// Receives the oldest message that fits `filter` into `sink`.
    pub fn recv_values<T: Plain>(&self, filter: Filter, sink: &mut [T]) -> Result<Envelope> {
        self.recv_timeout(filter, sink, Duration::MAX)
    }

    /// The same, for at most `timeout`. A message that had begun to arrive then goes on doing so, for a later receive.
    pub fn recv_timeout<T: Plain>(
        &self,
        filter: Filter,
        sink: &mut [T],
        timeout: Duration,
    ) -> Result<Envelope> {
        as_sink(sink, |span| {
            self.shared().block_within(timeout, async { Ok(self.0.recv(filter, span).await?.0) })
        })
    }

    /// Receives the oldest message that fits `filter` into a new vector.
    pub fn recv_vec_of<T: Plain>(&self, filter: Filter) -> Result<(Envelope, Vec<T>)> {
        self.recv_vec_timeout(filter, Duration::MAX)
    }

    /// The same, for at most `timeout`.
    pub fn recv_vec_timeout<T: Plain>(
        &self,
        filter: Filter,
        timeout: Duration,
    ) -> Result<(Envelope, Vec<T>)> {
        self.shared().block_within(timeout, self.0.recv_vec_of(filter))
    }

    /// Drops the next message that fits `filter` unread, whether it has come or comes later.
    pub fn ignore(&self, filter: Filter) -> Result<()> {
        self.0.ignore(filter)
    }

    /// Frees the messages that an endpoint left behind when it ended. It does nothing while `ep` is up.
    pub fn discard(&self, ep: Ep) {
        self.0.discard(ep);
    }

    /// Ends the sharing of a vector, and waits until the peers that have imported it have let go or died.
    pub fn take_back<T: Plain>(&self, shared: SharedVec<T>) -> Vec<T> {
        self.shared().block_on(self.0.iface().take_back(shared))
    }

    fn shared(&self) -> &Shared<I> {
        &self.0.iface().shared
    }
}

impl<I: Iface> Clone for SharedIface<I> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
