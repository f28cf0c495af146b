//! The calls that take a time limit. They need a runtime with its timers enabled, and panic on any other.

use std::time::Duration;

use tokio::time::sleep;

use super::{AsyncTagged, Endpoint};
use crate::tag::Delivery;
use crate::{Ep, Iface, Local, Result};

impl<I: Iface> AsyncTagged<I> {
    /// Sends `source`, and says within `timeout` what has become of it, also if the peer is stopped. To send the same bytes again
    /// without a copy, pass a clone of a `bytes::Bytes` or of a span.
    ///
    /// # Errors
    /// Those of [`send`](Self::send).
    ///
    /// # Panics
    /// On a runtime without timers.
    pub async fn send_within(
        &self,
        ep: Ep,
        tag: u64,
        source: impl Into<Local>,
        timeout: Duration,
    ) -> Result<Delivery> {
        self.send_before((ep, tag, source.into()), sleep(timeout)).await
    }

    /// As [`Endpoint::close_within`].
    ///
    /// # Errors
    /// The same.
    pub async fn close_within(&self, ep: Ep, timeout: Duration) -> Result<()> {
        self.hold(ep)?.close_within(timeout).await
    }
}

impl<I: Iface> Endpoint<I> {
    /// As [`close`](Self::close), but it [aborts](Self::abort) the endpoint if `timeout` passes first.
    ///
    /// # Errors
    /// The same, and then [`Error::TimedOut`](crate::Error::TimedOut).
    ///
    /// # Panics
    /// On a runtime without timers.
    pub async fn close_within(&self, timeout: Duration) -> Result<()> {
        self.close_before(sleep(timeout)).await
    }
}
