//! The ways to get an endpoint.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use super::endpoint::Endpoint;
use super::peers::Peers;
use super::state::Shared;
use super::tagged::AsyncTagged;
use crate::listener::Listener;
use crate::tag::Tagged;
use crate::{AnyIface, Attributes, Domain, Ep, Error, Iface, Plain, Result, SetupError, SharedVec, Tx};

/// An iface that a tokio task drives. Clones share it, and it is dropped with the last of them and of its
/// [`Endpoint`]s.
pub struct AsyncIface<I: Iface = AnyIface> {
    pub(crate) shared: Arc<Shared<I>>,
}

impl<I: Iface> AsyncIface<I> {
    /// Has a thread progress the iface whenever the runtime does not, as `UCT_PROGRESS_THREAD=yes` does. Clients are then let in and
    /// transfers go on while every task computes. The thread sleeps when there is nothing to do, and ends with the iface.
    ///
    /// # Errors
    /// If the system has no thread or fd to give.
    pub fn start_progress_thread(&self) -> Result<()> {
        self.shared.start_thread()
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
        &self.shared.address
    }

    /// The capabilities and limits of the iface.
    pub fn attributes(&self) -> &Attributes {
        &self.shared.attributes
    }

    /// The memory domain, whose memory the iface moves fastest.
    pub fn domain(&self) -> &Arc<dyn Domain> {
        &self.shared.domain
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

    /// Waits for an endpoint that has had no handle yet: one from a peer that knows the address, or that
    /// has called a place where the iface listens.
    ///
    /// # Errors
    /// If the runtime that drove the iface has shut down.
    pub async fn incoming(&self) -> Result<Endpoint<I>> {
        let arrivals = self.shared.lock().registry.arrivals.clone();
        let held = self.shared.until(&arrivals, |state| {
            state.with(|_, registry| {
                let ep = registry.next_incoming().ok_or(Error::WouldBlock)?;
                Ok(Endpoint::hold(&self.shared, registry, ep))
            })
        });
        Ok(held.await?.claim())
    }

    /// Subscribes to the news of who joins and leaves. It takes no endpoint from [`incoming`](Self::incoming).
    pub fn peers(&self) -> Peers<I> {
        Peers::subscribe(&self.shared)
    }

    /// Ends the sharing of a vector, and waits until the peers that have imported it have let go or died.
    pub async fn take_back<T: Plain>(&self, shared: SharedVec<T>) -> Vec<T> {
        shared.retire().await
    }

    pub(crate) fn listen_with(&self, listener: Listener) -> Result<SocketAddr, SetupError> {
        let listening = self.shared.with(|iface, _| Ok(iface.listen_with(listener)));
        listening.map_err(|error| SetupError::new("listen", error))?
    }

    /// Holds the endpoint that `poll` names, under the same lock, so that `incoming` cannot take it.
    pub(crate) fn poll_holding<T>(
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

impl<I: Iface> Clone for AsyncIface<I> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone() }
    }
}

impl<I: Iface> fmt::Debug for AsyncIface<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncIface").field("transport", &self.attributes().transport).finish_non_exhaustive()
    }
}
