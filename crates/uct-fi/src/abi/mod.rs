//! The functions that libfabric and its users call, in tables whose order is that of the headers.
//!
//! # Safety
//! Each trusts its caller to keep to libfabric's manual, which the comments below call *the contract*: a pointer is null or
//! points to what the manual says, an object is open, and threads keep to the domain's threading level.
#![allow(unsafe_code)]

mod address_vector;
mod arguments;
mod atomic;
mod counter;
mod domain;
mod endpoint;
mod event_queue;
mod info;
mod messages;
mod object;
mod provider;
mod queue;
mod registration;
mod rma;
mod shared;
mod thread;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::errno::{Errno, Result};

/// A table of functions behind its size in bytes, as each `struct fi_ops_*` is.
#[repr(C)]
struct Table<const N: usize> {
    size: usize,
    functions: [*const (); N],
}

// SAFETY: it holds only the addresses of functions, and never changes.
unsafe impl<const N: usize> Sync for Table<N> {}

impl<const N: usize> Table<N> {
    const fn address(&'static self) -> *const () {
        std::ptr::from_ref(self).cast()
    }
}

/// Declares a [`Table`]. A `_` stands for a function that gives `FI_ENOSYS`, as callers do not check for a null.
macro_rules! table {
    ($name:ident = [$($function:tt),+ $(,)?]) => {
        pub(super) static $name: super::Table<{ [$(stringify!($function)),+].len() }> = {
            let functions = [$(table!(@address $function)),+];
            super::Table { size: size_of::<usize>() + size_of_val(&functions), functions }
        };
    };
    (@address _) => { super::unsupported as *const () };
    (@address $function:ident) => { $function as *const () };
}
use table;

/// It reads no argument, so it can stand for a function with any.
extern "C" fn unsupported() -> isize {
    -Errno::NOSYS.0 as isize
}

/// Runs the body of a function that returns a count or a negated error number. No panic leaves it.
#[inline(always)]
fn counted(body: impl FnOnce() -> Result<usize>) -> isize {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(count)) => count as isize,
        Ok(Err(errno)) => -errno.0 as isize,
        Err(_) => -Errno::OTHER.0 as isize,
    }
}

/// The same, for one that returns zero in place of a count. It also serves where C expects an `int`, which is the low half.
#[inline(always)]
fn status(body: impl FnOnce() -> Result<()>) -> isize {
    counted(
        #[inline(always)]
        || body().map(|()| 0),
    )
}
