//! Errors: small and `Copy` on the data path, and with their context at set-up.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::sync::Mutex;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use ucs::os::PerProcess;
use ucs::settings::SettingError;

/// The result of a call on the data path.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation was refused or failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[doc(alias = "ucs_status_t")]
pub enum Error {
    /// Nothing was sent, and [`Event::Writable`](crate::Event::Writable) will follow.
    #[error("there is no room now; try again once the endpoint is writable")]
    #[doc(alias = "UCS_ERR_NO_RESOURCE")]
    WouldBlock,
    /// The call does not take that much.
    #[error("a size of {size} is above this call's limit of {limit}")]
    TooLarge {
        /// What was asked for.
        size: usize,
        /// The most that the call takes.
        limit: usize,
    },
    /// A [truncating](crate::tag::Filter::truncating) receive that was given up had cut this message short.
    #[error("an earlier receive has truncated the message to {kept} bytes")]
    Truncated {
        /// The bytes that are left of it, which the sink now holds.
        kept: usize,
    },
    /// The access does not lie inside the region or buffer.
    #[error("the access ends at byte {end}, past the limit of {limit} bytes")]
    OutOfBounds {
        /// The offset plus the length, or `u64::MAX` if that overflows.
        end: u64,
        /// The length of the region or buffer.
        limit: u64,
    },
    /// The bytes do not divide into values of the type that was asked for.
    #[error("{len} bytes are no whole number of values of {width} bytes")]
    PartialValue {
        /// The number of bytes.
        len: usize,
        /// The size of one value.
        width: usize,
    },
    /// The ranges of a list and its local memory differ in length.
    #[error("the ranges have {listed} bytes together, but the local memory has {local}")]
    ListMismatch {
        /// The sum of the ranges.
        listed: u64,
        /// The length of the local memory.
        local: usize,
    },
    /// An atomic's word is not aligned to its width.
    #[error("the word of an atomic operation is not aligned to its width")]
    Misaligned,
    /// The region's rights do not allow the access.
    #[error("the region's rights do not allow this access")]
    Denied,
    /// The region was dropped.
    #[error("the region was dropped")]
    RegionGone,
    /// The endpoint has ended, or belongs to another iface.
    #[error("the endpoint has ended, or belongs to another iface")]
    StaleEp,
    /// The import was released, its endpoint has ended, or it belongs to another iface.
    #[error("the imported key was released, or belongs to another iface")]
    StaleRkey,
    /// The bytes are no address of this transport.
    #[error("the address is {0}")]
    BadAddress(Malformed),
    /// The bytes are no key of this peer.
    #[error("the key is {0}")]
    BadKey(Malformed),
    /// One side has closed the endpoint.
    #[error("the endpoint is closing")]
    Closed,
    /// This side has [given up](crate::Tx::abort) on the endpoint.
    #[error("the endpoint was aborted")]
    Aborted,
    /// A send was taken back, and its message will not arrive.
    #[error("the send was cancelled")]
    Cancelled,
    /// The peer ended without closing.
    #[error("the peer died")]
    PeerDied,
    /// The peer cannot be reached, for the reason given.
    #[error("the peer cannot be reached: {0}")]
    Unreachable(&'static str),
    /// The peer sent what no correct peer sends.
    #[error("the peer broke the protocol: {0}")]
    Protocol(&'static str),
    /// A deadline passed.
    #[error("the peer did not answer in time")]
    TimedOut,
    /// The handle belongs to the process that this one was forked from.
    #[error("the handle was inherited through fork; the child must open its own")]
    Forked,
    /// A limit was reached.
    #[error("reached the limit of {value} {}; raise {}", limit.what, limit.raise)]
    Limit {
        /// Which limit.
        limit: &'static Limit,
        /// Its value.
        value: u64,
    },
    /// A system call failed.
    #[error("{call} failed: {}", io::Error::from_raw_os_error(*errno))]
    Os {
        /// The call.
        call: &'static str,
        /// The error number.
        errno: i32,
    },
}

/// What is wrong with an address or a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// Bytes are missing from its end.
    #[error("truncated")]
    Truncated,
    /// Its bytes were changed, or more follow it.
    #[error("corrupt")]
    Corrupt,
    /// It is something else, or belongs to another transport or peer.
    #[error("foreign: not one of this kind, or made for another transport or peer")]
    Foreign,
    /// It has this format version, which came after this build.
    #[error("in format version {0}, which is newer than this library")]
    Newer(u16),
    /// It has this format version, which this build no longer reads.
    #[error("in format version {0}, which is older than this library")]
    Older(u16),
}

/// A bound on some resource.
#[derive(Debug, PartialEq, Eq)]
pub struct Limit {
    /// What it counts, such as `open files`.
    pub what: &'static str,
    /// The setting that raises it.
    pub raise: &'static str,
}

static OPEN_FILES: Limit = Limit { what: "open files", raise: "RLIMIT_NOFILE (ulimit -n)" };
static MAPPINGS: Limit = Limit { what: "memory mappings", raise: "the sysctl vm.max_map_count" };

impl Error {
    /// The failure of a system call, as [`Error::Limit`] where a known limit caused it.
    #[cold]
    pub fn os(call: &'static str, error: impl Into<io::Error>) -> Self {
        let errno = Errno::from_io_error(&error.into()).unwrap_or(Errno::IO);
        let limit = match errno {
            Errno::MFILE => getrlimit(Resource::Nofile).current.map(|value| (&OPEN_FILES, value)),
            Errno::NOMEM => ucs::os::exhausted_mapping_limit().map(|value| (&MAPPINGS, value)),
            _ => None,
        };
        match limit {
            Some((limit, value)) => Self::Limit { limit, value },
            None => Self::Os { call, errno: errno.raw_os_error() },
        }
    }

    /// The same, with `detail` behind the reason why a peer cannot be reached. An error is `Copy`, so such texts are kept for
    /// good, and once there are many no new one is made.
    #[cold]
    pub(crate) fn with_detail(self, detail: fmt::Arguments<'_>) -> Self {
        const MAX_TEXTS: usize = 1024;
        static TEXTS: PerProcess<Mutex<BTreeSet<&str>>> = PerProcess::new();
        let (Self::Unreachable(reason), Ok(mut texts)) = (self, TEXTS.get().lock()) else { return self };
        let text = format!("{reason}; {detail}");
        if texts.len() < MAX_TEXTS && !texts.contains(&*text) {
            texts.insert(text.clone().leak());
        }
        texts.get(&*text).map_or(self, |&text| Self::Unreachable(text))
    }

    #[cold]
    pub(crate) fn out_of_bounds(offset: u64, len: usize, limit: u64) -> Self {
        Self::OutOfBounds { end: offset.saturating_add(len as u64), limit }
    }
}

/// Why an iface could not be opened, or memory not be had: the operation, its cause, and what to do.
///
/// `Debug` gives the same sentence as `Display`, since that is what `main` and `unwrap` print.
pub struct SetupError {
    operation: String,
    cause: Box<dyn std::error::Error + Send + Sync>,
    remedy: Option<String>,
}

impl SetupError {
    /// `operation` completes "cannot …".
    pub fn new(
        operation: impl Into<String>,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self { operation: operation.into(), cause: cause.into(), remedy: None }
    }

    /// Adds what the user can do about it.
    #[must_use]
    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// What could not be done.
    pub fn operation(&self) -> &str {
        &self.operation
    }

    /// Why not.
    pub fn cause(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        &*self.cause
    }

    /// What the user can do about it, unless the cause already says.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.operation, self.cause)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "; {remedy}"))
    }
}

impl fmt::Debug for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for SetupError {}

/// Warns in the log, or on stderr if the program keeps none: for what would otherwise look like a hang.
#[cold]
pub(crate) fn warn_aloud(warning: fmt::Arguments<'_>) {
    if tracing::enabled!(tracing::Level::WARN) {
        tracing::warn!("{warning}");
    } else {
        // `eprintln!` would panic on a closed pipe, and write the line in pieces.
        let _ = io::stderr().write_all(format!("uct: warning: {warning}\n").as_bytes());
    }
}

impl From<SettingError> for SetupError {
    fn from(error: SettingError) -> Self {
        Self::new("use the settings", error)
    }
}
