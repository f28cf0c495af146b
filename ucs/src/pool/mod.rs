//! Pools of equal-sized byte buffers, with no lock or atomic update on the owning thread.
//!
//! ```
//! use ucs::pool::Pool;
//!
//! // An 8-byte header, then a payload that starts on a cache line.
//! let mut pool = Pool::builder("messages", 8 + 256).align(64).align_offset(8).max_elements(1).build()?;
//! let mut message = pool.get()?;
//! message[8..13].copy_from_slice(b"hello");
//! assert_eq!(message[8..].as_ptr().addr() % 64, 0);
//! assert!(pool.get().is_err());
//!
//! pool.put(message);
//! assert_eq!(pool.outstanding(), 0);
//! # Ok::<(), ucs::pool::PoolError>(())
//! ```

mod builder;
mod element;
mod error;
mod free_list;
mod home;

use std::fmt;

pub use builder::Builder;
pub use element::Element;
pub use error::PoolError;

use free_list::FreeList;

/// Hands out [`Element`]s, and grows by chunks up to a maximum. See the [module](self) for an example.
///
/// `C` is what the [per-chunk hook](Builder::on_chunk) returns. Chunks are freed when the pool and all its
/// elements are gone; a pool that is dropped with elements still out reports them as a `tracing` warning.
#[doc(alias = "ucs_mpool_t")]
pub struct Pool<C = ()> {
    free: FreeList<C>,
    plan: Builder<C>,
}

impl Pool {
    /// Starts to describe a pool of `element_size`-byte elements, [accounted](crate::accounting) as `name`.
    pub fn builder(name: &'static str, element_size: usize) -> Builder {
        Builder::new(name, element_size)
    }
}

impl<C> Pool<C> {
    /// Takes an element, which holds whatever its last user or the initialiser left in it.
    ///
    /// # Errors
    /// No element is free, and the pool is at its maximum or cannot get another chunk. It stays usable.
    #[inline]
    #[doc(alias = "ucs_mpool_get")]
    pub fn get(&mut self) -> Result<Element<C>, PoolError> {
        loop {
            if let Some(element) = self.free.pop() {
                return Ok(element);
            }
            self.refill()?;
        }
    }

    /// Gives an element back, faster than dropping it does. One from another pool goes to that pool.
    #[inline]
    #[doc(alias = "ucs_mpool_put")]
    pub fn put(&mut self, element: Element<C>) {
        self.free.push(element);
    }

    /// How many elements are out. It takes a step for each dropped element that is yet to be reused.
    pub fn outstanding(&self) -> usize {
        self.free.outstanding()
    }

    /// How many elements the pool has grown to, free or out.
    pub fn capacity(&self) -> usize {
        self.free.total()
    }

    /// Makes at least one element free.
    #[cold]
    #[inline(never)]
    fn refill(&mut self) -> Result<(), PoolError> {
        if !self.free.collect_dropped() {
            let (value, memory, layout) = self.plan.next_chunk(self.free.total())?;
            self.free.add_chunk(value, memory, layout);
            tracing::debug!(pool = self.plan.name, capacity = self.capacity(), "pool grew");
        }
        Ok(())
    }
}

impl<C> Drop for Pool<C> {
    fn drop(&mut self) {
        let outstanding = self.outstanding();
        if outstanding > 0 {
            tracing::warn!(pool = self.plan.name, outstanding, "pool dropped with elements still out");
        }
    }
}

impl<C> fmt::Debug for Pool<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.plan.name)
            .field("capacity", &self.capacity())
            .field("outstanding", &self.outstanding())
            .finish_non_exhaustive()
    }
}
