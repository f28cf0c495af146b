//! The one table of requests, and the fronts on it that are not about tags: handles and scopes.

mod finish;
mod handle;
mod scope;
mod table;

pub use handle::{Done, Outcome, Request, Returned};
pub use scope::Scope;
pub(crate) use scope::{Lending, run_scope};
pub use table::Ticket;
pub(crate) use table::{Entry, Index, Kind, List, Notify, Requests, Stage};

/// Ends the process if it is dropped. It guards code during which a borrow must not end by a panic, as the engine or
/// a peer can still reach the memory.
pub(crate) struct AbortOnUnwind;

impl AbortOnUnwind {
    #[inline(always)]
    pub(crate) fn disarm(self) {
        std::mem::forget(self);
    }
}

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        std::process::abort();
    }
}
