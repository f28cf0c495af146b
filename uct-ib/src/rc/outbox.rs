//! The sending half.
//!
//! A record is one send, whose immediate data holds its tag and the credits that it returns. A peer may have
//! [`CREDITS`] records undelivered, which bounds what a paused endpoint holds.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use ucs::racy::RacyMut;
use uct_core::transport::{Block, Grant, Link, Reach};
use uct_core::{Completion, Error, Result, Rights};

use super::send_queue::{DEPTH, End, SendQueue, Shared, Verb, Work};
use super::slots::{Segment, Slots};
use super::window::{Granted, RemoteRegion};
use crate::domain::VerbsDomain;
use crate::verbs::Atomics;

pub(super) const CREDITS: usize = 32;
/// The tag of a send that only returns credits, and needs none.
pub(super) const CREDITS_ONLY: u16 = u16::MAX;

/// The way to one peer.
#[derive(Debug, Default)]
pub(super) struct Outlet {
    pub(super) queue: SendQueue,
    /// The queue pair is connected, and neither side is suspending.
    pub(super) is_up: bool,
    pub(super) credits: usize,
    pub(super) credits_owed: usize,
    /// Sends on this queue pair, or an earlier one, so that the peer can tell when it has them all.
    pub(super) sends: u64,
    /// A post failed.
    pub(super) failure: Option<Error>,
    /// All that was refused since it last had room needed a credit.
    needs_credit: Option<bool>,
    /// Our regions that the peer may have open.
    pub(super) granted: HashMap<Grant, Weak<Block>>,
    /// The keys that the peer's regions have had since it was suspended.
    pub(super) new_keys: HashMap<Grant, u32>,
    /// The iface is being dropped, and nothing was left unfinished.
    pub(super) says_goodbye: bool,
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
    /// Counts suspensions, which change every key.
    pub(super) epoch: u32,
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
            epoch: 0,
            domain,
        })
    }

    pub(super) fn add(&mut self, index: usize) {
        if self.outlets.len() <= index {
            self.outlets.resize_with(index + 1, Outlet::default);
        }
        self.outlets[index] = Outlet { credits: CREDITS, ..Outlet::default() };
    }

    pub(super) fn remove(&mut self, index: usize) {
        while self.abandon(&mut { index }, Error::Closed).is_some() {}
        self.outlets[index] = Outlet::default();
        self.unposted.retain(|&other| other != index);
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
        if outlet.credits_owed >= CREDITS / 2 && outlet.is_up {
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
        Some(work)
    }
}

impl Outlet {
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
        let unconfirmed = self.outlets[index].queue.last_mut().is_some_and(|work| work.end.is_none());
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
        self.room_when_empty += outlet.queue.stop();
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
        if self.domain.pd().is_none() {
            return Err(Error::WouldBlock);
        }
        let Some(key) = self.domain.remote_key(block) else { return Ok(None) };
        let atomics = block.rights() == Rights::ReadWrite && self.domain.port().atomics != Atomics::None;
        let address = block.memory().bytes().as_ptr().addr() as u64;
        let grant = Granted { address, key, epoch: self.epoch, atomics }.encode();
        let granted = &mut self.outlets[index].granted;
        if granted.len() == granted.capacity() {
            granted.retain(|_, block| block.strong_count() > 0);
            granted.reserve(granted.len());
        }
        granted.insert(grant, Arc::downgrade(block));
        Ok(Some(grant))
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
    use crate::fixtures::RC_1;

    #[test]
    fn immediate_data_is_written_as_in_version_1() {
        for (name, tag) in [("immediate", 258), ("credits only", CREDITS_ONLY)] {
            let verb = Outlet { credits_owed: 3, ..Outlet::default() }.next_send(tag);
            assert!(matches!(verb, Verb::Send { immediate } if RC_1.get(name) == immediate.to_be_bytes()));
        }
    }
}
