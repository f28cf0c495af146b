//! What sets one shared-memory transport apart from the others. All of an iface's share one lane.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use uct_core::transport::{Block, Grant, Reach};
use uct_core::{Ep, Result};

use crate::queue::ControlSocket;

/// What a back end tells each peer about itself, for that peer's probe.
pub(crate) type Card = [u64; 3];

/// The place of each back end in an iface, in a ring and in a grant. The first that can grant a region does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Posix,
    Sysv,
    Xpmem,
    Cma,
}

impl Slot {
    pub(crate) const ALL: [Self; 4] = [Self::Posix, Self::Sysv, Self::Xpmem, Self::Cma];

    pub(crate) const fn name(self) -> &'static str {
        ["posix", "sysv", "xpmem", "cma"][self as usize]
    }

    /// Its bit in a set.
    pub(crate) fn bit(self) -> u64 {
        1 << self as u8
    }

    /// Whether a grant reaches this process's own pages, and not ones that it can orphan. What was granted then
    /// outlives the endpoint, until the peer has hung up.
    pub(crate) fn lends_own_pages(self) -> bool {
        matches!(self, Self::Xpmem | Self::Cma)
    }
}

/// One endpoint, as a back end sees it.
pub(crate) struct Peer<'a> {
    pub(crate) ep: Ep,
    pub(crate) socket: &'a mut ControlSocket,
    /// The endpoint's transport is this back end, and not another that it assists.
    pub(crate) is_ours: bool,
}

/// A way for a peer to reach a region without the queue.
pub(crate) trait Backend: Any + Debug + Send {
    fn card(&self) -> Card {
        Card::default()
    }

    /// Finds out whether the peer that sent `card` can be reached.
    fn meet(&mut self, peer: Peer<'_>, card: Card) -> Result<()>;

    /// See [`Link::grant`](uct_core::transport::Link::grant). The top byte of the second word stays zero.
    fn grant(&mut self, peer: Peer<'_>, block: &Arc<Block>) -> Result<Option<Grant>>;

    /// See [`Link::attach`](uct_core::transport::Link::attach).
    fn attach(&mut self, peer: Peer<'_>, grant: Grant, len: usize, writable: bool) -> Result<Reach>;
}
