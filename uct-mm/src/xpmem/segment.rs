//! The owners of XPMEM's three kinds of handle. Each is given back once, by the process that took it.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::{self, NonNull};

use rustix::io::Errno;
use rustix::param::page_size;
use ucs::os::Process;
use ucs::racy::Memory;
use uct_core::transport::Grant;
use uct_core::{Error, Result};

use super::library::Library;
use super::sys::{XPMEM_PERMIT_MODE, XPMEM_RDWR, xpmem_addr, xpmem_apid_t, xpmem_segid_t};

const BY_MODE: c_int = XPMEM_PERMIT_MODE as c_int;
const BAD_GRANT: Error = Error::Protocol("it granted what lies in no segment");
const DENIED: Error = Error::Unreachable(
    "XPMEM keeps its memory from this user; run both as one user, or in one group with UCT_XPMEM_GROUP_ACCESS=yes",
);

/// Pages of this process that others may attach.
#[derive(Debug)]
pub(super) struct Segment {
    library: &'static Library,
    id: xpmem_segid_t,
    /// Of the bytes that were asked for, in the first page.
    offset: usize,
    owner: Process,
}

/// The right to attach a segment.
#[derive(Debug)]
pub(super) struct Permit {
    library: &'static Library,
    id: xpmem_apid_t,
    owner: Process,
}

/// A segment's pages in this process. Releasing the permit would unmap them.
struct Attachment {
    address: usize,
    permit: Permit,
}

impl Segment {
    /// Exports the pages that `bytes` lies in, to those whom `mode` would let write a file.
    ///
    /// # Safety
    /// Until it is dropped the pages stay mapped, and whatever those processes write to them does no harm.
    pub(super) unsafe fn make(library: &'static Library, bytes: NonNull<[u8]>, mode: usize) -> Result<Self> {
        let offset = bytes.addr().get() % page_size();
        let start = bytes.as_ptr().cast::<c_void>().wrapping_byte_sub(offset);
        let len = (offset + bytes.len()).next_multiple_of(page_size());
        // SAFETY: the caller vouches for the pages, and the last argument is a number.
        match unsafe { (library.xpmem_make)(start, len, BY_MODE, ptr::without_provenance_mut(mode)) } {
            -1 => Err(Error::os("xpmem_make", errno())),
            id => Ok(Self { library, id, offset, owner: Process::current() }),
        }
    }

    /// The arguments of [`Permit::get`] and [`Permit::attach`].
    pub(super) fn grant(&self) -> Grant {
        [self.id as u64, self.offset as u64]
    }
}

impl Permit {
    pub(super) fn get(library: &'static Library, segment: u64) -> Result<Self> {
        // SAFETY: it takes no memory, and the driver checks the id.
        match unsafe { (library.xpmem_get)(segment as _, XPMEM_RDWR as _, BY_MODE, ptr::null_mut()) } {
            -1 => Err(import_error("xpmem_get")),
            id => Ok(Self { library, id, owner: Process::current() }),
        }
    }

    /// Maps the `len` bytes at `offset` of the segment's first page.
    pub(super) fn attach(self, offset: u64, len: usize) -> Result<Memory> {
        let offset = usize::try_from(offset).ok().filter(|&offset| offset < page_size()).ok_or(BAD_GRANT)?;
        let size = offset.checked_add(len).and_then(|end| end.checked_next_multiple_of(page_size()));
        let (from, size) = (xpmem_addr { apid: self.id, offset: 0 }, size.ok_or(BAD_GRANT)?);
        // SAFETY: the kernel picks a free address, and the driver checks the size against the segment's.
        let start = unsafe { (self.library.xpmem_attach)(from, size, ptr::null_mut()) };
        if start.addr() == usize::MAX {
            return Err(import_error("xpmem_attach"));
        }
        let attachment = Attachment { address: start.expose_provenance(), permit: self };
        let first = NonNull::new(start.cast::<u8>().wrapping_add(offset)).ok_or(BAD_GRANT)?;
        // SAFETY: the bytes lie in the attachment, which is writable. Once the exporter has gone an access
        // raises SIGBUS, and reaches no other memory.
        Ok(unsafe { Memory::from_raw(NonNull::slice_from_raw_parts(first, len), true, attachment) })
    }
}

fn errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

fn import_error(call: &'static str) -> Error {
    match errno() {
        // An owner that lives keeps what it has granted.
        Errno::NOENT => Error::PeerDied,
        Errno::ACCESS => DENIED,
        Errno::INVAL => BAD_GRANT,
        errno => Error::os(call, errno),
    }
}

fn give_back(owner: Process, call: &'static str, run: impl FnOnce() -> c_int) {
    if owner.is_current() && run() == -1 {
        let errno = errno();
        tracing::warn!(call, %errno, "an XPMEM handle could not be given back");
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: it takes no memory.
        give_back(self.owner, "xpmem_remove", || unsafe { (self.library.xpmem_remove)(self.id) });
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // SAFETY: nothing is attached, as an attachment owns its permit.
        give_back(self.owner, "xpmem_release", || unsafe { (self.library.xpmem_release)(self.id) });
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let (Permit { library, owner, .. }, start) =
            (&self.permit, ptr::with_exposed_provenance_mut(self.address));
        // SAFETY: the `Memory` that pointed into it is going.
        give_back(*owner, "xpmem_detach", || unsafe { (library.xpmem_detach)(start) });
    }
}
