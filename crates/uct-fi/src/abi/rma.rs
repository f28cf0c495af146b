//! The calls of `fi_rma(3)`.

use std::ptr::NonNull;

use libc::iovec;

use super::arguments::{array, range, ranges};
use super::endpoint::EpFid;
use super::messages::data_if_flagged;
use super::{status, table};
use crate::endpoint::{Call, Target};
use crate::errno::{Errno, Result};
use crate::memory::Buffers;
use crate::sys::*;

table!(OPS = [read, readv, readmsg, write, writev, writemsg, inject, writedata, injectdata]);

// Each of these is given memory that is as `Buffers` requires.
impl EpFid {
    unsafe fn read(&self, from: Target, sink: &[NonNull<[u8]>], call: Call) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        self.with(|endpoint, resources| endpoint.read(from, unsafe { Buffers::new(sink) }, call, resources))
    }

    unsafe fn write(
        &self,
        to: Target,
        source: &[NonNull<[u8]>],
        data: Option<u64>,
        call: Call,
    ) -> Result<()> {
        self.with(|endpoint, resources| {
            // SAFETY: the caller vouches for the memory.
            endpoint.write(to, unsafe { Buffers::new(source) }, data, call, resources)
        })
    }
}

/// The one remote range of a call, which must be as long as the local memory.
///
/// # Safety
/// That of [`array`].
pub(super) unsafe fn only_target(first: *const RmaIov, count: usize, local_len: usize) -> Result<Target> {
    // SAFETY: the caller vouches for it.
    match *unsafe { array(first, count) }? {
        [RmaIov { addr, len, key }] if len == local_len => Ok(Target { address: addr, key }),
        _ => Err(Errno::INVAL),
    }
}

unsafe extern "C" fn read(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    _desc: usize,
    peer: u64,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.read(Target { address, key }, &[range(start, len)?], Call::plain(peer, context))
    })
}

unsafe extern "C" fn readv(
    this: &EpFid,
    iov: *const iovec,
    _desc: usize,
    count: usize,
    peer: u64,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.read(Target { address, key }, &ranges(iov, count, 1)?, Call::plain(peer, context))
    })
}

unsafe extern "C" fn readmsg(this: &EpFid, msg: Option<&MsgRma>, flags: u64) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let msg = msg.ok_or(Errno::INVAL)?;
        let local = ranges(msg.msg_iov, msg.iov_count, 1)?;
        let target = only_target(msg.rma_iov, msg.rma_iov_count, Buffers::new(&local).len())?;
        this.read(target, &local, Call::with_flags(msg.addr, msg.context, flags))
    })
}

unsafe extern "C" fn write(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    _desc: usize,
    peer: u64,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.write(Target { address, key }, &[range(start, len)?], None, Call::plain(peer, context))
    })
}

unsafe extern "C" fn writev(
    this: &EpFid,
    iov: *const iovec,
    _desc: usize,
    count: usize,
    peer: u64,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.write(Target { address, key }, &ranges(iov, count, 1)?, None, Call::plain(peer, context))
    })
}

unsafe extern "C" fn writemsg(this: &EpFid, msg: Option<&MsgRma>, flags: u64) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let msg = msg.ok_or(Errno::INVAL)?;
        let local = ranges(msg.msg_iov, msg.iov_count, 1)?;
        let target = only_target(msg.rma_iov, msg.rma_iov_count, Buffers::new(&local).len())?;
        this.write(
            target,
            &local,
            data_if_flagged(msg.data, flags),
            Call::with_flags(msg.addr, msg.context, flags),
        )
    })
}

unsafe extern "C" fn inject(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    peer: u64,
    address: u64,
    key: u64,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe { this.write(Target { address, key }, &[range(start, len)?], None, Call::inject(peer)) })
}

unsafe extern "C" fn writedata(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    _desc: usize,
    data: u64,
    peer: u64,
    address: u64,
    key: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.write(Target { address, key }, &[range(start, len)?], Some(data), Call::plain(peer, context))
    })
}

unsafe extern "C" fn injectdata(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    data: u64,
    peer: u64,
    address: u64,
    key: u64,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.write(Target { address, key }, &[range(start, len)?], Some(data), Call::inject(peer))
    })
}
