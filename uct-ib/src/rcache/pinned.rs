//! Registered buffers that are recycled.

#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use ucs::alloc::{self, ALLOC_METHODS, Allocation, Backing, Method};
use uct_core::{Error, Settings, SetupError};

use super::settings::RCACHE_SPARE_BYTES;
use super::shared::Shared;
use super::{Access, Guard, Registrar, Request};

/// Shorter buffers are not kept, which also bounds the number of spares.
const MIN_RECYCLED: usize = 64 << 10;
const NAME: &str = "pinned buffer";

/// Whole pages of registered memory, from [`Cache::allocate`](super::Cache::allocate).
///
/// Requests for any part of it are hits. Once dropped, it stays registered for the next allocation.
pub struct Pinned<R: Registrar> {
    parts: Option<(Guard<R>, Allocation)>,
    max_spare_bytes: usize,
}

impl<R: Registrar> Pinned<R> {
    /// Its registration.
    #[inline]
    pub fn guard(&self) -> &Guard<R> {
        &self.parts().0
    }

    #[inline]
    fn parts(&self) -> &(Guard<R>, Allocation) {
        self.parts.as_ref().expect("only drop takes the parts")
    }
}

/// How a cache allocates and recycles.
pub(super) struct Recycler {
    methods: Vec<Method>,
    max_spare_bytes: usize,
}

impl Recycler {
    pub(super) fn new(settings: &Settings) -> Self {
        let mut methods = settings.get(&ALLOC_METHODS);
        methods.retain(|&method| method != Method::Md);
        if methods.is_empty() {
            methods.push(Method::Mmap);
        }
        Self { methods, max_spare_bytes: settings.get(&RCACHE_SPARE_BYTES).0 }
    }

    pub(super) fn allocate<R: Registrar>(
        &self,
        shared: &Shared<R>,
        len: usize,
        access: Access,
    ) -> Result<Pinned<R>, SetupError> {
        let failed = |error: Error| SetupError::new(format!("allocate a {NAME} of {len} bytes"), error);
        if access.contains(Access::REMOTE_WRITE) {
            return Err(failed(Error::Denied).with_remedy("memory that peers write must be a region"));
        }
        let spare = shared.with(|table| {
            table
                .take_spare(len, access)
                .map(|(counted, memory)| (Guard::new(shared, counted).owning(), memory))
        });
        let (guard, memory) = match spare.map_err(failed)? {
            Some(spare) => spare,
            None => {
                let memory = alloc::Request::new(NAME, len).methods(&self.methods).allocate();
                let memory = memory.map_err(|error| SetupError::allocation(NAME, len, error))?;
                // SAFETY: no peer may write it, and it is freed only after its entry has ended.
                let request = unsafe { Request::new(memory.as_non_null(), access).owned() };
                (shared.get(&request).map_err(failed)?.guard, memory)
            }
        };
        let max_spare_bytes = if memory.len() < MIN_RECYCLED { 0 } else { self.max_spare_bytes };
        Ok(Pinned { parts: Some((guard, memory)), max_spare_bytes })
    }
}

impl<R: Registrar> Drop for Pinned<R> {
    fn drop(&mut self) {
        if let Some((guard, memory)) = self.parts.take() {
            guard.recycle(memory, self.max_spare_bytes);
        }
    }
}

impl<R: Registrar> Deref for Pinned<R> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.parts().1
    }
}

impl<R: Registrar> DerefMut for Pinned<R> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.parts.as_mut().expect("only drop takes the parts").1
    }
}

// SAFETY: the allocation makes the same promises, and is not registered for peers to write.
unsafe impl<R: Registrar> Backing for Pinned<R> {
    fn bytes(&self) -> NonNull<[u8]> {
        self.parts().1.as_non_null()
    }
}

impl<R: Registrar> fmt::Debug for Pinned<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pinned").field(&self.bytes()).finish()
    }
}
