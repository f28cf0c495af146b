//! A domain as its objects share it: behind a lock, unless its user keeps threads apart.

use std::cell::{RefCell, UnsafeCell};
use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use uct::Backoff;

use super::object::store;
use crate::domain::Domain;
use crate::errno::{Errno, Result, ensure};
use crate::sys::*;
use crate::wakeup::Wakeup;

/// How long a wait polls before it sleeps.
pub(super) const SPIN_FOR: Duration = Duration::from_micros(50);

pub(super) struct Shared {
    lock: Option<Mutex<()>>,
    domain: UnsafeCell<Domain>,
}

// SAFETY: the pointers in a domain are to the user's memory, which any thread may use.
unsafe impl Send for Shared {}
// SAFETY: one thread at a time reaches the domain, by the lock or by the promise of `new`.
unsafe impl Sync for Shared {}

/// One object of a domain.
pub(super) struct Member {
    pub(super) shared: Arc<Shared>,
    pub(super) id: usize,
}

impl Shared {
    /// # Safety
    /// With `FI_THREAD_DOMAIN`, no two threads use it at once.
    pub(super) unsafe fn new(domain: Domain, threading: c_int) -> Self {
        Self { lock: (threading != FI_THREAD_DOMAIN).then(Mutex::default), domain: domain.into() }
    }

    #[inline(always)]
    pub(super) fn with<T>(&self, act: impl FnOnce(&mut Domain) -> T) -> T {
        self.quietly(
            #[inline(always)]
            |domain| {
                domain.wake_sleepers();
                act(domain)
            },
        )
    }

    /// As [`with`](Self::with), but it leaves other threads asleep.
    #[inline(always)]
    pub(super) fn quietly<T>(&self, act: impl FnOnce(&mut Domain) -> T) -> T {
        let _guard = self.lock.as_ref().map(|lock| lock.lock().unwrap_or_else(PoisonError::into_inner));
        // SAFETY: no other thread is here, and a `Domain` has no way to its `Shared`, so `act` cannot come here again.
        act(unsafe { &mut *self.domain.get() })
    }

    /// Progresses, and then `looks`, which also says whether it has found anything. Just after traffic it repeats that for a
    /// moment. Callers poll in loops that never yield, so this does if other processes want the CPU.
    #[inline(always)]
    pub(super) fn poll<T>(&self, mut look: impl FnMut(&mut Domain) -> (T, bool)) -> T {
        let backoff = backoff();
        loop {
            let (work, (result, has_found)) = self.with(
                #[inline(always)]
                |domain| (domain.progress(), look(domain)),
            );
            let mut backoff = backoff.borrow_mut();
            backoff.after(work + usize::from(has_found));
            if has_found || work > 0 || !backoff.is_fresh() {
                return result;
            }
        }
    }

    /// Progresses and sleeps until `attempt` gives something, `timeout` has passed, or `wakeup` is interrupted.
    pub(super) fn wait<T>(
        &self,
        wakeup: &Arc<Wakeup>,
        timeout: Duration,
        mut attempt: impl FnMut(&mut Domain) -> Option<T>,
    ) -> Result<Option<T>> {
        let start = Instant::now();
        let mut busy = start;
        loop {
            let (may_sleep, left) = (busy.elapsed() >= SPIN_FOR, timeout.saturating_sub(start.elapsed()));
            let (work, result, is_armed) = self.quietly(|domain| {
                let (work, result) = (domain.progress(), attempt(domain));
                if work > 0 || result.is_some() || left.is_zero() {
                    domain.wake_sleepers();
                    return (work, result, Ok(false));
                }
                (work, result, if may_sleep { domain.arm(wakeup) } else { Ok(false) })
            });
            if result.is_some() || wakeup.take_interruption() {
                return Ok(result);
            } else if is_armed? {
                wakeup.sleep(left);
            } else if work > 0 {
                busy = Instant::now();
            }
            backoff().borrow_mut().after(work);
            if left.is_zero() {
                return Ok(None);
            }
        }
    }
}

/// This thread's. Finding it takes a call, which a loop should make only once.
#[inline(always)]
fn backoff() -> &'static RefCell<Backoff> {
    thread_local!(static BACKOFF: RefCell<Backoff> = const { RefCell::new(Backoff::new()) });
    const { assert!(!std::mem::needs_drop::<Backoff>()) };
    // SAFETY: it has no destructor, so it lasts as long as its thread, which the reference cannot leave.
    unsafe { &*BACKOFF.with(std::ptr::from_ref) }
}

/// Makes the wait object of a queue or a counter. Each gets an fd, whichever kind was asked for.
pub(super) fn open_wakeup(kind: c_int) -> Result<Arc<Wakeup>> {
    ensure(matches!(kind, FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_FD | FI_WAIT_YIELD), Errno::NOSYS)?;
    Wakeup::new().map(Arc::new)
}

/// `fi_control` of an object that has a wait object.
///
/// # Safety
/// The contract.
pub(super) unsafe fn control_wakeup(wakeup: &Wakeup, command: c_int, argument: *mut c_int) -> isize {
    super::status(|| {
        let answer = match command {
            FI_GETWAIT => wakeup.as_fd().as_raw_fd(),
            FI_GETWAITOBJ => FI_WAIT_FD,
            _ => return Err(Errno::NOSYS),
        };
        // SAFETY: both commands take the address of an `int`.
        unsafe { store(argument, answer) }
    })
}
