//! Segments that end in a random mark.
//!
//! An id alone proves nothing: the kernel gives it out again, and each IPC namespace has its own.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::io::Errno;
use rustix::mm::{Advice, madvise};
use rustix::param::page_size;
use rustix::process::geteuid;
use ucs::alloc::{Backing, huge_page_size};
use ucs::racy::{Memory, Racy};
use uct_core::transport::Grant;
use uct_core::{Error, Result};

use super::attachment::{Attachment, status};
use crate::shm::{TOO_SHORT, check_memory, populate};

pub(super) const MISSING: Error = Error::Unreachable("its segment is gone, or is in another IPC namespace");
pub(super) const DENIED: Error = Error::Unreachable(
    "sysv may not attach its segments: it is of another user, perhaps by its user namespace",
);

const MARK_LEN: usize = size_of::<u64>();
/// In a segment's mode: it is marked for removal.
const SHM_DEST: u32 = 0o1000;

/// A segment that this process made.
#[derive(Debug)]
pub(super) struct Segment {
    attachment: Attachment,
    /// The bytes before the mark.
    len: usize,
    mark: u64,
}

/// A segment's id and its mark.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket(pub(super) Grant);

impl Segment {
    /// `len` is a whole number of pages.
    pub(super) fn new(len: usize) -> Result<Self> {
        assert!(len.is_multiple_of(page_size()) && isize::try_from(len).is_ok());
        let huge = (len > page_size() && huge_page_size().is_ok_and(|huge_page| len > huge_page / 2))
            .then(|| Self::with_flags(len, libc::SHM_HUGETLB));
        huge.and_then(Result::ok).map_or_else(|| Self::with_flags(len, 0), Ok)
    }

    fn with_flags(len: usize, flags: c_int) -> Result<Self> {
        check_memory(len as u64)?;
        let (attachment, mark) = (Attachment::create(len + MARK_LEN, flags)?, ucs::os::random_id());
        // SAFETY: the pages are new and ours, and the mark's word is aligned and lies on the last.
        unsafe {
            populate(attachment.start().as_ptr().cast(), len + page_size())?;
            AtomicU64::from_ptr(attachment.start().add(len).as_ptr().cast()).store(mark, Relaxed);
        }
        Ok(Self { attachment, len, mark })
    }

    pub(super) fn ticket(&self) -> Ticket {
        Ticket([self.attachment.id as u64, self.mark])
    }

    /// From now on, only this attachment can write.
    pub(super) fn forbid_writing(&self) -> Result<()> {
        self.attachment.set_mode(0o400)
    }
}

// SAFETY: the attachment never moves, and no peer has the ticket while the pages are used as a slice.
unsafe impl Backing for Segment {
    fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.attachment.start(), self.len)
    }
}

impl Ticket {
    /// The first `len` bytes of a peer's segment.
    pub(super) fn attach(self, len: usize, writable: bool) -> Result<Memory> {
        let Self([id, mark]) = self;
        let id = c_int::try_from(id).map_err(|_| Error::Protocol("it named a segment that cannot exist"))?;
        // The first look leaves other programs' segments alone. Only the second is sure to be of what is mapped.
        mark_offset(id)?;
        let attachment = Attachment::open(id, writable).map_err(explain)?;
        let (start, offset) = (attachment.start(), mark_offset(id)?);
        let mut found = [0; MARK_LEN];
        // SAFETY: the mark lies inside the attachment, on a page of its own, and this advice changes no byte.
        unsafe {
            let word = start.add(offset);
            // A stranger's huge page may not be there to read. Kernels before 5.14 cannot tell.
            match madvise(word.as_ptr().cast(), MARK_LEN, Advice::LinuxPopulateRead) {
                Ok(()) | Err(Errno::INVAL) => {}
                Err(Errno::FAULT) => return Err(MISSING),
                Err(errno) => return Err(Error::os("madvise", errno)),
            }
            Racy::from_raw(NonNull::slice_from_raw_parts(word, MARK_LEN)).copy_to(&mut found);
        }
        if found != mark.to_ne_bytes() {
            return Err(MISSING);
        }
        if len > offset {
            return Err(TOO_SHORT);
        }
        // SAFETY: a segment never shrinks, it is attached with these rights, and no other crate can name the owner.
        Ok(unsafe { Memory::from_raw(NonNull::slice_from_raw_parts(start, len), writable, attachment) })
    }
}

/// Where the mark would be, if the segment is this user's and looks like a [`Segment`].
///
/// Another user could take huge pages away from under a mapping, and so raise `SIGBUS` here.
fn mark_offset(id: c_int) -> Result<usize> {
    let libc::shmid_ds { shm_perm, shm_segsz, .. } = status(id).map_err(explain)?;
    if u32::from(shm_perm.mode) & SHM_DEST == 0 || shm_segsz % page_size() != MARK_LEN {
        Err(MISSING)
    } else if shm_perm.cuid != geteuid().as_raw() {
        Err(DENIED)
    } else {
        Ok(shm_segsz - MARK_LEN)
    }
}

fn explain(error: Error) -> Error {
    match error {
        Error::Os { errno: libc::EINVAL | libc::EIDRM, .. } => MISSING,
        Error::Os { errno: libc::EACCES, .. } => DENIED,
        error => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_opens_only_the_segment_that_it_was_made_for() {
        let len = page_size();
        let (segment, other) = (Segment::new(len).unwrap(), Segment::new(len).unwrap());
        let (ticket, Ticket([other_id, _])) = (segment.ticket(), other.ticket());
        assert_eq!(ticket.attach(len, true).unwrap().bytes().len(), len);
        assert_eq!(ticket.attach(len + 1, true).err(), Some(TOO_SHORT));
        assert_eq!(Ticket([other_id, segment.mark]).attach(len, true).err(), Some(MISSING));
        let wrapped = Ticket([ticket.0[0] + (1 << 32), segment.mark]);
        assert!(matches!(wrapped.attach(len, true), Err(Error::Protocol(_))));
        drop(segment);
        assert_eq!(ticket.attach(len, true).err(), Some(MISSING));
    }

    #[test]
    fn a_segment_of_another_shape_is_refused_although_its_zeros_match() {
        for size in [1, page_size(), page_size() + 9] {
            let foreign = Attachment::create(size, 0).unwrap();
            assert_eq!(Ticket([foreign.id as u64, 0]).attach(0, false).err(), Some(MISSING), "{size}");
        }
    }
}
