//! The awaitable calls on a peer's memory.

use std::ops::Range;

use super::endpoint::Endpoint;
use super::request::offer;
use crate::tag::Tagged;
use crate::{Atomic, Error, Iface, IfaceExt, Local, Refused, Request, Result, Rkey, Tx};

#[allow(clippy::missing_errors_doc, reason = "the errors stand once, on the type")]
impl<I: Iface> Endpoint<I> {
    /// Opens the peer's region whose [`key`](crate::Region::key) this is.
    pub async fn import(&self, key: &[u8]) -> Result<Rkey> {
        self.retry(|iface| iface.import(self.ep(), key)).await
    }

    /// Undoes one [`import`](Self::import).
    pub fn release(&self, rkey: Rkey) -> Result<()> {
        self.shared.with(|iface, _| iface.release(self.own(rkey)?))
    }

    /// Writes `source` at `offset`, and hands it back when the bytes have reached the region. If it is dropped
    /// before it returns, the put has either not begun or goes on to its end; then `source` is dropped, and
    /// its result with it.
    pub async fn put(&self, rkey: Rkey, offset: u64, source: impl Into<Local>) -> Result<Local, Refused> {
        self.transfer(rkey, source.into(), |iface, source| iface.post_put(rkey, offset, source)).await
    }

    /// Fills `sink` from the bytes at `offset`, and hands it back. Dropping it is as for [`put`](Self::put).
    pub async fn get(&self, rkey: Rkey, offset: u64, sink: impl Into<Local>) -> Result<Local, Refused> {
        self.transfer(rkey, sink.into(), |iface, sink| iface.post_get(rkey, offset, sink)).await
    }

    /// As [`put`](Self::put), to each of these byte ranges in turn.
    pub async fn put_list(
        &self,
        rkey: Rkey,
        ranges: &[Range<u64>],
        source: impl Into<Local>,
    ) -> Result<Local, Refused> {
        self.transfer(rkey, source.into(), |iface, source| iface.post_put_list(rkey, ranges, source)).await
    }

    /// As [`get`](Self::get), from each of these byte ranges in turn.
    pub async fn get_list(
        &self,
        rkey: Rkey,
        ranges: &[Range<u64>],
        sink: impl Into<Local>,
    ) -> Result<Local, Refused> {
        self.transfer(rkey, sink.into(), |iface, sink| iface.post_get_list(rkey, ranges, sink)).await
    }

    /// Applies `op` to the word at `offset`, and returns its old value. If it is dropped before it returns,
    /// `op` is applied once or not at all.
    pub async fn atomic_fetch(&self, rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<u64> {
        let (rkey, op) = (self.own(rkey)?, op.into());
        let request = self.retry(|iface| iface.post_atomic_fetch(rkey, offset, op)).await?;
        self.shared.finish(request).await?.result
    }

    fn own(&self, rkey: Rkey) -> Result<Rkey> {
        if rkey.ep() == self.ep() { Ok(rkey) } else { Err(Error::StaleRkey) }
    }

    async fn transfer(
        &self,
        rkey: Rkey,
        local: Local,
        post: impl Fn(&mut Tagged<I>, Local) -> Result<Request<Local>, Refused>,
    ) -> Result<Local, Refused> {
        let mut local = Some(local);
        let posted =
            self.retry(|iface| self.own(rkey).and_then(|_| offer(&mut local, |it| post(iface, it)))).await;
        self.shared.transfer(posted, local).await.map(|((), local)| local)
    }
}
