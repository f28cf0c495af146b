//! The thread that progresses a domain while its user does not.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use uct::ucs::os::{Bell, Process};

use super::shared::{SPIN_FOR, Shared};
use crate::errno::{Errno, Result};
use crate::wakeup::Wakeup;

/// When it has woken to find nothing, the user is progressing. It then keeps away from the lock for this long.
const NAP: Duration = Duration::from_millis(1);

/// Ends the thread when it is dropped.
pub(super) struct ProgressThread {
    signals: Arc<Signals>,
    handle: Option<JoinHandle<()>>,
    process: Process,
}

struct Signals {
    wakeup: Arc<Wakeup>,
    /// To end the thread, `wakeup` is interrupted and this is rung, as arming clears the other.
    dismissal: Bell,
}

impl ProgressThread {
    /// `shared` must have its lock.
    pub(super) fn start(shared: Arc<Shared>) -> Result<Self> {
        let signals = Arc::new(Signals { wakeup: Wakeup::new()?.into(), dismissal: Bell::new()? });
        let (theirs, builder) = (signals.clone(), thread::Builder::new().name("uct-progress".into()));
        let handle = builder.spawn(move || run(&shared, &theirs)).map_err(|_| Errno::NOMEM)?;
        Ok(Self { signals, handle: Some(handle), process: Process::current() })
    }
}

fn run(shared: &Shared, Signals { wakeup, dismissal }: &Signals) {
    let mut last_work = None;
    while !wakeup.take_interruption() {
        if shared.quietly(|domain| domain.progress_for_sleepers()) > 0 {
            last_work = Some(Instant::now());
        } else if last_work.is_none_or(|time| time.elapsed() >= SPIN_FOR) {
            if last_work.take().is_none() {
                thread::sleep(NAP);
            }
            if shared.quietly(|domain| domain.arm(wakeup)) == Ok(true) {
                dismissal.wait(Some(wakeup.as_fd()), None);
            }
        }
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        let Some(handle) = self.handle.take() else { return };
        if !self.process.is_current() {
            // The child of a fork has no such thread.
            return std::mem::forget(handle);
        }
        self.signals.wakeup.interrupt();
        self.signals.dismissal.ring();
        // A panic of its own has been printed.
        let _ = handle.join();
    }
}
