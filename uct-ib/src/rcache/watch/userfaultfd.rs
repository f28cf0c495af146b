//! The few calls of userfaultfd that tell of unmapped memory.
//!
//! Memory is registered for write protection, but no page is ever protected, so there are no faults to serve.

#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::ptr;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::param::page_size;
use ucs::os::PrivateFd;

use crate::rcache::span::Span;

const API_VERSION: u64 = 0xaa;
const USER_MODE_ONLY: libc::c_int = 1;
const FEATURE_EVENT_REMAP: u64 = 1 << 2;
const FEATURE_EVENT_REMOVE: u64 = 1 << 3;
const FEATURE_EVENT_UNMAP: u64 = 1 << 6;
const REGISTER_MODE_WP: u64 = 1 << 1;

const IOCTL_TYPE: u32 = 0xaa;
const REGISTER: u32 = 0x00;
const COPY: u32 = 0x03;
const API: u32 = 0x3f;

const EVENT_REMAP: u8 = 0x14;
const EVENT_REMOVE: u8 = 0x15;
const EVENT_UNMAP: u8 = 0x16;
const MESSAGE_LEN: usize = 32;

pub(super) struct Userfaultfd {
    // Declared first: once it is closed, unmapping the page waits for nobody.
    fd: PrivateFd,
    page: UnreadablePage,
}

/// The address of a page that nobody can access.
struct UnreadablePage(usize);

impl UnreadablePage {
    fn map() -> Result<Self, Errno> {
        // SAFETY: the kernel picks a free address.
        unsafe { mmap_anonymous(ptr::null_mut(), page_size(), ProtFlags::empty(), MapFlags::PRIVATE) }
            .map(|page| Self(page.addr()))
    }
}

impl Drop for UnreadablePage {
    fn drop(&mut self) {
        // SAFETY: the page is ours, and nothing points into it.
        let _ = unsafe { munmap(ptr::without_provenance_mut(self.0), page_size()) };
    }
}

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
        let fd = PrivateFd::open(|| open(USER_MODE_ONLY).or_else(|_| open(0)))?;
        let this = Self { fd, page: UnreadablePage::map()? };
        this.ioctl(API, [API_VERSION, FEATURE_EVENT_REMAP | FEATURE_EVENT_REMOVE | FEATURE_EVENT_UNMAP, 0])?;
        this.register(this.own_page())?;
        this.check(this.own_page().start)?;
        Ok(this)
    }

    /// A registered page that is always there to ask about.
    pub(super) fn own_page(&self) -> Span {
        Span::new(self.page.0, page_size())
    }

    /// From now on, whoever unmaps, moves or discards any of `pages` waits until the event has been read.
    pub(super) fn register(&self, pages: Span) -> Result<(), Errno> {
        self.ioctl(REGISTER, [pages.start as u64, pages.len() as u64, REGISTER_MODE_WP, 0])
    }

    /// Changes nothing, but fails with `AGAIN` while any event is on its way, and `NOENT` on an unregistered page.
    ///
    /// It asks for a copy from an unreadable page, which the kernel gives up only after those two checks.
    /// `UFFDIO_WRITEPROTECT` makes the same checks, but clears the page's write bit, and from Linux 5.9 to 5.18
    /// the next store then moves the process to a copy of a pinned page.
    pub(super) fn check(&self, address: usize) -> Result<(), Errno> {
        let page = Span::new(address, 1).pages();
        match self.ioctl(COPY, [page.start as u64, self.page.0 as u64, page.len() as u64, 0, 0]) {
            // A huge page is found to exist before the source is read.
            Err(Errno::FAULT | Errno::EXIST) => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) fn wait(&self) -> Result<(), Errno> {
        poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], None).map(drop)
    }

    /// Reads some of the events that are there, and calls `gone` with their spans. It does not allocate.
    pub(super) fn read(&self, mut gone: impl FnMut(Span)) -> Result<(), Errno> {
        let mut messages = [0; 16 * MESSAGE_LEN];
        let len = rustix::io::read(&self.fd, &mut messages)?;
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
        match unsafe { libc::ioctl(self.fd.as_fd().as_raw_fd(), request, words.as_mut_ptr()) } {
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
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), ptr::null_mut());
    }
}
