//! Regions that a peer can still reach after its endpoint has ended here.
//!
//! A peer lets go of its imports before it hangs up, so they are kept until then. That may outlast the iface, so
//! the list is the process's, and every iface looks after it.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};
use ucs::os::{PerProcess, PrivateFd};
use uct_core::transport::Block;

use super::Line;

static ESTATES: PerProcess<Mutex<Vec<Estate>>> = PerProcess::new();
static ANY: AtomicBool = AtomicBool::new(false);

/// The regions that one peer was granted.
#[derive(Debug, Default)]
pub(super) struct Lent(HashMap<usize, Weak<Block>>);

struct Estate {
    _blocks: Vec<Arc<Block>>,
    line: Line,
    peer: Option<PrivateFd>,
}

impl Lent {
    pub(super) fn add(&mut self, block: &Arc<Block>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, block| block.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.insert(Arc::as_ptr(block).addr(), Arc::downgrade(block));
    }

    /// Hangs up, and keeps the regions that are left until the peer has too.
    pub(super) fn bequeath(self, line: Line) {
        let blocks: Vec<_> = self.0.values().filter_map(Weak::upgrade).collect();
        if blocks.is_empty() {
            drop(line);
        } else {
            let _ = shutdown(&line, Shutdown::Write);
            let peer = ucs::os::peer_pidfd(line.as_fd());
            let mut estates = ESTATES.get().lock().unwrap_or_else(PoisonError::into_inner);
            estates.push(Estate { _blocks: blocks, line, peer });
            ANY.store(true, Relaxed);
        }
        settle();
    }
}

/// Frees what no peer can reach any more.
pub(super) fn settle() {
    if ANY.load(Relaxed)
        && let Ok(mut estates) = ESTATES.get().try_lock()
    {
        let settled: Vec<_> = estates.extract_if(.., |estate| estate.is_settled()).collect();
        ANY.store(!estates.is_empty(), Relaxed);
        // Freeing a region may run any code of the user's.
        drop(estates);
        drop(settled);
    }
}

impl Estate {
    fn is_settled(&self) -> bool {
        let is_ready =
            |fd, flags| poll(&mut [PollFd::from_borrowed_fd(fd, flags)], Some(&Timespec::default())) == Ok(1);
        is_ready(self.line.as_fd(), PollFlags::RDHUP)
            || self.peer.as_ref().is_some_and(|process| is_ready(process.as_fd(), PollFlags::IN))
    }
}
