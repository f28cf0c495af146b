//! The awaitable calls.

use std::fmt;
use std::sync::Arc;

use uct::tokio::until;
use uct::{AnyIface, Domain, Ep, Error, Iface, Local, Posted, Refused, Result, Token};

use super::driver;
use super::state::{Shared, no_memory, outcome};
use crate::{Envelope, Filter, Tagged};

/// [`Tagged::send`] or [`Tagged::send_sync`].
type Post<I> = fn(&mut Tagged<I>, Ep, u64, Local, Token) -> Result<Posted, Refused>;

/// A [`Tagged`] that a tokio task drives. Clones share it, and it is dropped with the last of them.
///
/// # Errors
/// Each call gives those of its namesake in [`Tagged`] and of its event, but for [`Error::WouldBlock`]. One that
/// waits on an endpoint when that ends gives [`Error::Closed`] or the reason for the failure, and a later one
/// [`Error::StaleEp`]. All give an error once the runtime that drove it has shut down.
pub struct AsyncTagged<I: Iface = AnyIface> {
    shared: Arc<Shared<I>>,
    address: Arc<[u8]>,
    domain: Arc<dyn Domain>,
}

#[expect(clippy::missing_errors_doc, reason = "the errors stand once, above")]
impl<I: Iface> AsyncTagged<I> {
    /// Takes a `tagged` that has no send or receive under way, and spawns the task that progresses it. It fails if
    /// the system has no fd to give.
    ///
    /// # Panics
    /// Outside a tokio runtime with I/O enabled.
    pub fn new(tagged: Tagged<I>) -> Result<Self> {
        let (address, domain) = (tagged.iface().address().into(), tagged.iface().domain().clone());
        Ok(Self { shared: driver::start(tagged)?, address, domain })
    }

    /// The bytes that a peer needs to connect. They hold a secret: whoever has them can.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// The memory domain, whose memory the iface moves fastest.
    pub fn domain(&self) -> &Arc<dyn Domain> {
        &self.domain
    }

    /// Returns the endpoint to the iface at `address` once it is up. If it is dropped before that, an endpoint
    /// that was begun stays for the next `connect`.
    pub async fn connect(&self, address: &[u8]) -> Result<Ep> {
        let (ep, line) = self.shared.with(|state| {
            let ep = state.tagged.connect(address)?;
            Ok((ep, state.line(ep)?))
        })?;
        until(&line.changed, || {
            self.shared.with(|state| {
                line.check_open()?;
                let is_up = state.tagged.state.peers.get(ep).is_some_and(|peer| peer.is_greeted);
                if is_up { Ok(ep) } else { Err(Error::WouldBlock) }
            })
        })
        .await
    }

    /// Sends all of `source`, and hands it back when it is free again, which for a long message is only after a
    /// receive has taken it.
    ///
    /// If it is dropped before it returns, the send has either not begun or goes on to its end, so the message
    /// arrives whole or not at all. Then `source` is dropped, and its result with it. Spans are read until that end.
    pub async fn send(&self, ep: Ep, tag: u64, source: impl Into<Local>) -> Result<Local, Refused> {
        self.post(ep, tag, source.into(), Tagged::send).await
    }

    /// As [`send`](Self::send), but it returns only after a receive has taken the message. That receive may have
    /// been dropped since.
    pub async fn send_sync(&self, ep: Ep, tag: u64, source: impl Into<Local>) -> Result<Local, Refused> {
        self.post(ep, tag, source.into(), Tagged::send_sync).await
    }

    /// Receives the oldest message that fits `filter` into `sink`, and hands that back. One that is longer is
    /// discarded, with [`Error::TooLarge`]. Of several receives that wait for one message, any may get it.
    ///
    /// If it is dropped before it returns, its message keeps its place for the next receive. To allow that, spans
    /// are filled from a private buffer once the message is whole; a [`Buffer`](uct::Buffer) is filled directly.
    pub async fn recv(&self, filter: Filter, sink: impl Into<Local>) -> Result<(Envelope, Local), Refused> {
        self.shared.recv(filter, sink.into()).await
    }

    /// Waits for a message that a receive with `filter` would get, and leaves it there.
    pub async fn probe(&self, filter: Filter) -> Result<Envelope> {
        self.shared.probe(filter).await
    }

    /// Closes `ep`, and waits until the peer has the messages of all sends that have finished. Operations that are
    /// still pending on it fail. If it is dropped after it began, the closing goes on.
    pub async fn close(&self, ep: Ep) -> Result<()> {
        let line = self.shared.with(|state| {
            // If it is already ending, the end tells how.
            let _ = state.tagged.close(ep);
            state.line(ep)
        })?;
        until(&line.changed, || self.shared.with(|_| *line.end.get().ok_or(Error::WouldBlock)?)).await
    }

    /// Gives up on `ep` without waiting for its peer, which may miss the last messages and sees a failure.
    pub fn abort(&self, ep: Ep) -> Result<()> {
        self.shared.with(|state| state.tagged.abort(ep))
    }

    /// Frees the messages that an endpoint left behind when it ended. It does nothing while `ep` is up.
    pub fn discard(&self, ep: Ep) {
        let state = &mut *self.shared.lock();
        if state.tagged.state.peers.get(ep).is_none() {
            state.inbox.discard(ep);
        }
    }

    async fn post(&self, ep: Ep, tag: u64, source: Local, post: Post<I>) -> Result<Local, Refused> {
        // It is here except while the send is pending.
        let mut source = Some(source);
        let started = async {
            let line = self.shared.lock().line(ep)?;
            until(&line.changed, || {
                self.shared.with(|state| {
                    line.check_open()?;
                    let token = state.token();
                    let (local, result) = match post(
                        &mut state.tagged,
                        ep,
                        tag,
                        source.take().unwrap_or_else(no_memory),
                        token,
                    ) {
                        Ok(Posted::Pending) => return Ok(Some(state.expect(token))),
                        Ok(Posted::Done(local)) => (local, Ok(None)),
                        Err(Refused { error, local }) => (local, Err(error)),
                    };
                    source = Some(local);
                    result
                })
            })
            .await
        };
        match started.await {
            Ok(Some(mut finished)) => outcome(&mut finished).await,
            Ok(None) => Ok(source.unwrap_or_else(no_memory)),
            Err(error) => Err(Refused { error, local: source.unwrap_or_else(no_memory) }),
        }
    }
}

impl<I: Iface> Clone for AsyncTagged<I> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), address: self.address.clone(), domain: self.domain.clone() }
    }
}

impl<I: Iface> fmt::Debug for AsyncTagged<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncTagged").finish_non_exhaustive()
    }
}
