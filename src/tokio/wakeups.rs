//! Turns an fd into wake-ups. It knows nothing of ifaces.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::task::Poll;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::yield_now;

use crate::shared::state::NO_RUNTIME;
use crate::{Error, Result};

/// Wakes one task when an fd is readable, or when another task asks.
#[derive(Debug)]
pub(super) struct Wakeups {
    fd: AsyncFd<OwnedFd>,
    nudged: Notify,
}

impl Wakeups {
    /// Watches a duplicate of `fd`.
    pub(super) fn new(fd: impl AsFd) -> Result<Self> {
        let fd = fd.as_fd().try_clone_to_owned().map_err(|error| Error::os("dup", error))?;
        #[allow(deprecated, reason = "its hazard is an fd that closes or changes, which an owned one cannot")]
        let fd =
            AsyncFd::with_interest(fd, Interest::READABLE).map_err(|error| failure("epoll_ctl", error))?;
        Ok(Self { fd, nudged: Notify::new() })
    }

    /// Ends the present [`wait`](Self::wait), or else the next.
    pub(super) fn nudge(&self) {
        self.nudged.notify_one();
    }

    /// Returns when the fd is readable, or after a nudge. It lets other tasks run first. One task may wait at a time.
    pub(super) async fn wait(&self) -> Result<()> {
        yield_now().await;
        self.wait_or(self.nudged.notified()).await
    }

    /// Calls `step` again and again, with turns for other tasks in between, and [waits](Self::wait) whenever it
    /// returns true, which says that it has armed the fd. It returns only if the runtime shuts down.
    pub(super) async fn drive(&self, mut step: impl FnMut() -> bool) -> Error {
        loop {
            if !step() {
                yield_now().await;
            } else if let Err(error) = self.wait().await {
                return error;
            }
        }
    }

    /// Returns when the fd is readable, or `other` has finished.
    pub(super) async fn wait_or(&self, other: impl Future<Output = ()>) -> Result<()> {
        let (mut other, mut readable) = (pin!(other), pin!(self.readable()));
        poll_fn(|cx| match other.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(Ok(())),
            Poll::Pending => readable.as_mut().poll(cx),
        })
        .await
    }

    /// Tokio reports only changes, and would miss an fd that has stayed readable since the last.
    async fn readable(&self) -> Result<()> {
        while poll(&mut [PollFd::new(self.fd.get_ref(), PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
        {
            self.fd.readable().await.map_err(|error| failure("epoll_wait", error))?.clear_ready();
        }
        Ok(())
    }
}

fn failure(call: &'static str, error: io::Error) -> Error {
    if error.raw_os_error().is_some() { Error::os(call, error) } else { NO_RUNTIME }
}
