//! A listener whose requests can be awaited.

use std::net::SocketAddr;

use tokio::sync::Mutex;

use super::calls::with_lookup;
use super::wakeups::Wakeups;
use crate::listener::{Listener, Request};
use crate::{Result, Settings, SetupError};

/// A [`Listener`] for tokio. Hand its requests to [`AsyncIface::accept`](super::AsyncIface::accept), or
/// [reject](Request::reject) them.
#[derive(Debug)]
pub struct AsyncListener {
    /// Held while waiting, so that tasks take turns at the fd.
    listener: Mutex<Listener>,
    wakeups: Wakeups,
    local_addr: SocketAddr,
}

impl AsyncListener {
    /// Listens at `place`.
    ///
    /// # Errors
    /// Those of [`Listener::bind`].
    ///
    /// # Panics
    /// Outside a tokio runtime with I/O enabled.
    pub async fn bind(place: &str, settings: &Settings) -> Result<Self, SetupError> {
        let settings = settings.clone();
        let listener = with_lookup(place, move |place| Listener::bind(place, &settings)).await?;
        let wakeups = Wakeups::new(&listener)
            .map_err(|error| SetupError::new(format!("listen at {place:?}"), error))?;
        Ok(Self { local_addr: listener.local_addr(), listener: Mutex::new(listener), wakeups })
    }

    /// The first address that it listens at. Any others have the same port.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Waits for the next request. If it is dropped before it returns, it has taken none.
    ///
    /// # Errors
    /// If the runtime that bound it has shut down.
    pub async fn request(&self) -> Result<Request> {
        let mut listener = self.listener.lock().await;
        loop {
            self.wakeups.wait().await?;
            if let Some(request) = listener.poll() {
                return Ok(request);
            }
        }
    }
}
