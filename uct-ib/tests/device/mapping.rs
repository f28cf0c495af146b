//! Memory that a user maps, of which no allocator knows.

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};

use rustix::mm::{
    Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags, madvise, mmap_anonymous, mprotect, mremap_fixed,
    munmap,
};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A way to put other pages at the address of a mapping.
pub(crate) type Replace = fn(&mut Mapping);

pub(crate) const WAYS_TO_REPLACE: [(&str, Replace); 4] = [
    ("munmap", Mapping::unmap_and_map),
    ("MAP_FIXED", Mapping::map_over),
    ("mremap", Mapping::move_another_here),
    ("MADV_DONTNEED", |mapping| discard(mapping)),
];

pub(crate) struct Mapping(NonNull<[u8]>);

impl Mapping {
    pub(crate) fn new(len: usize) -> Self {
        // SAFETY: the kernel chooses a free address.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE) }.unwrap();
        Self(NonNull::slice_from_raw_parts(NonNull::new(start.cast()).unwrap(), len))
    }

    pub(crate) fn raw(&self) -> NonNull<[u8]> {
        self.0
    }

    /// Calls `read` while the pages cannot be written.
    pub(crate) fn while_read_only(&mut self, read: impl FnOnce(&[u8])) {
        // SAFETY: the pages are ours, and only a shared slice is in use until they are writable again.
        let protect = |flags| unsafe { mprotect(self.0.as_ptr().cast(), self.0.len(), flags) }.unwrap();
        protect(MprotectFlags::READ);
        read(self);
        protect(MprotectFlags::READ | MprotectFlags::WRITE);
    }

    pub(crate) fn map_over(&mut self) {
        // SAFETY: the pages are ours, and no slice of them is in use.
        unsafe {
            mmap_anonymous(
                self.0.as_ptr().cast(),
                self.0.len(),
                READ_WRITE,
                MapFlags::PRIVATE | MapFlags::FIXED,
            )
        }
        .unwrap();
    }

    fn unmap_and_map(&mut self) {
        let (start, len) = (self.0.as_ptr().cast(), self.0.len());
        // SAFETY: as above; and nothing that came to the address in between is replaced.
        unsafe {
            munmap(start, len).unwrap();
            mmap_anonymous(start, len, READ_WRITE, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE).unwrap();
        }
    }

    fn move_another_here(&mut self) {
        let (other, len) = (std::mem::ManuallyDrop::new(Self::new(self.0.len())), self.0.len());
        // SAFETY: both mappings are ours, and the other one is not used again.
        unsafe {
            mremap_fixed(other.0.as_ptr().cast(), len, len, MremapFlags::MAYMOVE, self.0.as_ptr().cast())
        }
        .unwrap();
    }
}

/// Gives the whole pages of `bytes` back to the kernel, so that they read as zeros.
pub(crate) fn discard(bytes: &mut [u8]) {
    let page = rustix::param::page_size();
    let start = bytes.as_ptr().align_offset(page);
    let pages = &mut bytes[start..];
    // SAFETY: the pages are private and borrowed mutably, so this only writes them.
    unsafe { madvise(pages.as_mut_ptr().cast(), pages.len() / page * page, Advice::LinuxDontNeed) }.unwrap();
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the pages are ours.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Mapping {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the pages are ours, and writable outside `while_read_only`.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is their last use.
        unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) }.unwrap();
    }
}
