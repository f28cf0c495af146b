//! Copies to and from another process.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use rustix::io::Errno;
use rustix::process::Pid;
use uct_core::transport::{Direction, InFlight};
use uct_core::{Error, Result};

use super::guard::SCRIBBLE_AT;

/// Local spans in one call, with the guard's. The kernel takes 1024.
const MAX_SPANS: usize = 256;
/// The kernel cuts a call short at 2 GiB.
const MAX_BYTES: usize = 1 << 30;

/// A process, and the address of its [guard](super::guard).
#[derive(Clone, Copy, Debug)]
pub(super) struct Remote {
    pub(super) pid: Pid,
    pub(super) guard: u64,
}

/// Spans that are gathered for one call. The first is left for the guard.
struct Batch<'a> {
    remote: &'a Remote,
    direction: Direction,
    address: u64,
    spans: [MaybeUninit<libc::iovec>; MAX_SPANS],
    count: usize,
    len: usize,
}

impl Remote {
    /// Moves all of `local`, which must have been made for this direction.
    pub(super) fn copy(&self, direction: Direction, address: u64, local: &mut InFlight) -> Result<()> {
        let mut batch = self.batch(direction, address);
        // SAFETY: the pieces are valid as long as `local`, and writable for a get.
        local.pieces(|piece| unsafe { batch.add(piece.bytes) })?;
        batch.run()
    }

    pub(super) fn copy_slice(&self, direction: Direction, address: u64, bytes: &mut [u8]) -> Result<()> {
        let mut batch = self.batch(direction, address);
        // SAFETY: the bytes are ours to write until this returns.
        unsafe { batch.add(bytes.into()) }?;
        batch.run()
    }

    fn batch(&self, direction: Direction, address: u64) -> Batch<'_> {
        Batch {
            remote: self,
            direction,
            address,
            spans: [MaybeUninit::uninit(); MAX_SPANS],
            count: 1,
            len: 0,
        }
    }
}

fn span(address: *mut u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: address.cast::<c_void>(), iov_len: len }
}

impl Batch<'_> {
    /// # Safety
    /// Until the batch is dropped, the kernel may read `bytes`, and write them if this is a get.
    unsafe fn add(&mut self, bytes: NonNull<[u8]>) -> Result<()> {
        let (mut start, mut left) = (bytes.as_ptr().cast::<u8>(), bytes.len());
        while left > 0 {
            if self.count == MAX_SPANS || self.len == MAX_BYTES {
                self.run()?;
            }
            let len = left.min(MAX_BYTES - self.len);
            self.spans[self.count].write(span(start, len));
            (self.count, self.len) = (self.count + 1, self.len + len);
            (start, left) = (start.wrapping_add(len), left - len);
        }
        Ok(())
    }

    /// Moves what was gathered. The kernel may stop short, so it is asked again until it gives a reason.
    fn run(&mut self) -> Result<()> {
        let (mut first, mut scribble) = (0, 0_u8);
        let (call, name): (unsafe extern "C" fn(_, _, _, _, _, _) -> _, _) = match self.direction {
            Direction::Put => (libc::process_vm_writev, "process_vm_writev"),
            Direction::Get => (libc::process_vm_readv, "process_vm_readv"),
        };
        while self.len > 0 {
            self.spans[first].write(span(&raw mut scribble, 1));
            let theirs = [(self.remote.guard.wrapping_add(SCRIBBLE_AT), 1), (self.address, self.len)]
                .map(|(address, len)| span(ptr::without_provenance_mut(address as usize), len));
            let (pid, ours) = (self.remote.pid.as_raw_nonzero().get(), &self.spans[first..self.count]);
            // SAFETY: those spans are initialised, and `add` was promised that the kernel may use them.
            let moved: isize =
                unsafe { call(pid, ours.as_ptr().cast(), ours.len() as _, theirs.as_ptr(), 2, 0) };
            let mut moved = match (moved, Errno::from_io_error(&std::io::Error::last_os_error())) {
                (2.., _) => moved as usize - 1,
                (0.., _) => return Err(Error::os(name, Errno::FAULT)),
                // A fault on the guard shows that the iface is gone, or the process is another.
                (_, Some(Errno::SRCH | Errno::FAULT)) => return Err(Error::PeerDied),
                (_, errno) => return Err(Error::os(name, errno.unwrap_or(Errno::IO))),
            };
            (self.address, self.len) = (self.address + moved as u64, self.len - moved);
            while moved > 0 && self.len > 0 {
                // SAFETY: bytes are left, so a span after the first is, and `add` wrote it.
                let next = unsafe { self.spans[first + 1].assume_init_mut() };
                let step = moved.min(next.iov_len);
                *next = span(next.iov_base.cast::<u8>().wrapping_add(step), next.iov_len - step);
                (moved, first) = (moved - step, first + usize::from(next.iov_len == 0));
            }
        }
        self.count = 1;
        Ok(())
    }
}
