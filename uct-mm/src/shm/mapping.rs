//! Mappings of a [`SharedFile`].
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};
use rustix::param::page_size;
use ucs::alloc::Backing;
use ucs::racy::{Memory, RacyMut};
use uct_core::{Error, Result};

use super::SharedFile;

pub(crate) const TOO_SHORT: Error = Error::Protocol("its shared memory is shorter than it says");

/// The start of a file, mapped for reading and writing.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
    file_len: usize,
}

// SAFETY: a mapping belongs to no thread, and its bytes are reached only by atomics and racy views.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(file: &SharedFile, len: usize) -> Result<Self> {
        Self::with_protection(file, len, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// The first `len` bytes of a peer's region.
    pub(crate) fn memory(file: &SharedFile, len: usize, writable: bool) -> Result<Memory> {
        let protection = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        let mapping = Self::with_protection(file, len, protection)?;
        // SAFETY: the mapping has that protection until it is dropped, and no other crate can name its type.
        Ok(unsafe { Memory::from_raw(mapping.all(), writable, mapping) })
    }

    fn with_protection(file: &SharedFile, len: usize, protection: ProtFlags) -> Result<Self> {
        if len > file.len() {
            return Err(TOO_SHORT);
        }
        // SAFETY: the kernel picks a free address.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, protection, MapFlags::SHARED, file, 0) };
        Ok(Self { start: mapped("mmap", start)?, len, file_len: file.len() })
    }

    fn all(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.len)
    }

    #[inline(always)]
    pub(crate) fn view(&self) -> View<'_> {
        // SAFETY: the bytes stay mapped while `self` is borrowed, and no reference to them is ever made.
        View(unsafe { RacyMut::from_raw(self.all()) })
    }

    #[inline(always)]
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        self.view().word(offset)
    }

    /// Maps at least `len` bytes, perhaps at another address.
    pub(crate) fn extend(&mut self, len: usize) -> Result<()> {
        if len > self.file_len {
            return Err(TOO_SHORT);
        }
        if len > self.len {
            // SAFETY: the range is this mapping, and `&mut self` shows that nothing points into it.
            let start =
                unsafe { mm::mremap(self.start.as_ptr().cast(), self.len, len, MremapFlags::MAYMOVE) };
            (self.start, self.len) = (mapped("mremap", start)?, len);
        }
        Ok(())
    }

    /// Sets memory aside for `range`, and may change its bytes. Unlike `fallocate`, it needs no open file.
    pub(crate) fn reserve(&mut self, range: Range<usize>) -> Result<()> {
        let Some((start, len)) = self.whole_pages(range) else { return Ok(()) };
        // SAFETY: the pages are inside the mapping, and `&mut self` shows that they are not in use.
        unsafe { populate(start, len) }
    }

    /// Gives the memory of `range` back to the system.
    pub(crate) fn release(&mut self, range: Range<usize>) {
        if let Some((start, len)) = self.whole_pages(range) {
            // SAFETY: the pages are inside the mapping and stay mapped. They read as zeros afterwards.
            let _ = unsafe { mm::madvise(start, len, Advice::LinuxRemove) };
        }
    }

    fn whole_pages(&self, range: Range<usize>) -> Option<(*mut c_void, usize)> {
        let start = range.start.next_multiple_of(page_size());
        let len = (range.end / page_size() * page_size()).checked_sub(start).filter(|&len| len > 0)?;
        Some((self.view().bytes(start, len).as_ptr().cast(), len))
    }
}

/// The bytes of a mapping. Its address and length stay in registers across a copy.
#[derive(Clone, Copy)]
pub(crate) struct View<'a>(RacyMut<'a>);

impl<'a> View<'a> {
    /// The 64-bit word that holds the byte at `offset`.
    #[inline(always)]
    pub(crate) fn word(self, offset: usize) -> &'a AtomicU64 {
        assert!(offset < self.0.len(), "the word is outside the mapping");
        // SAFETY: whole pages are mapped, so all of the aligned word is.
        unsafe { AtomicU64::from_ptr(self.0.as_ptr().add(offset & !7).cast()) }
    }

    /// For a prefetch.
    #[inline(always)]
    pub(crate) fn address(self, offset: usize) -> *const u8 {
        self.0.as_ptr().wrapping_add(offset)
    }

    #[inline(always)]
    pub(crate) fn zero<const WORDS: usize>(self, offset: usize) {
        let start = self.bytes(offset & !7, WORDS * 8).as_ptr().cast::<AtomicU64>();
        // SAFETY: the words are aligned and inside the mapping.
        let words = unsafe { &*start.cast::<[AtomicU64; WORDS]>() };
        words.iter().for_each(|word| word.store(0, Relaxed));
    }

    #[inline(always)]
    pub(crate) fn bytes(self, offset: usize, len: usize) -> RacyMut<'a> {
        self.0.slice(offset, len).expect("the bytes are inside the mapping")
    }
}

/// Sets memory aside for whole pages, and may change their bytes.
///
/// # Safety
/// They are mapped for writing, and not in use.
pub(crate) unsafe fn populate(start: *mut c_void, len: usize) -> Result<()> {
    // SAFETY: the pages are mapped, and this advice changes no byte.
    match unsafe { mm::madvise(start, len, Advice::LinuxPopulateWrite) } {
        // Before Linux 5.14, the kernel must be made to write, so that a shortage is its fault to take.
        Err(Errno::INVAL) => (0..len).step_by(page_size()).try_for_each(|offset| {
            // SAFETY: the byte is mapped, and not in use.
            let written = unsafe { libc::syscall(libc::SYS_getrandom, start.add(offset), 1, 0) };
            if written == 1 { Ok(()) } else { Err(Errno::NOMEM) }
        }),
        result => result,
    }
    .map_err(|errno| Error::os("madvise", if errno == Errno::FAULT { Errno::NOMEM } else { errno }))
}

fn mapped(call: &'static str, start: Result<*mut c_void, Errno>) -> Result<NonNull<u8>> {
    start.and_then(|start| NonNull::new(start.cast()).ok_or(Errno::NOMEM)).map_err(|e| Error::os(call, e))
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and every view of it has ended.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// A new file and its only mapping.
#[derive(Debug)]
pub(crate) struct SharedPages {
    mapping: Mapping,
    file: Arc<SharedFile>,
}

impl SharedPages {
    pub(crate) fn new(name: &str, len: usize) -> Result<Self> {
        let file = SharedFile::create(name, len, len)?;
        Ok(Self { mapping: Mapping::new(&file, len)?, file: file.into() })
    }

    /// The file, which may go to a peer only once the pages have become racy [`Memory`].
    pub(crate) fn file(&self) -> &Arc<SharedFile> {
        &self.file
    }
}

// SAFETY: the mapping never moves, and nothing else maps the file while the pages are used as a slice.
unsafe impl Backing for SharedPages {
    fn bytes(&self) -> NonNull<[u8]> {
        self.mapping.all()
    }
}
