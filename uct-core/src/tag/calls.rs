//! The calls that send and receive. Each is a front on the table of requests.

use std::time::Duration;

use super::{Claim, Envelope, Event, Filter, Header, Receipt, Tagged};
use crate::engine::wait::deadline_after;
use crate::memory::Iov;
use crate::request::{Index, Kind, Notify, Stage};
use crate::transport::{Core, InlineLane};
use crate::{
    Buffer, Ep, Error, Iface, Local, Outcome, Posted, Refused, Request, Result, Returned, Ticket, Token,
};

/// Calls on plain slices, which return when they are done. Events of other operations are left for `poll`.
impl<I: Iface> Tagged<I> {
    /// Sends `bytes`, and returns when they may be changed, which for a long message is only after a receive has taken it.
    ///
    /// # Errors
    /// [`Error::Closed`] or the reason for its failure if the endpoint ends first, and then [`Error::StaleEp`].
    #[inline(always)]
    #[doc(alias = "MPI_Send")]
    pub fn send_blocking(&mut self, ep: Ep, tag: u64, bytes: &[u8]) -> Result<()> {
        let engine = self.engine();
        if engine.core.try_eager::<I::Lane>(ep, Header::new(tag), bytes.into()) {
            engine.push_out(ep, None);
            return Ok(());
        }
        engine.send_and_wait::<I::Lane>(Kind::Send, ep, tag, bytes, None)
    }

    /// Sends `bytes` if that takes no wait, and returns whether it did. It does not if they are too long to go eagerly, or the
    /// endpoint is not up, has no room, or has earlier sends that wait.
    #[inline(always)]
    #[must_use = "the message may not have been sent"]
    #[doc(alias = "fi_tinject")]
    pub fn try_send(&mut self, ep: Ep, header: Header, bytes: &[u8]) -> bool {
        self.engine().core.try_eager::<I::Lane>(ep, header, bytes.into())
    }

    /// Sends `bytes`, and returns when a receive has taken them.
    ///
    /// # Errors
    /// Those of [`send_blocking`](Self::send_blocking).
    #[doc(alias = "MPI_Ssend")]
    pub fn send_sync_blocking(&mut self, ep: Ep, tag: u64, bytes: &[u8]) -> Result<()> {
        self.engine().send_and_wait::<I::Lane>(Kind::SyncSend, ep, tag, bytes, None)
    }

    /// As [`send_blocking`](Self::send_blocking), for at most `timeout`, also if the peer is stopped.
    ///
    /// # Errors
    /// The same, and [`Error::TimedOut`], after which the message does not arrive.
    pub fn send_timeout(&mut self, ep: Ep, tag: u64, bytes: &[u8], timeout: Duration) -> Result<()> {
        let engine = self.engine();
        if engine.core.try_eager::<I::Lane>(ep, Header::new(tag), bytes.into()) {
            engine.push_out(ep, deadline_after(Some(timeout)));
            return Ok(());
        }
        engine.send_and_wait::<I::Lane>(Kind::Send, ep, tag, bytes, deadline_after(Some(timeout)))
    }

    /// Receives the oldest message that fits `filter` into `sink`.
    ///
    /// # Errors
    /// [`Error::TooLarge`] if it is longer than the sink, which [leaves](Filter::truncating) it for the next receive.
    /// The reason for an endpoint's end, if the filter names it or the bytes were still with its peer; then
    /// [`Error::StaleEp`].
    #[inline(always)]
    #[doc(alias = "MPI_Recv")]
    pub fn recv_blocking(&mut self, filter: Filter, sink: &mut [u8]) -> Result<Envelope> {
        self.engine().receive_and_wait::<I::Lane>(filter, sink, None)
    }

    /// As [`recv_blocking`](Self::recv_blocking), for at most `timeout`, also if the peer is stopped.
    ///
    /// # Errors
    /// The same, and [`Error::TimedOut`]. A message that had begun to arrive then goes on doing so, for a later receive.
    pub fn recv_timeout(&mut self, filter: Filter, sink: &mut [u8], timeout: Duration) -> Result<Envelope> {
        self.engine().receive_and_wait::<I::Lane>(filter, sink, deadline_after(Some(timeout)))
    }

    /// Receives the oldest message that fits `filter` into a new vector.
    ///
    /// # Errors
    /// Those of [`recv_blocking`](Self::recv_blocking), with [`Error::Limit`] in place of `TooLarge`.
    pub fn recv_vec(&mut self, filter: Filter) -> Result<(Envelope, Vec<u8>)> {
        let done = self.post_recv_alloc(filter)?.wait(self);
        Ok((done.result?, done.memory.into_buffer().map(Buffer::into_vec).unwrap_or_default()))
    }
}

/// Calls that take their memory by value, and give a handle that hands it back.
impl<I: Iface> Tagged<I> {
    /// Starts to send all of `source`.
    ///
    /// # Errors
    /// Those of [`send`](Self::send).
    #[inline(always)]
    pub fn post_send(
        &mut self,
        ep: Ep,
        tag: u64,
        source: impl Into<Local>,
    ) -> Result<Request<Local>, Refused> {
        self.post_send_with(ep, Header::new(tag), source)
    }

    /// The same, with a context or data beside the tag.
    ///
    /// # Errors
    /// The same.
    #[inline(always)]
    pub fn post_send_with(
        &mut self,
        ep: Ep,
        header: Header,
        source: impl Into<Local>,
    ) -> Result<Request<Local>, Refused> {
        let core = &mut self.engine().core;
        Ok(match core.send_local::<I::Lane>(ep, header, source.into())? {
            Ok(source) => Request::sent(source, (), ep),
            Err(index) => Request::owning(core.requests.ticket(index)),
        })
    }

    /// As [`post_send`](Self::post_send), but it finishes only after a receive has taken the message.
    ///
    /// # Errors
    /// The same.
    pub fn post_send_sync(
        &mut self,
        ep: Ep,
        tag: u64,
        source: impl Into<Local>,
    ) -> Result<Request<Local>, Refused> {
        let core = &mut self.engine().core;
        let index = core.queue_local(Kind::SyncSend, ep, Header::new(tag), source.into())?;
        Ok(Request::owning(core.requests.ticket(index)))
    }

    /// Starts to receive the oldest message that fits `filter` into `sink`.
    ///
    /// # Errors
    /// Those of [`recv`](Self::recv).
    #[inline(always)]
    pub fn post_recv(
        &mut self,
        filter: Filter,
        sink: impl Into<Local>,
    ) -> Result<Request<Local, Envelope>, Refused> {
        let (core, sink) = (&mut self.engine().core, sink.into());
        // Spans are their user's again as soon as the request is abandoned.
        let may_lend = matches!(sink, Local::Buffer(_));
        core.receive_local(filter, sink, may_lend).map(|index| Request::owning(core.requests.ticket(index)))
    }

    /// The same, into a [`Buffer`] that is allocated once the message's length is known.
    ///
    /// # Errors
    /// The same. A message above `UCT_TAG_MAX_ALLOC` fails the request with [`Error::Limit`], and stays.
    pub fn post_recv_alloc(&mut self, filter: Filter) -> Result<Request<Local, Envelope>> {
        self.engine().core.await_message(Kind::Allocate, filter)
    }

    /// Starts to wait for a message that [`probe`](Self::probe) would find.
    ///
    /// # Errors
    /// Those of [`recv`](Self::recv).
    #[doc(alias = "MPI_Probe")]
    pub fn post_probe(&mut self, filter: Filter) -> Result<Request<(), Envelope>> {
        self.engine().core.await_message(Kind::Probe, filter)
    }

    /// Starts to wait for a message, and [claims](Self::claim) it.
    ///
    /// # Errors
    /// Those of [`recv`](Self::recv).
    #[doc(alias = "MPI_Mprobe")]
    pub fn post_claim(&mut self, filter: Filter) -> Result<Request<(), Claim>> {
        self.engine().core.await_message(Kind::Claim, filter)
    }
}

/// Calls that take their memory by value, and hand it back at once or in an [`Event`].
impl<I: Iface> Tagged<I> {
    /// Sends all of `source`, after the earlier sends of this endpoint. It has finished when the memory is free again,
    /// which for a long message is only after a receive has taken it.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] while `UCT_TAG_MAX_QUEUED` sends wait for their turn; [`Event::Writable`] follows.
    /// [`Error::Closed`] or the reason for its failure while the endpoint is ending; then [`Error::StaleEp`].
    /// [`Error::Limit`].
    #[inline(always)]
    #[doc(alias = "ucp_tag_send_nbx")]
    pub fn send(
        &mut self,
        ep: Ep,
        tag: u64,
        source: impl Into<Local>,
        token: Token,
    ) -> Result<Posted, Refused> {
        let core = &mut self.engine().core;
        let sent = core.send_local::<I::Lane>(ep, Header::new(tag), source.into())?;
        Ok(sent.map_or_else(|index| core.report_send(index, token), Posted::Done))
    }

    /// As [`send`](Self::send), but it finishes only after a receive has taken the message.
    ///
    /// # Errors
    /// The same.
    #[doc(alias = "ucp_tag_send_sync_nbx")]
    pub fn send_sync(
        &mut self,
        ep: Ep,
        tag: u64,
        source: impl Into<Local>,
        token: Token,
    ) -> Result<Posted, Refused> {
        let core = &mut self.engine().core;
        let index = core.queue_local(Kind::SyncSend, ep, Header::new(tag), source.into())?;
        Ok(core.report_send(index, token))
    }

    /// Receives the oldest message that fits `filter` into `sink`.
    ///
    /// # Errors
    /// [`Error::StaleEp`] if the filter names an endpoint that has ended and left no such message,
    /// [`Error::Cancelled`] if it is for a claim whose message is gone, [`Error::Limit`], or those of a sink that
    /// cannot be written.
    #[inline(always)]
    #[doc(alias = "ucp_tag_recv_nbx")]
    pub fn recv(&mut self, filter: Filter, sink: impl Into<Local>, token: Token) -> Result<Receipt, Refused> {
        let core = &mut self.engine().core;
        let index = core.receive_local(filter, sink.into(), true)?;
        core.requests[index].notify = Notify::Event(token);
        Ok(match core.requests[index].stage {
            Stage::Fresh => Receipt::Posted(core.requests.ticket(index)),
            Stage::Done => match core.requests.take_event(index) {
                Event::Received(received) => {
                    if received.result.is_err() {
                        received.local.note_failure_taken();
                    }
                    Receipt::Done(received)
                }
                _ => unreachable!("it is a receive"),
            },
            _ => Receipt::Matched,
        })
    }

    /// Takes back a receive of [`recv`](Self::recv), with its memory, unless it has found its message.
    pub fn cancel(&mut self, ticket: Ticket) -> Option<Local> {
        let core = &mut self.engine().core;
        core.requests.get(ticket).filter(|entry| matches!(entry.notify, Notify::Event(_)))?;
        core.withdraw(ticket.index).then(|| core.requests.close(ticket.index))?
    }
}

/// Calls on the messages that wait. None progresses.
impl<I: Iface> Tagged<I> {
    /// The message that a receive with `filter` would get now.
    #[doc(alias = "ucp_tag_probe_nb", alias = "MPI_Iprobe")]
    pub fn probe(&mut self, filter: Filter) -> Option<Envelope> {
        self.engine().core.probe(filter)
    }

    /// The same, and keeps that message for a receive with [`Filter::claimed`].
    #[doc(alias = "MPI_Improbe")]
    pub fn claim(&mut self, filter: Filter) -> Option<Claim> {
        self.engine().core.claim(filter)
    }

    /// Frees the messages and the unread bytes of the stream that an endpoint left behind when it ended. It does nothing while `ep` is up.
    pub fn discard(&mut self, ep: Ep) {
        self.engine().core.discard(ep);
    }
}

fn refuse(mut iov: Iov, error: Error) -> Refused {
    Refused { error, local: iov.release().expect("it was made of a `Local`") }
}

impl Core {
    /// Returns the memory if the message has left at once, and else the request.
    #[inline(always)]
    fn send_local<L: InlineLane>(
        &mut self,
        ep: Ep,
        header: Header,
        source: Local,
    ) -> Result<Result<Local, Index>, Refused> {
        if let Local::Buffer(buffer) = &source
            && self.try_eager::<L>(ep, header, buffer[..].into())
        {
            return Ok(Ok(source));
        }
        self.queue_local(Kind::Send, ep, header, source).map(Err)
    }

    #[inline(never)]
    fn queue_local(&mut self, kind: Kind, ep: Ep, header: Header, source: Local) -> Result<Index, Refused> {
        self.open_send(kind, ep, source).inspect(|&index| self.queue_send(index, ep, header))
    }

    pub(super) fn open_send(&mut self, kind: Kind, ep: Ep, source: Local) -> Result<Index, Refused> {
        let source = Iov::new(source, false)?;
        match self.check_queue(ep).and_then(|()| self.open_request(kind)) {
            Ok(index) => {
                self.requests[index].iov = source;
                Ok(index)
            }
            Err(error) => Err(refuse(source, error)),
        }
    }

    /// Has a send end in an event, unless it is done.
    fn report_send(&mut self, index: Index, token: Token) -> Posted {
        let entry = &mut self.requests[index];
        entry.notify = Notify::Event(token);
        match (entry.stage, entry.failure) {
            (Stage::Done, None) => return self.requests.close(index).map_or(Posted::Pending, Posted::Done),
            (Stage::Done, Some(_)) => self.deferred.push_request(index),
            _ => {}
        }
        Posted::Pending
    }

    #[inline(always)]
    fn receive_local(&mut self, filter: Filter, sink: Local, may_lend: bool) -> Result<Index, Refused> {
        let sink = Iov::new(sink, true)?;
        let found = match self.prepare_receive(&filter) {
            Ok(found) => found,
            Err(error) => return Err(refuse(sink, error)),
        };
        Ok(self
            .post_receive(Kind::Receive, filter, found, |entry| {
                (entry.iov, entry.may_lend) = (sink, may_lend)
            })
            .index)
    }

    fn await_message<M: Returned<Held = ()>, T: Outcome>(
        &mut self,
        kind: Kind,
        filter: Filter,
    ) -> Result<Request<M, T>> {
        let found = self.prepare_receive(&filter)?;
        Ok(Request::owning(self.post_receive(kind, filter, found, |_| {})))
    }
}
