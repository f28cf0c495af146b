//! Progress in a thread while its owner computes.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use ucs::os::Bell;

use crate::tag::Tagged;
use crate::transport::Engine;
use crate::{Error, Iface, Result};

/// How long the thread polls before it sleeps.
const SPIN_FOR: Duration = Duration::from_micros(50);

/// Ends the thread, after a panic too.
struct Stop<'a>(&'a AtomicBool, &'a Bell);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
        self.1.ring();
    }
}

impl<I: Iface> Tagged<I> {
    /// Runs `compute`, while a thread progresses this iface and sleeps when there is nothing to do. Posted operations go on,
    /// clients are [let in](Self::listen) and their gets are served. Events wait for [`poll`](Self::poll).
    ///
    /// Starting the thread takes some tens of microseconds.
    ///
    /// # Errors
    /// If the system has no thread or fd to give. `compute` has then not run.
    pub fn overlap<T>(&mut self, compute: impl FnOnce() -> T) -> Result<T> {
        let (engine, is_over) = (self.engine(), AtomicBool::new(false));
        engine.core.check_process()?;
        let bell = Bell::new().map_err(|errno| Error::os("eventfd", errno))?;
        thread::scope(|threads| {
            let _stop = Stop(&is_over, &bell);
            let thread = thread::Builder::new().name("uct-progress".into());
            let started = thread.spawn_scoped(threads, || progress_until::<I>(engine, &is_over, &bell));
            started.map(|_| compute()).map_err(|error| Error::os("clone", error))
        })
    }
}

fn progress_until<I: Iface>(engine: &mut Engine, is_over: &AtomicBool, bell: &Bell) {
    let mut last_work = Instant::now();
    while !is_over.load(SeqCst) {
        if engine.step::<I::Lane>(None) > 0 {
            last_work = Instant::now();
        } else if last_work.elapsed() >= SPIN_FOR && engine.arm_for_work() {
            bell.wait(Some(engine.as_fd()), None);
        }
    }
}
