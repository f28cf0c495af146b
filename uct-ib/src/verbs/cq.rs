//! Completion queues.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, ptr};

use uct_core::{Error, Result};

use super::Pd;
use super::owned::{Owned, check};
use super::sys::{ibv_comp_channel, ibv_cq, ibv_wc};

/// A completion queue with a channel of its own, whose descriptor does not block.
pub(crate) struct Cq {
    pub(super) raw: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    pub(super) pd: Arc<Pd>,
    fd: RawFd,
    poll: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    notify: unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int,
    /// Completions that were taken off the queue, and come before those that are on it.
    saved: Mutex<VecDeque<ibv_wc>>,
    has_saved: AtomicBool,
}

impl Cq {
    /// A queue with room for at least `depth` completions.
    pub(crate) fn new(pd: &Arc<Pd>, depth: usize) -> Result<Arc<Self>> {
        if depth > pd.port.max_cqe {
            return Err(Error::TooLarge { size: depth, limit: pd.port.max_cqe });
        }
        let (context, calls) = (pd.context.raw.get()?, pd.context.calls);
        let poll = pd.context.op("ibv_poll_cq", |ops| ops.poll_cq)?;
        let notify = pd.context.op("ibv_req_notify_cq", |ops| ops.req_notify_cq)?;
        // SAFETY: the context is open, and is kept with the channel; both are kept with the queue.
        let cq = unsafe {
            let new = (calls.ibv_create_comp_channel)(context);
            let channel = Owned::new("ibv_create_comp_channel", new, calls.ibv_destroy_comp_channel)?;
            let cq = (calls.ibv_create_cq)(context, depth as c_int, ptr::null_mut(), new, 0);
            let raw = Owned::new("ibv_create_cq", cq, calls.ibv_destroy_cq)?;
            let (saved, has_saved) = Default::default();
            Self { raw, channel, pd: Arc::clone(pd), fd: (*new).fd, poll, notify, saved, has_saved }
        };
        rustix::io::ioctl_fionbio(&cq, true).map_err(|errno| Error::os("ioctl(FIONBIO)", errno))?;
        Ok(Arc::new(cq))
    }

    /// Has the next completion make the descriptor readable. Those already queued do not, so poll afterwards.
    pub(crate) fn arm(&self) -> Result<()> {
        // SAFETY: the queue is live.
        check("ibv_req_notify_cq", unsafe { (self.notify)(self.raw.get()?, 0) })
    }

    /// Makes the descriptor unreadable again.
    pub(crate) fn clear_events(&self) {
        let (Ok(channel), calls) = (self.channel.get(), self.pd.context.calls) else { return };
        let (mut cq, mut cq_context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and an event names this queue. Destroying it waits for every ack.
        unsafe {
            while (calls.ibv_get_cq_event)(channel, &mut cq, &mut cq_context) == 0 {
                (calls.ibv_ack_cq_events)(cq, 1);
            }
        }
    }

    /// Fills the front of `completions`, and returns how many.
    #[inline]
    pub(crate) fn poll(&self, completions: &mut [ibv_wc]) -> Result<usize> {
        if self.has_saved.load(Relaxed) {
            self.poll_saved(completions)
        } else {
            self.poll_device(completions)
        }
    }

    /// Takes every completion off the queue for later polls, since many providers discard those of a queue pair
    /// that is destroyed. Those of `ending` get the number 0, as its own may be used again.
    pub(super) fn save(&self, ending: u32) {
        let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        let mut batch = [ibv_wc::default(); 32];
        while let Ok(count @ 1..) = self.poll_device(&mut batch) {
            saved.extend(&batch[..count]);
        }
        saved.iter_mut().filter(|done| done.qp_num == ending).for_each(|done| done.qp_num = 0);
        self.has_saved.store(!saved.is_empty(), Relaxed);
    }

    #[cold]
    fn poll_saved(&self, completions: &mut [ibv_wc]) -> Result<usize> {
        let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        let (old, new) = completions.split_at_mut(saved.len().min(completions.len()));
        let count = old.len();
        old.iter_mut().zip(saved.drain(..count)).for_each(|(place, done)| *place = done);
        self.has_saved.store(!saved.is_empty(), Relaxed);
        if new.is_empty() { Ok(count) } else { Ok(count + self.poll_device(new)?) }
    }

    #[inline]
    fn poll_device(&self, completions: &mut [ibv_wc]) -> Result<usize> {
        let room = c_int::try_from(completions.len()).unwrap_or(c_int::MAX);
        // SAFETY: the queue is live, and the slice has that much room.
        let count = unsafe { (self.poll)(self.raw.get()?, room, completions.as_mut_ptr()) };
        usize::try_from(count).map_err(|_| Error::Os { call: "ibv_poll_cq", errno: libc::EIO })
    }
}

impl AsFd for Cq {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel holds it open.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl fmt::Debug for Cq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cq").field(&self.raw).finish()
    }
}
