//! The ways to get an endpoint.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::endpoint::{Endpoint, until};
use super::state::Shared;
use super::wakeups::Wakeups;
use crate::listener::{Answer, Call, Request};
use crate::{AnyIface, Attributes, Domain, Error, Iface, Result, Settings, SetupError};

/// An iface that a tokio task drives. Clones share it, and it is dropped with the last of them and of its
/// [`Endpoint`]s.
pub struct AsyncIface<I: Iface = AnyIface> {
    shared: Arc<Shared<I>>,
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
        Ok(Self {
            address: iface.address().into(),
            attributes: Arc::new(iface.attributes().clone()),
            domain: iface.domain().clone(),
            shared: Shared::start(iface)?,
        })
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
        let held = self
            .shared
            .with(|iface, books| Ok(Endpoint::hold(&self.shared, books, iface.connect(address)?)))?;
        held.until_up().await?;
        Ok(held.claim())
    }

    /// Waits for an endpoint that has had no handle yet: one from a peer that knows the address.
    ///
    /// # Errors
    /// If the runtime that drove the iface has shut down.
    pub async fn incoming(&self) -> Result<Endpoint<I>> {
        let arrivals = self.shared.lock().books.arrivals.clone();
        let held = until(&arrivals, || {
            self.shared.with(|_, books| {
                let ep = books.next_incoming().ok_or(Error::WouldBlock)?;
                Ok(Endpoint::hold(&self.shared, books, ep))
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
        let _under_way = AcceptUnderWay::new(&self.shared);
        let mut accepting = self.shared.with(|iface, _| request.accept(iface, reply))?;
        let wakeups = Wakeups::new(&accepting)?;
        loop {
            wakeups.wait().await?;
            let held = self.shared.with(|iface, books| {
                Ok(accepting.poll(iface)?.map(|ep| Endpoint::hold(&self.shared, books, ep)))
            })?;
            if let Some(held) = held {
                return Ok(held.claim());
            }
        }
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
        let wakeups = Wakeups::new(&call)?;
        let mut held: Option<Endpoint<I>> = None;
        loop {
            let bells = held.as_ref().map(|held| held.bells().clone());
            let changed = bells.as_ref().map(|bells| bells.writable.notified());
            let answer = self.shared.with(|iface, books| {
                let answer = call.poll(iface);
                let Some(ep) = call.ep() else { return answer };
                held.get_or_insert_with(|| Endpoint::hold(&self.shared, books, ep));
                // The books know why an endpoint failed, and the call only that it has.
                answer.map_err(|error| books.peer(ep).end.and_then(Result::err).unwrap_or(error))
            })?;
            match (answer, changed) {
                (Some(Answer::Rejected { reply }), _) => return Ok(Answer::Rejected { reply }),
                (Some(Answer::Accepted { reply, .. }), _) => {
                    return Ok(Answer::Accepted { ep: held.ok_or(Error::StaleEp)?.claim(), reply });
                }
                (None, Some(changed)) => wakeups.wait_or(changed).await?,
                (None, None) if held.is_none() => wakeups.wait().await?,
                // The endpoint is new: look again, now with its bell.
                (None, None) => {}
            }
        }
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

/// Keeps `incoming` from taking the endpoint of an accepted client.
struct AcceptUnderWay<'a, I> {
    shared: &'a Shared<I>,
    ticket: u64,
}

impl<'a, I> AcceptUnderWay<'a, I> {
    fn new(shared: &'a Shared<I>) -> Self {
        let books = &mut shared.lock().books;
        let ticket = books.ticket();
        books.accepts.insert(ticket);
        Self { shared, ticket }
    }
}

impl<I> Drop for AcceptUnderWay<'_, I> {
    fn drop(&mut self) {
        let books = &mut self.shared.lock().books;
        books.accepts.remove(&self.ticket);
        books.arrivals.notify_waiters();
    }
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
