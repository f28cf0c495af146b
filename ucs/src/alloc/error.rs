//! Why an allocation failed.

use std::io;

use super::Method;

/// Why [`Request::allocate`](super::Request::allocate) gave no memory.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AllocError {
    /// The length was zero.
    #[error("cannot allocate 0 bytes")]
    ZeroLength,
    /// The list of methods was empty.
    #[error("the list of allocation methods is empty; name at least one (UCT_ALLOC_METHODS)")]
    NoMethods,
    /// The length, in whole pages, is above `isize::MAX`.
    #[error("cannot allocate {0} bytes: in whole pages, the limit is {limit}", limit = isize::MAX)]
    TooLarge(usize),
    /// The fixed address is null, is not page-aligned, or leaves no room for the length.
    #[error("cannot allocate at {0:#x}: the address must be page-aligned, not null, and leave room above it")]
    BadAddress(usize),
    /// The first memory domain that can allocate failed to.
    #[error("memory domain {domain} cannot allocate {len} bytes for {name}: {reason}")]
    Domain {
        /// The request's name.
        name: &'static str,
        /// The request's length.
        len: usize,
        /// The domain's name.
        domain: String,
        /// What went wrong.
        reason: io::Error,
    },
    /// Every method failed or was skipped.
    #[error("cannot allocate {len} bytes for {name}: {}", list(reasons))]
    AllFailed {
        /// The request's name.
        name: &'static str,
        /// The request's length.
        len: usize,
        /// Each method's reason, in the order tried.
        reasons: Vec<(Method, io::Error)>,
    },
}

fn list(reasons: &[(Method, io::Error)]) -> String {
    reasons.iter().map(|(method, reason)| format!("[{method}: {reason}]")).collect::<Vec<_>>().join(" ")
}

/// The reason for not trying a method.
pub(super) fn skipped(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("skipped, as {why}"))
}
