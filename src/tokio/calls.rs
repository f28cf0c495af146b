//! Listening, accepting and calling by `host:port`.

use std::net::SocketAddr;

use tokio::task::spawn_blocking;

use super::wakeups::Wakeups;
use super::{AsyncIface, Endpoint};
use crate::listener::{Answer, Call, Listener, Request};
use crate::{Error, Iface, Result, Settings, SetupError};

impl<I: Iface> AsyncIface<I> {
    /// Lets in every client that calls `place`, from now on. Each comes from [`incoming`](Self::incoming). Returns the first
    /// address that it listens at. To choose among clients, use an [`AsyncListener`](super::AsyncListener).
    ///
    /// # Errors
    /// Those of [`Listener::bind`].
    pub async fn listen(&self, place: &str) -> Result<SocketAddr, SetupError> {
        let settings = self.shared.settings.clone();
        self.listen_with(with_lookup(place, move |place| Listener::bind(place, &settings)).await?)
    }

    /// Calls the server at `place`, and returns the endpoint once it is up.
    ///
    /// # Errors
    /// Those of [`call`](Self::call) and of [`Answer::into_ep`].
    pub async fn dial(&self, place: &str) -> Result<Endpoint<I>, SetupError> {
        let answer = self.call(place, &[], &self.shared.settings).await?;
        answer.into_ep().map_err(|error| SetupError::new(format!("call {place:?}"), error))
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
