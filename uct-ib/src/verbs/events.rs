//! The asynchronous events of an open device.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use uct_core::Error;

use super::Pd;
use super::sys::*;

/// How long to wait for `IBV_EVENT_QP_LAST_WQE_REACHED`: at first, once one has come, and once one has not.
/// Some devices seldom or never send it, and no capability says so.
const FIRST_PATIENCE: Duration = Duration::from_millis(50);
const LONG_PATIENCE: Duration = Duration::from_millis(200);
const SHORT_PATIENCE: Duration = Duration::from_micros(100);

/// An event that ends connections.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Failure {
    QueuePair { number: u32, error: Error },
    Device(Error),
}

/// What has been read, and not yet acted on.
#[derive(Debug, Default)]
pub(super) struct Events(Mutex<Unhandled>);

#[derive(Debug, Default)]
struct Unhandled {
    failures: Vec<Failure>,
    /// The queue pairs that will take nothing more from their shared receive queue.
    flushed: HashSet<u32>,
    patience: Option<Duration>,
}

impl Events {
    fn lock(&self) -> MutexGuard<'_, Unhandled> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Pd {
    /// Makes its descriptor unreadable again. Failures are kept, and news of the port is logged.
    pub(crate) fn read_events(&self) {
        let (Ok(context), calls) = (self.context.raw.get(), self.context.calls) else { return };
        let mut event = ibv_async_event::default();
        // SAFETY: the context is open, and the call fills `event`.
        while unsafe { (calls.ibv_get_async_event)(context, &mut event) } == 0 {
            let is_of_qp = matches!(
                event.event_type,
                IBV_EVENT_QP_FATAL
                    | IBV_EVENT_QP_REQ_ERR
                    | IBV_EVENT_QP_ACCESS_ERR
                    | IBV_EVENT_QP_LAST_WQE_REACHED
            );
            // SAFETY: those events name a queue pair, and destroying it waits for their acknowledgement.
            let number = if is_of_qp { unsafe { (*event.element.qp).qp_num } } else { 0 };
            // SAFETY: it was read, and is acknowledged once.
            unsafe { (calls.ibv_ack_async_event)(&mut event) };
            self.note(event.event_type, number);
        }
    }

    /// The failures that have been read.
    pub(crate) fn take_failures(&self) -> Vec<Failure> {
        std::mem::take(&mut self.events.lock().failures)
    }

    /// Waits until a halted queue pair has completed the last buffer that it took from its shared receive queue.
    pub(super) fn await_last_wqe(&self, number: u32) {
        let deadline = Instant::now() + self.events.lock().patience.unwrap_or(FIRST_PATIENCE);
        loop {
            let left = deadline.checked_duration_since(Instant::now());
            self.read_events();
            if self.events.lock().flushed.contains(&number) {
                return;
            }
            let Some(left) = left else { return self.events.lock().patience = Some(SHORT_PATIENCE) };
            // A failure to sleep only makes this loop spin.
            let _ = poll(&mut [PollFd::new(self, PollFlags::IN)], Timespec::try_from(left).ok().as_ref());
        }
    }

    /// Forgets a queue pair, whose number may be used again.
    pub(super) fn forget(&self, gone: u32) {
        let mut unhandled = self.events.lock();
        unhandled.flushed.remove(&gone);
        unhandled.failures.retain(|it| !matches!(it, Failure::QueuePair { number, .. } if *number == gone));
    }

    fn note(&self, event: ibv_event_type, number: u32) {
        let port = &self.port.name;
        let broken = |call| Error::Os { call, errno: libc::EIO };
        let of_qp = |error| Failure::QueuePair { number, error };
        let news = |news| tracing::warn!(port, "{news}");
        let failure = match event {
            IBV_EVENT_QP_LAST_WQE_REACHED => {
                let mut unhandled = self.events.lock();
                unhandled.flushed.insert(number);
                return unhandled.patience = Some(LONG_PATIENCE);
            }
            IBV_EVENT_QP_FATAL => of_qp(broken("the queue pair (IBV_EVENT_QP_FATAL)")),
            IBV_EVENT_QP_REQ_ERR => {
                of_qp(Error::Protocol("it sent an invalid request (IBV_EVENT_QP_REQ_ERR)"))
            }
            IBV_EVENT_QP_ACCESS_ERR => of_qp(Error::Protocol(
                "it asked for memory that it was not granted (IBV_EVENT_QP_ACCESS_ERR)",
            )),
            IBV_EVENT_CQ_ERR => Failure::Device(broken("the completion queue (IBV_EVENT_CQ_ERR)")),
            IBV_EVENT_SRQ_ERR => Failure::Device(broken("the receive queue (IBV_EVENT_SRQ_ERR)")),
            IBV_EVENT_DEVICE_FATAL => Failure::Device(broken("the verbs device (IBV_EVENT_DEVICE_FATAL)")),
            // Connections may outlast these. One that does not runs out of retries.
            IBV_EVENT_PORT_ERR => return news("a port of the verbs device is down"),
            IBV_EVENT_PORT_ACTIVE => return news("a port of the verbs device is active again"),
            IBV_EVENT_LID_CHANGE => return news("a LID of the verbs device has changed"),
            IBV_EVENT_GID_CHANGE => return news("a GID table of the verbs device has changed"),
            IBV_EVENT_PKEY_CHANGE => return news("a partition table of the verbs device has changed"),
            _ => return tracing::debug!(port, event, "an asynchronous verbs event"),
        };
        tracing::warn!(port, ?failure, "the verbs device reports a failure");
        self.events.lock().failures.push(failure);
    }
}

/// It is readable while there are events, and does not block.
impl AsFd for Pd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context holds it open.
        unsafe { BorrowedFd::borrow_raw(self.async_fd) }
    }
}
