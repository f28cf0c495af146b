//! Memory domains.

use std::fmt::Debug;

use ucs::alloc::{ALLOC_METHODS, AllocError, Allocation, Method, Request};
use ucs::racy::Memory;

use super::Owner;
use crate::{Buffer, Region, Rights, Settings, SetupError};

/// Allocates and registers memory for one transport. Get it from [`Tx::domain`](crate::Tx::domain).
///
/// ```
/// use uct_core::{Loopback, Rights, Settings, Transport, Tx};
///
/// let iface = Loopback::open(None, &Settings::default())?;
/// let region = iface.domain().region(1 << 20, Rights::ReadWrite)?;
/// let buffer = iface.domain().buffer(4096)?;
/// assert_eq!((region.len(), buffer.len()), (1 << 20, 4096));
/// # Ok::<(), uct_core::SetupError>(())
/// ```
#[doc(alias = "uct_md_h")]
pub trait Domain: Debug + Send + Sync {
    /// Allocates a buffer of `len` zeroed bytes, private to this process and page-aligned.
    ///
    /// # Errors
    /// If `len` is zero, or every allocation method fails.
    fn buffer(&self, len: usize) -> Result<Buffer, SetupError>;

    /// Allocates and registers a region of `len` zeroed bytes, page-aligned.
    ///
    /// # Errors
    /// If `len` is zero, every allocation method fails, or registration does.
    #[doc(alias = "uct_mem_alloc")]
    fn region(&self, len: usize, rights: Rights) -> Result<Region, SetupError>;

    /// Prepares `region` for this domain's fastest access, which later imports get. A region may
    /// be registered with several domains. One that this domain can do nothing for goes through the queue.
    ///
    /// # Errors
    /// If the system or the device refuses.
    fn register(&self, region: &Region) -> Result<(), SetupError>;

    /// Hints that parts of `memory` will be lent again and again as [borrowed regions](Region::from_raw), which peers
    /// read if `for_peers`. A domain that pins memory keeps it pinned.
    fn expect_loans(&self, _memory: &Owner<'_>, _for_peers: bool) {}
}

impl SetupError {
    /// The failure to allocate a `name`, such as `region`, of `len` bytes. It keeps only the reason of `error`.
    #[doc(hidden)] // For sibling crates, and no part of the API.
    pub fn allocation(name: &str, len: usize, error: AllocError) -> Self {
        let operation = format!("allocate a {name} of {len} bytes");
        match error {
            AllocError::ZeroLength => Self::new(operation, "the least is 1 byte"),
            AllocError::TooLarge(_) => {
                Self::new(operation, format!("in whole pages, the limit is {}", isize::MAX))
            }
            AllocError::Domain { reason, .. } => Self::new(operation, reason),
            AllocError::AllFailed { reasons, .. } => {
                let reasons: Vec<_> =
                    reasons.iter().map(|(method, why)| format!("[{method}: {why}]")).collect();
                Self::new(operation, reasons.join(" "))
            }
            error => Self::new(operation, error),
        }
    }
}

/// The domain of a transport that needs no special memory.
#[derive(Debug)]
pub struct PrivateDomain(Vec<Method>);

impl PrivateDomain {
    /// A domain that allocates by the methods in `settings`.
    pub fn new(settings: &Settings) -> Self {
        let mut methods = settings.get(&ALLOC_METHODS);
        methods.retain(|&method| method != Method::Md);
        if methods.is_empty() {
            methods.push(Method::Mmap);
        }
        Self(methods)
    }

    fn allocate(&self, name: &'static str, len: usize) -> Result<Allocation, SetupError> {
        let allocation = Request::new(name, len).methods(&self.0).allocate();
        allocation.map_err(|error| SetupError::allocation(name, len, error))
    }
}

impl Domain for PrivateDomain {
    fn buffer(&self, len: usize) -> Result<Buffer, SetupError> {
        let mut buffer = Buffer::from(self.allocate("buffer", len)?);
        buffer.set_len(len).map_err(|error| SetupError::new("allocate a buffer", error))?;
        Ok(buffer)
    }

    fn region(&self, len: usize, rights: Rights) -> Result<Region, SetupError> {
        Ok(Region::new(Memory::from(self.allocate("region", len)?).truncated(len), rights))
    }

    fn register(&self, _region: &Region) -> Result<(), SetupError> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_says_once_what_was_asked_for() {
        let domain = PrivateDomain::new(&Settings::default());
        for (len, reason) in [(0, "the least is"), (usize::MAX, "the limit is"), (usize::MAX / 4, "[mmap: ")]
        {
            let error = domain.region(len, Rights::Read).unwrap_err().to_string();
            let cause = error.strip_prefix(&format!("cannot allocate a region of {len} bytes: ")).unwrap();
            assert!(cause.contains(reason) && !cause.contains("cannot allocate"), "{error}");
        }
    }
}
