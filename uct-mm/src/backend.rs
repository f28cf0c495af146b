//! What sets one shared-memory transport apart from the others.

use std::sync::Arc;

use ucs::racy::Memory;
use uct_core::transport::{Block, Grant};
use uct_core::{Domain, Features, Result, Settings, SetupError};

use crate::queue::Line;

/// A way for a peer to reach a region without the queue.
pub trait Backend: Send + Sized + 'static {
    const NAME: &'static str;
    const FEATURES: Features;

    fn open(settings: &Settings) -> Result<(Self, Arc<dyn Domain>), SetupError>;

    /// See [`Link::grant`](uct_core::transport::Link::grant).
    fn grant(&mut self, line: &mut Line, block: &Arc<Block>) -> Result<Option<Grant>>;

    /// See [`Link::attach`](uct_core::transport::Link::attach).
    fn attach(&mut self, line: &mut Line, grant: Grant, len: usize, writable: bool) -> Result<Memory>;
}
