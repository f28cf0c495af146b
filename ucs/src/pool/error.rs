//! Why a pool could not be built or could not give an element.

use std::io;

use crate::alloc::AllocError;
use crate::settings::Entry;

/// Why a [`Pool`](super::Pool) could not be built or could not give an element.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// The builder describes no possible pool.
    #[error("pool {name} cannot be built: {reason}")]
    Invalid {
        /// The pool's name.
        name: &'static str,
        /// The rule that was broken.
        reason: &'static str,
    },
    /// The pool is at its maximum and every element is out. Making this error allocates nothing.
    #[error("pool {name} is at its limit of {max} elements, all in use{}", remedy(*setting))]
    Exhausted {
        /// The pool's name.
        name: &'static str,
        /// The most elements it may have.
        max: usize,
        /// The setting that raises the maximum, if there is one.
        setting: Option<&'static dyn Entry>,
    },
    /// There was no memory for another chunk.
    #[error(transparent)]
    Alloc(#[from] AllocError),
    /// The per-chunk hook refused a new chunk.
    #[error("pool {name} cannot prepare a new chunk: {reason}")]
    Hook {
        /// The pool's name.
        name: &'static str,
        /// What the hook returned.
        reason: io::Error,
    },
}

fn remedy(setting: Option<&dyn Entry>) -> String {
    setting.map(|setting| format!("; raise {}", setting.variable())).unwrap_or_default()
}
