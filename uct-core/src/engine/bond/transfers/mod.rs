//! A bond's puts and gets: cut into parts for its ports, or sent as records if no port can carry them.
//!
//! They start and end in order, and ports and records never carry any at the same time. When a part is lost with its rail, its
//! operation and all behind it start again, once no other part is under way and the peer has closed that rail.

mod ports;
mod records;

use std::collections::VecDeque;

use super::RailId;
use crate::memory::Shared;
use crate::transport::{Direction, InFlight, MAX_PENDING};
use crate::{Completion, Error, Result, Token};

pub(super) enum Work {
    Write(Vec<u8>),
    Read(Token, Vec<u8>),
    Transfer(Token, Direction, Shared),
    /// It ends when all operations and records before it are at the peer.
    Settle,
}

struct Op {
    work: Work,
    handle: u64,
    offset: u64,
    len: usize,
    /// The bytes that have been given to ports, and those that have gone by records.
    started: usize,
    recorded: usize,
    /// The parts and answers that it waits for.
    awaited: usize,
    by_records: bool,
}

#[derive(Default)]
pub(super) struct Transfers {
    ops: VecDeque<Op>,
    /// The number of the first of them, and how many have been started in whole.
    first: u64,
    started: usize,
    /// How many parts are on ports, and the numbers of the operations that wait for records.
    parts: usize,
    asking: VecDeque<u64>,
    /// The slot for operations of one part. It changes only while there is none, so that they stay in order.
    lead: usize,
    /// The rails that have lost parts, and the number of the first operation to start again.
    lost_rails: Vec<RailId>,
    restart: Option<u64>,
    /// The writes that are neither at the peer nor among the records, and whether a record waits for them.
    writes: usize,
    record_waits: bool,
    spare_bytes: Vec<Vec<u8>>,
    spare_places: Vec<Shared>,
}

impl Work {
    /// What the user is due, without the bytes that were read.
    pub(super) fn completion(&mut self, result: Result<()>) -> Option<Completion<'static>> {
        match self {
            Self::Transfer(token, _, memory) => Some(Completion {
                local: memory.take_whole().map(|it| it.finish()),
                ..Completion::new(*token, result)
            }),
            Self::Read(token, _) => Some(Completion::new(*token, result)),
            Self::Write(_) | Self::Settle => None,
        }
    }
}

impl Transfers {
    pub(super) fn push(&mut self, (handle, offset): (u64, u64), len: usize, work: Work) {
        self.writes += usize::from(matches!(work, Work::Write(_)));
        self.ops.push_back(Op {
            work,
            handle,
            offset,
            len,
            started: 0,
            recorded: 0,
            awaited: 0,
            by_records: false,
        });
    }

    pub(super) fn spare_bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = self.spare_bytes.pop().unwrap_or_default();
        bytes.resize(len, 0);
        bytes
    }

    pub(super) fn share(&mut self, memory: InFlight) -> Shared {
        self.spare_places.pop().unwrap_or_default().holding(memory)
    }

    /// Keeps the memory of finished `work`, so that a busy bond allocates nothing.
    pub(super) fn recycle(&mut self, work: Work) {
        match work {
            Work::Write(bytes) | Work::Read(_, bytes) => self.spare_bytes.push(bytes),
            Work::Transfer(.., place) => self.spare_places.push(place),
            Work::Settle => {}
        }
    }

    /// Writes without end must not keep a record waiting.
    pub(super) fn takes_writes(&self) -> bool {
        self.ops.len() < MAX_PENDING && !self.record_waits
    }

    pub(super) fn holds_up_records(&self) -> bool {
        self.writes > 0
    }

    pub(super) fn note_waiting_record(&mut self) {
        self.record_waits = self.writes > 0;
    }

    fn note_write_done(&mut self) {
        self.writes -= 1;
        self.record_waits &= self.writes > 0;
    }

    pub(super) fn has_unstarted(&self) -> bool {
        self.started < self.ops.len()
    }

    /// Adds a [`Work::Settle`] unless all that was written is known to be at the peer, and returns whether it did.
    pub(super) fn settle(&mut self, has_undelivered_records: bool) -> bool {
        let is_needed =
            has_undelivered_records || matches!(self.ops.back(), Some(Op { work: Work::Write(_), .. }));
        if is_needed {
            self.push((0, 0), 0, Work::Settle);
        }
        is_needed
    }

    pub(super) fn has_finished(&self) -> bool {
        self.started > 0 && self.ops.front().is_some_and(|op| op.awaited == 0)
    }

    /// Takes back a [`Work::Settle`] that had nothing to wait for, and returns whether there was one.
    pub(super) fn cancel_settle(&mut self) -> bool {
        self.ops.len() == 1 && self.take_finished().is_some()
    }

    /// Takes the first operation if it has ended.
    pub(super) fn take_finished(&mut self) -> Option<Work> {
        let op = self.has_finished().then(|| self.ops.pop_front())??;
        (self.first, self.started) = (self.first + 1, self.started - 1);
        if matches!(op.work, Work::Write(_)) && !op.by_records {
            self.note_write_done();
        }
        Some(op.work)
    }

    /// See [`Link::abandon`](crate::transport::Link::abandon). No port has any part.
    pub(super) fn abandon(&mut self, error: Error) -> Option<Completion<'static>> {
        let mut ops = std::mem::take(self).ops;
        let completion =
            std::iter::from_fn(|| ops.pop_front()).find_map(|mut op| op.work.completion(Err(error)));
        // What is left neither starts nor ends.
        ops.iter_mut().for_each(|op| op.awaited = 1);
        (self.started, self.ops) = (ops.len(), ops);
        completion
    }
}
