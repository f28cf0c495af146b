//! The process at the other end of a Unix socket.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::process::{Pid, PidfdFlags, Uid, pidfd_open};

use super::PrivateFd;

/// Its id, unless it is outside this PID namespace or the socket is of another family.
pub fn peer_pid(socket: BorrowedFd<'_>) -> Option<Pid> {
    let [pid, _uid, _gid] = option(socket, libc::SO_PEERCRED)?;
    Pid::from_raw(pid.max(0))
}

/// Its effective user when it connected, unless the socket is of another family.
pub fn peer_uid(socket: BorrowedFd<'_>) -> Option<Uid> {
    let [_pid, uid, _gid] = option(socket, libc::SO_PEERCRED)?;
    (uid != -1).then(|| Uid::from_raw(uid.cast_unsigned()))
}

/// An fd that becomes readable when it ends, if the kernel will give one.
pub fn peer_pidfd(socket: BorrowedFd<'_>) -> Option<PrivateFd> {
    // From Linux 6.5 on, and across PID namespaces.
    const SO_PEERPIDFD: c_int = 77;
    let open = || match option(socket, SO_PEERPIDFD) {
        // SAFETY: the kernel has just opened this fd for us.
        Some([fd]) => Some(unsafe { OwnedFd::from_raw_fd(fd) }),
        None => pidfd_open(peer_pid(socket)?, PidfdFlags::empty()).ok(),
    };
    PrivateFd::open(|| open().ok_or(())).ok()
}

fn option<const N: usize>(socket: BorrowedFd<'_>, name: c_int) -> Option<[c_int; N]> {
    let mut value = [-1; N];
    let mut len = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are a valid value.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, value.as_mut_ptr().cast(), &mut len)
    };
    (status == 0 && value[0] >= 0).then_some(value)
}
