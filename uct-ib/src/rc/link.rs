//! The sending half.
//!
//! A record is one send, whose immediate data holds its kind and the credits that it returns. A peer may have
//! as many records undelivered as it was given [credits](super::credits), which bounds what a paused endpoint holds.

use std::collections::HashMap;
use std::sync::Arc;

use ucs::racy::RacyMut;
use uct_core::transport::{Block, Core, Fill, Grant, Link, MAX_HEADER, Reach};
use uct_core::{Completion, Ep, Error, Result};

use super::grants::{Binder, Grants};
use super::send_queue::{DEPTH, End, SendQueue, Shared, Verb, Work};
use super::slots::{Segment, Slots};
use super::window::RemoteRegion;
use crate::domain::VerbsDomain;
use crate::verbs::Mw;

pub(super) const MAX_MESSAGE: usize = 8 << 10;
/// The kind of a send that only returns credits, and needs none.
pub(super) const CREDITS_ONLY: u16 = u16::MAX;

/// Which of an iface's `rc` lanes, of which it has one for each port.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lane(pub(super) usize);

impl Lane {
    #[inline]
    pub(super) fn link(self, core: &mut Core) -> &mut RcLink {
        core.nth_link(self.0)
    }
}

/// The way to one peer.
#[derive(Debug, Default)]
pub(super) struct Outbound {
    // Declared first, since a queue pair cannot be destroyed while it has windows.
    grants: Grants,
    pub(super) queue: SendQueue,
    /// The queue pair is connected, and neither side is suspending.
    pub(super) is_up: bool,
    pub(super) credits: usize,
    pub(super) credits_owed: usize,
    /// The credits that each side has while none is in use. Zero until they are given.
    pub(super) our_credits: usize,
    pub(super) their_credits: usize,
    /// Sends on this queue pair, or an earlier one, so that the peer can tell when it has them all.
    pub(super) sends: u64,
    /// A post failed.
    pub(super) failure: Option<Error>,
    /// All that was refused since it last had room needed a credit.
    needs_credit: Option<bool>,
    /// The keys that the peer's regions have had since the last suspension.
    pub(super) new_keys: HashMap<Grant, u32>,
    /// The iface is being dropped, and nothing was left unfinished.
    pub(super) says_goodbye: bool,
    /// The iface is being dropped, so nothing more is added to what it waits for.
    pub(super) is_leaving: bool,
    listed: bool,
}

/// The send side of every endpoint.
#[derive(Debug)]
pub(super) struct RcLink {
    // Declared before the slots, which their queue pairs use.
    pub(super) outbound: Vec<Outbound>,
    pub(super) slots: Slots,
    max_slots: usize,
    /// Room in the completion queue: in all, now, and once it has been seen empty.
    depth: usize,
    pub(super) room: usize,
    pub(super) room_when_empty: usize,
    /// The outbound that have work to post, and those where posting has failed.
    unposted: Vec<usize>,
    pub(super) failed: Vec<usize>,
    corked: bool,
    pub(super) spare_windows: Vec<Mw>,
    pub(super) domain: Arc<VerbsDomain>,
}

impl RcLink {
    pub(super) fn new(domain: Arc<VerbsDomain>, depth: usize, max_slots: usize) -> Result<Self> {
        let mut slots = Slots::default();
        slots.grow(&domain)?;
        Ok(Self {
            outbound: Vec::new(),
            slots,
            max_slots,
            depth,
            room: depth,
            room_when_empty: 0,
            unposted: Vec::new(),
            failed: Vec::new(),
            corked: false,
            spare_windows: Vec::new(),
            domain,
        })
    }

    pub(super) fn add(&mut self, index: usize) {
        if self.outbound.len() <= index {
            self.outbound.resize_with(index + 1, Outbound::default);
        }
        self.outbound[index] = Outbound::default();
    }

    pub(super) fn remove(&mut self, index: usize) {
        while self.abandon_next(index, Error::Closed).is_some() {}
        self.outbound[index] = Outbound::default();
        self.unposted.retain(|&other| other != index);
    }

    fn abandon_next(&mut self, index: usize, error: Error) -> Option<Completion<'static>> {
        let outbound = &mut self.outbound[index];
        outbound.is_up = false;
        self.room_when_empty += outbound.stop();
        std::iter::from_fn(|| outbound.queue.pop_stopped()).find_map(|mut work| {
            work.pin = None;
            self.slots.free.extend(work.slot);
            work.end?.completion(Err(error))
        })
    }

    /// Destroys the queue pair of an endpoint that goes on, and has no work left but upkeep.
    pub(super) fn disconnect(&mut self, index: usize) {
        self.room_when_empty += self.outbound[index].stop();
        while self.outbound[index].queue.pop_stopped().is_some() {}
    }

    /// Opens what the peer was granted on a new queue pair, and tells `renewed` each key.
    pub(super) fn renew_grants(&mut self, index: usize, renewed: impl FnMut(Grant, u32)) -> Result<()> {
        let (grants, binder) = self.grants(index);
        grants.renew(binder, renewed).map(|()| self.post_soon(index))
    }

    fn grants(&mut self, index: usize) -> (&mut Grants, Binder<'_>) {
        let Outbound { grants, queue, .. } = &mut self.outbound[index];
        (grants, Binder { domain: &self.domain, spare: &mut self.spare_windows, queue })
    }

    /// Refuses unless the endpoint can take another piece of work.
    pub(super) fn check_room(&mut self, index: usize, needs_credit: bool) -> Result<()> {
        if self.can_take(index, needs_credit) {
            return Ok(());
        }
        let refused = &mut self.outbound[index].needs_credit;
        *refused = Some(needs_credit && refused.unwrap_or(true));
        Err(Error::WouldBlock)
    }

    fn can_take(&mut self, index: usize, needs_credit: bool) -> bool {
        let outbound = &self.outbound[index];
        if !outbound.is_up || outbound.queue.len() >= DEPTH || (needs_credit && outbound.credits == 0) {
            return false;
        }
        if self.slots.free.is_empty()
            && self.slots.len() < self.max_slots
            && let Err(error) = self.slots.grow(&self.domain)
        {
            tracing::warn!(%error, "rc makes do with the send buffers that it has");
            self.max_slots = self.slots.len();
        }
        !self.slots.free.is_empty()
    }

    /// Takes a slot, once [`check_room`](Self::check_room) has passed and `fill` has written to it.
    pub(super) fn fill_slot(
        &mut self,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<(Segment, usize)> {
        let slot = *self.slots.free.last().ok_or(Error::WouldBlock)?;
        let room = self.slots.bytes(slot).slice(0, max_len);
        let len = fill(room.ok_or(Error::TooLarge { size: max_len, limit: MAX_MESSAGE + MAX_HEADER })?)?;
        self.slots.free.pop();
        Ok((self.slots.segment(slot, len), slot))
    }

    pub(super) fn push(&mut self, index: usize, work: Work) {
        self.outbound[index].queue.push(work);
        self.post_soon(index);
    }

    pub(super) fn post_soon(&mut self, index: usize) {
        if !std::mem::replace(&mut self.outbound[index].listed, true) {
            self.unposted.push(index);
        }
        if !self.corked {
            self.post();
        }
    }

    pub(super) fn post(&mut self) {
        self.unposted.retain(|&index| {
            let outbound = &mut self.outbound[index];
            let is_short = self.room < self.depth / 2 || self.slots.free.len() < self.slots.len() / 2;
            let shared = Shared { room: &mut self.room, free_slots: &mut self.slots.free, is_short };
            if outbound.failure.is_none()
                && let Err(error) = outbound.queue.post(shared)
            {
                outbound.failure = Some(error);
                self.failed.push(index);
            }
            outbound.listed =
                outbound.failure.is_none() && outbound.queue.qp.is_some() && outbound.queue.has_unposted();
            outbound.listed
        });
    }

    /// Notes that a record was delivered, and returns credits unless a send may soon do that.
    pub(super) fn owe_credits(&mut self, index: usize, credits: usize) {
        let outbound = &mut self.outbound[index];
        outbound.credits_owed += credits;
        if outbound.credits_owed >= outbound.their_credits.div_ceil(2)
            && outbound.is_up
            && !outbound.is_leaving
        {
            let verb = outbound.next_send(CREDITS_ONLY);
            self.push(index, Work::new(verb, Segment::default()));
        }
    }

    /// Sees to it that a completion follows the last work, and returns whether there is none left.
    pub(super) fn drain(&mut self, index: usize) -> bool {
        if self.outbound[index].queue.ends_unseen() {
            self.push(index, Work::probe(None));
        }
        self.outbound[index].queue.is_empty()
    }

    /// The next work that has completed. Its slot is free, and keeps its bytes until the next send.
    pub(super) fn retire(&mut self, index: usize) -> Option<Work> {
        let mut work = self.outbound[index].queue.pop_completed()?;
        work.pin = None;
        self.slots.free.extend(work.slot);
        self.room += 1;
        if work.is_invalidation() {
            self.outbound[index].grants.invalidated(&mut self.spare_windows);
        }
        Some(work)
    }
}

impl Outbound {
    /// Those of the first round hold for all.
    pub(super) fn take_credits(&mut self, credits: usize) {
        if self.our_credits == 0 {
            (self.our_credits, self.credits) = (credits, credits);
        }
    }

    /// Destroys the queue pair and its windows, and returns how much work the device had been given.
    fn stop(&mut self) -> usize {
        if let Some(qp) = &self.queue.qp {
            // So that no bind is under way as its window goes. Destroying it logs a failure.
            let _ = qp.halt();
            self.grants.unbind();
        }
        self.queue.stop()
    }

    fn next_send(&mut self, kind: u16) -> Verb {
        self.sends += 1;
        Verb::Send { immediate: (std::mem::take(&mut self.credits_owed) as u32) << 16 | u32::from(kind) }
    }
}

impl Link for RcLink {
    fn send(&mut self, ep: Ep, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        let index = ep.index();
        self.check_room(index, true)?;
        let (local, slot) = self.fill_slot(max_len, fill)?;
        self.outbound[index].credits -= 1;
        let verb = self.outbound[index].next_send(kind);
        self.push(index, Work::in_slot(verb, local, slot));
        Ok(())
    }

    fn has_room(&mut self, ep: Ep) -> bool {
        let index = ep.index();
        let has_room = self.can_take(index, self.outbound[index].needs_credit == Some(true));
        self.outbound[index].needs_credit.take_if(|_| has_room);
        has_room
    }

    fn delivers_on_send(&self) -> bool {
        true
    }

    fn gathers(&self) -> bool {
        true
    }

    fn set_corked(&mut self, is_corked: bool) {
        self.corked = is_corked;
        if !is_corked {
            self.post();
        }
    }

    fn settle(&mut self, ep: Ep) -> bool {
        let index = ep.index();
        let unconfirmed = self.outbound[index].queue.is_unconfirmed();
        if unconfirmed {
            self.push(index, Work::probe(Some(End::Silent)));
        }
        unconfirmed
    }

    fn is_drained(&mut self, ep: Ep) -> bool {
        self.drain(ep.index())
    }

    fn abandon(&mut self, ep: Ep, error: Error) -> Option<Completion<'static>> {
        self.abandon_next(ep.index(), error)
    }

    fn say_goodbye(&mut self, ep: Ep) {
        self.outbound[ep.index()].says_goodbye = true;
    }

    fn grant(&mut self, ep: Ep, block: &Arc<Block>) -> Result<Option<Grant>> {
        let index = ep.index();
        if !self.outbound[index].is_up {
            return Err(Error::WouldBlock);
        }
        let (grants, binder) = self.grants(index);
        grants.grant(block, binder).inspect(|_| self.post_soon(index))
    }

    fn end_grant(&mut self, ep: Ep, block: &Arc<Block>) {
        let index = ep.index();
        let Outbound { grants, queue, .. } = &mut self.outbound[index];
        grants.end(block, queue);
        self.post_soon(index);
    }

    fn attach(&mut self, ep: Ep, grant: Grant, _len: u64, _writable: bool) -> Result<Reach> {
        Ok(Reach::Window(Box::new(RemoteRegion { grant, index: ep.index() })))
    }
}

impl End {
    /// What the user is due, without the bytes or the value that were fetched.
    pub(super) fn completion(self, result: Result<()>) -> Option<Completion<'static>> {
        match self {
            Self::Transfer(token, local) => {
                let mut completion = Completion::new(token, result);
                completion.local = Some(local.finish());
                Some(completion)
            }
            Self::Read(token) | Self::Fetch(token) => Some(Completion::new(token, result)),
            Self::Silent | Self::Part(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::RC;

    #[test]
    fn immediate_data_is_written_as_in_version_2() {
        for (name, kind) in [("immediate", 258), ("credits only", CREDITS_ONLY)] {
            let verb = Outbound { credits_owed: 3, ..Outbound::default() }.next_send(kind);
            assert!(matches!(verb, Verb::Send { immediate } if RC.get(name) == immediate.to_be_bytes()));
        }
    }
}
