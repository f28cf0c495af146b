//! Lets one thread end another's sleep on an fd.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// An eventfd, which is readable from when it is rung until it is cleared.
#[derive(Debug)]
pub struct Bell(OwnedFd);

impl Bell {
    /// One that has not been rung.
    ///
    /// # Errors
    /// If the system has no fd to give.
    pub fn new() -> rustix::io::Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map(Self)
    }

    /// Ends the wait that is under way, or else the next.
    pub fn ring(&self) {
        // It fails only if it has been rung already.
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    /// Undoes that.
    pub fn clear(&self) {
        // It fails only if it is clear already.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }

    /// Sleeps until it is rung, `other` is readable, `timeout` has passed or a signal comes, and clears it.
    pub fn wait(&self, other: Option<BorrowedFd<'_>>, timeout: Option<Duration>) {
        let mut fds = [self.as_fd(), other.unwrap_or(self.as_fd())]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = poll(&mut fds, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref());
        if !fds[0].revents().is_empty() {
            self.clear();
        }
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
