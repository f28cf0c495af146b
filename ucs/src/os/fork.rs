//! Keeps the child of a `fork` out of its parent's connections.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// Zero until first asked for, and again in the child of a fork.
static CURRENT: AtomicU64 = AtomicU64::new(0);
static PRIVATE_FDS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

thread_local! {
    static HELD_ACROSS_FORK: Cell<Option<MutexGuard<'static, BTreeSet<RawFd>>>> = const { Cell::new(None) };
}

/// A random name for this process, which the child of a fork does not share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u64);

impl Process {
    /// This process.
    pub fn current() -> Self {
        if CURRENT.load(Relaxed) == 0 {
            watch_forks();
            let _ = CURRENT.compare_exchange(0, super::random_id(), Relaxed, Relaxed);
        }
        Self(CURRENT.load(Relaxed))
    }

    /// False in the child of a fork, for a value that it inherited.
    #[inline]
    pub fn is_current(self) -> bool {
        CURRENT.load(Relaxed) == self.0
    }

    /// The name as a number.
    pub fn id(self) -> u64 {
        self.0
    }
}

/// A file descriptor whose file the child of a fork does not hold open.
///
/// A child that kept a socket open would hide its parent's death from the peer. In the child the number
/// stays valid, but names a file that is of no use.
#[derive(Debug)]
pub struct PrivateFd(Option<OwnedFd>);

impl PrivateFd {
    /// Takes the descriptor that `open` makes. Forks wait meanwhile, so `open` must not block.
    ///
    /// # Errors
    /// Those of `open`.
    pub fn open<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        watch_forks();
        let mut private = private_fds();
        let fd = open()?;
        private.insert(fd.as_raw_fd());
        Ok(Self(Some(fd)))
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("only drop takes the descriptor").as_fd()
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        let mut private = private_fds();
        private.remove(&self.as_fd().as_raw_fd());
        self.0 = None;
    }
}

fn private_fds() -> MutexGuard<'static, BTreeSet<RawFd>> {
    PRIVATE_FDS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watch_forks() {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        // SAFETY: the handlers do not unwind, and the child's makes only async-signal-safe calls.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
}

extern "C" fn before_fork() {
    let _ = HELD_ACROSS_FORK.try_with(|held| held.set(Some(private_fds())));
}

extern "C" fn in_parent() {
    let _ = HELD_ACROSS_FORK.try_with(Cell::take);
}

extern "C" fn in_child() {
    CURRENT.store(0, Relaxed);
    let Ok(Some(private)) = HELD_ACROSS_FORK.try_with(Cell::take) else { return };
    let Some(&first) = private.first() else { return };
    // SAFETY: this is the only thread, each number belongs to a `PrivateFd`, and each is open again on
    // return. Closing one first makes room in a full table.
    unsafe {
        libc::close(first);
        let useless = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
        for &fd in private.iter().filter(|&&fd| fd != useless) {
            libc::dup3(useless, fd, libc::O_CLOEXEC);
        }
        if useless != first {
            libc::close(useless);
        }
    }
}
