//! The user's own types as memory, without a copy.
#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::NonNull;

use bytes::Bytes;
use ucs::racy::Memory;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Buffer, Error, Local, Region, Result, Rights};

/// A type that has no padding, and of which any bytes are a value: numbers, arrays of them, and structs that derive
/// `zerocopy`'s `FromBytes`, `IntoBytes` and `Immutable`. Values travel in the byte order of their host.
pub trait Plain: FromBytes + IntoBytes + Immutable + Send + Sync + 'static {}

impl<T: FromBytes + IntoBytes + Immutable + Send + Sync + 'static> Plain for T {}

/// A vector of any plain type.
pub(super) trait Values: Any + Send + Sync {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
    /// A buffer of `len` zeroed bytes, of the same type.
    fn zeroed_like(&self, len: usize) -> Result<Buffer>;
}

impl<T: Plain> Values for Vec<T> {
    fn bytes(&self) -> &[u8] {
        self[..].as_bytes()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self[..].as_mut_bytes()
    }

    fn zeroed_like(&self, len: usize) -> Result<Buffer> {
        zeroed::<T>(len).map(Buffer::from_values)
    }
}

/// How many values `len` bytes hold.
pub(super) fn count<T>(len: usize) -> Result<usize> {
    let width = size_of::<T>();
    let count = len.checked_div(width).unwrap_or(0);
    if count * width == len { Ok(count) } else { Err(Error::PartialValue { len, width }) }
}

/// The values that `len` zeroed bytes hold.
pub(super) fn zeroed<T: Plain>(len: usize) -> Result<Vec<T>> {
    T::new_vec_zeroed(count::<T>(len)?).map_err(|_| Error::os("calloc", rustix::io::Errno::NOMEM))
}

/// The bytes of `values`, with their provenance.
#[inline(always)]
pub(crate) fn bytes_of<T: Plain>(values: NonNull<[T]>) -> NonNull<[u8]> {
    NonNull::slice_from_raw_parts(values.cast(), values.len() * size_of::<T>())
}

impl<T: Plain> From<Vec<T>> for Local {
    fn from(values: Vec<T>) -> Self {
        Buffer::from_values(values).into()
    }
}

/// It can only be a source.
impl From<Bytes> for Local {
    fn from(bytes: Bytes) -> Self {
        // SAFETY: they never change or move while any handle on them lives.
        let memory = unsafe { Memory::from_raw(NonNull::from(&bytes[..]), false, bytes) };
        Region::new(memory, Rights::None).whole().into()
    }
}

/// It can only be a source.
impl<T: Plain> From<&'static [T]> for Local {
    fn from(values: &'static [T]) -> Self {
        Bytes::from_static(values.as_bytes()).into()
    }
}

/// It can only be a source.
impl<T: Plain, const N: usize> From<&'static [T; N]> for Local {
    fn from(values: &'static [T; N]) -> Self {
        values[..].into()
    }
}
