//! The blocking calls on one endpoint.

use std::ops::Range;
use std::time::Duration;

use super::lend::{as_sink, as_source};
use super::wait::Deadline;
use super::{SharedIface, SharedStream};
use crate::tag::{Envelope, Filter, OwnedMessage};
use crate::{AnyIface, Atomic, Ep, Iface, Local, Plain, Refused, Result, Rkey, shared};

/// An endpoint of a [`SharedIface`]. Clones share it, and dropping the last closes it. Calls on slices make no copy of their own.
///
/// # Errors
/// Each call gives those of its namesake in [`Tx`](crate::Tx), but for `WouldBlock`. After the end it gives `Closed`, or the
/// reason for the failure.
#[derive(Debug)]
pub struct Endpoint<I: Iface = AnyIface>(pub(super) shared::endpoint::Endpoint<I>);

#[expect(clippy::missing_errors_doc, reason = "the errors stand once, above")]
impl<I: Iface> Endpoint<I> {
    /// The endpoint's id, for filters and for the calls of its iface.
    pub fn ep(&self) -> Ep {
        self.0.ep()
    }

    /// Its iface, which has all other calls for tagged messages.
    pub fn iface(&self) -> SharedIface<I> {
        SharedIface(self.0.tagged())
    }

    /// Waits for room, and sends an active message.
    pub fn send(&self, id: u8, payload: &[u8]) -> Result<()> {
        self.0.shared.block_on(self.0.send(id, payload))
    }

    /// Waits for the next active message, and returns `None` once the endpoint has closed. The peer is held up while 256 KiB of
    /// them are untaken.
    pub fn recv(&self) -> Result<Option<OwnedMessage>> {
        self.0.shared.block_on(self.0.recv())
    }

    /// Sends a tagged message, as [`SharedIface::send_values`] does.
    pub fn send_tagged<T: Plain>(&self, tag: u64, values: &[T]) -> Result<()> {
        self.iface().send_values(self.ep(), tag, values)
    }

    /// Receives this peer's oldest message with `tag` into `sink`.
    pub fn recv_tagged<T: Plain>(&self, tag: u64, sink: &mut [T]) -> Result<Envelope> {
        self.iface().recv_values(Filter::tag(tag).from(self.ep()), sink)
    }

    /// The same, into a new vector.
    pub fn recv_tagged_vec<T: Plain>(&self, tag: u64) -> Result<Vec<T>> {
        self.0.shared.block_on(self.0.recv_tagged_vec(tag))
    }

    /// A handle on the endpoint's one byte stream. One thread may read it while another writes.
    pub fn stream(&self) -> SharedStream<I> {
        SharedStream(self.0.stream())
    }

    /// Opens the peer's region whose [`key`](crate::Region::key) this is.
    pub fn import(&self, key: &[u8]) -> Result<Rkey> {
        self.0.shared.block_on(self.0.import(key))
    }

    /// Undoes one [`import`](Self::import).
    pub fn release(&self, rkey: Rkey) -> Result<()> {
        self.0.release(rkey)
    }

    /// Writes `values` at the byte `offset`, and returns when they have reached the region.
    pub fn put<T: Plain>(&self, rkey: Rkey, offset: u64, values: &[T]) -> Result<()> {
        as_source(values, |span| self.finish(self.0.put(rkey, offset, span)))
    }

    /// Fills `sink` from the bytes at `offset`.
    pub fn get<T: Plain>(&self, rkey: Rkey, offset: u64, sink: &mut [T]) -> Result<()> {
        as_sink(sink, |span| self.finish(self.0.get(rkey, offset, span)))
    }

    /// As [`put`](Self::put), to each of these byte ranges in turn.
    pub fn put_list<T: Plain>(&self, rkey: Rkey, ranges: &[Range<u64>], values: &[T]) -> Result<()> {
        as_source(values, |span| self.finish(self.0.put_list(rkey, ranges, span)))
    }

    /// As [`get`](Self::get), from each of these byte ranges in turn.
    pub fn get_list<T: Plain>(&self, rkey: Rkey, ranges: &[Range<u64>], sink: &mut [T]) -> Result<()> {
        as_sink(sink, |span| self.finish(self.0.get_list(rkey, ranges, span)))
    }

    /// Applies `op` to the word at `offset`, and returns its old value.
    pub fn atomic_fetch(&self, rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<u64> {
        self.0.shared.block_on(self.0.atomic_fetch(rkey, offset, op))
    }

    /// Waits until all that was sent is at the target.
    pub fn flush(&self) -> Result<()> {
        self.0.shared.block_on(self.0.flush())
    }

    /// Closes the endpoint, and waits until the peer has all that was sent.
    pub fn close(&self) -> Result<()> {
        self.close_within(Duration::MAX)
    }

    /// The same, but it [aborts](Self::abort) the endpoint and gives `TimedOut` if `timeout` passes first.
    pub fn close_within(&self, timeout: Duration) -> Result<()> {
        let deadline = Deadline::after(timeout);
        self.0.shared.block_until(deadline, self.0.close_before(deadline.expiry()))
    }

    /// Gives up on the endpoint without waiting for its peer, which may miss the last messages and sees a failure. Calls that wait
    /// on it in other threads end.
    pub fn abort(&self) -> Result<()> {
        self.0.abort()
    }

    /// Waits until the endpoint has closed, or gives the reason for its failure.
    pub fn ended(&self) -> Result<()> {
        self.0.shared.block_on(self.0.ended())
    }

    fn finish(&self, transfer: impl Future<Output = Result<Local, Refused>>) -> Result<()> {
        Ok(self.0.shared.block_on(transfer).map(drop)?)
    }
}

impl<I: Iface> Clone for Endpoint<I> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
