//! Regions that a peer can still reach after its endpoint has ended here.
//!
//! A peer lets go of its imports before it hangs up, so they are kept until then. That may outlast the iface, so
//! the list is the process's, and every iface looks after it.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};
use ucs::os::{PerProcess, PrivateFd};
use uct_core::transport::Block;

use super::ControlSocket;

static RETAINED: PerProcess<Mutex<Vec<Retained>>> = PerProcess::new();
static ANY: AtomicBool = AtomicBool::new(false);

/// The regions that one peer has a grant of.
#[derive(Debug, Default)]
pub(super) struct Lent(HashMap<usize, Arc<Block>>);

struct Retained {
    _blocks: Vec<Arc<Block>>,
    socket: ControlSocket,
    peer: Option<PrivateFd>,
}

impl Lent {
    pub(super) fn add(&mut self, block: &Arc<Block>) {
        self.0.insert(Arc::as_ptr(block).addr(), block.clone());
    }

    pub(super) fn remove(&mut self, block: &Arc<Block>) {
        self.0.remove(&Arc::as_ptr(block).addr());
    }

    /// Hangs up, and keeps the regions that are left until the peer has too.
    pub(super) fn retain_until_hang_up(self, socket: ControlSocket) {
        let blocks: Vec<_> = self.0.into_values().collect();
        if blocks.is_empty() {
            drop(socket);
        } else {
            let _ = shutdown(&socket, Shutdown::Write);
            let peer = ucs::os::peer_pidfd(socket.as_fd());
            let mut retained = RETAINED.get().lock().unwrap_or_else(PoisonError::into_inner);
            retained.push(Retained { _blocks: blocks, socket, peer });
            ANY.store(true, Relaxed);
        }
        release_unreachable();
    }
}

/// Frees what no peer can reach any more.
pub(super) fn release_unreachable() {
    if ANY.load(Relaxed)
        && let Ok(mut retained) = RETAINED.get().try_lock()
    {
        let released: Vec<_> = retained.extract_if(.., |one| one.is_unreachable()).collect();
        ANY.store(!retained.is_empty(), Relaxed);
        // Freeing a region may run any code of the user's.
        drop(retained);
        drop(released);
    }
}

impl Retained {
    fn is_unreachable(&self) -> bool {
        let is_ready =
            |fd, flags| poll(&mut [PollFd::from_borrowed_fd(fd, flags)], Some(&Timespec::default())) == Ok(1);
        is_ready(self.socket.as_fd(), PollFlags::RDHUP)
            || self.peer.as_ref().is_some_and(|process| is_ready(process.as_fd(), PollFlags::IN))
    }
}
