//! The system calls that have no safe form.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fs, io, ptr};

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, mprotect, munmap};
use rustix::process::{
    DumpableBehavior, Pid, WaitOptions, WaitStatus, getgid, getuid, set_dumpable_behavior, waitpid,
};
use uct_conformance::Test;

fn checked(status: impl Into<i64>) -> io::Result<()> {
    if status.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Starts a child that runs `body`, and succeeds if that returns true.
fn fork(body: impl FnOnce() -> bool) -> Pid {
    // SAFETY: a case's process runs that case alone, so no other thread is at work on what the child inherits.
    let pid = unsafe { libc::fork() };
    checked(pid).unwrap();
    Pid::from_raw(pid).unwrap_or_else(|| {
        let succeeded = catch_unwind(AssertUnwindSafe(body)).unwrap_or(false);
        // SAFETY: it only ends the process.
        unsafe { libc::_exit((!succeeded).into()) }
    })
}

fn wait(child: Pid) -> WaitStatus {
    waitpid(Some(child), WaitOptions::empty()).unwrap().expect("the wait blocks").1
}

pub(crate) fn succeeds_in_child(body: impl FnOnce() -> bool) -> bool {
    wait(fork(body)).exit_status() == Some(0)
}

/// Has every thread of a root process become an ordinary user's, which that user may still `ptrace`.
pub(crate) fn become_nobody() -> bool {
    // SAFETY: it takes no pointers.
    let left_root = !getuid().is_root() || unsafe { libc::setuid(65534) } == 0;
    left_root && set_dumpable_behavior(DumpableBehavior::Dumpable).is_ok()
}

/// How many System V segments `ipcs` would list.
pub(crate) fn segments() -> usize {
    fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default().lines().skip(1).count()
}

/// New namespaces of some kinds, inside a new user namespace, which nothing done in them can leave.
#[derive(Clone, Copy)]
pub(crate) struct Namespaces(c_int);

impl Namespaces {
    /// Skips the case unless they can be had. `kinds` are `CLONE_NEW*` flags.
    pub(crate) fn or_skip(t: &Test, kinds: c_int) -> Self {
        let namespaces = Self(kinds | libc::CLONE_NEWUSER);
        let usable = || namespaces.enter().is_ok() && namespaces.mount_small(c"/dev/shm").is_ok();
        let probe = || if kinds & libc::CLONE_NEWNS == 0 { namespaces.enter().is_ok() } else { usable() };
        if !t.is_peer() && !succeeds_in_child(probe) {
            t.skip("it needs the privilege to make and use namespaces");
        }
        namespaces
    }

    /// Runs `body` in a process inside them.
    pub(crate) fn run(self, body: impl FnOnce()) {
        assert!(self.succeeds(|| {
            body();
            true
        }));
    }

    pub(crate) fn succeeds(self, body: impl FnOnce() -> bool) -> bool {
        succeeds_in_child(|| {
            self.enter().unwrap();
            // Only a child is in the new PID namespace.
            succeeds_in_child(body)
        })
    }

    /// The user namespace alone, and those to enter from inside it, so that two processes differ in `kinds` only.
    pub(crate) fn outer_and_inner(t: &Test, kinds: c_int) -> (Self, Self) {
        Self::or_skip(t, kinds);
        (Self(libc::CLONE_NEWUSER), Self(kinds))
    }

    /// From inside them, sets the sysctl `kernel.NAME` of the new IPC namespace.
    #[cfg(feature = "sysv")]
    pub(crate) fn set_ipc_limit(self, name: &str, value: usize) -> io::Result<()> {
        assert_ne!(self.0 & libc::CLONE_NEWIPC, 0);
        fs::write(format!("/proc/sys/kernel/{name}"), value.to_string())
    }

    fn enter(self) -> io::Result<()> {
        let (user, group) = (getuid().as_raw(), getgid().as_raw());
        // SAFETY: the flags leave memory and the table of fds alone.
        checked(unsafe { libc::unshare(self.0) })?;
        if self.0 & libc::CLONE_NEWUSER == 0 {
            return Ok(());
        }
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("0 {group} 1"))
    }

    /// From inside them, covers `directory` with an empty one of 1 MiB.
    pub(crate) fn mount_small(self, directory: &CStr) -> io::Result<()> {
        assert_ne!(self.0 & libc::CLONE_NEWNS, 0);
        let (tmpfs, options) = (c"tmpfs".as_ptr(), c"size=1m".as_ptr().cast());
        // SAFETY: all four are C strings.
        checked(unsafe { libc::mount(tmpfs, directory.as_ptr(), tmpfs, 0, options) })
    }
}

/// Every mapping that the process could still make.
pub(crate) struct Hoard(Vec<*mut c_void>);

impl Hoard {
    pub(crate) fn new(limit: usize) -> Self {
        let mut pages = Vec::with_capacity(2 * limit);
        // Neighbours with the same protection would be merged.
        let protections = [ProtFlags::READ, ProtFlags::empty()].into_iter().cycle().take(2 * limit);
        pages.extend(protections.map_while(|protection| {
            // SAFETY: the kernel picks a free address.
            unsafe { mmap_anonymous(ptr::null_mut(), 1, protection, MapFlags::PRIVATE) }.ok()
        }));
        Self(pages)
    }
}

impl Drop for Hoard {
    fn drop(&mut self) {
        // SAFETY: nothing points into the pages.
        self.0.iter().rev().for_each(|&page| _ = unsafe { munmap(page, 1) });
    }
}

/// Whether a shared mapping of `file` can be made writable, at once or later.
pub(crate) fn can_map_for_writing(file: &fs::File) -> bool {
    // SAFETY: the kernel picks a free address, and the mappings are never used.
    unsafe {
        let map = |protection| mmap(ptr::null_mut(), 1, protection, MapFlags::SHARED, file, 0);
        let upgrade = |page| mprotect(page, 1, rustix::mm::MprotectFlags::WRITE);
        map(ProtFlags::WRITE).is_ok() || map(ProtFlags::READ).and_then(upgrade).is_ok()
    }
}

pub(crate) fn trace_me() -> bool {
    // SAFETY: this request takes no pointers.
    checked(unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0_usize, 0_usize) }).is_ok()
}

/// Runs `body` in a child, and counts the system calls between its two calls of the function that it is given.
pub(crate) fn count_system_calls(body: impl FnOnce(fn())) -> u64 {
    let child = fork(|| {
        assert!(trace_me());
        body(|| {
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP).unwrap()
        });
        true
    });
    let (mut counting, mut stops) = (false, 0);
    loop {
        let status = wait(child);
        match status.stopping_signal() {
            Some(libc::SIGSTOP) => counting = !counting,
            Some(libc::SIGTRAP) => stops += 1,
            _ => {
                assert_eq!(status.exit_status(), Some(0), "the child ended with {status:?}");
                // It stops on the way in and on the way out.
                return stops / 2;
            }
        }
        let request = if counting { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        // SAFETY: these requests take no pointers.
        checked(unsafe { libc::ptrace(request, child.as_raw_pid(), 0_usize, 0_usize) }).unwrap();
    }
}

/// Binds this thread, and all that it starts, by a seccomp filter.
pub(crate) fn filter_system_calls(program: &mut [libc::sock_filter]) {
    let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel copies the program during the call.
    checked(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) }).unwrap();
}
