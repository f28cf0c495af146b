//! Registers memory with the device, for the cache.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use uct_core::{Error, Result};

use crate::rcache::{Access, Guard, Registrar};
use crate::verbs::sys::*;
use crate::verbs::{Mr, Pd};

pub(super) const SUSPENDED: Error = Error::Os { call: "ibv_reg_mr", errno: libc::EAGAIN };

#[derive(Debug)]
pub(super) struct Pinner {
    pd: Mutex<Option<Arc<Pd>>>,
    pub(super) has_windows: bool,
    atomic_access: ibv_access_flags,
}

impl Pinner {
    pub(super) fn new(pd: Arc<Pd>, has_windows: bool, atomic_access: ibv_access_flags) -> Self {
        Self { pd: Mutex::new(Some(pd)), has_windows, atomic_access }
    }

    /// The flags for what `access` lets peers do.
    pub(super) fn remote_flags(&self, access: Access) -> ibv_access_flags {
        let allow = |rights, flags| if access.contains(rights) { flags } else { 0 };
        allow(Access::REMOTE_READ, IBV_ACCESS_REMOTE_READ)
            | allow(Access::REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE)
            | allow(Access::REMOTE_READ | Access::REMOTE_WRITE, self.atomic_access)
    }

    pub(super) fn pd(&self) -> Option<Arc<Pd>> {
        self.pd.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn set_pd(&self, pd: Option<Arc<Pd>>) {
        *self.pd.lock().unwrap_or_else(PoisonError::into_inner) = pd;
    }
}

impl Registrar for Pinner {
    type Handle = Mr;

    fn register(&self, bytes: NonNull<[u8]>, access: Access) -> Result<Mr> {
        let local = match access.contains(Access::LOCAL_WRITE) {
            // The kernel pins for writing whatever may have a window, so read-only memory must not ask for that.
            true if self.has_windows && !access.is_remote() => IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
            true => IBV_ACCESS_LOCAL_WRITE,
            false => 0,
        };
        let flags = local | self.remote_flags(access);
        // SAFETY: only this module's cache calls this. It asks for remote write for the exact bytes of a
        // request that vouches for them, and deregisters them inside the drop of that request's guard.
        unsafe { Mr::register(&self.pd().ok_or(SUSPENDED)?, bytes, flags) }
    }

    fn deregister(&self, mr: Mr) -> Result<()> {
        mr.deregister()
    }

    fn key(&self, mr: &Mr) -> u64 {
        u64::from(mr.lkey()) | u64::from(mr.rkey()) << 32
    }
}

#[inline]
pub(super) fn lkey(guard: &Guard<Pinner>) -> Option<u32> {
    guard.key(0).map(|keys| keys as u32)
}

pub(super) fn rkey(guard: &Guard<Pinner>) -> Option<u32> {
    guard.key(0).map(|keys| (keys >> 32) as u32)
}
