//! The ways to get an endpoint.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::endpoint::{Endpoint, until};
use super::state::Shared;
use super::tagged::AsyncTagged;
use super::wakeups::Wakeups;
use crate::listener::{Answer, Call, Request};
use crate::tag::Tagged;
use crate::{AnyIface, Attributes, Domain, Ep, Error, Iface, Result, Settings, SetupError, Tx};

/// An iface that a tokio task drives. Clones share it, and it is dropped with the last of them and of its
/// [`Endpoint`]s.
pub struct AsyncIface<I: Iface = AnyIface> {
    pub(super) shared: Arc<Shared<I>>,
    address: Arc<[u8]>,
    attributes: Arc<Attributes>,
    domain: Arc<dyn Domain>,
}

impl<I: Iface> AsyncIface<I> {
    /// Takes an iface that has no endpoints yet, and spawns the task that progresses it.
    ///
    /// # Errors
    /// If the system has no fd to give.
    ///
    /// # Panics
    /// Outside a tokio runtime with I/O enabled.
    pub fn new(iface: I) -> Result<Self> {
        Self::start(iface.into(), false)
    }

    pub(super) fn start(iface: Tagged<I>, serves_tags: bool) -> Result<Self> {
        Ok(Self {
            address: iface.address().into(),
            attributes: Arc::new(iface.attributes().clone()),
            domain: iface.domain().clone(),
            shared: Shared::start(iface, serves_tags)?,
        })
    }

    /// The calls for tagged messages, on this iface and its endpoints.
    ///
    /// From now on an endpoint that has no handle yet is not paused, since its tagged messages need none.
    pub fn tagged(&self) -> AsyncTagged<I> {
        let _ = self.shared.with(|iface, registry| {
            if !std::mem::replace(&mut registry.serves_tags, true) {
                for &ep in registry.unclaimed.values() {
                    registry.peers.entry(ep).and_modify(|peer| peer.paused = false);
                    let _ = iface.resume(ep);
                }
            }
            Ok(())
        });
        AsyncTagged(self.clone())
    }

    /// The bytes that a peer needs to connect. They hold a secret: whoever has them can.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// The capabilities and limits of the iface.
    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// The memory domain, whose memory the iface moves fastest.
    pub fn domain(&self) -> &Arc<dyn Domain> {
        &self.domain
    }

    /// Returns the endpoint to the iface at `address` once it is up. If it is dropped before that, the endpoint
    /// is left for another `connect`, or for [`incoming`](Self::incoming).
    ///
    /// # Errors
    /// Those of [`Iface::connect`], or the reason why the endpoint failed.
    pub async fn connect(&self, address: &[u8]) -> Result<Endpoint<I>> {
        Ok(self.reach(address).await?.claim())
    }

    pub(super) async fn reach(&self, address: &[u8]) -> Result<Endpoint<I>> {
        let held = self
            .shared
            .with(|iface, registry| Ok(Endpoint::hold(&self.shared, registry, iface.connect(address)?)))?;
        held.until_up().await.map(|()| held)
    }

    /// Waits for an endpoint that has had no handle yet: one from a peer that knows the address.
    ///
    /// # Errors
    /// If the runtime that drove the iface has shut down.
    pub async fn incoming(&self) -> Result<Endpoint<I>> {
        let arrivals = self.shared.lock().registry.arrivals.clone();
        let held = until(&arrivals, || {
            self.shared.with(|_, registry| {
                let ep = registry.next_incoming().ok_or(Error::WouldBlock)?;
                Ok(Endpoint::hold(&self.shared, registry, ep))
            })
        });
        Ok(held.await?.claim())
    }

    /// Accepts a listener's `request` with `reply`, and returns the client's endpoint. If it is dropped before
    /// that, the client's call does not succeed.
    ///
    /// # Errors
    /// Those of [`Request::accept`] and [`Accepting::poll`](crate::listener::Accepting::poll).
    pub async fn accept(&self, request: Request, reply: &[u8]) -> Result<Endpoint<I>> {
        let mut accepting = self.shared.with(|iface, _| request.accept(iface, reply))?;
        let (wakeups, mut held) = (Wakeups::new(&accepting)?, None);
        while self.poll_holding(&mut held, |iface| (accepting.poll(iface), accepting.ep()))?.is_none() {
            wakeups.wait().await?;
        }
        Ok(held.ok_or(Error::StaleEp)?.claim())
    }

    /// Calls the listener at `place` with private `data`, and returns its answer. If it is dropped after the
    /// server accepted, the endpoint is left as by [`connect`](Self::connect).
    ///
    /// # Errors
    /// Those of [`Call::start`], or one whose [cause](SetupError::cause) is the [`Error`] of [`Call::poll`].
    pub async fn call(
        &self,
        place: &str,
        data: &[u8],
        settings: &Settings,
    ) -> Result<Answer<Endpoint<I>>, SetupError> {
        let (data, settings) = (data.to_vec(), settings.clone());
        let call = with_lookup(place, move |place| Call::start(place, &data, &settings)).await?;
        self.finish(call).await.map_err(|error| SetupError::new(format!("call {place:?}"), error))
    }

    async fn finish(&self, mut call: Call) -> Result<Answer<Endpoint<I>>> {
        let (wakeups, mut held) = (Wakeups::new(&call)?, None);
        loop {
            match self.poll_holding(&mut held, |iface| (call.poll(iface), call.ep()))? {
                Some(answer) => {
                    return Ok(answer.map(|_| held.expect("an accepted call has its endpoint").claim()));
                }
                None => wakeups.wait().await?,
            }
        }
    }

    /// Holds the endpoint that `poll` names, under the same lock, so that `incoming` cannot take it.
    fn poll_holding<T>(
        &self,
        held: &mut Option<Endpoint<I>>,
        poll: impl FnOnce(&mut Tagged<I>) -> (Result<T>, Option<Ep>),
    ) -> Result<T> {
        self.shared.with(|iface, registry| {
            let (result, ep) = poll(iface);
            if let Some(ep) = ep {
                held.get_or_insert_with(|| Endpoint::hold(&self.shared, registry, ep));
            }
            result
        })
    }
}

/// Runs `open`, on a thread that may block if `place` can hold a name to look up.
pub(super) async fn with_lookup<T: Send + 'static>(
    place: &str,
    open: impl FnOnce(&str) -> Result<T, SetupError> + Send + 'static,
) -> Result<T, SetupError> {
    if place.parse::<SocketAddr>().is_ok() {
        return open(place);
    }
    let owned = place.to_owned();
    spawn_blocking(move || open(&owned))
        .await
        .map_err(|error| SetupError::new(format!("look up {place:?}"), error))?
}

impl<I: Iface> Clone for AsyncIface<I> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            address: self.address.clone(),
            attributes: self.attributes.clone(),
            domain: self.domain.clone(),
        }
    }
}

impl<I: Iface> fmt::Debug for AsyncIface<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncIface").field("transport", &self.attributes.transport).finish_non_exhaustive()
    }
}
