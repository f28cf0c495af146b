//! The sending half.

use std::sync::Arc;

use ucs::racy::RacyMut;
use uct_core::transport::{Block, Grant, Link, Reach};
use uct_core::{Error, Result};

use super::Line;
use super::doorbell::Doorbell;
use super::estate::Lent;
use crate::backend::Backend;
use crate::ring::{Attention, Budget, Producer};
use crate::shm::SpareMappings;

/// What the endpoints of one iface share for sending.
#[derive(Debug)]
pub struct Outbox<B> {
    pub(super) budget: Budget,
    pub(crate) backend: B,
    /// Lets rings change size, in either direction, when the process can map nothing more.
    pub(super) spare: SpareMappings,
}

/// The way to one peer.
#[derive(Debug)]
pub struct Outlet<B: Backend> {
    pub(super) ring: Producer,
    pub(super) line: Line,
    pub(super) doorbell: Doorbell,
    pub(super) bell: usize,
    pub(super) lent: Lent,
    pub(crate) peer: B::Peer,
}

impl<B: Backend> Outlet<B> {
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
            self.line.wake();
        }
    }
}

impl<B: Backend> Link for Outbox<B> {
    const NAME: &'static str = B::NAME;
    const DELIVERS_ON_SEND: bool = true;
    type Conn = Outlet<B>;
    type Window = B::Window;

    #[inline(always)]
    fn send(
        &mut self,
        outlet: &mut Outlet<B>,
        tag: u16,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()> {
        if !outlet.ring.has_room(max_len) {
            self.make_room(outlet, max_len)?;
        }
        outlet.ring.push(tag, max_len, fill)?;
        outlet.announce();
        Ok(())
    }

    fn has_room(&mut self, outlet: &mut Outlet<B>) -> bool {
        outlet.ring.has_new_credit()
    }

    fn wake_on_room(&mut self, outlet: &mut Outlet<B>) {
        outlet.ring.want_room();
    }

    fn say_goodbye(&mut self, outlet: &mut Outlet<B>) {
        outlet.ring.end();
        outlet.announce();
    }

    fn grant(&mut self, outlet: &mut Outlet<B>, block: &Arc<Block>) -> Result<Option<Grant>> {
        if B::LENDS_OWN_PAGES {
            outlet.lent.add(block);
        }
        self.backend.grant(&mut outlet.peer, &mut outlet.line, block)
    }

    fn attach(
        &mut self,
        outlet: &mut Outlet<B>,
        grant: Grant,
        len: u64,
        writable: bool,
    ) -> Result<Reach<Self::Window>> {
        let len =
            usize::try_from(len).map_err(|_| Error::TooLarge { size: usize::MAX, limit: usize::MAX })?;
        self.backend.attach(&mut outlet.peer, &mut outlet.line, grant, len, writable)
    }
}

impl<B: Backend> Outbox<B> {
    #[cold]
    fn make_room(&mut self, outlet: &mut Outlet<B>, len: usize) -> Result<()> {
        let result = self.spare.lend(|| outlet.ring.make_room(len, &mut self.budget));
        // A marker may have been published, and the record after it may yet be abandoned.
        outlet.announce();
        result
    }
}
