//! The calls that do not block.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use uct::{Ep, Error, Iface, InFlight, Local, Packer, Posted, Refused, Result, Settings, Token};

use crate::matching::Body;
use crate::peer::Credit;
use crate::receive::deliver;
use crate::state::State;
use crate::{Envelope, Event, Filter, Received, Ticket, wire};

/// Tagged messaging on one iface, all of whose peers use it too.
///
/// Sends and receives take their memory by value, and hand it back at once or in an [`Event`].
///
/// ```
/// use uct::{Buffer, Iface};
/// use uct_tag::{Event, Filter};
///
/// let mut tagged = uct_tag::open("self")?;
/// let ep = tagged.connect(&tagged.iface().address().to_vec())?;
/// let _ = tagged.recv(Filter::tag(7).from(ep), Buffer::from(vec![0; 5]), 1)?;
/// loop {
///     match tagged.poll() {
///         Some(Event::Connected(ep)) => _ = tagged.send(ep, 7, Buffer::from(b"hello".to_vec()), 2)?,
///         Some(Event::Received(done)) => break assert_eq!(done.local.into_buffer().unwrap()[..], *b"hello"),
///         _ => {}
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ucp_worker_h")]
pub struct Tagged<I> {
    // Declared first: its end is what makes peers let go of lent memory.
    iface: I,
    pub(crate) state: State,
}

/// What became of a receive at once.
#[derive(Debug)]
#[must_use = "a receive that is done hands its memory back here, and raises no event"]
pub enum Receipt {
    /// A message was waiting, and no event follows.
    Done(Received),
    /// It has found its message, whose bytes are on their way. [`Event::Received`] follows.
    Matched,
    /// It waits for a message. [`Event::Received`] follows, unless it is cancelled.
    Posted(Ticket),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Standard,
    Synchronous,
}

impl<I: Iface> Tagged<I> {
    /// Takes over `iface`, which has not progressed yet.
    pub fn new(iface: I, settings: &Settings) -> Self {
        Self { state: State::new(settings, iface.domain().clone()), iface }
    }

    /// The iface, for its address, attributes and domain.
    pub fn iface(&self) -> &I {
        &self.iface
    }

    /// Starts to connect. Sends give [`Error::WouldBlock`] until [`Event::Connected`].
    ///
    /// # Errors
    /// Those of [`Iface::connect`].
    pub fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        self.iface.connect(address).inspect(|&ep| _ = self.state.peers.admit(ep, &self.state.limits))
    }

    /// Closes `ep`. Sends that have finished arrive; operations that are still pending on it fail.
    ///
    /// # Errors
    /// Those of [`Tx::close`](uct::Tx::close).
    pub fn close(&mut self, ep: Ep) -> Result<()> {
        self.iface.close(ep)
    }

    /// Gives up on `ep` without waiting for its peer, which may miss the last messages and sees a failure.
    ///
    /// # Errors
    /// Those of [`Tx::abort`](uct::Tx::abort).
    pub fn abort(&mut self, ep: Ep) -> Result<()> {
        self.iface.abort(ep)
    }

    /// Sends all of `source`. It has finished when the memory is free again, which for a long message is only
    /// after a receive has taken it. A send that finds no credit progresses once.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] while the endpoint is connecting or full, or the peer has `UCT_TAG_MAX_HEADERS` of
    /// our messages waiting; [`Event::Writable`] follows. [`Error::StaleEp`] once it has ended.
    #[inline(always)]
    #[doc(alias = "ucp_tag_send_nbx", alias = "MPI_Isend")]
    pub fn send(
        &mut self,
        ep: Ep,
        tag: u64,
        source: impl Into<Local>,
        token: Token,
    ) -> Result<Posted, Refused> {
        let source = match source.into() {
            Local::Buffer(bytes) => match self.send_eager(
                ep,
                tag,
                bytes.len(),
                #[inline(always)]
                |packer| packer.push(&bytes),
            ) {
                Some(Ok(())) => return Ok(Posted::Done(bytes.into())),
                _ => bytes.into(),
            },
            spans => spans,
        };
        self.post_send(ep, tag, source, token, Mode::Standard)
            .inspect_err(|it| self.note_refusal(ep, it.error))
    }

    /// As [`send`](Self::send), but it finishes only after a receive has taken the message.
    ///
    /// # Errors
    /// The same.
    #[doc(alias = "ucp_tag_send_sync_nbx", alias = "MPI_Issend")]
    pub fn send_sync(
        &mut self,
        ep: Ep,
        tag: u64,
        source: impl Into<Local>,
        token: Token,
    ) -> Result<Posted, Refused> {
        self.post_send(ep, tag, source.into(), token, Mode::Synchronous)
            .inspect_err(|it| self.note_refusal(ep, it.error))
    }

    /// Blocking calls leave this out, so that they add no events which nobody takes.
    #[cold]
    fn note_refusal(&mut self, ep: Ep, error: Error) {
        if let Some(peer) = self.state.peers.get(ep) {
            peer.is_blocked |= error == Error::WouldBlock;
        }
    }

    /// Gives `None` if the message may not go at once.
    #[inline(always)]
    pub(crate) fn send_eager(
        &mut self,
        ep: Ep,
        tag: u64,
        len: usize,
        pack: impl FnOnce(&mut Packer<'_>),
    ) -> Option<Result<()>> {
        let peer =
            self.state.peers.get(ep).filter(|peer| len <= peer.plan.eager_max && peer.control.is_empty())?;
        let left = peer.ours.bytes.checked_sub(Credit::for_eager(len).bytes)?;
        let sent = self.iface.am_bcopy(
            ep,
            wire::EAGER,
            8 + len,
            #[inline(always)]
            |packer| {
                packer.push(&tag.to_le_bytes());
                pack(packer);
            },
        );
        Some(sent.map(|()| peer.ours.bytes = left))
    }

    #[inline(never)]
    pub(crate) fn post_send(
        &mut self,
        ep: Ep,
        tag: u64,
        source: Local,
        token: Token,
        mode: Mode,
    ) -> Result<Posted, Refused> {
        let mut source = InFlight::new(source, false, usize::MAX)?;
        let len = source.left();
        if self.state.peers.get(ep).is_some_and(|peer| peer.is_greeted && peer.lacks_credit_for(len)) {
            // More may have come. A sender need not have progressed since its first message.
            self.progress();
        }
        let control = self.state.send_control(&mut self.iface, ep);
        let pack = |packer: &mut Packer<'_>| source.read(len, |piece| packer.push_from(piece));
        let eager = if mode == Mode::Standard { self.send_eager(ep, tag, len, pack) } else { None };
        let has_header = self.state.peers.get(ep).is_some_and(|peer| peer.ours.headers > 0);
        match (control, eager) {
            (Err(error), _) | (_, Some(Err(error))) => Err(source.refuse(error)),
            (_, Some(Ok(()))) => Ok(Posted::Done(source.finish())),
            _ if has_header => self.state.offer(&mut self.iface, (ep, tag), source, token),
            _ => Err(source.refuse(Error::WouldBlock)),
        }
    }

    /// Receives the oldest message that fits `filter` into `sink`.
    ///
    /// # Errors
    /// [`Error::StaleEp`] if the filter names an endpoint that has ended and left no such message,
    /// [`Error::Limit`], or those of a sink that cannot be written.
    #[inline(always)]
    #[doc(alias = "ucp_tag_recv_nbx", alias = "MPI_Irecv")]
    pub fn recv(&mut self, filter: Filter, sink: impl Into<Local>, token: Token) -> Result<Receipt, Refused> {
        let sink = match sink.into() {
            Local::Buffer(buffer) => match self.state.recv_quickly(filter, buffer, token) {
                Ok(receipt) => return Ok(receipt),
                Err(buffer) => buffer.into(),
            },
            spans => spans,
        };
        self.post_recv(filter.bits(), filter.from, sink, token)
    }

    /// It takes the filter in parts, since a whole one would be kept in memory on the quick path too.
    #[inline(never)]
    fn post_recv(
        &mut self,
        (tag, mask): (u64, u64),
        from: Option<Ep>,
        sink: Local,
        token: Token,
    ) -> Result<Receipt, Refused> {
        let filter = from.into_iter().fold(Filter::masked(tag, mask), Filter::from);
        let sink = InFlight::new(sink, true, usize::MAX)?;
        if let Some((envelope, bytes)) = self.state.unexpected.take_oldest_bytes(filter, sink.left()) {
            let received = deliver(envelope, bytes.into(), sink, token);
            self.state.refund(envelope.from, Credit::for_eager(envelope.len));
            return Ok(Receipt::Done(received));
        }
        if let Some((envelope, body)) = self.state.unexpected.take(filter) {
            return Ok(self.claim(envelope, body, sink, token));
        }
        match self.state.check_posting(filter) {
            Ok(()) => Ok(Receipt::Posted(self.state.posted.push(filter, token, sink))),
            Err(error) => Err(sink.refuse(error)),
        }
    }

    /// Gives a message that was waiting to its receive.
    pub(crate) fn claim(&mut self, envelope: Envelope, body: Body, sink: InFlight, token: Token) -> Receipt {
        let bytes = match body {
            Body::Bytes(bytes) => bytes,
            Body::Offer(offer) => {
                self.state.accept(envelope, *offer, sink, token);
                // After a refusal, progress sends it.
                let _ = self.state.send_control(&mut self.iface, envelope.from);
                return Receipt::Matched;
            }
        };
        self.state.refund(envelope.from, Credit::for_eager(envelope.len));
        Receipt::Done(deliver(envelope, bytes[..].into(), sink, token))
    }

    /// The message that a receive with `filter` would get now. It does not progress.
    #[doc(alias = "ucp_tag_probe_nb", alias = "MPI_Iprobe")]
    pub fn probe(&mut self, filter: Filter) -> Option<Envelope> {
        self.state.unexpected.peek(filter)
    }

    /// Takes a receive back, with its memory, unless it has found its message.
    #[doc(alias = "ucp_request_cancel", alias = "MPI_Cancel")]
    pub fn cancel(&mut self, ticket: Ticket) -> Option<Local> {
        self.state.posted.cancel(ticket).map(|(_, sink)| sink.finish())
    }

    /// Frees the messages that an endpoint left behind when it ended. It does nothing while `ep` is up.
    pub fn discard(&mut self, ep: Ep) {
        if self.state.peers.get(ep).is_none() {
            self.state.unexpected.discard(ep);
        }
    }

    pub(crate) fn drop_orphaned_receives(&mut self) {
        let orphans = self.state.posted.take_orphans();
        self.state.fail_receives(orphans, Error::RegionGone);
    }

    /// The next event. If none is waiting, it progresses once.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Event> {
        if self.state.events.is_empty() {
            self.progress();
        }
        self.state.events.pop()
    }

    /// Does the work that is due, and leaves its events for [`poll`](Self::poll). Returns zero if there was none.
    #[inline(never)]
    #[doc(alias = "ucp_worker_progress")]
    pub fn progress(&mut self) -> usize {
        let state = &mut self.state;
        let work = self.iface.progress(
            #[inline(always)]
            |tx, event| state.handle(tx, event),
        );
        if state.due.is_empty() && state.returning.is_empty() { work } else { work + self.catch_up() }
    }

    #[inline(never)]
    fn catch_up(&mut self) -> usize {
        let (due, returning) = (self.state.due.len(), self.state.returning.len());
        self.iface.batch(|tx| self.state.pump(tx));
        self.state.collect_returned();
        due + returning.abs_diff(self.state.returning.len())
    }

    /// Prepares to sleep on the fd, as [`Iface::arm`] does. It returns false if there is an event or work.
    pub fn arm(&mut self) -> bool {
        // Nothing wakes the fd when a peer lets go of memory after its endpoint has ended.
        self.arm_iface() && self.state.returning.iter().all(|it| self.state.peers.get(it.ep).is_some())
    }

    pub(crate) fn arm_iface(&mut self) -> bool {
        self.state.collect_returned();
        self.state.events.is_empty() && self.state.due.is_empty() && self.iface.arm()
    }

    /// Sleeps until [`poll`](Self::poll) may have an event, and returns false if `timeout` passed first.
    ///
    /// # Errors
    /// Those of [`Iface::wait`].
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<bool> {
        if self.state.events.is_empty() { self.sleep(timeout) } else { Ok(true) }
    }

    pub(crate) fn sleep(&mut self, timeout: Option<Duration>) -> Result<bool> {
        /// See [`Tagged::arm`].
        const NAP: Duration = Duration::from_millis(10);
        match (self.state.due.is_empty(), self.state.returning.is_empty()) {
            (false, _) => Ok(true),
            (_, false) if timeout.is_none_or(|timeout| timeout > NAP) => {
                self.iface.wait(Some(NAP)).map(|_| true)
            }
            _ => self.iface.wait(timeout),
        }
    }
}

impl<I: Iface> AsFd for Tagged<I> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.iface.as_fd()
    }
}
