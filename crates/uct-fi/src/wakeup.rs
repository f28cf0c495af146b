//! The wait object of a queue or a counter: one fd that wakes for any worker of the domain, and for other threads.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use uct::ucs::os::Bell;

use crate::errno::Result;

/// Bounds each sleep, since one of several threads on an object can clear its wake-up before another has seen it.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

pub(crate) struct Wakeup {
    epoll: OwnedFd,
    bell: Bell,
    is_interrupted: AtomicBool,
}

impl Wakeup {
    pub(crate) fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let wakeup = Self { epoll, bell: Bell::new()?, is_interrupted: AtomicBool::new(false) };
        wakeup.watch(&wakeup.bell).map(|()| wakeup)
    }

    /// Has `fd` wake it, until that is closed.
    pub(crate) fn watch(&self, fd: impl AsFd) -> Result<()> {
        match epoll::add(&self.epoll, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    pub(crate) fn wake(&self) {
        self.bell.ring();
    }

    pub(crate) fn clear(&self) {
        self.bell.clear();
    }

    /// Ends the wait that is under way, or else the next.
    pub(crate) fn interrupt(&self) {
        self.is_interrupted.store(true, SeqCst);
        self.wake();
    }

    pub(crate) fn take_interruption(&self) -> bool {
        self.is_interrupted.swap(false, SeqCst)
    }

    /// It may return early, as after a signal.
    pub(crate) fn sleep(&self, timeout: Duration) {
        let timeout = Timespec::try_from(timeout.min(LONGEST_SLEEP)).ok();
        let _ = poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], timeout.as_ref());
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
