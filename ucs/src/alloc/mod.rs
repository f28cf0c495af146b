//! Page-aligned, zeroed memory from the first of a list of methods that works.
//!
//! ```
//! use ucs::alloc::{Method, Request};
//!
//! let mut memory = Request::new("example", 100).methods(&[Method::Huge, Method::Mmap]).allocate()?;
//! assert_eq!(memory.method(), Method::Mmap); // 100 bytes do not get a huge page
//! assert!(memory.len() >= 100);
//! memory[..5].copy_from_slice(b"hello");
//! # Ok::<(), ucs::alloc::AllocError>(())
//! ```

mod allocation;
mod error;
mod heap;
mod huge_pages;
mod mapping;
mod request;

use std::io;

pub use allocation::{Allocation, Backing};
pub use error::AllocError;
#[doc(hidden)] // For sibling crates, and no part of the API.
pub use huge_pages::reserved_size as huge_page_size;
pub use request::Request;

use crate::settings::Setting;

crate::word_enum! {
    /// A way to get memory.
    ///
    /// `Thp` and `Huge` give way to a later `Heap` or `Mmap` in the list when the request would fill no more
    /// than half a huge page.
    #[doc(alias = "uct_alloc_method_t")]
    #[non_exhaustive]
    pub enum Method {
        /// The first memory domain that can allocate. If that one fails, nothing else is tried.
        Md = "md",
        /// Transparent huge pages, aligned to their size. Skipped when the system has them off.
        Thp = "thp",
        /// The global allocator.
        Heap = "heap",
        /// A private anonymous mapping.
        Mmap = "mmap",
        /// Reserved huge pages (hugetlb) of the system's default size.
        Huge = "huge",
    }
}

/// The order of methods to pass to [`Request::methods`]. Its default is also that of a request.
pub static ALLOC_METHODS: Setting<Vec<Method>> = Setting::new(
    "ALLOC_METHODS",
    "md,thp,mmap,heap",
    "The ways to allocate memory, tried in order: md (a memory domain), thp (transparent huge pages), \
     huge (reserved huge pages), mmap and heap.",
);

/// A memory domain, as [`Method::Md`] sees it.
pub trait Source: Send + Sync {
    /// The domain's name, for errors.
    fn name(&self) -> &str;

    /// Whether the domain allocates memory at all.
    fn can_allocate(&self) -> bool;

    /// Allocates at least `len` bytes; `len` is a non-zero multiple of the page size.
    ///
    /// # Errors
    /// The domain has no such memory to give.
    fn allocate(&self, len: usize) -> io::Result<Box<dyn Backing>>;
}

/// Rounds `len` up to whole units, if a slice can be that long.
fn round_up(len: usize, unit: usize) -> Option<usize> {
    len.checked_next_multiple_of(unit).filter(|&len| isize::try_from(len).is_ok())
}
