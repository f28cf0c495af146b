//! The sending half.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ucs::racy::{Racy, RacyMut};
use uct_core::transport::{Block, Fill, Grant, Link, Reach, write_record};
use uct_core::{Ep, Error, Result};

use super::ControlSocket;
use super::doorbell::Doorbell;
use super::retained::Lent;
use crate::backend::{Backend, Peer, Slot};
use crate::ring::{Attention, Budget, LEASE_AT, Producer};
use crate::shm::{Mapping, SpareMappings};

pub(crate) const MAX_MESSAGE: usize = 64 << 10;
/// A grant names its back end in the top byte of its second word.
const SLOT_SHIFT: u32 = 56;

/// The [`Link`] of every shared-memory transport.
#[derive(Debug)]
pub struct ShmLink {
    /// By the index of the endpoint.
    pub(super) outbound: Vec<Option<Outbound>>,
    pub(super) budget: Budget,
    pub(super) backends: [Option<Box<dyn Backend>>; Slot::ALL.len()],
    /// Lets rings change size, in either direction, when the process can map nothing more.
    pub(super) spare: SpareMappings,
    /// For the calls of windows that copy.
    scratch: Vec<u8>,
}

/// The way to one peer.
#[derive(Debug)]
pub(super) struct Outbound {
    pub(super) ring: Producer,
    pub(super) socket: ControlSocket,
    pub(super) doorbell: Doorbell,
    pub(super) bell: usize,
    pub(super) lent: Lent,
    pub(super) transport: Slot,
    /// The back ends by which this side reaches the peer, and by which the peer reaches this side.
    pub(super) we_reach: u64,
    pub(super) it_reaches: u64,
    /// The control words of the peer's ring, if both sides can use `cma`.
    pub(super) their_words: Option<Mapping>,
}

impl Outbound {
    /// Makes sure that the peer sees what was published.
    #[inline(always)]
    pub(super) fn announce(&self) {
        if self.ring.is_unwatched() {
            self.alert();
        }
    }

    #[cold]
    fn alert(&self) {
        let attention = self.ring.take_attention();
        self.doorbell.ring(self.bell);
        if attention == Attention::Socket {
            self.socket.wake();
        }
    }

    #[cold]
    fn make_room(&mut self, len: usize, budget: &mut Budget, spare: &mut SpareMappings) -> Result<()> {
        let result = spare.lend(|| self.ring.make_room(len, budget));
        // A marker may have been published, and the record after it may yet be abandoned.
        self.announce();
        result
    }

    fn peer(&mut self, ep: Ep, slot: Slot) -> Peer<'_> {
        Peer { ep, is_ours: slot == self.transport, socket: &mut self.socket }
    }
}

impl ShmLink {
    pub(super) fn new(budget: Budget, spare: SpareMappings) -> Self {
        Self { outbound: Vec::new(), budget, backends: Default::default(), spare, scratch: Vec::new() }
    }

    pub(crate) fn backend<B: Backend>(&mut self) -> Option<&mut B> {
        self.backends.iter_mut().flatten().find_map(|backend| (&mut **backend as &mut dyn Any).downcast_mut())
    }

    pub(crate) fn scratch(&mut self, len: usize) -> &mut [u8] {
        self.scratch.resize(MAX_MESSAGE, 0);
        &mut self.scratch[..len]
    }

    #[inline(always)]
    pub(super) fn outbound(&mut self, ep: Ep) -> Option<&mut Outbound> {
        self.outbound.get_mut(ep.index())?.as_mut()
    }

    /// Publishes a record whose bytes from `head` on are best aligned.
    #[inline(always)]
    fn push(
        &mut self,
        ep: Ep,
        kind: u16,
        head: usize,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()> {
        let Some(Some(outbound)) = self.outbound.get_mut(ep.index()) else { return Err(Error::StaleEp) };
        if !outbound.ring.has_room(max_len) {
            outbound.make_room(max_len, &mut self.budget, &mut self.spare)?;
        }
        outbound.ring.push(kind, head, max_len, fill)?;
        outbound.announce();
        Ok(())
    }
}

impl Link for ShmLink {
    fn send(&mut self, ep: Ep, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        self.push(ep, kind, 0, max_len, fill)
    }

    #[inline(always)]
    fn try_send(&mut self, ep: Ep, kind: u16, body: Racy<'_>) -> bool {
        self.push(
            ep,
            kind,
            0,
            body.len(),
            #[inline(always)]
            |room| Ok(room.copy_from(body)),
        )
        .is_ok()
    }

    #[inline(always)]
    fn try_send_behind(&mut self, ep: Ep, kind: u16, words: &[u64], body: Racy<'_>) -> bool {
        self.push(
            ep,
            kind,
            size_of_val(words),
            size_of_val(words) + body.len(),
            #[inline(always)]
            |room| Ok(write_record(room, words, body)),
        )
        .is_ok()
    }

    fn has_room(&mut self, ep: Ep) -> bool {
        self.outbound(ep).is_some_and(|outbound| outbound.ring.has_new_credit())
    }

    fn delivers_on_send(&self) -> bool {
        true
    }

    fn wake_on_room(&mut self, ep: Ep) {
        if let Some(outbound) = self.outbound(ep) {
            outbound.ring.want_room();
        }
    }

    fn say_goodbye(&mut self, ep: Ep) {
        if let Some(outbound) = self.outbound(ep) {
            outbound.ring.end();
            outbound.announce();
        }
    }

    fn grant(&mut self, ep: Ep, block: &Arc<Block>) -> Result<Option<Grant>> {
        let Some(Some(outbound)) = self.outbound.get_mut(ep.index()) else { return Ok(None) };
        for (slot, backend) in Slot::ALL.into_iter().zip(&mut self.backends) {
            if let Some(backend) = backend.as_mut().filter(|_| outbound.it_reaches & slot.bit() != 0)
                && let Some([first, second]) = backend.grant(outbound.peer(ep, slot), block)?
            {
                if slot.lends_own_pages() {
                    outbound.lent.add(block);
                }
                return Ok(Some([first, (slot as u64) << SLOT_SHIFT | second]));
            }
        }
        Ok(None)
    }

    fn end_grant(&mut self, ep: Ep, block: &Arc<Block>) {
        if let Some(outbound) = self.outbound(ep) {
            outbound.lent.remove(block);
        }
    }

    fn attach(&mut self, ep: Ep, [first, second]: Grant, len: u64, writable: bool) -> Result<Reach> {
        const UNUSABLE: Error = Error::Protocol("it granted what this side cannot use");
        let len =
            usize::try_from(len).map_err(|_| Error::TooLarge { size: usize::MAX, limit: usize::MAX })?;
        let Some(Some(outbound)) = self.outbound.get_mut(ep.index()) else { return Err(Error::StaleEp) };
        let slot =
            Slot::ALL.get((second >> SLOT_SHIFT) as usize).filter(|slot| outbound.we_reach & slot.bit() != 0);
        let slot = *slot.ok_or(UNUSABLE)?;
        let backend = self.backends[slot as usize].as_mut().ok_or(UNUSABLE)?;
        backend.attach(outbound.peer(ep, slot), [first, second & ((1 << SLOT_SHIFT) - 1)], len, writable)
    }

    fn shared_words(&self, ep: Ep) -> Option<[&AtomicU64; 2]> {
        let outbound = self.outbound.get(ep.index())?.as_ref()?;
        Some([outbound.ring.lease(), outbound.their_words.as_ref()?.word(LEASE_AT)])
    }
}
