//! The domain of the transports whose peers map a region's pages.

use std::fmt::Debug;
use std::io;
use std::marker::PhantomData;

use ucs::alloc::{ALLOC_METHODS, Backing, Method, Request, Source};
use ucs::racy::Memory;
use uct_core::transport::{Block, PrivateDomain, Registration};
use uct_core::{Buffer, Domain, Region, Result, Rights, Settings, SetupError};

/// Pages that other processes can map.
pub(crate) trait Mappable: Backing + Debug + Sized {
    const TRANSPORT: &'static str;
    /// What a region keeps, to make grants from.
    type Handle: Registration;

    /// Allocates `len` bytes, a whole number of pages, and sets their memory aside.
    fn allocate(len: usize) -> Result<Self>;

    /// Whether this kernel lets [`share`](Self::share) make the pages read-only.
    fn can_share_read_only() -> bool {
        true
    }

    /// Readies the pages for peers, which may only read them unless `writable`.
    fn share(&self, writable: bool) -> Result<Self::Handle>;
}

/// Makes regions of `P`, and all else of private memory.
#[derive(Debug)]
pub(crate) struct MappingDomain<P> {
    methods: Vec<Method>,
    private: PrivateDomain,
    pages: PhantomData<P>,
}

impl<P> MappingDomain<P> {
    pub(crate) fn new(settings: &Settings) -> Self {
        let (methods, private) = (settings.get(&ALLOC_METHODS), PrivateDomain::new(settings));
        Self { methods, private, pages: PhantomData }
    }
}

impl<P: Mappable> Source for MappingDomain<P> {
    fn name(&self) -> &str {
        P::TRANSPORT
    }

    fn can_allocate(&self) -> bool {
        true
    }

    fn allocate(&self, len: usize) -> io::Result<Box<dyn Backing>> {
        Ok(Box::new(P::allocate(len).map_err(io::Error::other)?))
    }
}

impl<P: Mappable> Domain for MappingDomain<P> {
    fn buffer(&self, len: usize) -> Result<Buffer, SetupError> {
        self.private.buffer(len)
    }

    fn region(&self, len: usize, rights: Rights) -> Result<Region, SetupError> {
        if !rights.allow(Rights::Read) || (rights == Rights::Read && !P::can_share_read_only()) {
            return self.private.region(len, rights);
        }
        let allocation = Request::new("region", len).methods(&self.methods).domains(&[self]).allocate();
        let allocation = allocation.map_err(|error| SetupError::allocation("region", len, error))?;
        let handle = allocation.backing::<P>().map(|pages| pages.share(rights == Rights::ReadWrite));
        let handle = handle.transpose().map_err(|error| SetupError::new("share a region", error))?;
        let region = Region::new(Memory::from(allocation).truncated(len), rights);
        if let Some(handle) = handle {
            Block::of(&region).registrations().push(handle);
        }
        Ok(region)
    }

    fn register(&self, _region: &Region) -> Result<(), SetupError> {
        Ok(())
    }
}
