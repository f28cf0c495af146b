//! The TCP socket options that `rustix` lacks.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

/// The kernel's view of the connection.
pub(super) fn info(socket: BorrowedFd<'_>) -> io::Result<libc::tcp_info> {
    // SAFETY: it consists of integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut len = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are a valid value.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut len,
        )
    };
    if status == 0 { Ok(info) } else { Err(io::Error::last_os_error()) }
}

/// The index of the interface by which an accepted connection has come in.
pub(super) fn arrival_interface(socket: BorrowedFd<'_>, is_ipv4: bool) -> Option<u32> {
    // The answer is one control message, with an `in_pktinfo` or an `in6_pktinfo`.
    let (level, wanted, answer, offset) = match is_ipv4 {
        true => (libc::IPPROTO_IP, libc::IP_PKTINFO, libc::IP_PKTOPTIONS, 0),
        false => (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, libc::IPV6_2292PKTOPTIONS, 16),
    };
    let (fd, mut bytes) = (socket.as_raw_fd(), [0_u8; 64]);
    let mut len = bytes.len() as libc::socklen_t;
    // SAFETY: the kernel reads one integer.
    let want = |on: c_int| unsafe { libc::setsockopt(fd, level, wanted, (&raw const on).cast(), 4) };
    want(1);
    // SAFETY: the kernel writes at most `len` bytes.
    let status = unsafe { libc::getsockopt(fd, level, answer, bytes.as_mut_ptr().cast(), &mut len) };
    want(0);
    let info = bytes.get(size_of::<libc::cmsghdr>() + offset..len as usize).filter(|_| status == 0)?;
    Some(u32::from_ne_bytes(*info.first_chunk()?))
}

/// The bytes in the send queue that `request` counts.
pub(super) fn queued(socket: BorrowedFd<'_>, request: libc::Ioctl) -> usize {
    assert!([libc::TIOCOUTQ, libc::SIOCOUTQNSD as _].contains(&request));
    let mut bytes: c_int = 0;
    // SAFETY: both requests write one integer.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), request, &mut bytes) };
    if status == 0 { bytes.max(0) as usize } else { 0 }
}

/// Bounds the pause between retransmissions, and between probes of a full window. Needs Linux 6.15.
pub(super) fn set_longest_backoff(socket: BorrowedFd<'_>, pause: Duration) -> io::Result<()> {
    const TCP_RTO_MAX_MS: c_int = 44;
    let millis = c_int::try_from(pause.as_millis()).unwrap_or(c_int::MAX);
    let len = size_of_val(&millis) as libc::socklen_t;
    // SAFETY: the kernel reads `len` bytes.
    let status = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            TCP_RTO_MAX_MS,
            (&raw const millis).cast(),
            len,
        )
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
