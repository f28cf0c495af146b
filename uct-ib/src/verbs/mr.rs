//! Memory regions.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::Arc;

use uct_core::Result;

use super::Pd;
use super::owned::Owned;
use super::sys::{ibv_access_flags, ibv_mr};

/// Pinned pages that the device can reach, at their own virtual addresses.
#[derive(Debug)]
pub(crate) struct Mr {
    raw: Owned<ibv_mr>,
    _pd: Arc<Pd>,
    lkey: u32,
    rkey: u32,
}

/// Names an [`Mr`] in a request to bind a window.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MrHandle(pub(super) *mut ibv_mr);

impl Mr {
    /// Pins `bytes`. The local device may always read them; `access` says what else is allowed.
    ///
    /// # Safety
    /// If `access` lets peers write, the bytes stay allocated and free of references until this is dropped.
    pub(crate) unsafe fn register(
        pd: &Arc<Pd>,
        bytes: NonNull<[u8]>,
        access: ibv_access_flags,
    ) -> Result<Self> {
        let calls = pd.context.calls;
        // SAFETY: the kernel checks the range, the domain is kept with the region, and the keys are set.
        unsafe {
            let mr = (calls.ibv_reg_mr)(pd.raw.get()?, bytes.as_ptr().cast(), bytes.len(), access as c_int);
            let raw = Owned::new("ibv_reg_mr", mr, calls.ibv_dereg_mr)?;
            Ok(Self { raw, _pd: Arc::clone(pd), lkey: (*mr).lkey, rkey: (*mr).rkey })
        }
    }

    /// As dropping it does, but returns a failure where that only logs it.
    pub(crate) fn deregister(self) -> Result<()> {
        self.raw.end("ibv_dereg_mr")
    }

    pub(crate) fn handle(&self) -> Result<MrHandle> {
        self.raw.get().map(MrHandle)
    }

    #[inline]
    pub(crate) fn lkey(&self) -> u32 {
        self.lkey
    }

    #[inline]
    pub(crate) fn rkey(&self) -> u32 {
        self.rkey
    }
}
