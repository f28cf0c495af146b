//! Our regions that one peer can reach.
//!
//! Binding and invalidating a window are work on the peer's queue pair. So a bind comes before the record that
//! carries its key, and a region is held until its invalidation has completed.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use uct_core::transport::{Block, Grant};
use uct_core::{Error, Result, Rights};

use super::send_queue::{SendQueue, Work};
use super::window::Granted;
use crate::domain::{Exposure, VerbsDomain};
use crate::verbs::Mw;

/// Allocating a window is a command to the firmware, so an iface keeps this many for reuse.
const MAX_SPARE_WINDOWS: usize = 256;

struct Open {
    // Declared first, to end before the registration under it. There is none without a queue pair.
    window: Option<Mw>,
    exposure: Exposure,
    block: Arc<Block>,
}

/// Where windows come from, and the queue that binds them.
pub(super) struct Binder<'a> {
    pub(super) domain: &'a VerbsDomain,
    pub(super) spare: &'a mut Vec<Mw>,
    pub(super) queue: &'a mut SendQueue,
}

impl Binder<'_> {
    /// Returns the key, which works once the queue's work so far is done.
    fn open(&mut self, open: &mut Open) -> Result<u32> {
        if let Exposure::Exact(exact) = &open.exposure {
            return exact.key();
        }
        let new = || Mw::new(&self.domain.pd().ok_or(Error::WouldBlock)?);
        let window = open.window.insert(self.spare.pop().map_or_else(new, Ok)?);
        self.queue.push(Work::bind(self.domain.bind(window, &open.block)?));
        Ok(window.key())
    }
}

#[derive(Default)]
pub(super) struct Grants {
    /// By the address of the block.
    open: HashMap<usize, (Grant, Open)>,
    /// In the order of their invalidations.
    ending: VecDeque<Open>,
    made: u32,
}

impl Grants {
    pub(super) fn grant(&mut self, block: &Arc<Block>, mut binder: Binder<'_>) -> Result<Option<Grant>> {
        if let Some(&(grant, _)) = self.open.get(&Arc::as_ptr(block).addr()) {
            return Ok(Some(grant));
        }
        let Some(exposure) = binder.domain.expose(block)? else { return Ok(None) };
        let mut open = Open { window: None, exposure, block: block.clone() };
        let key = binder.open(&mut open)?;
        self.made = self.made.wrapping_add(1);
        let atomics = block.rights() == Rights::ReadWrite && binder.domain.port().serves_atomics;
        let address = block.memory().bytes().as_ptr().addr() as u64;
        let grant = Granted { address, key, serial: self.made, atomics }.encode();
        self.open.insert(Arc::as_ptr(block).addr(), (grant, open));
        Ok(Some(grant))
    }

    pub(super) fn end(&mut self, block: &Arc<Block>, queue: &mut SendQueue) {
        if let Some((_, open)) = self.open.remove(&Arc::as_ptr(block).addr())
            && let Some(window) = &open.window
        {
            queue.push(Work::invalidate(window.key()));
            self.ending.push_back(open);
        }
    }

    /// Acts on the completion of the oldest invalidation.
    pub(super) fn invalidated(&mut self, spare: &mut Vec<Mw>) {
        let window = self.ending.pop_front().and_then(|open| open.window);
        spare.extend(window.filter(|_| spare.len() < MAX_SPARE_WINDOWS));
    }

    /// Frees the windows, which belong to a queue pair that has been halted.
    pub(super) fn unbind(&mut self) {
        self.open.values_mut().for_each(|(_, open)| open.window = None);
        self.ending.clear();
    }

    /// Opens each region on a new queue pair, and tells `renewed` its key there.
    pub(super) fn renew(
        &mut self,
        mut binder: Binder<'_>,
        mut renewed: impl FnMut(Grant, u32),
    ) -> Result<()> {
        self.open.values_mut().try_for_each(|(grant, open)| binder.open(open).map(|key| renewed(*grant, key)))
    }
}

impl fmt::Debug for Grants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} grants", self.open.len())
    }
}
