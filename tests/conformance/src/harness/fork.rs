//! `fork` without `exec`, which the standard library does not offer.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, WaitOptions, waitpid};

pub(crate) struct Forked(Pid);

/// Runs `body` in a child, which then exits.
pub(crate) fn fork(body: impl FnOnce()) -> Forked {
    // SAFETY: the child uses only the allocator, which the C library keeps whole across a fork, and the subject.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "fork failed: {}", std::io::Error::last_os_error());
    Forked(Pid::from_raw(pid).unwrap_or_else(|| {
        let failed = catch_unwind(AssertUnwindSafe(body)).is_err();
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(failed.into()) }
    }))
}

impl Forked {
    #[track_caller]
    pub(crate) fn join(self) {
        let (_, status) = waitpid(Some(self.0), WaitOptions::empty()).unwrap().expect("the wait blocks");
        assert_eq!(status.exit_status(), Some(0), "the child ended with {status:?}");
    }
}
