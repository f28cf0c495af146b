//! Registers memory with the device, for the cache.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use uct_core::{Error, Result};

use crate::rcache::{Access, Guard, Registrar};
use crate::verbs::sys::{IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE};
use crate::verbs::{Atomics, Mr, Pd};

pub(super) const SUSPENDED: Error = Error::Os { call: "ibv_reg_mr", errno: libc::EAGAIN };

#[derive(Debug)]
pub(super) struct Pinner {
    pd: Mutex<Option<Arc<Pd>>>,
    atomics: Atomics,
}

impl Pinner {
    pub(super) fn new(pd: Arc<Pd>, atomics: Atomics) -> Self {
        Self { pd: Mutex::new(Some(pd)), atomics }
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
        let allow = |right, flags| if access.contains(right) { flags } else { 0 };
        let flags = allow(Access::LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE)
            | allow(Access::REMOTE_READ, IBV_ACCESS_REMOTE_READ)
            | allow(
                Access::REMOTE_WRITE,
                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | self.atomics.access(),
            );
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
