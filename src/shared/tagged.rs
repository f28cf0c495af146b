//! The awaitable calls for tagged messages.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use zerocopy::IntoBytes;

use super::endpoint::Endpoint;
use super::iface::AsyncIface;
use super::request::{before, offer};
use super::state::State;
use crate::tag::{Claim, Delivery, Envelope, Filter, Header, Tagged};
use crate::{
    AnyIface, Domain, Done, Ep, Error, Iface, Local, Outcome, Plain, Refused, Request, Result, Returned, Tx,
};

/// [`Tagged::post_send`] or [`Tagged::post_send_sync`].
type Post<I> = fn(&mut Tagged<I>, Ep, u64, Local) -> Result<Request<Local>, Refused>;

/// A [`Tagged`] that a tokio task drives. Clones share it, and it is dropped with the last of them.
///
/// ```
/// use uct::tag::Filter;
///
/// # #[cfg(feature = "self")]
/// # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
/// let tagged = uct::tokio::AsyncTagged::new(uct::tag::open("self")?)?;
/// let ep = tagged.connect(tagged.address()).await?;
/// tagged.send(ep, 7, b"hello").await?;
/// assert_eq!(tagged.recv_vec(Filter::tag(7)).await?.1, b"hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// # })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// Each call gives those of its namesake in [`Tagged`] and of its event, but for [`Error::WouldBlock`]. One that
/// waits on an endpoint when that ends gives [`Error::Closed`] or the reason for the failure, and a later one
/// [`Error::StaleEp`]. All give an error once the runtime that drove it has shut down.
pub struct AsyncTagged<I: Iface = AnyIface>(pub(crate) AsyncIface<I>);

#[allow(clippy::missing_errors_doc, reason = "the errors stand once, above")]
impl<I: Iface> AsyncTagged<I> {
    /// The same iface, for active messages, remote memory and listeners.
    pub fn iface(&self) -> &AsyncIface<I> {
        &self.0
    }

    /// The bytes that a peer needs to connect. They hold a secret: whoever has them can.
    pub fn address(&self) -> &[u8] {
        self.0.address()
    }

    /// The memory domain, whose memory the iface moves fastest.
    pub fn domain(&self) -> &Arc<dyn Domain> {
        self.0.domain()
    }

    /// Returns the endpoint to the iface at `address` once it is up. If it is dropped before that, an endpoint
    /// that was begun stays for the next `connect`.
    pub async fn connect(&self, address: &[u8]) -> Result<Ep> {
        Ok(self.0.reach(address).await?.ep())
    }

    /// Sends all of `source`, and hands it back when it is free again, which for a long message is only after a
    /// receive has taken it.
    ///
    /// If it is dropped before it returns, the send has either not begun or goes on to its end, so the message
    /// arrives whole or not at all. Then `source` is dropped, and its result with it. Spans are read until that end.
    pub async fn send(&self, ep: Ep, tag: u64, source: impl Into<Local>) -> Result<Local, Refused> {
        self.post(ep, tag, source.into(), Tagged::post_send).await
    }

    /// As [`send`](Self::send), for a slice. A short one goes straight to the transport. A long one is first copied, since a
    /// future can be forgotten while it is under way: hand over its `Vec` to spare that.
    pub async fn send_values<T: Plain>(&self, ep: Ep, tag: u64, values: &[T]) -> Result<()> {
        self.0.shared.take_turn().await;
        if !self.try_send(ep, tag, values.as_bytes())? {
            self.send(ep, tag, values.as_bytes().to_vec()).await?;
        }
        Ok(())
    }

    pub(crate) fn try_send(&self, ep: Ep, tag: u64, bytes: &[u8]) -> Result<bool> {
        self.0.shared.with(|iface, _| Ok(iface.try_send(ep, Header::new(tag), bytes)))
    }

    /// Sends `source`, and says what has become of it at the latest when `expiry` comes. That may be polled again afterwards.
    pub(crate) async fn send_before(
        &self,
        (ep, tag, source): (Ep, u64, Local),
        expiry: impl Future<Output = ()>,
    ) -> Result<Delivery> {
        let (mut expiry, mut source, endpoint) = (pin!(expiry), Some(source), self.hold(ep)?);
        let post = endpoint.retry(|iface| offer(&mut source, |it| iface.post_send_revocable(ep, tag, it)));
        let Some(request) = before(expiry.as_mut(), post).await else { return Ok(Delivery::Withdrawn) };
        match self.0.shared.finish_or_cancel(request?, expiry.as_mut()).await? {
            Some(done) => done.result?,
            None => return Ok(Delivery::Withdrawn),
        }
        Ok(if before(expiry, endpoint.flush()).await == Some(Ok(())) {
            Delivery::Delivered
        } else {
            Delivery::Unknown
        })
    }

    /// As [`send`](Self::send), but it returns only after a receive has taken the message. That receive may have
    /// been dropped since.
    pub async fn send_sync(&self, ep: Ep, tag: u64, source: impl Into<Local>) -> Result<Local, Refused> {
        self.post(ep, tag, source.into(), Tagged::post_send_sync).await
    }

    /// Receives the oldest message that fits `filter` into `sink`, and hands that back. One that is longer gives
    /// [`Error::TooLarge`], and [stays](Filter::truncating) for the next receive.
    ///
    /// If it is dropped before it returns, its message keeps its place for the next receive. Spans may then
    /// hold a part of it, and are not written again.
    pub async fn recv(&self, filter: Filter, sink: impl Into<Local>) -> Result<(Envelope, Local), Refused> {
        let mut sink = Some(sink.into());
        self.0.shared.take_turn().await;
        let posted = self.0.shared.with(|iface, _| offer(&mut sink, |sink| iface.post_recv(filter, sink)));
        self.0.shared.transfer(posted, sink).await
    }

    /// The same, into a new vector.
    pub async fn recv_vec(&self, filter: Filter) -> Result<(Envelope, Vec<u8>)> {
        self.recv_vec_of(filter).await
    }

    /// The same, for values of any plain type.
    pub async fn recv_vec_of<T: Plain>(&self, filter: Filter) -> Result<(Envelope, Vec<T>)> {
        let done = self.run(|iface| iface.post_recv_alloc_of::<T>(filter)).await?;
        Ok((done.result?, done.memory.into_values()?))
    }

    /// Drops the next message that fits `filter` unread, whether it has come or comes later.
    pub fn ignore(&self, filter: Filter) -> Result<()> {
        self.0.shared.with(|iface, _| iface.ignore(filter))
    }

    /// Waits for a message that a receive with `filter` would get, and leaves it there.
    pub async fn probe(&self, filter: Filter) -> Result<Envelope> {
        self.run(|iface| iface.post_probe(filter)).await?.result
    }

    /// The same, and keeps that message for a receive with [`Filter::claimed`].
    pub async fn claim(&self, filter: Filter) -> Result<Claim> {
        self.run(|iface| iface.post_claim(filter)).await?.result
    }

    /// Closes `ep`, and waits until the peer has the messages of all sends that have finished. Operations that are
    /// still pending on it fail. If it is dropped after it began, the closing goes on.
    pub async fn close(&self, ep: Ep) -> Result<()> {
        self.hold(ep)?.close().await
    }

    /// Gives up on `ep` without waiting for its peer, which may miss the last messages and sees a failure.
    pub fn abort(&self, ep: Ep) -> Result<()> {
        self.0.shared.with(|iface, _| iface.abort(ep))
    }

    /// Frees the messages that an endpoint left behind when it ended. It does nothing while `ep` is up.
    pub fn discard(&self, ep: Ep) {
        let mut state = self.0.shared.lock();
        let State { iface, registry, .. } = &mut *state;
        iface.discard(ep);
        registry.discard(iface, ep);
        state.nudge();
    }

    /// A handle that leaves the endpoint open when it is dropped.
    pub(crate) fn hold(&self, ep: Ep) -> Result<Endpoint<I>> {
        let shared = &self.0.shared;
        shared.with(|iface, registry| iface.core().choice(ep).map(|_| Endpoint::hold(shared, registry, ep)))
    }

    async fn run<M: Returned<Held = ()>, T: Outcome>(
        &self,
        post: impl FnOnce(&mut Tagged<I>) -> Result<Request<M, T>>,
    ) -> Result<Done<M, T>> {
        self.0.shared.take_turn().await;
        self.0.shared.finish(self.0.shared.with(|iface, _| post(iface))?).await
    }

    async fn post(&self, ep: Ep, tag: u64, source: Local, post: Post<I>) -> Result<Local, Refused> {
        let mut source = Some(source);
        let mut attempt = |iface: &mut Tagged<I>| offer(&mut source, |source| post(iface, ep, tag, source));
        self.0.shared.take_turn().await;
        let posted = match self.0.shared.with(|iface, _| attempt(iface)) {
            Err(Error::WouldBlock) => async { self.hold(ep)?.retry(attempt).await }.await,
            posted => posted,
        };
        self.0.shared.transfer(posted, source).await.map(|((), source)| source)
    }
}

impl<I: Iface> Clone for AsyncTagged<I> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<I: Iface> fmt::Debug for AsyncTagged<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncTagged").finish_non_exhaustive()
    }
}
