//! A cache of memory registrations that is never stale. It is thread-safe, and needs no verbs library.
//!
//! A registration is cached only if something will say when its memory goes away: its
//! [owner](Request::owned), the [`Watched`] allocator, the [monitor](probe_monitor), or the
//! [caller](Request::vouched). Any other memory is registered for the one use.
//!
//! ```
//! use std::alloc::System;
//! use std::ptr::NonNull;
//!
//! use uct_core::{Result, Settings};
//! use uct_ib::rcache::{Access, Budget, Cache, Registrar, Request, Watched};
//!
//! #[global_allocator]
//! static ALLOCATOR: Watched = Watched::new(System);
//!
//! struct Device;
//!
//! impl Registrar for Device {
//!     type Handle = u64;
//!
//!     fn register(&self, _pages: NonNull<[u8]>, _access: Access) -> Result<u64> {
//!         Ok(7)
//!     }
//!
//!     fn deregister(&self, _handle: u64) -> Result<()> {
//!         Ok(())
//!     }
//!
//!     fn key(&self, handle: &u64) -> u64 {
//!         *handle
//!     }
//! }
//!
//! # fn main() -> Result<()> {
//! let settings = Settings::default();
//! let cache = Cache::new([Device], &Budget::new(&settings), &settings)?;
//! let data = vec![1; 32 << 10];
//! for _ in 0..10 {
//!     assert_eq!(cache.get(Request::slice(&data))?.key(0), Some(7));
//! }
//! assert_eq!((cache.stats().misses, cache.stats().hits), (1, 9));
//! drop(data);
//! assert_eq!(cache.stats().pinned_bytes, 0);
//! # Ok(())
//! # }
//! ```

mod budget;
mod cache;
mod guard;
mod hit;
mod index;
mod lookup;
mod pinned;
mod registrar;
mod request;
pub(crate) mod settings;
mod shared;
mod span;
mod stats;
mod suspend;
mod table;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use budget::Budget;
pub use cache::Cache;
pub use guard::Guard;
pub use pinned::Pinned;
pub use registrar::Registrar;
pub use request::{Access, Request};
pub use stats::Stats;
pub use watch::{Watched, invalidate, probe_monitor};

/// No code of the user's runs under the locks that guard data, so a poisoned one holds nothing broken.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
