//! Memory domains.

use std::fmt::Debug;

use ucs::alloc::{ALLOC_METHODS, Allocation, Method, Request};
use ucs::racy::Memory;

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

    /// Prepares `region` for this domain's fastest access, which keys made afterwards offer. A region may
    /// be registered with several domains. One that this domain can do nothing for goes through the queue.
    ///
    /// # Errors
    /// If the system or the device refuses.
    fn register(&self, region: &Region) -> Result<(), SetupError>;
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
        allocation.map_err(|error| SetupError::new(format!("allocate a {name} of {len} bytes"), error))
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
