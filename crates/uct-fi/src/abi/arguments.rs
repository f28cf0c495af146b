//! Checks the memory and the text that C passes.

use std::ffi::c_char;
use std::ptr::NonNull;

use arrayvec::ArrayVec;
use libc::iovec;

use crate::errno::{Errno, Result, ensure};
use crate::offer::{IOV_LIMIT, MAX_MESSAGE};

pub(super) type Ranges = ArrayVec<NonNull<[u8]>, IOV_LIMIT>;

/// An empty one may have any address.
#[inline(always)]
pub(super) fn range(start: *mut u8, len: usize) -> Result<NonNull<[u8]>> {
    ensure(len <= MAX_MESSAGE, Errno::MSGSIZE)?;
    let start = NonNull::new(start).or((len == 0).then(NonNull::dangling)).ok_or(Errno::INVAL)?;
    Ok(NonNull::slice_from_raw_parts(start, len))
}

/// # Safety
/// `first` is null or points to `count` values, which stay as they are for `'a`.
pub(super) unsafe fn array<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure(!first.is_null() && count <= MAX_MESSAGE / size_of::<T>(), Errno::INVAL)?;
    // SAFETY: the caller vouches for it.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// The ranges of a vector whose lengths are in units of `width` bytes.
///
/// # Safety
/// That of [`array`].
pub(super) unsafe fn ranges(first: *const iovec, count: usize, width: usize) -> Result<Ranges> {
    ensure(count <= IOV_LIMIT, Errno::INVAL)?;
    // SAFETY: the caller vouches for it.
    let vector = unsafe { array(first, count) }?;
    let total = vector.iter().fold(0_usize, |total, part| total.saturating_add(part.iov_len));
    ensure(total <= MAX_MESSAGE / width, Errno::MSGSIZE)?;
    vector.iter().map(|part| range(part.iov_base.cast(), part.iov_len * width)).collect()
}

/// Copies as many of `bytes` as fit into the caller's `room`.
///
/// # Safety
/// `to` is null or has that room.
pub(super) unsafe fn copy_out(bytes: &[u8], to: *mut u8, room: usize) -> usize {
    let len = if to.is_null() { 0 } else { bytes.len().min(room) };
    if len > 0 {
        // SAFETY: the caller vouches for it.
        unsafe { to.copy_from(bytes.as_ptr(), len) };
    }
    len
}

/// The same for text, which ends in a NUL even if it is cut. Returns the length with that.
///
/// # Safety
/// The same.
pub(super) unsafe fn copy_text_out(text: &[u8], to: *mut c_char, room: usize) -> usize {
    let text = [&text[..text.len().min(room.saturating_sub(1))], &[0]].concat();
    // SAFETY: the caller vouches for it.
    unsafe { copy_out(&text, to.cast(), room) }
}
