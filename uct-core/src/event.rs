//! What `progress` reports, and how an operation tells whether it will.

use crate::tag::{Received, Sent};
use crate::{Ep, Error, Local, Payload, Result};

/// The caller's own number for an operation, returned in its [`Completion`]. Any but the [reserved](RESERVED_TOKEN) ones will do.
pub type Token = u64;

/// The first of the 2^32 tokens by which [requests](crate::Request) know their own completion. No counter, index or
/// address comes near them.
pub const RESERVED_TOKEN: Token = 0xb10c_b10c_b10c_b10c;

/// Something that happened, as reported by [`Iface::progress`](crate::Iface::progress).
///
/// An endpoint's first event is `Connected`, unless it fails before that. Its last is `Closed` or `Failed`,
/// after all of its messages and completions; by then the [`Ep`] is stale.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// An active message arrived.
    Message(Message<'a>),
    /// An operation that was left pending has finished.
    Completed(Completion<'a>),
    /// A tagged send that was left pending has finished.
    Sent(Sent),
    /// A tagged receive that was left pending has finished.
    Received(Received),
    /// The endpoint is up, whichever side asked for it.
    Connected(Ep),
    /// A call that gave [`Error::WouldBlock`] on this endpoint is worth trying again.
    Writable(Ep),
    /// The endpoint ended because one side closed it, or dropped its iface.
    Closed(Ep),
    /// The endpoint ended in failure.
    Failed(Ep, Error),
}

/// An active message.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Message<'a> {
    /// The endpoint that it came from, and to answer on.
    pub ep: Ep,
    /// The id that the sender gave it.
    pub id: u8,
    /// Its bytes, valid until the handler returns.
    pub payload: Payload<'a>,
}

/// The end of a pending operation.
#[derive(Debug)]
#[non_exhaustive]
#[doc(alias = "uct_completion_t")]
pub struct Completion<'a> {
    /// The token that the call was given.
    pub token: Token,
    /// How it went.
    pub result: Result<()>,
    /// The memory of a zero-copy call, whatever the result.
    pub local: Option<Local>,
    /// The bytes that a short or bcopy get fetched.
    pub payload: Option<Payload<'a>>,
    /// The old value that an atomic fetched.
    pub value: Option<u64>,
}

impl Completion<'_> {
    /// A completion that carries nothing.
    pub fn new(token: Token, result: Result<()>) -> Self {
        Self { token, result, local: None, payload: None, value: None }
    }
}

/// Whether an accepted operation has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "an operation that is done raises no event"]
pub enum Status {
    /// It has, and no event follows.
    Done,
    /// One [`Event::Completed`] follows.
    #[doc(alias = "UCS_INPROGRESS")]
    Pending,
}

/// Whether an accepted zero-copy operation has finished.
#[derive(Debug)]
#[must_use = "an operation that is done hands its memory back here, and raises no event"]
pub enum Posted {
    /// It has: here is its memory, and no event follows.
    Done(Local),
    /// One [`Event::Completed`] follows, with the memory.
    Pending,
}

/// A zero-copy operation that was not accepted.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Refused {
    /// Why not.
    pub error: Error,
    /// The memory that the call was given.
    pub local: Local,
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error
    }
}
