//! What the engine asks of a transport.
//!
//! A transport has two halves, since a handler sends while the payload that it was given is still lent out.

use std::os::fd::AsFd;
use std::sync::Arc;

use ucs::racy::{Racy, RacyMut};

use super::{Block, Core, Handler, Host, Reach, Window};
use crate::{Completion, Ep, Error, Result};

/// What an importer needs to reach a region without the queue. Its meaning is the transport's own.
pub type Grant = [u64; 2];

/// The most bytes that the engine puts before a message's worth in one record.
pub const MAX_HEADER: usize = 64;

/// The sending half of a transport: an ordered, reliable stream of tagged records to each peer.
pub trait Link: Send + Sized + 'static {
    /// The transport's name.
    const NAME: &'static str;
    /// The longest active message.
    const MAX_MESSAGE: usize = 64 << 10;
    /// The longest record: a message's worth of bytes behind the engine's [header](MAX_HEADER).
    const MAX_RECORD: usize = Self::MAX_MESSAGE + MAX_HEADER;
    /// The longest body for [`send_bulk`](Self::send_bulk), or zero if it has no such records.
    const MAX_BULK: usize = 0;
    /// Whether a record that was sent, and [settled](Self::settle), reaches the peer even if this process dies.
    const DELIVERS_ON_SEND: bool;

    /// Its state for one established endpoint.
    type Conn: Send;
    /// Its way to a region that is not mapped, or [`Infallible`](std::convert::Infallible).
    type Window: Window<Self>;

    /// Lets `fill` write up to `max_len` bytes and say how many it wrote, and sends those as one record.
    /// If `fill` fails or panics, nothing is sent.
    ///
    /// `fill` must run only once there is room: it uses up its source, so no [`Error::WouldBlock`] may follow it.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] without room. [`Error::Protocol`] and [`Error::PeerDied`] end the endpoint.
    fn send(
        &mut self,
        conn: &mut Self::Conn,
        tag: u16,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()>;

    /// Sends a part of a long put or get straight from `body`. The peer's driver [lands](Core::land) it.
    ///
    /// # Errors
    /// Those of [`send`](Self::send).
    fn send_bulk(&mut self, _conn: &mut Self::Conn, _tag: u16, _head: &[u64], body: Racy<'_>) -> Result<()> {
        Err(Error::TooLarge { size: body.len(), limit: Self::MAX_BULK })
    }

    /// Whether a send that gave [`Error::WouldBlock`] is worth trying again.
    fn has_room(&mut self, conn: &mut Self::Conn) -> bool;

    /// Has the iface's fd wake when [`has_room`](Self::has_room) comes true. It is asked once more afterwards.
    fn wake_on_room(&mut self, _conn: &mut Self::Conn) {}

    /// Lets it hold back what is sent until [`uncork`](Self::uncork).
    #[inline(always)]
    fn cork(&mut self) {}

    /// Sends all that was held back.
    #[inline(always)]
    fn uncork(&mut self) {}

    /// Unless all that it has written is at the peer, starts an operation that finishes when it is. Returns
    /// whether it did; the driver [reports the end](Host::finished) with no completion.
    fn settle(&mut self, _conn: &mut Self::Conn) -> bool {
        false
    }

    /// Whether dropping `conn` would lose nothing that was sent. Until then, progress on it wakes the fd.
    fn is_drained(&mut self, _conn: &mut Self::Conn) -> bool {
        true
    }

    /// Stops the [pending](super::Started::Pending) operations of an endpoint that has ended, and fails the
    /// next that is due a completion.
    fn abandon(&mut self, _conn: &mut Self::Conn, _error: Error) -> Option<Completion<'static>> {
        None
    }

    /// Tells the peer, even without room, that the iface is being dropped and nothing is missing.
    fn say_goodbye(&mut self, _conn: &mut Self::Conn) {}

    /// Lets the peer reach `block` without the queue, if it can. The engine holds it until the peer lets go.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] makes the peer ask again. After any other, it uses the queue.
    fn grant(&mut self, _conn: &mut Self::Conn, _block: &Arc<Block>) -> Result<Option<Grant>> {
        Ok(None)
    }

    /// Shuts the peer out of `block`, now that it has let go of every grant. [`Driver::detach`] ends those that are left.
    fn end_grant(&mut self, _conn: &mut Self::Conn, _block: &Arc<Block>) {}

    /// Opens the `len` bytes that the peer has granted.
    ///
    /// # Errors
    /// The import fails with any error, and the endpoint too with [`Error::Protocol`].
    fn attach(
        &mut self,
        _conn: &mut Self::Conn,
        _grant: Grant,
        _len: u64,
        _writable: bool,
    ) -> Result<Reach<Self::Window>> {
        Err(Error::Protocol("it granted what this transport cannot use"))
    }
}

/// The half of a transport that connects, receives and sleeps. No handler can reach it.
pub trait Driver: AsFd + Send + 'static {
    /// The other half.
    type Link: Link;

    /// See [`Iface::address`](crate::Iface::address).
    fn address(&self) -> &[u8];

    /// Finds or [admits](Core::admit) the endpoint for `address`, and [claims](Core::claim) it.
    ///
    /// # Errors
    /// Those of [`Iface::connect`](crate::Iface::connect).
    fn connect(&mut self, core: &mut Core<Self::Link>, address: &[u8]) -> Result<Ep>;

    /// Hands a bounded number of records to `host`, moves handshakes on, and returns how much it did.
    ///
    /// An endpoint is held from when it is [established](Core::establish), or a record is not
    /// [accepted](Core::accepts), until [`resume`](Self::resume): nothing of it is delivered or reported.
    fn poll(&mut self, host: &mut Host<'_, Self::Link, impl Handler<Self::Link>>) -> usize;

    /// Stops holding `ep`.
    fn resume(&mut self, ep: Ep);

    /// For an iface that is being dropped: pushes on what was sent to `ep`, with any [goodbye](Link::say_goodbye), and
    /// returns how much is not yet in the peer's ring, kernel or adapter. The unit is the transport's own.
    ///
    /// The engine goes on polling until that is zero, the endpoint ends or it gives up.
    fn undelivered(&mut self, _link: &mut Self::Link, _ep: Ep) -> usize {
        0
    }

    /// Where the peer of `ep` is, for people to read.
    fn peer_name(&self, _ep: Ep) -> Option<String> {
        None
    }

    /// Forgets `ep`, which has ended.
    fn detach(&mut self, link: &mut Self::Link, ep: Ep, conn: Option<<Self::Link as Link>::Conn>);

    /// See [`Iface::arm`](crate::Iface::arm).
    fn arm(&mut self, core: &mut Core<Self::Link>) -> bool;
}
