//! The calls of `fi_msg(3)` and `fi_tagged(3)`.

use std::ptr::NonNull;

use libc::iovec;
use uct::tag::Header;

use super::arguments::{range, ranges};
use super::endpoint::EpFid;
use super::{status, table};
use crate::endpoint::Call;
use crate::endpoint::Kind::{self, Tagged, Untagged};
use crate::errno::{Errno, Result};
use crate::memory::Buffers;
use crate::sys::*;

/// The tag, and the bits of it to ignore.
const ANY_TAG: (u64, u64) = (0, u64::MAX);

table!(UNTAGGED = [recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata]);
table!(TAGGED = [trecv, trecvv, trecvmsg, tsend, tsendv, tsendmsg, tinject, tsenddata, tinjectdata]);

// Each of these is given memory that is as `Buffers` requires.
impl EpFid {
    #[inline(always)]
    unsafe fn receive(&self, kind: Kind, tags: (u64, u64), sink: &[NonNull<[u8]>], call: Call) -> Result<()> {
        self.with(
            #[inline(always)]
            |endpoint, resources| {
                // SAFETY: the caller vouches for the memory.
                endpoint.receive(kind, tags, unsafe { Buffers::new(sink) }, call, resources)
            },
        )
    }

    #[inline(always)]
    unsafe fn send(&self, kind: Kind, header: Header, source: &[NonNull<[u8]>], call: Call) -> Result<()> {
        self.with(
            #[inline(always)]
            |endpoint, resources| {
                // SAFETY: the caller vouches for the memory.
                endpoint.send(kind, header, unsafe { Buffers::new(source) }, call, resources)
            },
        )
    }

    #[inline(always)]
    unsafe fn inject(&self, kind: Kind, header: Header, source: NonNull<[u8]>, peer: u64) -> Result<()> {
        self.inner.shared.with(
            #[inline(always)]
            // SAFETY: the caller vouches for the memory.
            |domain| domain.inject(self.inner.id, kind, header, unsafe { source.as_ref() }, peer),
        )
    }
}

pub(super) fn data_if_flagged(data: u64, flags: u64) -> Option<u64> {
    (flags & FI_REMOTE_CQ_DATA != 0).then_some(data)
}

unsafe extern "C" fn recv(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    _desc: usize,
    peer: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe { this.receive(Untagged, ANY_TAG, &[range(start, len)?], Call::plain(peer, context)) })
}

unsafe extern "C" fn recvv(
    this: &EpFid,
    iov: *const iovec,
    _desc: usize,
    count: usize,
    peer: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe { this.receive(Untagged, ANY_TAG, &ranges(iov, count, 1)?, Call::plain(peer, context)) })
}

unsafe extern "C" fn recvmsg(this: &EpFid, msg: Option<&Msg>, flags: u64) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let msg = msg.ok_or(Errno::INVAL)?;
        let call = Call::with_flags(msg.addr, msg.context, flags);
        this.receive(Untagged, ANY_TAG, &ranges(msg.msg_iov, msg.iov_count, 1)?, call)
    })
}

unsafe extern "C" fn send(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    _desc: usize,
    peer: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.send(Untagged, Untagged.header(0, None), &[range(start, len)?], Call::plain(peer, context))
    })
}

unsafe extern "C" fn sendv(
    this: &EpFid,
    iov: *const iovec,
    _desc: usize,
    count: usize,
    peer: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.send(Untagged, Untagged.header(0, None), &ranges(iov, count, 1)?, Call::plain(peer, context))
    })
}

unsafe extern "C" fn sendmsg(this: &EpFid, msg: Option<&Msg>, flags: u64) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let msg = msg.ok_or(Errno::INVAL)?;
        let header = Untagged.header(0, data_if_flagged(msg.data, flags));
        this.send(
            Untagged,
            header,
            &ranges(msg.msg_iov, msg.iov_count, 1)?,
            Call::with_flags(msg.addr, msg.context, flags),
        )
    })
}

unsafe extern "C" fn inject(this: &EpFid, start: *mut u8, len: usize, peer: u64) -> isize {
    // SAFETY: the contract.
    status(|| unsafe { this.inject(Untagged, Untagged.header(0, None), range(start, len)?, peer) })
}

unsafe extern "C" fn senddata(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    _desc: usize,
    data: u64,
    peer: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.send(Untagged, Untagged.header(0, Some(data)), &[range(start, len)?], Call::plain(peer, context))
    })
}

unsafe extern "C" fn injectdata(this: &EpFid, start: *mut u8, len: usize, data: u64, peer: u64) -> isize {
    // SAFETY: the contract.
    status(|| unsafe { this.inject(Untagged, Untagged.header(0, Some(data)), range(start, len)?, peer) })
}

unsafe extern "C" fn trecv(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    _desc: usize,
    peer: u64,
    tag: u64,
    ignore: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.receive(Tagged, (tag, ignore), &[range(start, len)?], Call::plain(peer, context))
    })
}

unsafe extern "C" fn trecvv(
    this: &EpFid,
    iov: *const iovec,
    _desc: usize,
    count: usize,
    peer: u64,
    tag: u64,
    ignore: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.receive(Tagged, (tag, ignore), &ranges(iov, count, 1)?, Call::plain(peer, context))
    })
}

unsafe extern "C" fn trecvmsg(this: &EpFid, msg: Option<&MsgTagged>, flags: u64) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let msg = msg.ok_or(Errno::INVAL)?;
        let call = Call::with_flags(msg.addr, msg.context, flags);
        this.receive(Tagged, (msg.tag, msg.ignore), &ranges(msg.msg_iov, msg.iov_count, 1)?, call)
    })
}

unsafe extern "C" fn tsend(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    _desc: usize,
    peer: u64,
    tag: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.send(Tagged, Tagged.header(tag, None), &[range(start, len)?], Call::plain(peer, context))
    })
}

unsafe extern "C" fn tsendv(
    this: &EpFid,
    iov: *const iovec,
    _desc: usize,
    count: usize,
    peer: u64,
    tag: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.send(Tagged, Tagged.header(tag, None), &ranges(iov, count, 1)?, Call::plain(peer, context))
    })
}

unsafe extern "C" fn tsendmsg(this: &EpFid, msg: Option<&MsgTagged>, flags: u64) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let msg = msg.ok_or(Errno::INVAL)?;
        let header = Tagged.header(msg.tag, data_if_flagged(msg.data, flags));
        this.send(
            Tagged,
            header,
            &ranges(msg.msg_iov, msg.iov_count, 1)?,
            Call::with_flags(msg.addr, msg.context, flags),
        )
    })
}

unsafe extern "C" fn tinject(this: &EpFid, start: *mut u8, len: usize, peer: u64, tag: u64) -> isize {
    // SAFETY: the contract.
    status(|| unsafe { this.inject(Tagged, Tagged.header(tag, None), range(start, len)?, peer) })
}

unsafe extern "C" fn tsenddata(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    _desc: usize,
    data: u64,
    peer: u64,
    tag: u64,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.send(Tagged, Tagged.header(tag, Some(data)), &[range(start, len)?], Call::plain(peer, context))
    })
}

unsafe extern "C" fn tinjectdata(
    this: &EpFid,
    start: *mut u8,
    len: usize,
    data: u64,
    peer: u64,
    tag: u64,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe { this.inject(Tagged, Tagged.header(tag, Some(data)), range(start, len)?, peer) })
}
