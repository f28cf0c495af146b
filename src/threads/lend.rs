//! Lends a caller's slice to one operation.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use zerocopy::IntoBytes;

use crate::{Plain, Region, Result, Rights, Span};

/// Keeps its borrow from ending, by a panic too, while anything can touch the memory.
struct Loan(Option<Region>);

impl Drop for Loan {
    fn drop(&mut self) {
        let retired = self.0.take().map(Region::retire);
        // The operation has ended, unless a panic has left it to the progress thread.
        while retired.as_ref().is_some_and(|retired| !retired.is_idle()) {
            std::thread::yield_now();
        }
    }
}

pub(super) fn as_source<T: Plain, R>(values: &[T], operate: impl FnOnce(Span) -> Result<R>) -> Result<R> {
    // SAFETY: they are borrowed until this returns.
    unsafe { lend(values.as_bytes().into(), false, operate) }
}

pub(super) fn as_sink<T: Plain, R>(values: &mut [T], operate: impl FnOnce(Span) -> Result<R>) -> Result<R> {
    // SAFETY: they are borrowed mutably until this returns, and any bytes are values.
    unsafe { lend(values.as_mut_bytes().into(), true, operate) }
}

/// # Safety
/// `bytes` is borrowed until it returns, and mutably so if `is_writable`.
unsafe fn lend<R>(
    bytes: NonNull<[u8]>,
    is_writable: bool,
    operate: impl FnOnce(Span) -> Result<R>,
) -> Result<R> {
    // SAFETY: the loan lets this return only when the region is idle.
    let region = unsafe { Region::from_raw(bytes, is_writable, Rights::None) };
    let span = region.span(0, bytes.len());
    let _loan = Loan(Some(region));
    operate(span?)
}
