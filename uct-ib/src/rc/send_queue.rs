//! The work of one queue pair, from when it is accepted until its end has been reported.
//!
//! Each piece of work holds the memory that the device may touch for it, and is given up only after its
//! completion, or after the queue pair has been destroyed.
#![allow(unsafe_code)]

use std::collections::VecDeque;

use uct_core::transport::{InFlight, Part};
use uct_core::{Result, Token};

use super::slots::Segment;
use crate::domain::Pin;
use crate::verbs::{Binding, Qp, sys};

/// The most work that the device holds for one queue pair.
pub(super) const DEPTH: usize = 64;
/// Marks the id of a send's completion. That of a receive is its slot.
pub(super) const SEND: u64 = 1 << 63;
const SIGNAL_EVERY: usize = 16;
const POST_AT_ONCE: usize = 16;

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Remote {
    pub(super) address: u64,
    pub(super) key: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Verb {
    Send {
        immediate: u32,
    },
    Write(Remote),
    Read(Remote),
    Add(Remote, u64),
    CompareSwap {
        word: Remote,
        expected: u64,
        new: u64,
    },
    /// The endpoint's grants hold the window and its region until a later `Invalidate` has completed.
    Bind(Binding),
    Invalidate {
        key: u32,
    },
}

/// The operation that a piece of work is the last of.
#[derive(Debug)]
pub(super) enum End {
    Transfer(Token, InFlight),
    Part(#[expect(dead_code, reason = "held for its memory")] Part),
    /// The bytes are in the slot.
    Read(Token),
    Fetch(Token),
    /// One that the engine counts, and the user does not hear of.
    Silent,
}

#[derive(Debug)]
pub(super) struct Work {
    verb: Verb,
    /// It lies in `slot`, or under `pin` in the memory of this work's `end` or a later one's.
    pub(super) local: Segment,
    pub(super) slot: Option<usize>,
    pub(super) pin: Option<Pin>,
    pub(super) end: Option<End>,
    signalled: bool,
}

impl Work {
    pub(super) fn new(verb: Verb, local: Segment) -> Self {
        Self { verb, local, slot: None, pin: None, end: None, signalled: false }
    }

    pub(super) fn in_slot(verb: Verb, local: Segment, slot: usize) -> Self {
        Self { slot: Some(slot), ..Self::new(verb, local) }
    }

    /// Does nothing, but its completion vouches for all before it.
    pub(super) fn probe(end: Option<End>) -> Self {
        Self { end, signalled: true, ..Self::new(Verb::Write(Remote::default()), Segment::default()) }
    }

    pub(super) fn bind(binding: Binding) -> Self {
        Self::new(Verb::Bind(binding), Segment::default())
    }

    pub(super) fn invalidate(key: u32) -> Self {
        Self { signalled: true, ..Self::new(Verb::Invalidate { key }, Segment::default()) }
    }

    pub(super) fn is_invalidation(&self) -> bool {
        matches!(self.verb, Verb::Invalidate { .. })
    }

    /// Whether it moves nothing and ends no operation, and so need not outlive its queue pair.
    fn is_upkeep(&self) -> bool {
        self.end.is_none() && self.local.len == 0 && !matches!(self.verb, Verb::Send { .. })
    }

    fn is_inline(&self, max_inline: usize) -> bool {
        matches!(self.verb, Verb::Send { .. } | Verb::Write(_)) && self.local.len as usize <= max_inline
    }

    fn describe(&self, number: u64, max_inline: usize, sge: &mut sys::ibv_sge) -> sys::ibv_send_wr {
        *sge = sys::ibv_sge { addr: self.local.address, length: self.local.len, lkey: self.local.key };
        let mut request = sys::ibv_send_wr {
            wr_id: SEND | number,
            sg_list: sge,
            num_sge: (self.local.len > 0).into(),
            ..Default::default()
        };
        request.send_flags = if self.signalled { sys::IBV_SEND_SIGNALED } else { 0 }
            | if self.is_inline(max_inline) { sys::IBV_SEND_INLINE } else { 0 };
        let mut rdma = |opcode, remote: Remote| {
            (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (remote.address, remote.key);
            opcode
        };
        request.opcode = match self.verb {
            Verb::Write(remote) => rdma(sys::IBV_WR_RDMA_WRITE, remote),
            Verb::Read(remote) => rdma(sys::IBV_WR_RDMA_READ, remote),
            Verb::Send { immediate } => {
                request.__bindgen_anon_1.imm_data = immediate.to_be();
                sys::IBV_WR_SEND_WITH_IMM
            }
            Verb::Add(word, value) => atomic(&mut request, sys::IBV_WR_ATOMIC_FETCH_AND_ADD, word, value, 0),
            Verb::CompareSwap { word, expected, new } => {
                atomic(&mut request, sys::IBV_WR_ATOMIC_CMP_AND_SWP, word, expected, new)
            }
            Verb::Bind(binding) => binding.describe(&mut request),
            Verb::Invalidate { key } => {
                request.__bindgen_anon_1.invalidate_rkey = key;
                sys::IBV_WR_LOCAL_INV
            }
        };
        request
    }
}

fn atomic(request: &mut sys::ibv_send_wr, opcode: u32, word: Remote, operand: u64, swap: u64) -> u32 {
    (request.wr.atomic.remote_addr, request.wr.atomic.rkey) = (word.address, word.key);
    (request.wr.atomic.compare_add, request.wr.atomic.swap) = (operand, swap);
    opcode
}

/// What a received message carried in its immediate data.
pub(super) fn immediate(completion: &sys::ibv_wc) -> Option<u32> {
    // SAFETY: both members of the union are integers.
    (completion.wc_flags & sys::IBV_WC_WITH_IMM != 0)
        .then(|| u32::from_be(unsafe { completion.__bindgen_anon_1.imm_data }))
}

/// What the send queues of an iface share.
#[derive(Debug)]
pub(super) struct Shared<'a> {
    /// How many more completions the completion queue is sure to hold. On an error, all work gives one.
    pub(super) room: &'a mut usize,
    pub(super) free_slots: &'a mut Vec<usize>,
    /// Room or slots are running out, so no work may sit on them for want of a completion.
    pub(super) is_short: bool,
}

#[derive(Debug, Default)]
pub(super) struct SendQueue {
    // Declared first, so that the device has stopped before the memory goes.
    pub(super) qp: Option<Qp>,
    work: VecDeque<Work>,
    /// The number of the first in `work`, and how many of them were posted and have completed.
    first: u64,
    posted: usize,
    completed: usize,
    unsignalled: usize,
}

impl SendQueue {
    pub(super) fn len(&self) -> usize {
        self.work.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.work.is_empty()
    }

    pub(super) fn has_unposted(&self) -> bool {
        self.posted < self.work.len()
    }

    pub(super) fn push(&mut self, work: Work) {
        self.work.push_back(work);
    }

    pub(super) fn last_mut(&mut self) -> Option<&mut Work> {
        self.work.back_mut()
    }

    /// Takes back what was pushed, and not posted, since it had this length.
    pub(super) fn truncate(&mut self, len: usize) {
        self.work.truncate(len.max(self.posted));
    }

    /// Whether bytes are on their way whose arrival no operation reports.
    pub(super) fn is_unconfirmed(&self) -> bool {
        self.work.iter().rfind(|work| !work.is_upkeep()).is_some_and(|work| work.end.is_none())
    }

    /// Whether the last work will complete without anybody hearing of it.
    pub(super) fn ends_unseen(&self) -> bool {
        self.work.back().is_some_and(|work| !work.signalled && work.end.is_none())
    }

    /// Hands the device as much as it has room for, several requests to a call.
    pub(super) fn post(&mut self, shared: Shared<'_>) -> Result<()> {
        let Some(qp) = &self.qp else { return Ok(()) };
        let mut sges = [sys::ibv_sge::default(); POST_AT_ONCE];
        let mut requests = [sys::ibv_send_wr::default(); POST_AT_ONCE];
        loop {
            let end = self.work.len().min(DEPTH).min(self.posted + POST_AT_ONCE.min(*shared.room));
            let batch = self.posted..end;
            if batch.is_empty() {
                return Ok(());
            }
            for ((index, request), sge) in batch.clone().zip(&mut requests).zip(&mut sges) {
                let work = &mut self.work[index];
                self.unsignalled += 1;
                work.signalled |= work.end.is_some() || shared.is_short || self.unsignalled == SIGNAL_EVERY;
                self.unsignalled *= usize::from(!work.signalled);
                *request = work.describe(self.first + index as u64, qp.max_inline(), sge);
            }
            (self.posted, *shared.room) = (end, *shared.room - batch.len());
            // SAFETY: each request's memory is held by work in this queue, as the module's comment says.
            unsafe { qp.post(&mut requests[..batch.len()]) }?;
            let copied = self.work.range_mut(batch).filter(|work| work.is_inline(qp.max_inline()));
            shared.free_slots.extend(copied.filter_map(|work| work.slot.take()));
        }
    }

    /// Notes that the work with this id has completed, and so has all before it.
    pub(super) fn complete(&mut self, id: u64) {
        let count = (id & !SEND).wrapping_sub(self.first).wrapping_add(1);
        if count <= self.posted as u64 {
            self.completed = count as usize;
        }
    }

    pub(super) fn pop_completed(&mut self) -> Option<Work> {
        self.completed = self.completed.checked_sub(1)?;
        (self.first, self.posted) = (self.first + 1, self.posted - 1);
        self.work.pop_front()
    }

    /// Destroys the queue pair, and returns how much it had been given.
    pub(super) fn stop(&mut self) -> usize {
        self.qp = None;
        (self.completed, self.unsignalled) = (0, 0);
        std::mem::take(&mut self.posted)
    }

    pub(super) fn pop_stopped(&mut self) -> Option<Work> {
        self.qp.is_none().then(|| self.work.pop_front())?
    }
}
