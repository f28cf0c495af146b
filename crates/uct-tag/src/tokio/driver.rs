//! The task that progresses the iface.

use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use tokio::task::yield_now;
use uct::tokio::Wakeups;
use uct::{Error, Iface, Result};

use super::state::Shared;
use crate::Tagged;

/// Calls of `progress` in one turn.
const ROUNDS: usize = 8;

/// Spawns the task. It has only a weak reference, so that the last handle drops the iface at once.
pub(super) fn start<I: Iface>(tagged: Tagged<I>) -> Result<Arc<Shared<I>>> {
    let (wakeups, timer) = (Arc::new(Wakeups::new(&tagged)?), Timer::new()?);
    let shared = Arc::new(Shared::new(tagged, wakeups.clone()));
    let driver = Driver(Arc::downgrade(&shared));
    let task = tokio::spawn(async move { driver.run(&wakeups, &timer).await });
    shared.driver.get_or_init(|| task.abort_handle());
    Ok(shared)
}

struct Driver<I>(Weak<Shared<I>>);

enum Next {
    Turn,
    Sleep,
    /// Nothing wakes the fd when a peer lets go of memory after its endpoint has ended.
    Nap,
}

impl<I: Iface> Driver<I> {
    async fn run(&self, wakeups: &Wakeups, timer: &Timer) -> Result<Infallible> {
        loop {
            match self.step() {
                Next::Turn => yield_now().await,
                Next::Sleep => wakeups.wait().await?,
                Next::Nap => timer.nap_or(async { _ = wakeups.wait().await }).await?,
            }
        }
    }

    fn step(&self) -> Next {
        let Some(shared) = self.0.upgrade() else { return Next::Sleep };
        let state = &mut *shared.lock();
        let is_idle = (0..ROUNDS).any(|_| state.tagged.progress() == 0);
        state.distribute();
        let is_armed = is_idle && state.tagged.arm_iface();
        match (is_armed, state.tagged.state.returning.is_empty()) {
            (false, _) => Next::Turn,
            (true, true) => Next::Sleep,
            (true, false) => Next::Nap,
        }
    }
}

/// Tasks of other runtimes must not wait for one that is gone.
impl<I> Drop for Driver<I> {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|shared| shared.lock().stop());
    }
}

/// It is an fd, so that the runtime needs no timers.
struct Timer {
    fd: OwnedFd,
    expiries: Wakeups,
}

impl Timer {
    const NAP: Itimerspec = Itimerspec {
        it_interval: Timespec { tv_sec: 0, tv_nsec: 0 },
        it_value: Timespec { tv_sec: 0, tv_nsec: 10_000_000 },
    };

    fn new() -> Result<Self> {
        let fd = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)
            .map_err(|errno| Error::os("timerfd_create", errno))?;
        Ok(Self { expiries: Wakeups::new(&fd)?, fd })
    }

    async fn nap_or(&self, other: impl Future<Output = ()>) -> Result<()> {
        timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &Self::NAP)
            .map_err(|errno| Error::os("timerfd_settime", errno))?;
        self.expiries.wait_or(other).await
    }
}
