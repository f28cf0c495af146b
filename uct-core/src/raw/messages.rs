//! Tagged messages on raw pointers.

use std::ptr::NonNull;

use ucs::racy::Racy;

use crate::engine::bond::BONDED;
use crate::engine::endpoint::{Endpoint, Waiter};
use crate::request::{Entry, Index, Kind, Notify, Requests, Stage};
use crate::tag::{Filter, Header, Tagged};
use crate::transport::{Core, Engine};
use crate::{Ep, Error, Iface, Loopback, Result, Ticket};

/// When a send has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// Its memory is free, and it needs nothing more of this process.
    Sent,
    /// It is with the peer, and would survive this process.
    Delivered,
    /// The peer's `progress` has seen it, so it is in its receive if that was posted and it is short.
    Seen,
    /// A receive has taken it.
    Matched,
}

impl Until {
    /// Whether it comes true as soon as the link has taken the message.
    #[inline(always)]
    fn is_on_send(self, endpoint: &Endpoint) -> bool {
        // A bond can hold a record back.
        let has_left = endpoint.delivers_on_send && endpoint.lane != BONDED;
        has_left && (self == Self::Sent || (self == Self::Delivered && !endpoint.is_network))
    }
}

impl<I: Iface> Tagged<I> {
    /// Starts to send `ranges` as one message. It gives no ticket if it has finished at once.
    ///
    /// # Errors
    /// Those of [`send`](Self::send).
    ///
    /// # Safety
    /// See [the module](crate::raw#safety).
    #[inline(always)]
    pub unsafe fn send_raw(
        &mut self,
        ep: Ep,
        header: Header,
        ranges: &[NonNull<[u8]>],
        until: Until,
    ) -> Result<Option<Ticket>> {
        let core = &mut self.engine().core;
        if let [bytes] = *ranges
            && core.endpoints.get(ep).is_some_and(|endpoint| until.is_on_send(endpoint))
            // SAFETY: the caller vouches for the bytes.
            && core.try_eager::<I::Lane>(ep, header, unsafe { Racy::from_raw(bytes) })
        {
            return Ok(None);
        }
        // SAFETY: the same.
        unsafe { core.queue_raw(ep, header, ranges, until) }.map(Some)
    }

    /// Starts to receive the oldest message that fits `filter` into `ranges`.
    ///
    /// # Errors
    /// Those of [`recv`](Self::recv).
    ///
    /// # Safety
    /// See [the module](crate::raw#safety).
    #[inline(always)]
    pub unsafe fn recv_raw(&mut self, filter: Filter, ranges: &[NonNull<[u8]>]) -> Result<Ticket> {
        let core = &mut self.engine().core;
        let found = core.prepare_receive(&filter)?;
        core.has_raw_receives = true;
        Ok(core.post_receive(Kind::Receive, filter, found, |entry| {
            entry.notify = Notify::Queue;
            // SAFETY: the caller vouches for them.
            unsafe { entry.iov.borrow_all(ranges, true) };
        }))
    }

    /// Starts to receive the messages that fit `filter` into `sink`, end to end. It ends when less than `min_room` bytes are left,
    /// or the next message does not fit.
    ///
    /// # Errors
    /// Those of [`recv`](Self::recv).
    ///
    /// # Safety
    /// See [the module](crate::raw#safety). Each message may be read once it has been reported.
    #[doc(alias = "FI_MULTI_RECV")]
    pub unsafe fn recv_many_raw(
        &mut self,
        filter: Filter,
        sink: NonNull<[u8]>,
        min_room: usize,
    ) -> Result<Ticket> {
        let core = &mut self.engine().core;
        let found = core.prepare_receive(&filter)?;
        let (ticket, entry) = core.requests.open_entry(Kind::Multi);
        // SAFETY: the caller vouches for it.
        unsafe { entry.iov.borrow(sink, true) };
        core.start_multi(ticket.index, filter, min_room, found);
        Ok(ticket)
    }
}

impl Core {
    #[inline(never)]
    unsafe fn queue_raw(
        &mut self,
        ep: Ep,
        header: Header,
        ranges: &[NonNull<[u8]>],
        until: Until,
    ) -> Result<Ticket> {
        self.check_queue(ep).and_then(|()| self.requests.check_room_for_one())?;
        let (ticket, entry) =
            self.requests.open_entry(if until == Until::Matched { Kind::SyncSend } else { Kind::Send });
        entry.notify = Notify::Departure(until);
        // SAFETY: the caller vouches for them.
        unsafe { entry.iov.borrow_all(ranges, false) };
        self.queue_send(ticket.index, ep, header);
        Ok(ticket)
    }

    /// Reports a send whose memory is free, or has it wait for a flush if its last record is not yet far enough.
    pub(crate) fn see_off(&mut self, index: Index, until: Until) {
        let entry = &mut self.requests[index];
        let ep = entry.envelope.from;
        if entry.kind == Kind::Flush {
            // A peer may take its last message and leave before it has answered.
            entry.failure.take_if(|error| *error == Error::Closed);
        } else if let Some(endpoint) = self.endpoints.get_mut(ep).filter(|it| it.check_open().is_ok())
            && entry.failure.is_none()
            && !until.is_on_send(endpoint)
            && (matches!(until, Until::Delivered | Until::Seen)
                || self.lanes.link(endpoint.lane).holds_back(ep))
        {
            (entry.kind, entry.stage) = (Kind::Flush, Stage::Pending);
            return self.update(ep, |endpoint| endpoint.sync(Waiter::Flush(Requests::token(index))));
        }
        self.requests.push_finished(index);
    }
}

impl Engine {
    /// For an iface that is being dropped: returns when no peer can write the memory of a raw receive.
    pub(crate) fn recall_raw_sinks(&mut self) {
        let is_raw = |entry: &Entry| {
            matches!(entry.kind, Kind::Receive | Kind::Multi)
                && matches!(entry.notify, Notify::Queue | Notify::Whole | Notify::Part { .. })
        };
        let receives = self.core.requests.select(is_raw);
        // Those that wait go first, or they could take an offer meanwhile.
        for ticket in &receives {
            if self.core.withdraw(ticket.index) {
                self.core.requests[ticket.index].stage = Stage::Done;
            }
        }
        for ticket in receives {
            self.wait_until::<Loopback>(None, None, |core| {
                core.requests.is_done(ticket)
                    || (core.withdraw(ticket.index) || !core.may_be_lent(ticket.index))
            });
        }
    }
}
