//! The objects that C holds.

use std::ffi::c_int;

use crate::errno::{Errno, Result, ensure};
use crate::sys::{Context, Fid};

/// A `struct fid_*`, which is a `struct fid` and `N` more words, and then the provider's own part.
#[repr(C)]
pub(super) struct Object<T, const N: usize = 1> {
    fid: Fid,
    words: [*const (); N],
    pub(super) inner: T,
}

/// What all objects of a class have in common.
pub(super) struct Class<const N: usize = 1> {
    pub(super) id: usize,
    /// The table that `fi_close`, `fi_control` and the calls that bind use.
    pub(super) ops: *const (),
    pub(super) words: [*const (); N],
}

/// Where an object is handed to its caller.
pub(super) type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<*mut T>>;

impl<T, const N: usize> Object<T, N> {
    pub(super) fn open(
        class: Class<N>,
        context: Context,
        out: Out<'_, Self>,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<()> {
        let (out, fid) = (out.ok_or(Errno::INVAL)?, Fid { fclass: class.id, context, ops: class.ops });
        out.write(Box::into_raw(Box::new(Self { fid, words: class.words, inner: make()? })));
        Ok(())
    }

    /// Frees it, unless `release` refuses.
    ///
    /// # Safety
    /// `this` was opened, and is not used again after a success.
    pub(super) unsafe fn close(this: *mut Self, release: impl FnOnce(&mut T) -> Result<()>) -> isize {
        super::status(|| {
            // SAFETY: the caller vouches for it.
            unsafe { release(&mut (*this).inner).map(|()| drop(Box::from_raw(this))) }
        })
    }

    /// The object behind `fid`, if its table is `ops`, as that of another class or provider is not.
    ///
    /// # Safety
    /// `fid` is null or open for `'a`, and only objects of this type have that table.
    pub(super) unsafe fn downcast<'a>(fid: *const Fid, ops: *const ()) -> Option<&'a T> {
        // SAFETY: the caller vouches for it.
        unsafe { fid.as_ref().filter(|it| it.ops == ops).map(|_| &(*fid.cast::<Self>()).inner) }
    }
}

/// Stores a result where the caller has asked for it.
///
/// # Safety
/// `to` is null or writable.
pub(super) unsafe fn store<T>(to: *mut T, value: T) -> Result<()> {
    // SAFETY: the caller vouches for it.
    ensure(!to.is_null(), Errno::INVAL).map(|()| unsafe { to.write(value) })
}

/// The time that a caller has given in milliseconds, where less than zero means for ever.
pub(super) fn timeout(milliseconds: c_int) -> std::time::Duration {
    u64::try_from(milliseconds).map_or(std::time::Duration::MAX, std::time::Duration::from_millis)
}
