//! Private anonymous mappings, of ordinary or huge pages.

#![allow(unsafe_code)]

use std::io;
use std::ptr::{self, NonNull};

use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use rustix::param::page_size;

use super::Backing;

/// A mapping, of which `len` bytes from `offset` are for use.
pub(super) struct Mapping {
    whole: NonNull<[u8]>,
    offset: usize,
    len: usize,
}

impl Mapping {
    /// Maps `len` bytes, a multiple of the page size.
    pub(super) fn plain(len: usize, address: Option<usize>) -> io::Result<Self> {
        let limits = "see ulimit -v, vm.max_map_count and vm.overcommit_memory";
        Self::map(len, address, MapFlags::empty()).map_err(|errno| explain(errno, limits))
    }

    /// Maps `len` bytes of reserved huge pages, a multiple of their size.
    pub(super) fn hugetlb(len: usize, address: Option<usize>) -> io::Result<Self> {
        let limits = "too few huge pages are free; raise vm.nr_hugepages";
        Self::map(len, address, MapFlags::HUGETLB).map_err(|errno| explain(errno, limits))
    }

    /// Maps `len` bytes aligned to `huge_page`, and asks the kernel to back them with huge pages.
    pub(super) fn transparent(len: usize, address: Option<usize>, huge_page: usize) -> io::Result<Self> {
        // The slack stays mapped but is never touched, so it costs only addresses.
        let slack = if address.is_some() { 0 } else { huge_page.saturating_sub(page_size()) };
        let mut mapping = Self::plain(len.saturating_add(slack), address)?;
        let start = mapping.whole.addr().get();
        (mapping.offset, mapping.len) = (start.next_multiple_of(huge_page) - start, len);
        assert!(mapping.offset <= slack, "a fixed address is checked for alignment before it is mapped");
        // SAFETY: the range is ours, and this advice does not change its contents.
        unsafe { madvise(mapping.bytes().as_ptr().cast(), len, Advice::LinuxHugepage) }?;
        Ok(mapping)
    }

    fn map(len: usize, address: Option<usize>, mut flags: MapFlags) -> Result<Self, Errno> {
        flags.set(MapFlags::FIXED_NOREPLACE, address.is_some());
        let (hint, rights) = (ptr::without_provenance_mut(address.unwrap_or(0)), ProtFlags::READ);
        // SAFETY: without `MAP_FIXED`, the kernel replaces no mapping.
        let start =
            unsafe { mmap_anonymous(hint, len, rights | ProtFlags::WRITE, flags | MapFlags::PRIVATE) }?;
        let whole = NonNull::slice_from_raw_parts(NonNull::new(start.cast()).ok_or(Errno::FAULT)?, len);
        let mapping = Self { whole, offset: 0, len };
        // Before Linux 4.17 the address is only a hint.
        if address.is_some_and(|address| address != start.addr()) { Err(Errno::EXIST) } else { Ok(mapping) }
    }
}

fn explain(errno: Errno, limits: &str) -> io::Error {
    let error = io::Error::from(errno);
    match errno {
        Errno::EXIST => io::Error::new(error.kind(), "something is already mapped at that address"),
        Errno::NOMEM => io::Error::new(error.kind(), format!("{error}: {limits}")),
        _ => error,
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it any more.
        if let Err(error) = unsafe { munmap(self.whole.as_ptr().cast(), self.whole.len()) } {
            tracing::warn!(%error, len = self.whole.len(), "cannot unmap memory; see vm.max_map_count");
        }
    }
}

// SAFETY: private anonymous pages are zeroed and ours until unmapped, and the offset is in whole pages.
unsafe impl Backing for Mapping {
    fn bytes(&self) -> NonNull<[u8]> {
        // SAFETY: `offset + len` is within the mapping.
        NonNull::slice_from_raw_parts(unsafe { self.whole.cast::<u8>().add(self.offset) }, self.len)
    }
}

// SAFETY: a mapping belongs to the process and not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: `&self` gives only the address.
unsafe impl Sync for Mapping {}
