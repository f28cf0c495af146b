//! What the handles and the drivers share. A driver is a tokio task, the progress thread, or a thread that waits in a call.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::registry::{Notifier, Registry};
use super::spin::Spin;
use super::thread::{Helper, ProgressThread};
use crate::tag::Tagged;
use crate::{Attributes, Domain, Error, Iface, Result, Settings, Tx};

/// What calls give once nothing drives their iface.
pub(crate) const NO_RUNTIME: Error =
    Error::Unreachable("the tokio runtime that drove this side has shut down");

/// Calls of `progress` in one turn of a driver.
const ROUNDS: usize = 8;

/// What the handles hold. The progress thread ends with it, and so is never the one to drop the iface.
pub(crate) struct Shared<I> {
    // Declared first, to end before the iface goes.
    thread: Mutex<Option<ProgressThread<I>>>,
    pub(crate) state: Arc<Mutex<State<I>>>,
    pub(super) address: Box<[u8]>,
    pub(super) attributes: Attributes,
    pub(super) domain: Arc<dyn Domain>,
    pub(crate) settings: Settings,
    /// Its futures run in tokio's tasks.
    is_on_tokio: bool,
}

pub(crate) struct State<I> {
    pub(crate) iface: Tagged<I>,
    pub(crate) registry: Registry,
    /// Has the tokio task look at the iface again.
    pub(crate) nudge_task: Option<Box<dyn Fn() + Send>>,
    pub(crate) helper: Helper,
}

/// An iface stays usable after a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<I: Iface> Shared<I> {
    pub(crate) fn new(iface: Tagged<I>, serves_tags: bool, is_on_tokio: bool) -> Arc<Self> {
        let registry = Registry::new(serves_tags);
        Arc::new(Self {
            thread: Mutex::default(),
            address: iface.address().into(),
            attributes: iface.attributes().clone(),
            domain: iface.domain().clone(),
            settings: iface.opened_with().clone(),
            state: Arc::new(Mutex::new(State {
                iface,
                registry,
                nudge_task: None,
                helper: Helper::default(),
            })),
            is_on_tokio,
        })
    }

    /// Starts the progress thread, unless it runs.
    pub(crate) fn start_thread(&self) -> Result<()> {
        let mut thread = lock(&self.thread);
        if thread.is_none() {
            *thread = Some(ProgressThread::start(self.state.clone())?);
        }
        Ok(())
    }

    /// Whoever calls the iface through it must [nudge](State::nudge) the drivers.
    pub(crate) fn lock(&self) -> MutexGuard<'_, State<I>> {
        lock(&self.state)
    }

    /// Runs `call`, which may use the iface.
    pub(crate) fn with<T>(&self, call: impl FnOnce(&mut Tagged<I>, &mut Registry) -> Result<T>) -> Result<T> {
        self.lock().with(call)
    }

    /// A task whose calls all succeed at once must still give others a turn.
    pub(crate) async fn take_turn(&self) {
        if self.is_on_tokio {
            #[cfg(feature = "tokio")]
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Repeats `attempt` each time that `notifier` is notified, for as long as it gives [`Error::WouldBlock`]. It never suspends
    /// after an attempt that had an effect, which is what makes its callers safe to drop.
    pub(super) async fn until<T>(
        &self,
        notifier: &Notifier,
        mut attempt: impl FnMut(&mut State<I>) -> Result<T>,
    ) -> Result<T> {
        self.take_turn().await;
        loop {
            let notified = {
                let mut state = self.lock();
                match attempt(&mut state) {
                    Err(Error::WouldBlock) => notifier.listen(),
                    result => return result,
                }
            };
            notified.await;
        }
    }
}

impl<I: Iface> State<I> {
    pub(crate) fn with<T>(
        &mut self,
        call: impl FnOnce(&mut Tagged<I>, &mut Registry) -> Result<T>,
    ) -> Result<T> {
        if self.registry.stopped {
            return Err(NO_RUNTIME);
        }
        self.nudge();
        call(&mut self.iface, &mut self.registry)
    }

    /// Wakes the drivers that sleep, as a call may have made work or undone the arming of the fd.
    pub(crate) fn nudge(&mut self) {
        self.nudge_task.iter().for_each(|nudge| nudge());
        self.helper.nudge();
    }

    /// Returns zero if there was nothing to do.
    pub(crate) fn progress(&mut self) -> usize {
        self.iface.iface_mut().progress(|tx, event| self.registry.record(tx, event))
    }

    /// One turn of a driver. Returns whether that may sleep on the fd.
    pub(crate) fn drive(&mut self, spin: &mut Spin) -> bool {
        for _ in 0..ROUNDS {
            if self.progress() == 0 {
                return !spin.goes_on(Instant::now()) && self.iface.arm();
            }
            spin.note_work();
        }
        false
    }
}
