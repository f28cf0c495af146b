//! The thread that turns the kernel's events into notices.
//!
//! An event is late in two ways. That of an unmap is sent after the address is free, and the caller of any
//! goes on as soon as it is read, before it is posted. [`Monitor::confirm`] closes both gaps, in that order.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::io::Errno;
use ucs::os::PerProcess;
use uct_core::SetupError;

use super::userfaultfd::{Userfaultfd, block_signals};
use super::{maps, notices, wait_for};
use crate::rcache::lock;
use crate::rcache::span::Span;

/// One serves the whole process for the rest of its life, as a mapping can have only one userfaultfd.
static RUNNING: PerProcess<Mutex<Option<&'static Monitor>>> = PerProcess::new();

pub(in crate::rcache) struct Monitor {
    events: Userfaultfd,
    /// Odd from before events are read until they are posted.
    phase: AtomicU64,
    is_listening: AtomicBool,
}

/// Checks that the userfaultfd monitor, which `UCT_RCACHE_MONITOR` turns on, can work. It starts no thread.
///
/// # Errors
/// Why it cannot, and the remedy.
pub fn probe_monitor() -> Result<(), SetupError> {
    Monitor::open().map(drop)
}

fn unavailable(cause: io::Error) -> SetupError {
    let remedy = match Errno::from_io_error(&cause) {
        Some(Errno::PERM | Errno::ACCESS) => {
            "allow userfaultfd in the seccomp profile or by the sysctl vm.unprivileged_userfaultfd, \
             or install the Watched allocator"
        }
        _ => {
            "it needs /proc and a kernel with userfaultfd write protection; or install the Watched allocator"
        }
    };
    SetupError::new("watch memory with userfaultfd", cause).with_remedy(remedy)
}

impl Monitor {
    /// The process's monitor, started if need be.
    pub(in crate::rcache) fn get() -> Result<&'static Self, SetupError> {
        let mut running = lock(RUNNING.get());
        if let Some(monitor) = *running {
            return Ok(monitor);
        }
        let monitor: &'static Self = Box::leak(Box::new(Self::open()?));
        let thread = std::thread::Builder::new().name("uct-monitor".into());
        thread.spawn(|| monitor.listen()).map_err(|error| SetupError::new("start the monitor", error))?;
        // A thread frees memory as it starts, and nothing else may be watched until that is over.
        while !wait_for(|| monitor.is_listening.load(SeqCst)) {}
        Ok(running.insert(monitor))
    }

    fn open() -> Result<Self, SetupError> {
        let events = maps::open().and_then(|_| Userfaultfd::open()).map_err(unavailable)?;
        Ok(Self { events, phase: 0.into(), is_listening: false.into() })
    }

    /// Starts to watch `pages`, and returns whether it can.
    pub(in crate::rcache) fn watch(&self, pages: Span) -> bool {
        // Registering a part would split the mapping, and make `mremap` of the whole fail.
        let mappings = maps::open().ok().and_then(|maps| maps::private_mappings_around(maps, pages));
        mappings.is_some_and(|mappings| self.events.register(mappings).is_ok())
    }

    /// Whether `address` is still watched, and all that went away before this call has been posted.
    pub(in crate::rcache) fn confirm(&self, address: usize) -> bool {
        let mut checked = Ok(());
        wait_for(|| {
            checked = self.events.check(address);
            checked != Err(Errno::AGAIN)
        });
        let phase = self.phase.load(SeqCst);
        checked.is_ok() && (phase.is_multiple_of(2) || wait_for(|| self.phase.load(SeqCst) != phase))
    }

    /// Gives the events that are on their way the time to be posted.
    pub(in crate::rcache) fn settle(&self) {
        self.confirm(self.events.own_page().start);
    }

    /// It must not allocate, free or log: a thread that waits for it may hold any lock.
    fn listen(&self) {
        block_signals();
        self.is_listening.store(true, SeqCst);
        loop {
            if self.events.wait().is_ok() {
                self.phase.fetch_add(1, SeqCst);
                // An event that could not be read stays queued, and its sender waiting.
                let _ = self.events.read(notices::post);
                self.phase.fetch_add(1, SeqCst);
            }
        }
    }
}
