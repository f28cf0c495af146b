//! What sets one shared-memory transport apart from the others.

use std::fmt::Debug;
use std::sync::Arc;

use uct_core::transport::{Block, Grant, Reach, Window};
use uct_core::{Domain, Features, Result, Settings, SetupError};

use crate::queue::{Line, Outbox};

/// What a back end tells each peer about itself, for that peer's probe.
pub(crate) type Card = [u64; 4];

/// A way for a peer to reach a region without the queue.
pub trait Backend: Debug + Send + Sized + 'static {
    const NAME: &'static str;
    /// Whether a grant reaches this process's own pages, and not ones that it can orphan. What was granted then
    /// outlives the endpoint, until the peer has hung up.
    const LENDS_OWN_PAGES: bool = false;

    /// Its state for one endpoint.
    type Peer: Debug + Send;
    /// See [`Link::Window`](uct_core::transport::Link::Window).
    type Window: Window<Outbox<Self>>;

    fn open(settings: &Settings) -> Result<(Self, Arc<dyn Domain>), SetupError>;

    fn features(&self) -> Features;

    fn card(&self) -> Card {
        Card::default()
    }

    /// Finds out whether the peer that sent `card` can be reached. After an error, neither side connects.
    fn meet(&mut self, line: &Line, card: Card) -> Result<Self::Peer>;

    /// See [`Link::grant`](uct_core::transport::Link::grant).
    fn grant(&mut self, peer: &mut Self::Peer, line: &mut Line, block: &Arc<Block>) -> Result<Option<Grant>>;

    /// See [`Link::attach`](uct_core::transport::Link::attach).
    fn attach(
        &mut self,
        peer: &mut Self::Peer,
        line: &mut Line,
        grant: Grant,
        len: usize,
        writable: bool,
    ) -> Result<Reach<Self::Window>>;
}
