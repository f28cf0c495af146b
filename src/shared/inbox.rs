//! The messages of one endpoint that no task has taken yet.

use std::collections::VecDeque;

use crate::tag::OwnedMessage;
use crate::{Error, Message, Result};

/// An endpoint is paused when its untaken messages reach this many bytes, and resumed at half of it.
/// Each counts 64 bytes more than its length.
const INBOX_LIMIT: usize = 256 << 10;
/// A closing endpoint cannot be paused, so this bounds what a peer can send that ignores the close.
const CLOSING_LIMIT: usize = 256 << 20;
const OVERHEAD: usize = 64;

#[derive(Default)]
pub(crate) struct Inbox {
    messages: VecDeque<OwnedMessage>,
    bytes: usize,
    overflowed: bool,
}

impl Inbox {
    pub(crate) fn push(&mut self, message: Message<'_>) {
        self.overflowed |= self.bytes >= CLOSING_LIMIT;
        if !self.overflowed {
            self.bytes += message.payload.len() + OVERHEAD;
            self.messages.push_back(message.into());
        }
    }

    pub(crate) fn pop(&mut self) -> Result<Option<OwnedMessage>> {
        match self.messages.pop_front() {
            None if self.overflowed => Err(Error::Protocol("it sent over 256 MiB to a closing endpoint")),
            message => Ok(message.inspect(|message| self.bytes -= message.payload.len() + OVERHEAD)),
        }
    }

    pub(crate) fn cost(&self) -> usize {
        self.bytes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= INBOX_LIMIT
    }

    pub(crate) fn is_low(&self) -> bool {
        self.bytes <= INBOX_LIMIT / 2
    }
}
