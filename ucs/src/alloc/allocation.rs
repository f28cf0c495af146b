//! Memory that was allocated, whatever its origin.

#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::Method;
use crate::accounting::Charge;

/// The owner of some memory, which frees it when dropped.
///
/// # Safety
/// [`bytes`](Self::bytes) always returns the same range, even after the value has moved. Until the value is
/// dropped, the range is page-aligned, initialised, readable and writable, and private to the value's owner:
/// nothing touches it unless the owner asks, and no safe method that takes `&self` writes it.
pub unsafe trait Backing: Any + Send + Sync {
    /// The memory.
    fn bytes(&self) -> NonNull<[u8]>;
}

/// Page-aligned memory that starts zeroed and frees itself. Made by a [`Request`](super::Request).
///
/// It dereferences to all of its bytes, so `len()` is the real length: at least what was asked for.
#[doc(alias = "uct_allocated_memory_t")]
pub struct Allocation {
    bytes: NonNull<[u8]>,
    method: Method,
    backing: Box<dyn Backing>,
    _charge: Charge,
}

impl Allocation {
    pub(super) fn new(name: &'static str, method: Method, backing: Box<dyn Backing>) -> Self {
        let bytes = backing.bytes();
        Self { bytes, method, backing, _charge: Charge::new(name, bytes.len()) }
    }

    /// The method that gave the memory.
    pub fn method(&self) -> Method {
        self.method
    }

    /// The memory, for reading and writing, without creating a reference to it.
    #[inline]
    pub fn as_non_null(&self) -> NonNull<[u8]> {
        self.bytes
    }

    /// What a [`Source`](super::Source) returned, if it is a `T`: a domain finds its own memory this way.
    pub fn backing<T: Backing>(&self) -> Option<&T> {
        (&*self.backing as &dyn Any).downcast_ref()
    }
}

impl Deref for Allocation {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the backing is ours, so its bytes are initialised and change only through `&mut self`.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Allocation {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the backing is ours, and `&mut self` excludes every other use of it.
        unsafe { self.bytes.as_mut() }
    }
}

// SAFETY: the inner backing makes the same promises, and writing takes `&mut self`.
unsafe impl Backing for Allocation {
    fn bytes(&self) -> NonNull<[u8]> {
        self.bytes
    }
}

// SAFETY: the pointer is a copy of the backing's, which is `Send`.
unsafe impl Send for Allocation {}
// SAFETY: the backing is `Sync`, and `&self` only reads.
unsafe impl Sync for Allocation {}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocation").field("method", &self.method).field("bytes", &self.bytes).finish()
    }
}
