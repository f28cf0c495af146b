//! Copies to and from another process.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use arrayvec::ArrayVec;
use rustix::io::Errno;
use rustix::process::Pid;
use uct_core::transport::{Direction, InFlight};
use uct_core::{Error, Result};

use super::guard::SCRIBBLE_AT;

/// Spans of each side in one call, with the guard's. The kernel takes 1024.
const MAX_SPANS: usize = 256;
/// The kernel cuts a call short at 2 GiB.
const MAX_BYTES: usize = 1 << 30;

/// A process, and the address of its [guard](super::guard).
#[derive(Clone, Copy, Debug)]
pub(super) struct Remote {
    pub(super) pid: Pid,
    pub(super) guard: u64,
}

/// One side of a call. The first span is left for the guard.
struct Spans(ArrayVec<libc::iovec, MAX_SPANS>);

/// What is gathered for one call.
struct Batch<'a> {
    remote: &'a Remote,
    direction: Direction,
    ours: Spans,
    theirs: Spans,
    len: usize,
}

impl Remote {
    /// Moves all of `local`, which must have been made for this direction, to or from these addresses and lengths.
    pub(super) fn copy(
        &self,
        direction: Direction,
        mut ranges: impl Iterator<Item = (u64, usize)>,
        local: &mut InFlight,
    ) -> Result<()> {
        let (mut batch, mut address, mut room) = (self.batch(direction), 0, 0);
        local.pieces(|piece| {
            let (mut start, mut left) = (piece.bytes.as_ptr().cast::<u8>(), piece.bytes.len());
            while left > 0 {
                if room == 0 {
                    (address, room) =
                        ranges.next().ok_or(Error::OutOfBounds { end: left as u64, limit: 0 })?;
                }
                let len = left.min(room).min(MAX_BYTES);
                // SAFETY: the pieces are valid as long as `local`, and writable for a get.
                unsafe { batch.add(start, address, len) }?;
                (start, left) = (start.wrapping_add(len), left - len);
                (address, room) = (address + len as u64, room - len);
            }
            Ok(())
        })?;
        if direction == Direction::Put {
            return batch.run();
        }
        // The owner may reuse its memory once its iface is gone, so that must still be there after the last byte.
        let mut witness = 0_u8;
        // SAFETY: the byte outlives the run.
        unsafe { batch.add(&raw mut witness, self.guard.wrapping_add(SCRIBBLE_AT), 1) }
            .and_then(|()| batch.run())
    }

    /// For at most a message's worth.
    pub(super) fn copy_slice(&self, direction: Direction, address: u64, bytes: &mut [u8]) -> Result<()> {
        let mut batch = self.batch(direction);
        // SAFETY: the bytes are ours to write until this returns.
        unsafe { batch.add(bytes.as_mut_ptr(), address, bytes.len()) }.and_then(|()| batch.run())
    }

    fn batch(&self, direction: Direction) -> Batch<'_> {
        Batch { remote: self, direction, ours: Spans::new(), theirs: Spans::new(), len: 0 }
    }
}

fn span(address: *mut u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: address.cast::<c_void>(), iov_len: len }
}

fn foreign(address: u64) -> *mut u8 {
    ptr::without_provenance_mut(address as usize)
}

impl Spans {
    fn new() -> Self {
        let mut spans = ArrayVec::new();
        spans.push(span(ptr::null_mut(), 0));
        Self(spans)
    }

    /// The kernel pins each span by itself, so one that follows on from the last joins it.
    fn push(&mut self, start: *mut u8, len: usize) {
        match &mut self.0[1..] {
            [.., last] if last.iov_base.wrapping_byte_add(last.iov_len) == start.cast() => {
                last.iov_len += len
            }
            _ => self.0.push(span(start, len)),
        }
    }

    /// Drops the first `len` bytes.
    fn skip(&mut self, mut len: usize) {
        let mut whole = 0;
        for next in &mut self.0[1..] {
            let step = len.min(next.iov_len);
            *next = span(next.iov_base.cast::<u8>().wrapping_add(step), next.iov_len - step);
            (len, whole) = (len - step, whole + usize::from(next.iov_len == 0));
        }
        self.0.drain(1..=whole);
    }
}

impl Batch<'_> {
    /// # Safety
    /// Until the last run, the kernel may read the `len` bytes at `ours`, and write them if this is a get.
    unsafe fn add(&mut self, ours: *mut u8, theirs: u64, len: usize) -> Result<()> {
        if self.ours.0.is_full() || self.theirs.0.is_full() || self.len + len > MAX_BYTES {
            self.run()?;
        }
        if len > 0 {
            self.ours.push(ours, len);
            self.theirs.push(foreign(theirs), len);
            self.len += len;
        }
        Ok(())
    }

    /// Moves what was gathered. The kernel may stop short, so it is asked again until it gives a reason.
    fn run(&mut self) -> Result<()> {
        let mut scribble = 0_u8;
        let (call, name): (unsafe extern "C" fn(_, _, _, _, _, _) -> _, _) = match self.direction {
            Direction::Put => (libc::process_vm_writev, "process_vm_writev"),
            Direction::Get => (libc::process_vm_readv, "process_vm_readv"),
        };
        while self.len > 0 {
            let (pid, ours, theirs) =
                (self.remote.pid.as_raw_nonzero().get(), &mut self.ours.0, &mut self.theirs.0);
            ours[0] = span(&raw mut scribble, 1);
            theirs[0] = span(foreign(self.remote.guard.wrapping_add(SCRIBBLE_AT)), 1);
            // SAFETY: `add` was promised that the kernel may use our spans, and it checks the peer's itself.
            let moved: isize =
                unsafe { call(pid, ours.as_ptr(), ours.len() as _, theirs.as_ptr(), theirs.len() as _, 0) };
            let moved = match (moved, Errno::from_io_error(&std::io::Error::last_os_error())) {
                (2.., _) => moved as usize - 1,
                (0.., _) => return Err(Error::os(name, Errno::FAULT)),
                // A fault on the guard shows that the iface is gone, or the process is another.
                (_, Some(Errno::SRCH | Errno::FAULT)) => return Err(Error::PeerDied),
                (_, errno) => return Err(Error::os(name, errno.unwrap_or(Errno::IO))),
            };
            self.ours.skip(moved);
            self.theirs.skip(moved);
            self.len -= moved;
        }
        Ok(())
    }
}
