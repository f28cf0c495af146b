//! Memory that only its holder touches.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use ucs::alloc::Allocation;
use zerocopy::IntoBytes;

use super::Registrations;
use super::plain::{self, Values};
use crate::{Error, Plain, Result};

/// Registered memory that no peer can write, so it derefs to `[u8]`.
///
/// A zero-copy call takes it by value, and hands it back when it has finished or was refused.
///
/// ```
/// use uct_core::Buffer;
///
/// let mut buffer = Buffer::from(vec![0; 4096]); // or `Domain::buffer`
/// buffer[..5].copy_from_slice(b"hello");
/// buffer.set_len(5)?;
/// assert_eq!(&buffer[..], b"hello");
/// # Ok::<(), uct_core::Error>(())
/// ```
pub struct Buffer(Box<Inner>);

struct Inner {
    // Declared first, to end before the memory goes.
    registrations: Registrations,
    storage: Storage,
    len: usize,
}

enum Storage {
    Allocation(Allocation),
    Vec(Vec<u8>),
    Values(Box<dyn Values>),
}

impl Buffer {
    fn new(storage: Storage, len: usize) -> Self {
        Self(Box::new(Inner { registrations: Registrations::default(), storage, len }))
    }

    /// Takes over a vector of any plain type, without a copy.
    pub fn from_values<T: Plain>(mut values: Vec<T>) -> Self {
        if let Some(bytes) = (&mut values as &mut dyn Any).downcast_mut::<Vec<u8>>() {
            return std::mem::take(bytes).into();
        }
        let len = size_of_val(&values[..]);
        Self::new(Storage::Values(Box::new(values)), len)
    }

    /// A buffer of `len` zeroed bytes, for values of the same type.
    pub(crate) fn zeroed_like(&self, len: usize) -> Result<Self> {
        match &self.0.storage {
            Storage::Values(values) => values.zeroed_like(len),
            _ => Ok(vec![0; len].into()),
        }
    }

    /// The number of bytes that it derefs to.
    #[inline(always)]
    #[expect(clippy::len_without_is_empty, reason = "the slice has that")]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// The most that [`set_len`](Self::set_len) takes.
    pub fn capacity(&self) -> usize {
        self.all().len()
    }

    /// Makes the first `len` bytes the ones that it derefs to and that calls move. The rest keep their values.
    ///
    /// # Errors
    /// [`Error::TooLarge`] above the capacity.
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        if len > self.capacity() {
            return Err(Error::TooLarge { size: len, limit: self.capacity() });
        }
        self.0.len = len;
        Ok(())
    }

    /// Ends its registrations and returns its bytes: without a copy, if it was made from a vector.
    pub fn into_vec(self) -> Vec<u8> {
        let Inner { registrations, storage, len } = *self.0;
        drop(registrations);
        match storage {
            Storage::Allocation(allocation) => allocation[..len].to_vec(),
            Storage::Vec(mut vec) => {
                vec.truncate(len);
                vec
            }
            Storage::Values(values) => values.bytes()[..len].to_vec(),
        }
    }

    /// The same, as values: without a copy, if it was made from a vector of those.
    ///
    /// # Errors
    /// [`Error::PartialValue`].
    pub fn into_values<T: Plain>(mut self) -> Result<Vec<T>> {
        let count = plain::count::<T>(self.len())?;
        self.0.registrations = Registrations::default();
        let own: Option<&mut Vec<T>> = match &mut self.0.storage {
            Storage::Allocation(_) => None,
            Storage::Vec(vec) => (vec as &mut dyn Any).downcast_mut(),
            Storage::Values(values) => (&mut **values as &mut dyn Any).downcast_mut(),
        };
        if let Some(values) = own {
            values.truncate(count);
            return Ok(std::mem::take(values));
        }
        let mut values = plain::zeroed::<T>(self.len())?;
        values.as_mut_bytes().copy_from_slice(&self);
        Ok(values)
    }

    /// All of its memory, in use or not, for a device to read or write while nothing else does.
    #[inline(always)]
    pub(super) fn all_raw(&mut self) -> NonNull<[u8]> {
        match &mut self.0.storage {
            Storage::Allocation(allocation) => allocation.as_non_null(),
            Storage::Vec(vec) => NonNull::from(vec.as_mut_slice()),
            Storage::Values(values) => values.bytes_mut().into(),
        }
    }

    #[inline(always)]
    fn all(&self) -> &[u8] {
        match &self.0.storage {
            Storage::Allocation(allocation) => allocation,
            Storage::Vec(vec) => vec,
            Storage::Values(values) => values.bytes(),
        }
    }
}

impl Registrations {
    /// What domains have hung on `buffer`.
    pub fn on(buffer: &Buffer) -> &Self {
        &buffer.0.registrations
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(vec: Vec<u8>) -> Self {
        let len = vec.len();
        Self::new(Storage::Vec(vec), len)
    }
}

impl From<Allocation> for Buffer {
    fn from(allocation: Allocation) -> Self {
        let len = allocation.len();
        Self::new(Storage::Allocation(allocation), len)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.all()[..self.0.len]
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        let Inner { storage, len, .. } = &mut *self.0;
        match storage {
            Storage::Allocation(allocation) => &mut allocation[..*len],
            Storage::Vec(vec) => &mut vec[..*len],
            Storage::Values(values) => &mut values.bytes_mut()[..*len],
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.0.len).field("capacity", &self.capacity()).finish()
    }
}
