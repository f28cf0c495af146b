//! What all verbs objects have in common: how they are made, how their calls fail, and how they end.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::{any, fmt, io};

use ucs::os::Process;
use uct_core::{Error, Limit, Result};

use crate::memlock;

static LOCKED_MEMORY: Limit = Limit { what: "bytes of locked memory", raise: memlock::NAME };

type Destroy<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// A verbs object that is destroyed once, and only by the process that made it.
pub(super) struct Owned<T> {
    raw: NonNull<T>,
    destroy: Destroy<T>,
    process: Process,
}

// SAFETY: any thread may make any call of libibverbs on any object, at the same time as others.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what `call` has just returned, or its error if that is null.
    ///
    /// # Safety
    /// `raw` is null or a new object that `destroy` ends, and whose parents outlive the result.
    pub(super) unsafe fn new(call: &'static str, raw: *mut T, destroy: Destroy<T>) -> Result<Self> {
        let raw = NonNull::new(raw).ok_or_else(|| failure(call, io::Error::last_os_error()))?;
        Ok(Self { raw, destroy, process: Process::current() })
    }

    /// The object, to make calls on. The child of a fork would be driving its parent's device.
    #[inline]
    pub(super) fn get(&self) -> Result<*mut T> {
        if self.process.is_current() { Ok(self.raw.as_ptr()) } else { Err(Error::Forked) }
    }

    /// Destroys the object by `call`, and says how that went.
    pub(super) fn end(self, call: &'static str) -> Result<()> {
        // SAFETY: it is not dropped afterwards.
        unsafe { ManuallyDrop::new(self).destroy(call) }
    }

    /// # Safety
    /// The object is not used again.
    unsafe fn destroy(&mut self, call: &'static str) -> Result<()> {
        // SAFETY: by the contracts of `new` and of this function.
        self.get().map_or(Ok(()), |raw| check(call, unsafe { (self.destroy)(raw) }))
    }
}

impl<T> fmt::Debug for Owned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        if let Err(error) = unsafe { self.destroy("destroying a verbs object") } {
            tracing::error!(object = any::type_name::<T>(), %error);
        }
    }
}

/// Reads the status of `call`. Providers differ: it is the error number, its negative, or -1 with `errno` set.
#[inline]
pub(super) fn check(call: &'static str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(failure(call, io::Error::last_os_error())),
        _ => Err(failure(call, io::Error::from_raw_os_error(status.saturating_abs()))),
    }
}

#[cold]
fn failure(call: &'static str, error: io::Error) -> Error {
    // Queues are pinned like registered memory is, but posting fails only because a queue is full.
    let pins = call == "ibv_reg_mr" || call.starts_with("ibv_create");
    match (Error::os(call, error), memlock::binding()) {
        (Error::Os { errno: libc::ENOMEM, .. }, Some(value))
        | (Error::Os { errno: libc::EPERM, .. }, Some(value @ 0))
            if pins =>
        {
            Error::Limit { limit: &LOCKED_MEMORY, value: value as u64 }
        }
        (error, _) => error,
    }
}
