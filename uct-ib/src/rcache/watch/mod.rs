//! How the caches of a process learn that memory went away.

mod allocator;
pub(super) mod blocks;
mod maps;
mod monitor;
pub(super) mod notices;
mod userfaultfd;

use std::time::{Duration, Instant};

pub use allocator::Watched;
pub(super) use monitor::Monitor;
pub use monitor::probe_monitor;
pub use notices::invalidate;

/// Waits a while for another thread that is a few instructions from done, but may have lost its CPU.
fn wait_for(mut is_done: impl FnMut() -> bool) -> bool {
    const PATIENCE: Duration = Duration::from_millis(200);
    let mut start = None;
    while !is_done() {
        if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return is_done();
        }
        std::thread::yield_now();
    }
    true
}
