//! Bounds-checked views of racy memory.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::NonNull;

use super::copy;

/// Readable bytes that may change at any moment.
///
/// ```
/// use ucs::racy::Racy;
///
/// let bytes = Racy::from(&b"hello, world"[..]);
/// assert_eq!(bytes.slice(7, 5).unwrap().to_vec(), b"world");
/// assert!(bytes.slice(7, 6).is_none());
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Racy<'a> {
    start: NonNull<u8>,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

/// Bytes that this side may write, and that may change at any moment. Like `&[Cell<u8>]`, it is `Copy`.
#[derive(Clone, Copy, Debug)]
pub struct RacyMut<'a>(Racy<'a>);

impl<'a> Racy<'a> {
    /// Views raw memory.
    ///
    /// # Safety
    /// For `'a`, `bytes` stays readable and initialised, and no `&mut` to it is in use.
    #[inline]
    pub unsafe fn from_raw(bytes: NonNull<[u8]>) -> Self {
        Self { start: bytes.cast(), len: bytes.len(), borrow: PhantomData }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The address of the first byte.
    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.start.as_ptr()
    }

    /// The address and the length.
    #[inline]
    pub fn as_non_null(self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.len)
    }

    /// The `len` bytes at `offset`, if they lie inside.
    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Option<Self> {
        if offset > self.len || len > self.len - offset {
            return None;
        }
        // SAFETY: `offset` is at most the length.
        Some(Self { start: unsafe { self.start.add(offset) }, len, borrow: PhantomData })
    }

    /// The first `mid` bytes and the rest, if there are that many.
    #[inline]
    pub fn split_at(self, mid: usize) -> Option<(Self, Self)> {
        Some((self.slice(0, mid)?, self.slice(mid, self.len - mid)?))
    }

    /// Copies as many bytes as fit to the start of `sink`, and returns their number.
    #[inline]
    pub fn copy_to(self, sink: &mut [u8]) -> usize {
        RacyMut::from(sink).copy_from(self)
    }

    /// Copies the bytes to a new vector.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        self.copy_to(&mut bytes);
        bytes
    }
}

impl<'a> RacyMut<'a> {
    /// Views raw memory.
    ///
    /// # Safety
    /// For `'a`, `bytes` stays readable, writable and initialised, and no reference to it is in use.
    #[inline]
    pub unsafe fn from_raw(bytes: NonNull<[u8]>) -> Self {
        // SAFETY: the caller promises more than this call needs.
        Self(unsafe { Racy::from_raw(bytes) })
    }

    /// The same bytes, for reading.
    #[inline]
    pub fn readable(self) -> Racy<'a> {
        self.0
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.0.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.len == 0
    }

    /// The address of the first byte.
    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.0.start.as_ptr()
    }

    /// The `len` bytes at `offset`, if they lie inside.
    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Option<Self> {
        self.0.slice(offset, len).map(Self)
    }

    /// The first `mid` bytes and the rest, if there are that many.
    #[inline]
    pub fn split_at(self, mid: usize) -> Option<(Self, Self)> {
        self.0.split_at(mid).map(|(head, tail)| (Self(head), Self(tail)))
    }

    /// Copies as much of `source` as fits to the start, and returns the number of bytes.
    #[inline]
    pub fn copy_from(self, source: Racy<'_>) -> usize {
        let len = source.len.min(self.0.len);
        // SAFETY: both views hold `len` bytes, and this one is writable.
        unsafe { copy::copy(self.as_ptr(), source.as_ptr(), len) };
        len
    }

    /// As [`copy_from`](Self::copy_from), bypassing the cache: for copies too long to stay in it.
    pub fn stream_from(self, source: Racy<'_>) -> usize {
        let len = source.len.min(self.0.len);
        // SAFETY: both views hold `len` bytes, and this one is writable.
        unsafe { copy::stream(self.as_ptr(), source.as_ptr(), len) };
        len
    }
}

impl<'a> From<&'a [u8]> for Racy<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: the borrow keeps the bytes readable for `'a`.
        unsafe { Self::from_raw(NonNull::from(bytes)) }
    }
}

impl<'a> From<&'a mut [u8]> for RacyMut<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the view takes over the only reference for `'a`.
        unsafe { Self::from_raw(NonNull::from(bytes)) }
    }
}
