//! The few calls of userfaultfd that tell of unmapped memory.
//!
//! Memory is registered for write protection, but no page is ever protected, so there are no faults to serve.

#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use ucs::os::PrivateFd;

use crate::rcache::span::Span;

const API_VERSION: u64 = 0xaa;
const USER_MODE_ONLY: libc::c_int = 1;
const FEATURE_EVENT_REMAP: u64 = 1 << 2;
const FEATURE_EVENT_REMOVE: u64 = 1 << 3;
const FEATURE_EVENT_UNMAP: u64 = 1 << 6;
const REGISTER_MODE_WP: u64 = 1 << 1;
const WRITEPROTECT_MODE_DONTWAKE: u64 = 1 << 1;

const IOCTL_TYPE: u32 = 0xaa;
const REGISTER: u32 = 0x00;
const WRITEPROTECT: u32 = 0x06;
const API: u32 = 0x3f;

const EVENT_REMAP: u8 = 0x14;
const EVENT_REMOVE: u8 = 0x15;
const EVENT_UNMAP: u8 = 0x16;
const MESSAGE_LEN: usize = 32;

pub(super) struct Userfaultfd(PrivateFd);

impl Userfaultfd {
    pub(super) fn open() -> io::Result<Self> {
        let open = |flags: libc::c_int| {
            // SAFETY: the call takes no pointer, and returns a new descriptor or -1.
            unsafe {
                match libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | libc::O_NONBLOCK | flags) {
                    -1 => Err(io::Error::last_os_error()),
                    fd => Ok(OwnedFd::from_raw_fd(fd as _)),
                }
            }
        };
        // The flag needs no privilege, but came only with Linux 5.11.
        let this = Self(PrivateFd::open(|| open(USER_MODE_ONLY).or_else(|_| open(0)))?);
        this.ioctl(API, [API_VERSION, FEATURE_EVENT_REMAP | FEATURE_EVENT_REMOVE | FEATURE_EVENT_UNMAP, 0])?;
        Ok(this)
    }

    /// From now on, whoever unmaps, moves or discards any of `pages` waits until the event has been read.
    pub(super) fn register(&self, pages: Span) -> Result<(), Errno> {
        self.ioctl(REGISTER, [pages.start as u64, pages.len() as u64, REGISTER_MODE_WP, 0])
    }

    /// Changes nothing, but fails with `AGAIN` while any event is on its way, and `NOENT` on unregistered pages.
    pub(super) fn check(&self, pages: Span) -> Result<(), Errno> {
        self.ioctl(WRITEPROTECT, [pages.start as u64, pages.len() as u64, WRITEPROTECT_MODE_DONTWAKE])
    }

    pub(super) fn wait(&self) -> Result<(), Errno> {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None).map(drop)
    }

    /// Reads some of the events that are there, and calls `gone` with their spans. It does not allocate.
    pub(super) fn read(&self, mut gone: impl FnMut(Span)) -> Result<(), Errno> {
        let mut messages = [0; 16 * MESSAGE_LEN];
        let len = rustix::io::read(&self.0, &mut messages)?;
        for message in messages[..len].chunks_exact(MESSAGE_LEN) {
            let word = |index: usize| u64::from_ne_bytes(message.as_chunks().0[index]) as usize;
            match message[0] {
                EVENT_REMOVE | EVENT_UNMAP => gone(Span { start: word(1), end: word(2) }),
                // What the move replaced has an event of its own.
                EVENT_REMAP => gone(Span::new(word(1), word(3))),
                _ => {}
            }
        }
        Ok(())
    }

    fn ioctl<const N: usize>(&self, number: u32, mut words: [u64; N]) -> Result<(), Errno> {
        let request = libc::_IOWR::<[u64; N]>(IOCTL_TYPE, number);
        // SAFETY: the request carries the argument's size, and none of those used changes what memory holds.
        match unsafe { libc::ioctl(self.0.as_fd().as_raw_fd(), request, words.as_mut_ptr()) } {
            0 => Ok(()),
            _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        }
    }
}

/// A handler that unmapped memory on the thread that reads the events would wait for itself.
pub(super) fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: the set is filled before it is read, and only this thread's mask changes.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}
