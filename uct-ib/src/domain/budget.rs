//! The one budget of pinned memory that a process has, as it has one `RLIMIT_MEMLOCK`.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use ucs::os::{PerProcess, Process};
use uct_core::Settings;

use crate::rcache::Budget;

#[derive(Debug)]
pub(super) struct SharedBudget {
    pub(super) budget: Budget,
    pub(super) process: Process,
}

impl SharedBudget {
    /// The budget of the domains that are open. `settings` count only if there is none.
    pub(super) fn of_this_process(settings: &Settings) -> Arc<Self> {
        static CURRENT: PerProcess<Mutex<Weak<SharedBudget>>> = PerProcess::new();
        let mut current = CURRENT.get().lock().unwrap_or_else(PoisonError::into_inner);
        current.upgrade().unwrap_or_else(|| {
            let new = Arc::new(Self { budget: Budget::new(settings), process: Process::current() });
            *current = Arc::downgrade(&new);
            new
        })
    }
}
