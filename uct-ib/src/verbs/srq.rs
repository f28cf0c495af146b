//! Shared receive queues.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use uct_core::{Error, Result};

use super::Pd;
use super::owned::{Owned, check};
use super::sys::{ibv_recv_wr, ibv_srq, ibv_srq_attr, ibv_srq_init_attr};

/// Receive buffers that any number of queue pairs draw on.
#[derive(Debug)]
pub(crate) struct Srq {
    pub(super) raw: Owned<ibv_srq>,
    _pd: Arc<Pd>,
    post: unsafe extern "C" fn(*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
}

impl Srq {
    /// A queue with room for at least `depth` requests of one span each.
    pub(crate) fn new(pd: &Arc<Pd>, depth: usize) -> Result<Arc<Self>> {
        if depth > pd.port.max_srq_wr {
            return Err(Error::TooLarge { size: depth, limit: pd.port.max_srq_wr });
        }
        let (calls, post) = (pd.context.calls, pd.context.op("ibv_post_srq_recv", |ops| ops.post_srq_recv)?);
        let attr = ibv_srq_attr { max_wr: depth as u32, max_sge: 1, srq_limit: 0 };
        let mut init = ibv_srq_init_attr { srq_context: ptr::null_mut(), attr };
        // SAFETY: the domain is live, and is kept with the queue.
        let raw = unsafe {
            Owned::new(
                "ibv_create_srq",
                (calls.ibv_create_srq)(pd.raw.get()?, &mut init),
                calls.ibv_destroy_srq,
            )?
        };
        Ok(Arc::new(Self { raw, _pd: Arc::clone(pd), post }))
    }

    /// Posts `requests` in one call. After an error, the first few may have been posted.
    ///
    /// # Safety
    /// Each `sg_list` is valid for this call. The device may write the memory that it names until the
    /// request completes, or every queue pair that uses this queue is dropped.
    #[inline]
    pub(crate) unsafe fn post(&self, requests: &mut [ibv_recv_wr]) -> Result<()> {
        let first = requests.iter_mut().rfold(ptr::null_mut(), |next, request| {
            request.next = next;
            ptr::from_mut(request)
        });
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: the queue is live and the list is whole; the caller answers for the memory.
        check("ibv_post_srq_recv", unsafe { (self.post)(self.raw.get()?, first, &mut ptr::null_mut()) })
    }
}
