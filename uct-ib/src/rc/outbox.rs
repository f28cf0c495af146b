//! The sending half.
//!
//! A record is one send, whose immediate data holds its tag and the credits that it returns. A peer may have
//! as many records undelivered as it was given [credits](super::credits), which bounds what a paused endpoint holds.

use std::collections::HashMap;
use std::sync::Arc;

use ucs::racy::RacyMut;
use uct_core::transport::{Block, Grant, Link, Reach};
use uct_core::{Completion, Error, Result};

use super::grants::{Binder, Grants};
use super::send_queue::{DEPTH, End, SendQueue, Shared, Verb, Work};
use super::slots::{Segment, Slots};
use super::window::RemoteRegion;
use crate::domain::VerbsDomain;
use crate::verbs::Mw;

/// The tag of a send that only returns credits, and needs none.
pub(super) const CREDITS_ONLY: u16 = u16::MAX;

/// The way to one peer.
#[derive(Debug, Default)]
pub(super) struct Outlet {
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

/// The send side of every endpoint. A connection is an index into it.
#[derive(Debug)]
pub struct Outbox {
    // Declared before the slots, which their queue pairs use.
    pub(super) outlets: Vec<Outlet>,
    pub(super) slots: Slots,
    max_slots: usize,
    /// Room in the completion queue: in all, now, and once it has been seen empty.
    depth: usize,
    pub(super) room: usize,
    pub(super) room_when_empty: usize,
    /// The outlets that have work to post, and those where posting has failed.
    unposted: Vec<usize>,
    pub(super) failed: Vec<usize>,
    corked: bool,
    pub(super) spare_windows: Vec<Mw>,
    pub(super) domain: Arc<VerbsDomain>,
}

impl Outbox {
    pub(super) fn new(domain: Arc<VerbsDomain>, depth: usize, max_slots: usize) -> Result<Self> {
        let mut slots = Slots::default();
        slots.grow(&domain)?;
        Ok(Self {
            outlets: Vec::new(),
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
        if self.outlets.len() <= index {
            self.outlets.resize_with(index + 1, Outlet::default);
        }
        self.outlets[index] = Outlet::default();
    }

    pub(super) fn remove(&mut self, index: usize) {
        while self.abandon(&mut { index }, Error::Closed).is_some() {}
        self.outlets[index] = Outlet::default();
        self.unposted.retain(|&other| other != index);
    }

    /// Destroys the queue pair of an endpoint that goes on, and has no work left but upkeep.
    pub(super) fn disconnect(&mut self, index: usize) {
        self.room_when_empty += self.outlets[index].stop();
        while self.outlets[index].queue.pop_stopped().is_some() {}
    }

    /// Opens what the peer was granted on a new queue pair, and tells `renewed` each key.
    pub(super) fn renew_grants(&mut self, index: usize, renewed: impl FnMut(Grant, u32)) -> Result<()> {
        let (grants, binder) = self.grants(index);
        grants.renew(binder, renewed).map(|()| self.post_soon(index))
    }

    fn grants(&mut self, index: usize) -> (&mut Grants, Binder<'_>) {
        let Outlet { grants, queue, .. } = &mut self.outlets[index];
        (grants, Binder { domain: &self.domain, spare: &mut self.spare_windows, queue })
    }

    /// Refuses unless the endpoint can take another piece of work.
    pub(super) fn check_room(&mut self, index: usize, needs_credit: bool) -> Result<()> {
        if self.can_take(index, needs_credit) {
            return Ok(());
        }
        let refused = &mut self.outlets[index].needs_credit;
        *refused = Some(needs_credit && refused.unwrap_or(true));
        Err(Error::WouldBlock)
    }

    fn can_take(&mut self, index: usize, needs_credit: bool) -> bool {
        let outlet = &self.outlets[index];
        if !outlet.is_up || outlet.queue.len() >= DEPTH || (needs_credit && outlet.credits == 0) {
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
        let len = fill(room.ok_or(Error::TooLarge { size: max_len, limit: Self::MAX_RECORD })?)?;
        self.slots.free.pop();
        Ok((self.slots.segment(slot, len), slot))
    }

    pub(super) fn push(&mut self, index: usize, work: Work) {
        self.outlets[index].queue.push(work);
        self.post_soon(index);
    }

    pub(super) fn post_soon(&mut self, index: usize) {
        if !std::mem::replace(&mut self.outlets[index].listed, true) {
            self.unposted.push(index);
        }
        if !self.corked {
            self.post();
        }
    }

    pub(super) fn post(&mut self) {
        self.unposted.retain(|&index| {
            let outlet = &mut self.outlets[index];
            let is_short = self.room < self.depth / 2 || self.slots.free.len() < self.slots.len() / 2;
            let shared = Shared { room: &mut self.room, free_slots: &mut self.slots.free, is_short };
            if outlet.failure.is_none()
                && let Err(error) = outlet.queue.post(shared)
            {
                outlet.failure = Some(error);
                self.failed.push(index);
            }
            outlet.listed =
                outlet.failure.is_none() && outlet.queue.qp.is_some() && outlet.queue.has_unposted();
            outlet.listed
        });
    }

    /// Notes that a record was delivered, and returns credits unless a send may soon do that.
    pub(super) fn owe_credits(&mut self, index: usize, credits: usize) {
        let outlet = &mut self.outlets[index];
        outlet.credits_owed += credits;
        if outlet.credits_owed >= outlet.their_credits.div_ceil(2) && outlet.is_up && !outlet.is_leaving {
            let verb = outlet.next_send(CREDITS_ONLY);
            self.push(index, Work::new(verb, Segment::default()));
        }
    }

    /// Sees to it that a completion follows the last work, and returns whether there is none left.
    pub(super) fn drain(&mut self, index: usize) -> bool {
        if self.outlets[index].queue.ends_unseen() {
            self.push(index, Work::probe(None));
        }
        self.outlets[index].queue.is_empty()
    }

    /// The next work that has completed. Its slot is free, and keeps its bytes until the next send.
    pub(super) fn retire(&mut self, index: usize) -> Option<Work> {
        let mut work = self.outlets[index].queue.pop_completed()?;
        work.pin = None;
        self.slots.free.extend(work.slot);
        self.room += 1;
        if work.is_invalidation() {
            self.outlets[index].grants.invalidated(&mut self.spare_windows);
        }
        Some(work)
    }
}

impl Outlet {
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

    fn next_send(&mut self, tag: u16) -> Verb {
        self.sends += 1;
        Verb::Send { immediate: (std::mem::take(&mut self.credits_owed) as u32) << 16 | u32::from(tag) }
    }
}

impl Link for Outbox {
    const NAME: &'static str = "rc";
    const MAX_MESSAGE: usize = 8 << 10;
    const DELIVERS_ON_SEND: bool = true;
    type Conn = usize;
    type Window = RemoteRegion;

    #[inline]
    fn send(
        &mut self,
        &mut index: &mut usize,
        tag: u16,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()> {
        self.check_room(index, true)?;
        let (local, slot) = self.fill_slot(max_len, fill)?;
        self.outlets[index].credits -= 1;
        let verb = self.outlets[index].next_send(tag);
        self.push(index, Work::in_slot(verb, local, slot));
        Ok(())
    }

    fn has_room(&mut self, &mut index: &mut usize) -> bool {
        let has_room = self.can_take(index, self.outlets[index].needs_credit == Some(true));
        self.outlets[index].needs_credit.take_if(|_| has_room);
        has_room
    }

    fn cork(&mut self) {
        self.corked = true;
    }

    fn uncork(&mut self) {
        self.corked = false;
        self.post();
    }

    fn settle(&mut self, &mut index: &mut usize) -> bool {
        let unconfirmed = self.outlets[index].queue.is_unconfirmed();
        if unconfirmed {
            self.push(index, Work::probe(Some(End::Silent)));
        }
        unconfirmed
    }

    fn is_drained(&mut self, &mut index: &mut usize) -> bool {
        self.drain(index)
    }

    fn abandon(&mut self, &mut index: &mut usize, error: Error) -> Option<Completion<'static>> {
        let outlet = &mut self.outlets[index];
        outlet.is_up = false;
        self.room_when_empty += outlet.stop();
        std::iter::from_fn(|| outlet.queue.pop_stopped()).find_map(|mut work| {
            work.pin = None;
            self.slots.free.extend(work.slot);
            work.end?.completion(Err(error))
        })
    }

    fn say_goodbye(&mut self, &mut index: &mut usize) {
        self.outlets[index].says_goodbye = true;
    }

    fn grant(&mut self, &mut index: &mut usize, block: &Arc<Block>) -> Result<Option<Grant>> {
        if !self.outlets[index].is_up {
            return Err(Error::WouldBlock);
        }
        let (grants, binder) = self.grants(index);
        grants.grant(block, binder).inspect(|_| self.post_soon(index))
    }

    fn end_grant(&mut self, &mut index: &mut usize, block: &Arc<Block>) {
        let Outlet { grants, queue, .. } = &mut self.outlets[index];
        grants.end(block, queue);
        self.post_soon(index);
    }

    fn attach(
        &mut self,
        _: &mut usize,
        grant: Grant,
        _len: u64,
        _writable: bool,
    ) -> Result<Reach<RemoteRegion>> {
        Ok(Reach::Window(RemoteRegion(grant)))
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
            Self::Silent => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::RC_2;

    #[test]
    fn immediate_data_is_written_as_in_version_2() {
        for (name, tag) in [("immediate", 258), ("credits only", CREDITS_ONLY)] {
            let verb = Outlet { credits_owed: 3, ..Outlet::default() }.next_send(tag);
            assert!(matches!(verb, Verb::Send { immediate } if RC_2.get(name) == immediate.to_be_bytes()));
        }
    }
}
