//! What tagged calls and [`Tagged::poll`](super::Tagged::poll) report.

use super::{Header, Label};
use crate::{Ep, Error, Local, Message, Result, Ticket, Token};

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
    pub(crate) label: Label,
}

impl Envelope {
    #[inline(always)]
    pub(crate) const fn new(from: Ep, Header { tag, label }: Header, len: usize) -> Self {
        Self { from, tag, len, label }
    }

    /// The context that it was [sent in](Header::in_context).
    #[inline(always)]
    pub fn context(&self) -> u8 {
        self.label.context()
    }

    /// The number that it was [sent with](Header::with_data), if any.
    #[inline(always)]
    pub fn data(&self) -> Option<u32> {
        self.label.data()
    }
}

/// A message that only a receive with [`Filter::claimed`](super::Filter::claimed) can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the message waits until it is received"]
#[doc(alias = "MPI_Message", alias = "ucp_tag_message_h")]
pub struct Claim {
    /// What the message says of itself.
    pub envelope: Envelope,
    pub(crate) number: u64,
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

/// Something that happened. An endpoint's last event is `Closed` or `Failed`, but memory that a peer could
/// still reach may come back after that.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A send that was left pending has finished.
    Sent(Sent),
    /// A receive that was left pending has finished.
    Received(Received),
    /// An active message arrived.
    Message(OwnedMessage),
    /// A put, get, atomic or flush that was left pending has finished.
    Completed(OwnedCompletion),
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
    /// The message. One that is longer than the sink gives [`Error::TooLarge`], and waits for another receive.
    pub result: Result<Envelope>,
    /// The memory that the call was given. A buffer keeps its length.
    pub local: Local,
}

/// A copy of an active [`Message`](crate::Message).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OwnedMessage {
    /// The endpoint that it came from, and to answer on.
    pub ep: Ep,
    /// The id that the sender gave it.
    pub id: u8,
    /// Its bytes.
    pub payload: Vec<u8>,
}

impl From<Message<'_>> for OwnedMessage {
    fn from(Message { ep, id, payload }: Message<'_>) -> Self {
        Self { ep, id, payload: payload.to_vec() }
    }
}

/// A [`Completion`](crate::Completion) that owns its payload.
#[derive(Debug)]
#[non_exhaustive]
pub struct OwnedCompletion {
    /// The token that the call was given.
    pub token: Token,
    /// How it went.
    pub result: Result<()>,
    /// The memory of a zero-copy call, whatever the result.
    pub local: Option<Local>,
    /// The bytes that a short or bcopy get fetched.
    pub payload: Option<Vec<u8>>,
    /// The old value that an atomic fetched.
    pub value: Option<u64>,
}
