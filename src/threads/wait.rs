//! Blocks a thread on a future of a shared iface.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::shared::request::before;
use crate::shared::spin::SPIN_FOR;
use crate::shared::state::Shared;
use crate::{Backoff, Error, Iface, Result};

/// Wakes one thread.
struct Parker {
    thread: Thread,
    is_woken: AtomicBool,
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Release);
        self.thread.unpark();
    }
}

thread_local! {
    /// It has no destructor, so a call from another's destructor still finds it.
    static BACKOFF: RefCell<Backoff> = const { RefCell::new(Backoff::new()) };
}

/// The end of a call's time, if it has one.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    pub(super) fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    /// It wakes no task, so it is for [`Shared::block_until`] with the same deadline.
    pub(super) fn expiry(self) -> impl Future<Output = ()> {
        poll_fn(move |_| if self.left().is_zero() { Poll::Ready(()) } else { Poll::Pending })
    }

    fn left(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }
}

impl<I: Iface> Shared<I> {
    pub(super) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.block_until(Deadline(None), future)
    }

    /// Drops `future` if `timeout` passes first.
    pub(super) fn block_within<T>(
        &self,
        timeout: Duration,
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let deadline = Deadline::after(timeout);
        self.block_until(deadline, before(deadline.expiry(), future)).unwrap_or(Err(Error::TimedOut))
    }

    /// Polls `future` whenever it is woken, and from `deadline` on.
    pub(super) fn block_until<T>(&self, deadline: Deadline, future: impl Future<Output = T>) -> T {
        let parker = Arc::new(Parker { thread: thread::current(), is_woken: AtomicBool::new(false) });
        let (waker, mut future) = (Waker::from(parker.clone()), pin!(future));
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            self.wait(&parker, deadline);
        }
    }

    /// Progresses for as long as that finds work, and then leaves it to the progress thread.
    fn wait(&self, parker: &Parker, deadline: Deadline) {
        let mut last_work = Instant::now();
        loop {
            if last_work.elapsed() < SPIN_FOR {
                let work = self.state.try_lock().map_or(0, |mut state| {
                    state.helper.relieve();
                    state.progress()
                });
                if work > 0 {
                    last_work = Instant::now();
                }
                BACKOFF.with_borrow_mut(|backoff| backoff.after(work));
            } else {
                self.lock().helper.hand_over();
                thread::park_timeout(deadline.left());
            }
            if parker.is_woken.swap(false, Acquire) || deadline.left().is_zero() {
                return;
            }
        }
    }
}
