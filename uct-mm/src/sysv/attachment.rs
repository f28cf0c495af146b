//! The system calls of System V shared memory.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong};
use std::ptr::{self, NonNull};
use std::{io, mem};

use rustix::param::page_size;
use uct_core::{Error, Limit, Result};

static SHMMAX: Limit = Limit { what: "bytes in a System V segment", raise: "the sysctl kernel.shmmax" };
static SHMMNI: Limit = Limit { what: "System V segments", raise: "the sysctl kernel.shmmni" };
static SHMALL: Limit = Limit { what: "pages in all System V segments", raise: "the sysctl kernel.shmall" };

const IPC_INFO: c_int = 3;
const SHM_INFO: c_int = 14;

/// All of a segment, mapped. While it is, its id names no other.
#[derive(Debug)]
pub(super) struct Attachment {
    pub(super) id: c_int,
    start: NonNull<u8>,
}

// SAFETY: a mapping belongs to no thread, and this type never touches its bytes.
unsafe impl Send for Attachment {}
// SAFETY: as for `Send`.
unsafe impl Sync for Attachment {}

impl Attachment {
    /// A new segment of `size` zeros for this user alone, which goes with its last attachment.
    pub(super) fn create(size: usize, flags: c_int) -> Result<Self> {
        // SAFETY: it takes no pointers.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, size, flags | libc::IPC_CREAT | 0o600) };
        if id == -1 {
            return Err(explain_refusal(size));
        }
        // Marking a segment that is not attached would destroy it. Linux lets peers attach a marked one.
        let attachment = Self::open(id, true);
        // SAFETY: this command takes no buffer.
        checked("shmctl", unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) }).and(attachment)
    }

    pub(super) fn open(id: c_int, writable: bool) -> Result<Self> {
        // SAFETY: the kernel picks a free address.
        let start = unsafe { libc::shmat(id, ptr::null(), if writable { 0 } else { libc::SHM_RDONLY }) };
        match NonNull::new(start.cast()) {
            Some(start) if start.addr().get() != usize::MAX => Ok(Self { id, start }),
            _ => Err(Error::os("shmat", io::Error::last_os_error())),
        }
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Sets the permissions for later attachments.
    pub(super) fn set_mode(&self, mode: u16) -> Result<()> {
        let mut status = status(self.id)?;
        status.shm_perm.mode = mode as _;
        // SAFETY: this command reads one such struct.
        checked("shmctl", unsafe { libc::shmctl(self.id, libc::IPC_SET, &mut status) })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // SAFETY: the attachment is ours, and every view of it has ended.
        unsafe { libc::shmdt(self.start.as_ptr().cast()) };
    }
}

pub(super) fn status(id: c_int) -> Result<libc::shmid_ds> {
    // SAFETY: the struct holds only integers, and this command fills one.
    unsafe {
        let mut status = mem::zeroed();
        checked("shmctl", libc::shmctl(id, libc::IPC_STAT, &mut status)).map(|()| status)
    }
}

fn checked(call: &'static str, result: c_int) -> Result<()> {
    if result == -1 { Err(Error::os(call, io::Error::last_os_error())) } else { Ok(()) }
}

/// Finds the limit that `shmget` has just met.
#[allow(clippy::unnecessary_cast, reason = "the words are 32 bits wide on some targets")]
fn explain_refusal(size: usize) -> Error {
    let error = io::Error::last_os_error();
    let ask = |command| {
        let mut words: [c_ulong; 32] = [0; 32];
        // SAFETY: `struct shminfo` and `struct shm_info` are made of fewer words.
        (unsafe { libc::shmctl(0, command, words.as_mut_ptr().cast()) } != -1)
            .then(|| words.map(|n| n as u64))
    };
    let (Some([shmmax, _, shmmni, _, shmall, ..]), Some([_, pages, ..])) = (ask(IPC_INFO), ask(SHM_INFO))
    else {
        return Error::os("shmget", error);
    };
    let (limit, value) = match error.raw_os_error() {
        Some(libc::EINVAL) if size as u64 > shmmax => (&SHMMAX, shmmax),
        Some(libc::ENOSPC) if pages + size.div_ceil(page_size()) as u64 > shmall => (&SHMALL, shmall),
        Some(libc::ENOSPC) => (&SHMMNI, shmmni),
        _ => return Error::os("shmget", error),
    };
    Error::Limit { limit, value }
}
