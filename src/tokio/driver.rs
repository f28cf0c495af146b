//! The task that progresses an iface.

use std::sync::{Arc, Mutex, Weak};

use tokio::task::AbortHandle;

use super::wakeups::Wakeups;
use super::{AsyncIface, AsyncTagged};
use crate::settings::PROGRESS_THREAD;
use crate::shared::spin::Spin;
use crate::shared::state::{NO_RUNTIME, Shared, State, lock};
use crate::tag::Tagged;
use crate::{Iface, Result};

impl<I: Iface> AsyncIface<I> {
    /// Takes an iface that has no endpoints yet, and spawns the task that progresses it.
    ///
    /// # Errors
    /// If the system has no fd to give.
    ///
    /// # Panics
    /// Outside a tokio runtime with I/O enabled.
    pub fn new(iface: I) -> Result<Self> {
        Self::start(iface.into(), false)
    }

    fn start(iface: Tagged<I>, serves_tags: bool) -> Result<Self> {
        let wakeups = Arc::new(Wakeups::new(&iface)?);
        let shared = Shared::new(iface, serves_tags, true);
        // It has only a weak reference, so that the last handle drops the iface at once.
        let (driver, mut spin, theirs) =
            (Driver(Arc::downgrade(&shared.state)), Spin::default(), wakeups.clone());
        let task = tokio::spawn(async move { theirs.drive(|| driver.step(&mut spin)).await });
        let task = Task { wakeups, handle: task.abort_handle() };
        shared.lock().nudge_task = Some(Box::new(move || task.nudge()));
        if shared.settings.get(&PROGRESS_THREAD) {
            shared.start_thread()?;
        }
        Ok(Self { shared })
    }
}

impl<I: Iface> AsyncTagged<I> {
    /// Takes a `tagged` that has no send or receive under way, and spawns the task that progresses it.
    ///
    /// # Errors
    /// If the system has no fd to give.
    ///
    /// # Panics
    /// Outside a tokio runtime with I/O enabled.
    pub fn new(tagged: Tagged<I>) -> Result<Self> {
        AsyncIface::start(tagged, true).map(Self)
    }
}

/// The iface's hold on its task, which ends with it.
struct Task {
    wakeups: Arc<Wakeups>,
    handle: AbortHandle,
}

impl Task {
    fn nudge(&self) {
        self.wakeups.nudge();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

struct Driver<I: Iface>(Weak<Mutex<State<I>>>);

impl<I: Iface> Driver<I> {
    /// Returns whether the task may sleep.
    fn step(&self, spin: &mut Spin) -> bool {
        let Some(state) = self.0.upgrade() else { return true };
        let mut state = lock(&state);
        state.helper.relieve();
        state.drive(spin)
    }
}

/// Tasks of other runtimes must not wait for one that is gone.
impl<I: Iface> Drop for Driver<I> {
    fn drop(&mut self) {
        let Some(state) = self.0.upgrade() else { return };
        let mut state = lock(&state);
        state.registry.stop(NO_RUNTIME);
        state.iface.wake_all();
    }
}
