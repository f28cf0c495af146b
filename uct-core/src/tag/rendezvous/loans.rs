//! Lends the memory of a request to a peer or a device, and finishes the request only when it is back.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::Rendezvous;
use crate::memory::Iov;
use crate::request::{Index, Notify, Requests, Stage};
use crate::transport::{Block, Core, Direction, Grant, InFlight, Registration, Started, Window};
use crate::{Error, Local, Region, Result, Rights};

/// The parts of one request's memory that others may still reach.
#[derive(Default)]
pub(super) struct Loans {
    blocks: Vec<Arc<Block>>,
    /// The one that the peer has a grant of.
    granted: Option<Region>,
}

/// A rendezvous that is over.
pub(in crate::tag) struct Ended {
    request: Index,
    result: Result<()>,
    blocks: Vec<Arc<Block>>,
}

/// Keeps memory alive for as long as a block that lies in it.
struct Owner(#[expect(dead_code, reason = "held for its drop")] Arc<Local>);

impl Registration for Owner {}

impl Loans {
    pub(super) fn has_grant(&self) -> bool {
        self.granted.is_some()
    }

    /// A region of as much of `range` as lies together.
    fn lend(&mut self, iov: &Iov, range: Range<usize>, rights: Rights, domain: &dyn crate::Domain) -> Region {
        // Only the link can hold on to an earlier one, as it has been dropped or granted.
        self.blocks.retain(|block| !block.is_unused());
        // SAFETY: the block joins the list before other code sees it. A request with a rendezvous finishes only through
        // `conclude_transfers`, which waits for the list, and `orphan` displaces only memory that is not lent.
        let region = unsafe { iov.lend(range, rights, domain) };
        self.blocks.push(Block::of(&region).clone());
        region
    }

    /// Whether nothing can reach the memory but this side's own calls.
    pub(super) fn are_back(&self) -> bool {
        self.blocks.iter().all(|block| block.is_unused())
    }
}

impl Ended {
    pub(super) fn new(requests: &mut Requests, request: Index, loans: Loans, result: Result<()>) -> Self {
        requests[request].stage = Stage::Returning;
        Self { request, result, blocks: loans.blocks }
    }
}

impl Rendezvous<'_> {
    /// Lets the peer reach exactly `range` of a request's memory, if the link can.
    pub(super) fn grant(
        &mut self,
        loans: &mut Loans,
        request: Index,
        range: Range<usize>,
        rights: Rights,
    ) -> Option<Grant> {
        let entry = &self.requests[request];
        if !entry.may_lend || !entry.iov.lies_together() {
            return None;
        }
        let region = loans.lend(&entry.iov, range, rights, self.domain);
        // What cannot be registered or granted is streamed.
        self.domain.register(&region).ok()?;
        let grant = self.link.grant(self.ep, Block::of(&region)).ok()??;
        loans.granted = Some(region);
        Some(grant)
    }

    pub(super) fn end_grant(&mut self, loans: &mut Loans) {
        if let Some(region) = loans.granted.take() {
            self.link.end_grant(self.ep, Block::of(&region));
        }
    }

    /// Starts to move as much of `range` as lies together between a request's memory and `window`, at `offset` there.
    /// Returns how many bytes that is, and whether they have moved.
    pub(super) fn transfer(
        &mut self,
        loans: &mut Loans,
        request: Index,
        range: Range<usize>,
        (window, offset): (&dyn Window, usize),
        direction: Direction,
    ) -> Result<(usize, bool)> {
        let region = loans.lend(&self.requests[request].iov, range, Rights::None, self.domain);
        let local = InFlight::new(region.whole().into(), direction == Direction::Get, 1)?;
        match window.transfer(self.link, offset as u64, direction, local, Requests::token(request))? {
            Started::Done(_) => Ok((region.len(), true)),
            Started::Pending => {
                self.in_link.note_started();
                Ok((region.len(), false))
            }
            Started::Declined(_) => Err(Error::Denied),
        }
    }

    /// Ends a rendezvous. Its request finishes when its memory is back.
    pub(super) fn end(&mut self, request: Index, mut loans: Loans, result: Result<()>) {
        self.end_grant(&mut loans);
        self.ended.push_back(Ended::new(self.requests, request, loans, result));
    }
}

impl Core {
    /// Finishes the requests of rendezvous that are over, as far as their memory is back. Returns their number.
    #[inline]
    pub(crate) fn conclude_transfers(&mut self) -> usize {
        (0..self.tags.ended.len()).filter(|_| self.conclude_next()).count()
    }

    fn conclude_next(&mut self) -> bool {
        let Some(ended) = self.tags.ended.pop_front() else { return false };
        if !ended.blocks.iter().all(Block::is_unused) {
            self.tags.ended.push_back(ended);
            return false;
        }
        let Ended { request, result, blocks } = ended;
        drop(blocks);
        let entry = &self.requests[request];
        let is_wanted =
            matches!(entry.notify, Notify::Holder | Notify::Event(_) | Notify::Queue | Notify::Ignored);
        if result == Err(Error::Cancelled) && !entry.is_send() && is_wanted {
            self.repost(request);
        } else {
            self.finish(request, result);
        }
        true
    }

    /// For an iface that is being dropped: memory that a peer can still reach lives until it no longer can.
    pub(crate) fn leave_loans_to_peers(&mut self) {
        for Ended { request, blocks, .. } in std::mem::take(&mut self.tags.ended) {
            let iov = std::mem::take(&mut self.requests[request].iov);
            if let Some(owner) = iov.into_owner().map(Arc::new) {
                blocks.iter().for_each(|block| block.registrations().push(Owner(owner.clone())));
            }
        }
    }
}
