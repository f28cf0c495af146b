//! Calls for a caller who will not wait for ever, or no longer wants an answer.

use std::time::{Duration, Instant};

use zerocopy::IntoBytes;

use super::{Filter, Header, Tagged};
use crate::engine::wait::deadline_after;
use crate::request::{Kind, Notify};
use crate::{Ep, Error, Iface, IfaceExt, Local, Plain, Refused, Request, Result};

/// What has become of a send that had a time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the message may not have arrived"]
pub enum Delivery {
    /// It is with the peer, whose receive can have it.
    Delivered,
    /// It was taken back and never arrives, so sending it again makes no duplicate.
    Withdrawn,
    /// It has left, and the peer has not confirmed it in time. It arrives unless the endpoint fails.
    Unknown,
}

impl<I: Iface> Tagged<I> {
    /// Sends `values`, and says within `timeout` what has become of them, also if the peer is stopped.
    ///
    /// # Errors
    /// Those of [`send_blocking`](Self::send_blocking).
    pub fn send_within<T: Plain>(
        &mut self,
        ep: Ep,
        tag: u64,
        values: &[T],
        timeout: Duration,
    ) -> Result<Delivery> {
        let start = Instant::now();
        match self.send_timeout(ep, tag, values.as_bytes(), timeout) {
            Err(Error::TimedOut) if matches!(self.is_connected(ep), Ok(_) | Err(Error::Closed)) => {
                return Ok(Delivery::Withdrawn);
            }
            sent => sent?,
        }
        let Ok(flush) = self.post_flush(ep) else { return Ok(Delivery::Unknown) };
        let flushed =
            flush.wait_timeout(self, timeout.saturating_sub(start.elapsed())).map_err(|it| it.abandon(self));
        Ok(if flushed.is_ok_and(|done| done.result.is_ok()) {
            Delivery::Delivered
        } else {
            Delivery::Unknown
        })
    }

    /// As [`post_send`](Self::post_send), but the peer is never let at `source`. So [`Request::cancel`] needs no word from it.
    ///
    /// # Errors
    /// The same.
    pub fn post_send_revocable(
        &mut self,
        ep: Ep,
        tag: u64,
        source: impl Into<Local>,
    ) -> Result<Request<Local>, Refused> {
        let core = &mut self.engine().core;
        let index = core.open_send(Kind::Send, ep, source.into())?;
        core.requests[index].may_lend = false;
        core.queue_send(index, ep, Header::new(tag));
        Ok(Request::owning(core.requests.ticket(index)))
    }

    /// Drops the next message that fits `filter` unread, whether it has come or comes later, as the reply to a request that was
    /// given up does. The bytes of a long one stay with its sender. Until then it counts as a posted receive.
    ///
    /// # Errors
    /// Those of [`recv`](Self::recv).
    pub fn ignore(&mut self, filter: Filter) -> Result<()> {
        let core = &mut self.engine().core;
        let found = core.prepare_receive(&filter)?;
        core.post_receive(Kind::Receive, filter.truncating(), found, |entry| {
            (entry.iov, entry.notify) = (Default::default(), Notify::Ignored);
        });
        Ok(())
    }

    /// Closes `ep`, and waits until the peer has all that was sent. If `timeout` passes first, it [aborts](Self::abort) the endpoint.
    ///
    /// # Errors
    /// [`Error::TimedOut`], those of [`close`](Self::close), or the reason why the endpoint has failed meanwhile.
    pub fn close_within(&mut self, ep: Ep, timeout: Duration) -> Result<()> {
        self.close(ep)?;
        let engine = self.engine();
        if engine.wait_until::<I::Lane>(deadline_after(Some(timeout)), None, |core| {
            core.endpoints.get(ep).is_none()
        }) {
            return engine.core.deferred.outcome_of(ep);
        }
        self.abort(ep)?;
        self.progress();
        Err(Error::TimedOut)
    }
}
