//! What [`Tagged::poll`](crate::Tagged::poll) reports.

use std::collections::VecDeque;

use uct::{Buffer, Ep, Error, Local, Result, Token};

use crate::fifo::Fifo;

/// What a message says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The endpoint that it came from.
    pub from: Ep,
    /// Its tag.
    pub tag: u64,
    /// Its length as it was sent.
    pub len: usize,
}

/// Something that happened. An endpoint's last event is `Closed` or `Failed`, but memory that a peer could
/// still reach may come back after that.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A send that was left pending has finished.
    Sent(Sent),
    /// A receive that was left pending has finished.
    Received(Received),
    /// The endpoint is up, whichever side asked for it.
    Connected(Ep),
    /// A send that gave [`Error::WouldBlock`] on this endpoint is worth trying again.
    Writable(Ep),
    /// The endpoint ended because one side closed it.
    Closed(Ep),
    /// The endpoint ended in failure.
    Failed(Ep, Error),
}

/// The end of a send.
#[derive(Debug)]
#[non_exhaustive]
pub struct Sent {
    /// The token that the call was given.
    pub token: Token,
    /// How it went.
    pub result: Result<()>,
    /// The memory that the call was given.
    pub local: Local,
}

/// The end of a receive.
#[derive(Debug)]
#[non_exhaustive]
pub struct Received {
    /// The token that the call was given.
    pub token: Token,
    /// The message. One that is longer than the sink fills it and gives [`Error::TooLarge`].
    pub result: Result<Envelope>,
    /// The memory that the call was given. A buffer keeps its length.
    pub local: Local,
}

impl Envelope {
    /// The result of receiving it into `room` bytes.
    #[inline(always)]
    pub(crate) fn fitted(self, room: usize) -> Result<Self> {
        if self.len <= room { Ok(self) } else { Err(Error::TooLarge { size: self.len, limit: room }) }
    }
}

/// The events that have not been polled.
#[derive(Debug, Default)]
pub(crate) struct Events {
    /// The commonest kind, in short. These are all older than the rest.
    filled: Fifo<(Token, Option<Envelope>, Option<Buffer>)>,
    pub(crate) rest: VecDeque<Event>,
}

/// A buffer that a message was copied to.
#[derive(Debug)]
struct Filled {
    token: Token,
    envelope: Envelope,
    buffer: Buffer,
}

impl From<Filled> for Received {
    #[inline(always)]
    fn from(Filled { token, envelope, buffer }: Filled) -> Self {
        Self { token, result: envelope.fitted(buffer.len()), local: buffer.into() }
    }
}

impl Events {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.filled.is_empty() && self.rest.is_empty()
    }

    pub(crate) fn push(&mut self, event: Event) {
        self.rest.push_back(event);
    }

    #[inline(always)]
    pub(crate) fn push_filled(&mut self, token: Token, envelope: Envelope, buffer: Buffer) {
        if self.rest.is_empty() {
            let slot = self.filled.push();
            (slot.0, slot.1) = (token, Some(envelope));
            slot.2 = Some(buffer);
        } else {
            self.push(Event::Received(Filled { token, envelope, buffer }.into()));
        }
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<Event> {
        match self.filled.pop() {
            Some((token, envelope, buffer)) => Some(Event::Received(
                Filled { token: *token, envelope: (*envelope)?, buffer: buffer.take()? }.into(),
            )),
            None => self.rest.pop_front(),
        }
    }
}
