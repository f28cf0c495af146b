//! The event handler, and what it has seen.

use std::io;

use anyhow::{Result, anyhow, ensure};
use uct::{Completion, Error, Event, Local, Message};

use super::Unfit;
use super::mode::Mode;
use super::pattern::Pattern;
use crate::control::PeerGone;

/// The id of a message that is being measured.
pub(super) const DATA: u8 = 0;
/// The id of a message of one number, by which the sides keep in step.
pub(super) const SIGNAL: u8 = 1;
/// The id of a message that is being measured, and whose receiver only counts it.
pub(super) const UNREAD: u8 = 2;

pub(super) struct Inbox<'a> {
    pub(super) sink: &'a mut [u8],
    pub(super) pattern: Pattern,
    pub(super) verify: bool,
    /// Data messages so far, which is also the number that the next must carry.
    pub(super) received: u64,
    /// Signals that nobody has waited for yet, and the number in the last.
    pub(super) signals: u64,
    pub(super) signal: u64,
    /// Operations that await their completion.
    pub(super) pending: usize,
    /// The memory for zcopy calls that no operation holds.
    pub(super) spare: Vec<Local>,
    /// What the last atomic operation fetched.
    pub(super) fetched: u64,
    /// The first thing that went wrong.
    pub(super) fault: Option<anyhow::Error>,
}

impl<'a> Inbox<'a> {
    pub(super) fn new(sink: &'a mut [u8], pattern: Pattern, verify: bool) -> Self {
        let spare = Vec::new();
        Self {
            sink,
            pattern,
            verify,
            received: 0,
            signals: 0,
            signal: 0,
            pending: 0,
            spare,
            fetched: 0,
            fault: None,
        }
    }

    #[inline(always)]
    pub(super) fn handle<M: Mode>(&mut self, event: Event<'_>) {
        match event {
            Event::Message(Message { id: DATA, payload, .. }) => {
                payload.copy_to(self.sink);
                let is_next = self.sink.first_chunk() == Some(&self.received.to_le_bytes());
                if !(M::PLAIN && is_next && payload.len() == self.sink.len()) {
                    self.inspect(payload.len());
                }
                self.received += 1;
            }
            Event::Message(Message { id: UNREAD, .. }) if !M::PLAIN => self.received += 1,
            Event::Message(Message { payload, .. }) => {
                let mut number = [0; 8];
                payload.copy_to(&mut number);
                (self.signals, self.signal) = (self.signals + 1, u64::from_le_bytes(number));
            }
            Event::Completed(done) => self.complete(done),
            Event::Closed(_) => self.end(Error::Closed),
            Event::Failed(_, error) => self.end(error),
            _ => {}
        }
    }

    #[cold]
    fn inspect(&mut self, len: usize) {
        if self.fault.is_none() {
            self.fault = self.check_message(len).err();
        }
    }

    fn check_message(&self, len: usize) -> Result<()> {
        let (number, size, stamp) = (self.received, self.sink.len(), self.pattern.stamp);
        ensure!(len == size, "message {number} has {len} bytes, not {size}");
        if self.verify {
            return self.pattern.check(number, self.sink);
        }
        ensure!(self.sink[..stamp] == number.to_le_bytes()[..stamp], "message {number} is out of order");
        Ok(())
    }

    #[inline(never)]
    fn complete(&mut self, done: Completion<'_>) {
        self.pending -= 1;
        self.spare.extend(done.local);
        self.fetched = done.value.unwrap_or(self.fetched);
        if let Some(payload) = done.payload {
            payload.copy_to(self.sink);
        }
        if let Err(error) = done.result {
            self.end(error);
        }
    }

    #[cold]
    fn end(&mut self, error: Error) {
        self.fault.get_or_insert_with(|| explain(error));
    }
}

/// Marks the errors whose cause the other side may know better.
#[cold]
pub(super) fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::Closed | Error::StaleEp | Error::StaleRkey | Error::RegionGone | Error::PeerDied => {
            PeerGone::HungUp.into()
        }
        Error::Unreachable(_) => PeerGone::Unreachable(error.to_string()).into(),
        Error::TooLarge { .. } => Unfit(anyhow!("{error}; try -D zcopy")).into(),
        _ => error.into(),
    }
}

/// The same for the byte stream, whose only other error is its end.
#[cold]
pub(super) fn explain_io(error: io::Error) -> anyhow::Error {
    explain(error.downcast().unwrap_or(Error::Closed))
}
