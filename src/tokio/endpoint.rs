//! The awaitable calls on one endpoint.

use std::fmt;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::task::coop::consume_budget;

use super::inbox::Inbox;
use super::request::offer;
use super::state::{Notifiers, Registry, Shared, State};
use crate::tag::{OwnedMessage, Tagged};
use crate::{AnyIface, Atomic, Ep, Error, Iface, IfaceExt, Local, Refused, Result, Rkey, Tx};

/// An endpoint of an [`AsyncIface`](super::AsyncIface). Clones share it, and each message goes to one of them.
///
/// Dropping the last clone closes it, and discards the messages that were not taken. While 256 KiB of them
/// wait, the endpoint is [paused](Tx::pause), which holds up the peer.
///
/// # Errors
/// Each call gives those of its namesake in [`Tx`], but for [`Error::WouldBlock`]. After the end it
/// gives [`Error::Closed`], or the reason for the failure.
pub struct Endpoint<I: Iface = AnyIface> {
    shared: Arc<Shared<I>>,
    ep: Ep,
    notifiers: Arc<Notifiers>,
}

#[expect(clippy::missing_errors_doc, reason = "the errors stand once, above")]
impl<I: Iface> Endpoint<I> {
    /// The endpoint's id, which tells whether two handles share one.
    pub fn ep(&self) -> Ep {
        self.ep
    }

    /// Waits for room, and sends one message. If it is dropped before it returns, nothing was sent.
    pub async fn send(&self, id: u8, payload: &[u8]) -> Result<()> {
        consume_budget().await;
        let send = |iface: &mut Tagged<I>| iface.am_short(self.ep, id, payload);
        match self.attempt(send) {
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
        until(&self.notifiers.readable, || {
            let State { iface, registry } = &mut *self.shared.lock();
            let peer = registry.peer(self.ep);
            let Some(message) = peer.inbox.pop()? else {
                return peer.end.unwrap_or(Err(Error::WouldBlock)).map(|()| None);
            };
            if peer.inbox.is_low() && std::mem::take(&mut peer.paused) {
                let _ = iface.resume(self.ep);
                self.shared.wakeups.nudge();
            }
            Ok(Some(message))
        })
        .await
    }

    /// Opens the peer's region whose [`key`](crate::Region::key) this is.
    pub async fn import(&self, key: &[u8]) -> Result<Rkey> {
        self.retry(|iface| iface.import(self.ep, key)).await
    }

    /// Undoes one [`import`](Self::import).
    pub fn release(&self, rkey: Rkey) -> Result<()> {
        self.shared.with(|iface, _| iface.release(self.own(rkey)?))
    }

    /// Writes `source` at `offset`, and hands it back when the bytes have reached the region. If it is dropped
    /// before it returns, the put has either not begun or goes on to its end; then `source` is dropped, and
    /// its result with it.
    pub async fn put(&self, rkey: Rkey, offset: u64, source: impl Into<Local>) -> Result<Local, Refused> {
        let mut source = Some(source.into());
        let posted = self
            .retry(|iface| {
                self.own(rkey).and_then(|rkey| offer(&mut source, |it| iface.post_put(rkey, offset, it)))
            })
            .await;
        self.shared.transfer(posted, source).await.map(|((), source)| source)
    }

    /// Fills `sink` from the bytes at `offset`, and hands it back. Dropping it is as for [`put`](Self::put).
    pub async fn get(&self, rkey: Rkey, offset: u64, sink: impl Into<Local>) -> Result<Local, Refused> {
        let mut sink = Some(sink.into());
        let posted = self
            .retry(|iface| {
                self.own(rkey).and_then(|rkey| offer(&mut sink, |it| iface.post_get(rkey, offset, it)))
            })
            .await;
        self.shared.transfer(posted, sink).await.map(|((), sink)| sink)
    }

    /// Applies `op` to the word at `offset`, and returns its old value. If it is dropped before it returns,
    /// `op` is applied once or not at all.
    pub async fn atomic_fetch(&self, rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<u64> {
        let (rkey, op) = (self.own(rkey)?, op.into());
        let request = self.retry(|iface| iface.post_atomic_fetch(rkey, offset, op)).await?;
        self.shared.finish(request).await?.result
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
        until(&self.notifiers.writable, || {
            self.shared.lock().registry.peer(self.ep).end.unwrap_or(Err(Error::WouldBlock))
        })
        .await
    }

    /// Gives up on the endpoint without waiting for its peer, which may miss the last messages and sees a failure.
    pub fn abort(&self) -> Result<()> {
        self.shared.with(|iface, _| iface.abort(self.ep))
    }

    /// Keeps the entry of `ep` from now on. Until it is claimed, dropping the result leaves the endpoint open.
    pub(super) fn hold(shared: &Arc<Shared<I>>, registry: &mut Registry, ep: Ep) -> Self {
        let peer = registry.peers.entry(ep).or_default();
        peer.holds += 1;
        Self { shared: shared.clone(), ep, notifiers: peer.notifiers.clone() }
    }

    /// Makes it the application's, and lets its messages come.
    pub(super) fn claim(self) -> Self {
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
        until(&self.notifiers.writable, || {
            let State { iface, registry } = &mut *self.shared.lock();
            let peer = registry.peer(self.ep);
            // One that came up before the iface was handed over has no arrival.
            if peer.arrival.is_some() || iface.core().choice(self.ep).is_ok_and(|it| it.attributes.is_some())
            {
                Ok(())
            } else {
                peer.check_open().and(Err(Error::WouldBlock))
            }
        })
        .await
    }

    fn own(&self, rkey: Rkey) -> Result<Rkey> {
        if rkey.ep() == self.ep { Ok(rkey) } else { Err(Error::StaleRkey) }
    }

    fn attempt<T>(&self, call: impl FnOnce(&mut Tagged<I>) -> Result<T>) -> Result<T> {
        self.shared.with(|iface, registry| registry.peer(self.ep).check_open().and_then(|()| call(iface)))
    }

    /// Repeats `call` whenever the endpoint is writable, for as long as it gives [`Error::WouldBlock`].
    pub(super) async fn retry<T>(&self, mut call: impl FnMut(&mut Tagged<I>) -> Result<T>) -> Result<T> {
        until(&self.notifiers.writable, || self.attempt(&mut call)).await
    }
}

/// Repeats `attempt` each time that `notify` is notified, for as long as it gives [`Error::WouldBlock`]. It never suspends
/// after an attempt that had an effect, which is what makes its callers safe to drop.
pub(super) async fn until<T>(notify: &Notify, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    // A task whose calls all succeed at once must still give others a turn.
    consume_budget().await;
    loop {
        let notified = notify.notified();
        match attempt() {
            Err(Error::WouldBlock) => {}
            result => return result,
        }
        notified.await;
    }
}

impl<I: Iface> Clone for Endpoint<I> {
    fn clone(&self) -> Self {
        Self::hold(&self.shared, &mut self.shared.lock().registry, self.ep)
    }
}

impl<I: Iface> Drop for Endpoint<I> {
    fn drop(&mut self) {
        let State { iface, registry } = &mut *self.shared.lock();
        let peer = registry.peer(self.ep);
        peer.holds -= 1;
        if !peer.claimed {
            registry.arrivals.notify_waiters();
        } else if peer.holds == 0 {
            peer.inbox = Inbox::default();
            let _ = iface.close(self.ep);
            self.shared.wakeups.nudge();
        }
        registry.tidy(self.ep);
    }
}

impl<I: Iface> fmt::Debug for Endpoint<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.ep).finish()
    }
}
