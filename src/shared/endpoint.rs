//! The awaitable calls on one endpoint.

use std::fmt;
use std::sync::Arc;

use super::iface::AsyncIface;
use super::inbox::Inbox;
use super::registry::{Notifiers, Registry};
use super::request::before;
use super::state::{Shared, State};
use super::tagged::AsyncTagged;
use crate::tag::{Envelope, Filter, OwnedMessage, Tagged};
use crate::{AnyIface, Ep, Error, Iface, IfaceExt, Local, Plain, Refused, Result, Tx};

/// An endpoint of an [`AsyncIface`]. Clones share it, and each message goes to one of them.
///
/// Dropping the last clone closes it, and discards the messages that were not taken. While 256 KiB of them
/// wait, the endpoint is [paused](Tx::pause), which holds up the peer.
///
/// # Errors
/// Each call gives those of its namesake in [`Tx`], but for [`Error::WouldBlock`]. After the end it
/// gives [`Error::Closed`], or the reason for the failure.
pub struct Endpoint<I: Iface = AnyIface> {
    pub(crate) shared: Arc<Shared<I>>,
    ep: Ep,
    pub(super) notifiers: Arc<Notifiers>,
}

#[allow(clippy::missing_errors_doc, reason = "the errors stand once, above")]
impl<I: Iface> Endpoint<I> {
    /// The endpoint's id, which tells whether two handles share one.
    pub fn ep(&self) -> Ep {
        self.ep
    }

    /// Waits for room, and sends one message. If it is dropped before it returns, nothing was sent.
    pub async fn send(&self, id: u8, payload: &[u8]) -> Result<()> {
        self.shared.take_turn().await;
        let send = |iface: &mut Tagged<I>| iface.am_short(self.ep, id, payload);
        let sent = self.attempt(&mut self.shared.lock(), send);
        match sent {
            Err(Error::WouldBlock) => {
                let _turn = self.notifiers.turn.lock().await;
                self.retry(send).await
            }
            sent => sent,
        }
    }

    /// Waits for the next message, and returns `None` once the endpoint has closed. A failure too comes after
    /// all messages. If it is dropped before it returns, it has taken none.
    pub async fn recv(&self) -> Result<Option<OwnedMessage>> {
        self.shared
            .until(&self.notifiers.readable, |state| {
                let peer = state.registry.peer(self.ep);
                let Some(message) = peer.inbox.pop()? else {
                    return peer.end.unwrap_or(Err(Error::WouldBlock)).map(|()| None);
                };
                if peer.inbox.is_low() && std::mem::take(&mut peer.paused) {
                    let _ = state.iface.resume(self.ep);
                    state.nudge();
                }
                Ok(Some(message))
            })
            .await
    }

    /// Sends a tagged message, as [`AsyncTagged::send`] does.
    pub async fn send_tagged(&self, tag: u64, source: impl Into<Local>) -> Result<Local, Refused> {
        self.tagged().send(self.ep, tag, source).await
    }

    /// Receives this peer's oldest message with `tag` into `sink`, as [`AsyncTagged::recv`] does.
    pub async fn recv_tagged(&self, tag: u64, sink: impl Into<Local>) -> Result<(Envelope, Local), Refused> {
        self.tagged().recv(Filter::tag(tag).from(self.ep), sink).await
    }

    /// The same, into a new vector.
    pub async fn recv_tagged_vec<T: Plain>(&self, tag: u64) -> Result<Vec<T>> {
        Ok(self.tagged().recv_vec_of(Filter::tag(tag).from(self.ep)).await?.1)
    }

    /// All other calls for tagged messages, on this endpoint's iface.
    pub fn tagged(&self) -> AsyncTagged<I> {
        AsyncTagged(AsyncIface { shared: self.shared.clone() })
    }

    /// Waits until all that was sent is at the target. What a dropped flush finds, the next one reports.
    pub async fn flush(&self) -> Result<()> {
        let request = self.retry(|iface| iface.post_flush(self.ep)).await?;
        self.shared.finish(request).await?.result
    }

    /// Closes the endpoint, and waits until the peer has all that was sent. Messages that were on their way
    /// can still be received. If it is dropped after it began, the closing goes on.
    pub async fn close(&self) -> Result<()> {
        // If it is already ending, the end tells how.
        let _ = self.shared.with(|iface, _| iface.close(self.ep));
        self.ended().await
    }

    /// The same, but it aborts the endpoint if `expiry` comes first.
    pub(crate) async fn close_before(&self, expiry: impl Future<Output = ()>) -> Result<()> {
        before(expiry, self.close()).await.unwrap_or_else(|| self.abort().and(Err(Error::TimedOut)))
    }

    /// Waits until the endpoint has closed, or gives the reason for its failure.
    pub async fn ended(&self) -> Result<()> {
        let end = |state: &mut State<I>| state.registry.peer(self.ep).end.unwrap_or(Err(Error::WouldBlock));
        self.shared.until(&self.notifiers.writable, end).await
    }

    /// Gives up on the endpoint without waiting for its peer, which may miss the last messages and sees a failure.
    pub fn abort(&self) -> Result<()> {
        self.shared.with(|iface, _| iface.abort(self.ep))
    }

    /// Keeps the entry of `ep` from now on. Until it is claimed, dropping the result leaves the endpoint open.
    pub(crate) fn hold(shared: &Arc<Shared<I>>, registry: &mut Registry, ep: Ep) -> Self {
        let peer = registry.peers.entry(ep).or_default();
        peer.holds += 1;
        Self { shared: shared.clone(), ep, notifiers: peer.notifiers.clone() }
    }

    /// Makes it the application's, and lets its messages come.
    pub(crate) fn claim(self) -> Self {
        let _ = self.shared.with(|iface, registry| {
            let peer = registry.peer(self.ep);
            if !std::mem::replace(&mut peer.claimed, true) {
                peer.paused = false;
                peer.arrival.and_then(|ticket| registry.unclaimed.remove(&ticket));
                iface.resume(self.ep)?;
            }
            Ok(())
        });
        self
    }

    pub(super) async fn until_up(&self) -> Result<()> {
        self.shared
            .until(&self.notifiers.writable, |State { iface, registry, .. }| {
                let peer = registry.peer(self.ep);
                // One that came up before the iface was handed over has no arrival.
                if peer.arrival.is_some()
                    || iface.core().choice(self.ep).is_ok_and(|it| it.attributes.is_some())
                {
                    Ok(())
                } else {
                    peer.check_open().and(Err(Error::WouldBlock))
                }
            })
            .await
    }

    pub(super) fn attempt<T>(
        &self,
        state: &mut State<I>,
        call: impl FnOnce(&mut Tagged<I>) -> Result<T>,
    ) -> Result<T> {
        state.with(|iface, registry| registry.peer(self.ep).check_open().and_then(|()| call(iface)))
    }

    /// Repeats `call` whenever the endpoint is writable, for as long as it gives [`Error::WouldBlock`].
    pub(super) async fn retry<T>(&self, mut call: impl FnMut(&mut Tagged<I>) -> Result<T>) -> Result<T> {
        self.shared.until(&self.notifiers.writable, |state| self.attempt(state, &mut call)).await
    }
}

impl<I: Iface> Clone for Endpoint<I> {
    fn clone(&self) -> Self {
        Self::hold(&self.shared, &mut self.shared.lock().registry, self.ep)
    }
}

impl<I: Iface> Drop for Endpoint<I> {
    fn drop(&mut self) {
        let state = &mut *self.shared.lock();
        let peer = state.registry.peer(self.ep);
        peer.holds -= 1;
        if !peer.claimed {
            state.registry.arrivals.notify_all();
        } else if peer.holds == 0 {
            peer.inbox = Inbox::default();
            let _ = state.iface.close(self.ep);
            state.nudge();
        }
        state.registry.tidy(&mut state.iface, self.ep);
    }
}

impl<I: Iface> fmt::Debug for Endpoint<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.ep).finish()
    }
}
