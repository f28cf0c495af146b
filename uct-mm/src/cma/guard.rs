//! A page at a random address, which tells this process from any other that may come to have its pid.
//!
//! Every copy starts with a span on the peer's guard, and the kernel stops at the first span that is not mapped.
//! The page is gone after `exec`, and a child does not inherit it.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::param::page_size;
use ucs::os::{Process, random_id};
use uct_core::{Error, Result};

/// The first word holds the mark. Peers write the second, and nothing reads it.
pub(super) const SCRIBBLE_AT: u64 = 8;

#[derive(Debug)]
pub(super) struct Guard {
    address: usize,
    mark: u64,
    owner: Process,
}

impl Guard {
    pub(super) fn new() -> Result<Self> {
        // A stack lies near the top of the address space. From a quarter to a half of that is mostly empty.
        let stack = ptr::from_ref(&page_size()).addr();
        let quarter = 1 << (stack.ilog2() - 1);
        let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE;
        let mut tries = (0..64).map(|_| {
            let wanted = (quarter + random_id() as usize % quarter) / page_size() * page_size();
            let protection = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: this flag never replaces a mapping.
            unsafe { mm::mmap_anonymous(ptr::without_provenance_mut(wanted), page_size(), protection, flags) }
        });
        let page = tries.find(|page| *page != Err(Errno::EXIST)).unwrap_or(Err(Errno::EXIST));
        let page =
            page.and_then(|page| NonNull::new(page).ok_or(Errno::NOMEM)).map_err(|e| Error::os("mmap", e))?;
        let guard =
            Self { address: page.as_ptr().expose_provenance(), mark: random_id(), owner: Process::current() };
        // SAFETY: the page is new and ours, and only the process that made it touches or unmaps it.
        unsafe {
            page.cast().write(guard.mark);
            mm::madvise(page.as_ptr(), page_size(), Advice::LinuxDontFork)
                .map_err(|e| Error::os("madvise", e))?;
        }
        Ok(guard)
    }

    pub(super) fn address(&self) -> u64 {
        self.address as u64
    }

    pub(super) fn mark(&self) -> u64 {
        self.mark
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.owner.is_current() {
            // SAFETY: the page is ours, and nothing points into it.
            let _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.address), page_size()) };
        }
    }
}
