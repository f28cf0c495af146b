//! The progress thread. It drives the iface whenever nobody else does.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ucs::os::{Bell, Process};

use super::spin::Spin;
use super::state::{State, lock};
use crate::{Error, Iface, Result};

/// While others progress, it looks this often whether they still do. Sleeping on the fd would make peers pay for waking it.
const NAP: Duration = Duration::from_millis(1);

/// Ends the thread when it is dropped.
pub(super) struct ProgressThread<I> {
    state: Arc<Mutex<State<I>>>,
    handle: Option<JoinHandle<()>>,
    process: Process,
}

/// What the others know of the thread, and tell it.
#[derive(Default)]
pub(crate) struct Helper {
    bell: Option<Arc<Bell>>,
    rest: Option<Rest>,
    /// Another has progressed since it last looked.
    is_relieved: bool,
    is_dismissed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    Nap,
    Sleep,
}

impl Helper {
    pub(super) fn nudge(&mut self) {
        if self.rest == Some(Rest::Sleep) {
            self.wake();
        }
    }

    /// Notes that another driver has progressed.
    pub(crate) fn relieve(&mut self) {
        self.is_relieved = true;
        self.nudge();
    }

    /// Has the thread go on at once, as that driver stops.
    pub(crate) fn hand_over(&mut self) {
        self.is_relieved = false;
        if self.rest == Some(Rest::Nap) {
            self.wake();
        }
    }

    fn wake(&mut self) {
        self.rest = None;
        self.bell.iter().for_each(|bell| bell.ring());
    }
}

impl<I: Iface> ProgressThread<I> {
    pub(super) fn start(state: Arc<Mutex<State<I>>>) -> Result<Self> {
        let bell = Arc::new(Bell::new().map_err(|errno| Error::os("eventfd", errno))?);
        let fd = lock(&state).iface.as_fd().try_clone_to_owned().map_err(|error| Error::os("dup", error))?;
        lock(&state).helper.bell = Some(bell.clone());
        let (theirs, builder) = (state.clone(), thread::Builder::new().name("uct-progress".into()));
        let handle =
            builder.spawn(move || run(&theirs, &bell, &fd)).map_err(|error| Error::os("clone", error))?;
        Ok(Self { state, handle: Some(handle), process: Process::current() })
    }
}

fn run<I: Iface>(state: &Mutex<State<I>>, bell: &Bell, fd: &OwnedFd) {
    let mut spin = Spin::default();
    loop {
        let mut state = lock(state);
        if state.helper.is_dismissed {
            return;
        }
        let rest = if std::mem::take(&mut state.helper.is_relieved) {
            Some(Rest::Nap)
        } else {
            state.drive(&mut spin).then_some(Rest::Sleep)
        };
        state.helper.rest = rest;
        drop(state);
        match rest {
            Some(Rest::Nap) => bell.wait(None, Some(NAP)),
            Some(Rest::Sleep) => bell.wait(Some(fd.as_fd()), None),
            // The lock is not fair, so callers need a moment to get it.
            None => (0..16).for_each(|_| std::hint::spin_loop()),
        }
    }
}

impl<I> Drop for ProgressThread<I> {
    fn drop(&mut self) {
        let Some(handle) = self.handle.take() else { return };
        if !self.process.is_current() {
            // The child of a fork has no such thread.
            return std::mem::forget(handle);
        }
        {
            let helper = &mut lock(&self.state).helper;
            helper.is_dismissed = true;
            helper.wake();
        }
        // A panic of its own has been printed.
        let _ = handle.join();
    }
}
