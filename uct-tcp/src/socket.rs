//! Moves bytes between a socket and racy memory, to which there can be no slice.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

use arrayvec::ArrayVec;
use ucs::racy::{Racy, RacyMut};
use uct_core::transport::MAX_BULK_PARTS;

/// What became of a read or a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moved {
    Bytes(usize),
    NotNow,
    /// The connection has ended, for this error number or else in order.
    Never(Option<i32>),
}

#[inline]
fn outcome(status: isize) -> Moved {
    match status {
        1.. => Moved::Bytes(status as usize),
        0 => Moved::Never(None),
        _ => match std::io::Error::last_os_error().raw_os_error() {
            Some(libc::EAGAIN | libc::EINTR | libc::ENOBUFS | libc::ENOMEM) => Moved::NotNow,
            errno => Moved::Never(errno),
        },
    }
}

/// `room` is not empty.
#[inline]
pub(crate) fn receive(socket: impl AsFd, room: RacyMut<'_>) -> Moved {
    // SAFETY: the view is writable for its length, and may change at any moment.
    outcome(unsafe { libc::recv(socket.as_fd().as_raw_fd(), room.as_ptr().cast(), room.len(), 0) })
}

/// The same, for several rooms.
pub(crate) fn receive_parts(socket: impl AsFd, rooms: &[RacyMut<'_>]) -> Moved {
    let span = |room: &RacyMut<'_>| libc::iovec { iov_base: room.as_ptr().cast(), iov_len: room.len() };
    let spans: ArrayVec<_, MAX_BULK_PARTS> = rooms.iter().map(span).collect();
    // SAFETY: the views are writable for their lengths, and may change at any moment.
    outcome(unsafe { libc::readv(socket.as_fd().as_raw_fd(), spans.as_ptr(), spans.len() as _) })
}

/// `bytes` is not empty.
#[inline]
pub(crate) fn send(socket: impl AsFd, bytes: &[u8]) -> Moved {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the slice is readable for its length.
    outcome(unsafe { libc::send(fd, bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) })
}

/// Sends `head` and `body` in one call.
pub(crate) fn send_parts(socket: impl AsFd, head: &[u8], body: &[Racy<'_>]) -> Moved {
    let span =
        |part: &Racy<'_>| libc::iovec { iov_base: part.as_ptr().cast_mut().cast(), iov_len: part.len() };
    let mut spans: ArrayVec<_, { MAX_BULK_PARTS + 1 }> = [head.into()].iter().chain(body).map(span).collect();
    // SAFETY: zeros are a valid header, and the kernel only reads the views, which are readable for their lengths.
    outcome(unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (spans.as_mut_ptr(), spans.len() as _);
        libc::sendmsg(socket.as_fd().as_raw_fd(), &message, libc::MSG_NOSIGNAL)
    })
}
