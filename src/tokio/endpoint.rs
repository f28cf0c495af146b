//! The awaitable calls on one endpoint.

use std::fmt;
use std::sync::Arc;

use tokio::sync::{Notify, oneshot};
use tokio::task::coop::consume_budget;

use super::inbox::{Inbox, OwnedMessage};
use super::state::{Bells, Books, Finished, Pending, Shared, State};
use super::wakeups::NO_RUNTIME;
use crate::{
    AnyIface, Atomic, Buffer, Ep, Error, Iface, Local, Posted, Refused, Result, Rkey, Status, Token,
};

/// An endpoint of an [`AsyncIface`](super::AsyncIface). Clones share it, and each message goes to one of them.
///
/// Dropping the last clone closes it, and discards the messages that were not taken. While 256 KiB of them
/// wait, the endpoint is [paused](crate::Tx::pause), which holds up the peer.
///
/// # Errors
/// Each call gives those of its namesake in [`Tx`](crate::Tx), but for [`Error::WouldBlock`]. After the end it
/// gives [`Error::Closed`], or the reason for the failure.
pub struct Endpoint<I: Iface = AnyIface> {
    shared: Arc<Shared<I>>,
    ep: Ep,
    bells: Arc<Bells>,
}

/// An operation that was accepted.
enum Started<T> {
    Done(T),
    Pending(oneshot::Receiver<Finished>),
}

#[expect(clippy::missing_errors_doc, reason = "the errors stand once, above")]
impl<I: Iface> Endpoint<I> {
    /// The endpoint's id, which tells whether two handles share one.
    pub fn ep(&self) -> Ep {
        self.ep
    }

    /// Waits for room, and sends one message. If it is dropped before it returns, nothing was sent.
    pub async fn send(&self, id: u8, payload: &[u8]) -> Result<()> {
        self.retry(|iface, _| iface.am_short(self.ep, id, payload)).await
    }

    /// Waits for the next message, and returns `None` once the endpoint has closed. A failure too comes after
    /// all messages. If it is dropped before it returns, it has taken none.
    pub async fn recv(&self) -> Result<Option<OwnedMessage>> {
        until(&self.bells.readable, || {
            let State { iface, books } = &mut *self.shared.lock();
            let peer = books.peer(self.ep);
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
        self.retry(|iface, _| iface.import(self.ep, key)).await
    }

    /// Undoes one [`import`](Self::import).
    pub fn release(&self, rkey: Rkey) -> Result<()> {
        self.shared.with(|iface, _| iface.release(self.own(rkey)?))
    }

    /// Writes `source` at `offset`, and hands it back when the bytes have reached the region. If it is dropped
    /// before it returns, the put has either not begun or goes on to its end; then `source` is dropped, and
    /// its result with it.
    pub async fn put(&self, rkey: Rkey, offset: u64, source: impl Into<Local>) -> Result<Local, Refused> {
        self.transfer(rkey, source.into(), |iface, local, token| iface.put_zcopy(rkey, offset, local, token))
            .await
    }

    /// Fills `sink` from the bytes at `offset`, and hands it back. Dropping it is as for [`put`](Self::put).
    pub async fn get(&self, rkey: Rkey, offset: u64, sink: impl Into<Local>) -> Result<Local, Refused> {
        self.transfer(rkey, sink.into(), |iface, local, token| iface.get_zcopy(rkey, offset, local, token))
            .await
    }

    /// Applies `op` to the word at `offset`, and returns its old value. If it is dropped before it returns,
    /// `op` is applied once or not at all.
    pub async fn atomic_fetch(&self, rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<u64> {
        let (rkey, op) = (self.own(rkey)?, op.into());
        match self.start(None, |iface, token| iface.atomic_fetch(rkey, offset, op, token)).await? {
            Started::Done(old) => Ok(old),
            Started::Pending(finished) => {
                let Finished { result, value, .. } = finished.await.map_err(|_| NO_RUNTIME)?;
                result.and(value.ok_or(Error::Protocol("an atomic operation fetched no value")))
            }
        }
    }

    /// Waits until all that was sent is at the target. What a dropped flush finds, the next one reports.
    pub async fn flush(&self) -> Result<()> {
        let flush = |iface: &mut I, token| Ok((iface.flush(self.ep, token)? == Status::Done).then_some(()));
        let result = match self.start(Some(self.ep), flush).await? {
            Started::Done(()) => Ok(()),
            Started::Pending(finished) => finished.await.map_err(|_| NO_RUNTIME)?.result,
        };
        self.shared.lock().books.peer(self.ep).flush_failure.take().map_or(result, Err)
    }

    /// Closes the endpoint, and waits until the peer has all that was sent. Messages that were on their way
    /// can still be received. If it is dropped after it began, the closing goes on.
    pub async fn close(&self) -> Result<()> {
        // If it is already ending, the end tells how.
        let _ = self.shared.with(|iface, _| iface.close(self.ep));
        until(&self.bells.writable, || {
            self.shared.lock().books.peer(self.ep).end.unwrap_or(Err(Error::WouldBlock))
        })
        .await
    }

    /// Gives up on the endpoint without waiting for its peer, which may miss the last messages and sees a failure.
    pub fn abort(&self) -> Result<()> {
        self.shared.with(|iface, _| iface.abort(self.ep))
    }

    /// Keeps the books on `ep` from now on. Until it is claimed, dropping the result leaves the endpoint open.
    pub(super) fn hold(shared: &Arc<Shared<I>>, books: &mut Books, ep: Ep) -> Self {
        let peer = books.peers.entry(ep).or_default();
        peer.holds += 1;
        Self { shared: shared.clone(), ep, bells: peer.bells.clone() }
    }

    /// Makes it the application's, and lets its messages come.
    pub(super) fn claim(self) -> Self {
        let _ = self.shared.with(|iface, books| {
            let peer = books.peer(self.ep);
            if !std::mem::replace(&mut peer.claimed, true) {
                peer.paused = false;
                peer.arrival.and_then(|ticket| books.unclaimed.remove(&ticket));
                iface.resume(self.ep)?;
            }
            Ok(())
        });
        self
    }

    pub(super) fn bells(&self) -> &Arc<Bells> {
        &self.bells
    }

    pub(super) async fn until_up(&self) -> Result<()> {
        until(&self.bells.writable, || {
            let mut state = self.shared.lock();
            let peer = state.books.peer(self.ep);
            if peer.arrival.is_some() { Ok(()) } else { peer.check_open().and(Err(Error::WouldBlock)) }
        })
        .await
    }

    fn own(&self, rkey: Rkey) -> Result<Rkey> {
        if rkey.ep() == self.ep { Ok(rkey) } else { Err(Error::StaleRkey) }
    }

    /// Repeats `call` whenever the endpoint is writable, for as long as it gives [`Error::WouldBlock`].
    async fn retry<T>(&self, mut call: impl FnMut(&mut I, &mut Books) -> Result<T>) -> Result<T> {
        until(&self.bells.writable, || {
            self.shared
                .with(|iface, books| books.peer(self.ep).check_open().and_then(|()| call(iface, books)))
        })
        .await
    }

    /// Starts an operation, for which `post` returns `None` if it is left pending.
    async fn start<T>(
        &self,
        flushes: Option<Ep>,
        mut post: impl FnMut(&mut I, Token) -> Result<Option<T>>,
    ) -> Result<Started<T>> {
        self.retry(|iface, books| {
            let token = books.ticket();
            Ok(post(iface, token)?.map_or_else(
                || {
                    let (waiter, finished) = oneshot::channel();
                    books.pending.insert(token, Pending { waiter, flushes });
                    Started::Pending(finished)
                },
                Started::Done,
            ))
        })
        .await
    }

    async fn transfer(
        &self,
        rkey: Rkey,
        local: Local,
        mut post: impl FnMut(&mut I, Local, Token) -> Result<Posted, Refused>,
    ) -> Result<Local, Refused> {
        // Stands in for memory that stays with the iface of a runtime that has shut down.
        let or_empty = |local: Option<Local>| local.unwrap_or_else(|| Buffer::from(Vec::new()).into());
        let mut local = Some(local);
        let started = self.start(None, |iface, token| {
            self.own(rkey)?;
            match post(iface, or_empty(local.take()), token) {
                Ok(Posted::Done(local)) => Ok(Some(local)),
                Ok(Posted::Pending) => Ok(None),
                Err(refused) => {
                    local = Some(refused.local);
                    Err(refused.error)
                }
            }
        });
        let (result, local) = match started.await {
            Ok(Started::Done(local)) => return Ok(local),
            Ok(Started::Pending(finished)) => {
                finished.await.map_or((Err(NO_RUNTIME), None), |done| (done.result, done.local))
            }
            Err(error) => (Err(error), local),
        };
        match result {
            Ok(()) => Ok(or_empty(local)),
            Err(error) => Err(Refused { error, local: or_empty(local) }),
        }
    }
}

/// Repeats `attempt` at each ring of `bell`, for as long as it gives [`Error::WouldBlock`]. It never suspends
/// after an attempt that had an effect, which is what makes its callers safe to drop.
#[expect(clippy::missing_errors_doc, reason = "it is no part of the API")]
pub async fn until<T>(bell: &Notify, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    // A task whose calls all succeed at once must still give others a turn.
    consume_budget().await;
    loop {
        let rung = bell.notified();
        match attempt() {
            Err(Error::WouldBlock) => {}
            result => return result,
        }
        rung.await;
    }
}

impl<I: Iface> Clone for Endpoint<I> {
    fn clone(&self) -> Self {
        Self::hold(&self.shared, &mut self.shared.lock().books, self.ep)
    }
}

impl<I: Iface> Drop for Endpoint<I> {
    fn drop(&mut self) {
        let State { iface, books } = &mut *self.shared.lock();
        let peer = books.peer(self.ep);
        peer.holds -= 1;
        if !peer.claimed {
            books.arrivals.notify_waiters();
        } else if peer.holds == 0 {
            peer.inbox = Inbox::default();
            let _ = iface.close(self.ep);
            self.shared.wakeups.nudge();
        }
        books.tidy(self.ep);
    }
}

impl<I: Iface> fmt::Debug for Endpoint<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.ep).finish()
    }
}
