//! What the engine asks of a lane.
//!
//! A lane has two halves, since a handler sends while the payload that it was given is still lent out.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use ucs::racy::{Racy, RacyMut};

use super::{Block, Core, Host, Reach, Signal};
use crate::{Completion, Ep, Error, Result};

/// What an importer needs to reach a region without the queue. Its meaning is the lane's own.
pub type Grant = [u64; 2];

/// Writes a record into the room that it is given, and says how many bytes that took. It is called at most once.
pub type Fill<'a> = &'a mut dyn FnMut(RacyMut<'_>) -> Result<usize>;

/// The most bytes that the engine puts before a message's worth in one record.
pub const MAX_HEADER: usize = 64;

/// What a record on a rail has besides. See [`Signal::Opened`].
#[doc(hidden)] // For sibling crates, and no part of the API.
pub const RAIL_HEADER: usize = 16;

/// The most parts in the body of a [bulk record](Link::send_bulk).
pub const MAX_BULK_PARTS: usize = 128;

/// The sending half of a lane: an ordered, reliable stream of records to each peer.
///
/// The engine names only endpoints that the lane has [established](Core::establish) and not yet
/// [detached](Driver::detach). [`Ep::index`] is a place to keep their state.
pub trait Link: Any + Send {
    /// Lets `fill` write up to `max_len` bytes, and sends those as one record. If `fill` fails or panics, nothing is
    /// sent. `max_len` is at most [`MAX_HEADER`] above the transport's longest message.
    ///
    /// `fill` must run only once there is room: it uses up its source, so no [`Error::WouldBlock`] may follow it.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] without room. [`Error::Protocol`] and [`Error::PeerDied`] end the endpoint.
    fn send(&mut self, ep: Ep, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()>;

    /// Whether a send that gave [`Error::WouldBlock`] is worth trying again.
    fn has_room(&mut self, ep: Ep) -> bool;

    /// Whether a record that was sent, and [settled](Self::settle), reaches the peer even if this process dies.
    fn delivers_on_send(&self) -> bool;

    /// Sends `body` as one record, or returns false, after which the engine asks [`send`](Self::send).
    fn try_send(&mut self, ep: Ep, kind: u16, body: Racy<'_>) -> bool {
        self.send(ep, kind, body.len(), &mut |room| Ok(room.copy_from(body))).is_ok()
    }

    /// The same, for a record of little-endian `words` and then `body`.
    fn try_send_behind(&mut self, ep: Ep, kind: u16, words: &[u64], body: Racy<'_>) -> bool {
        let len = size_of_val(words) + body.len();
        self.send(ep, kind, len, &mut |room| Ok(super::write_record(room, words, body))).is_ok()
    }

    /// The longest body for [`send_bulk`](Self::send_bulk), or zero if it has no such records.
    fn max_bulk(&self) -> usize {
        0
    }

    /// Sends a part of a long transfer straight from `body`, which has up to [`MAX_BULK_PARTS`] parts. The peer's driver [lands](Core::land) it.
    ///
    /// # Errors
    /// Those of [`send`](Self::send).
    fn send_bulk(&mut self, _ep: Ep, _kind: u16, _head: &[u64], body: &[Racy<'_>]) -> Result<()> {
        Err(Error::TooLarge { size: body.iter().map(|part| part.len()).sum(), limit: 0 })
    }

    /// Has the iface's fd wake when [`has_room`](Self::has_room) comes true. It is asked once more afterwards.
    fn wake_on_room(&mut self, _ep: Ep) {}

    /// Whether it acts on [`set_corked`](Self::set_corked).
    fn gathers(&self) -> bool {
        false
    }

    /// While it is corked it may hold back what is sent. Uncorking sends all of that.
    fn set_corked(&mut self, _is_corked: bool) {}

    /// Whether a link that [gathers](Self::gathers) has records for `ep` that leave only in a later `progress`.
    fn holds_back(&mut self, _ep: Ep) -> bool {
        false
    }

    /// Unless all that it has written is at the peer, starts an operation that finishes when it is. Returns
    /// whether it did; the driver [reports the end](Host::finished) with no completion.
    fn settle(&mut self, _ep: Ep) -> bool {
        false
    }

    /// Whether detaching `ep` would lose nothing that was sent. Until then, progress on it wakes the fd.
    fn is_drained(&mut self, _ep: Ep) -> bool {
        true
    }

    /// Stops the [pending](super::Started::Pending) operations of an endpoint that has ended, and fails the
    /// next that is due a completion.
    fn abandon(&mut self, _ep: Ep, _error: Error) -> Option<Completion<'static>> {
        None
    }

    /// Tells the peer, even without room, that the iface is being dropped and nothing is missing.
    fn say_goodbye(&mut self, _ep: Ep) {}

    /// Lets the peer reach `block` without the queue, if it can. The engine holds it until the peer lets go.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] makes the peer ask again. After any other, it uses the queue.
    fn grant(&mut self, _ep: Ep, _block: &Arc<Block>) -> Result<Option<Grant>> {
        Ok(None)
    }

    /// Shuts the peer out of `block`, now that it has let go of every grant. [`Driver::detach`] ends those that are left.
    fn end_grant(&mut self, _ep: Ep, _block: &Arc<Block>) {}

    /// Opens the `len` bytes that the peer has granted.
    ///
    /// # Errors
    /// The import fails with any error, and the endpoint too with [`Error::Protocol`].
    fn attach(&mut self, _ep: Ep, _grant: Grant, _len: u64, _writable: bool) -> Result<Reach> {
        Err(Error::Protocol("it granted what this transport cannot use"))
    }

    /// Two words in memory that both sides share, which start at zero. Each side's first is the other's second.
    /// With them, the two CPUs can each copy half of a long message.
    fn shared_words(&self, _ep: Ep) -> Option<[&AtomicU64; 2]> {
        None
    }
}

impl dyn Link {
    /// The link as its own type.
    ///
    /// # Panics
    /// If that is not `L`.
    #[inline]
    pub fn downcast<L: Link>(&mut self) -> &mut L {
        (self as &mut dyn Any).downcast_mut().expect("the link is of the type that its lane asks for")
    }
}

/// The half of a lane that sets endpoints up, receives and sleeps. No handler can reach it.
pub trait Driver: Any + Send {
    /// Acts on what has happened to a socket. It [establishes](Core::establish) each endpoint that is
    /// [opened](Signal::Opened), now or later, or else [ends](Core::end) it.
    fn signal(&mut self, core: &mut Core, signal: Signal);

    /// Hands a bounded number of records to `host`, and returns how much it did. It is called while the lane has endpoints.
    ///
    /// An endpoint is held from when it is [established](Core::establish), or a record is not
    /// [accepted](Core::accepts), until [`resume`](Self::resume): nothing of it is delivered or reported.
    fn poll(&mut self, host: &mut Host<'_>) -> usize;

    /// Stops holding `ep`.
    fn resume(&mut self, core: &mut Core, ep: Ep);

    /// Forgets `ep`, which it was given in [`Signal::Opened`].
    fn detach(&mut self, core: &mut Core, ep: Ep);

    /// Returns whether it has nothing to do until the fd wakes. See [`Iface::arm`](crate::Iface::arm).
    fn arm(&mut self, core: &mut Core) -> bool;

    /// Does what depends on time. It is called after each look at the sockets, at least once a millisecond while
    /// the iface progresses.
    fn tick(&mut self, _core: &mut Core, _now: Instant) {}

    /// For an iface that is being dropped: pushes on what was sent to `ep`, with any [goodbye](Link::say_goodbye), and
    /// returns how much is not yet in the peer's ring, kernel or adapter. The unit is the lane's own.
    ///
    /// The engine goes on polling until that is zero, the endpoint ends or it gives up.
    fn undelivered(&mut self, _core: &mut Core, _ep: Ep) -> usize {
        0
    }
}
