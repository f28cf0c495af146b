//! Trying the methods in order.

use std::{fmt, io};

use rustix::param::page_size;

use super::error::skipped;
use super::heap::HeapBlock;
use super::mapping::Mapping;
use super::{ALLOC_METHODS, AllocError, Allocation, Backing, Method, Source, huge_pages, round_up};
use crate::settings::Settings;

/// A description of the memory to allocate. See the [module](super) for an example.
#[derive(Clone, Copy)]
#[must_use]
pub struct Request<'a> {
    name: &'static str,
    len: usize,
    methods: Option<&'a [Method]>,
    domains: &'a [&'a dyn Source],
    address: Option<usize>,
}

impl<'a> Request<'a> {
    /// Asks for at least `len` bytes, to be [accounted](crate::accounting) under `name`.
    pub fn new(name: &'static str, len: usize) -> Self {
        Self { name, len, methods: None, domains: &[], address: None }
    }

    /// The methods to try, in order, in place of the default of [`ALLOC_METHODS`].
    pub fn methods(self, methods: &'a [Method]) -> Self {
        Self { methods: Some(methods), ..self }
    }

    /// The memory domains that [`Method::Md`] chooses from.
    pub fn domains(self, domains: &'a [&'a dyn Source]) -> Self {
        Self { domains, ..self }
    }

    /// Asks for this page-aligned address. A live mapping is never replaced.
    ///
    /// `Md` and `Heap` are skipped, as are `Thp` and `Huge` unless the address is aligned to a huge page.
    pub fn at(self, address: usize) -> Self {
        Self { address: Some(address), ..self }
    }

    /// Allocates by the first method that works.
    ///
    /// # Errors
    /// The request is empty, too large or misaligned, the chosen domain fails, or every method fails.
    #[doc(alias = "uct_mem_alloc")]
    pub fn allocate(&self) -> Result<Allocation, AllocError> {
        let Some(methods) = self.methods else {
            return self.methods(&Settings::default().get(&ALLOC_METHODS)).allocate();
        };
        let len = self.checked_len()?;
        if methods.is_empty() {
            return Err(AllocError::NoMethods);
        }
        let mut reasons = Vec::new();
        for (index, &method) in methods.iter().enumerate() {
            let later = &methods[index + 1..];
            let attempt = match method {
                Method::Md | Method::Heap if self.address.is_some() => {
                    Err(skipped("it cannot honour a fixed address"))
                }
                Method::Md => match self.domains.iter().find(|domain| domain.can_allocate()) {
                    Some(domain) => Ok(self.in_domain(*domain, len)?),
                    None => Err(skipped("no memory domain can allocate")),
                },
                Method::Heap => HeapBlock::new(len).map(|block| self.own(method, block)),
                Method::Mmap => Mapping::plain(len, self.address).map(|pages| self.own(method, pages)),
                Method::Thp => self.transparent(later).map(|pages| self.own(method, pages)),
                Method::Huge => self.reserved(later).map(|pages| self.own(method, pages)),
            };
            match attempt {
                Ok(allocation) => {
                    tracing::debug!(name = self.name, ?allocation, passed_over = ?reasons, "allocated");
                    return Ok(allocation);
                }
                Err(reason) => reasons.push((method, reason)),
            }
        }
        Err(AllocError::AllFailed { name: self.name, len: self.len, reasons })
    }

    /// Checks the length and the address, and returns the length in whole pages.
    fn checked_len(&self) -> Result<usize, AllocError> {
        let len = round_up(self.len, page_size()).ok_or(AllocError::TooLarge(self.len))?;
        match self.address {
            _ if len == 0 => Err(AllocError::ZeroLength),
            Some(at) if at == 0 || !at.is_multiple_of(page_size()) || at.checked_add(len).is_none() => {
                Err(AllocError::BadAddress(at))
            }
            _ => Ok(len),
        }
    }

    fn own(&self, method: Method, backing: impl Backing) -> Allocation {
        Allocation::new(self.name, method, Box::new(backing))
    }

    fn in_domain(&self, domain: &dyn Source, len: usize) -> Result<Allocation, AllocError> {
        let Self { name, len: asked, .. } = *self;
        let failed = |reason| AllocError::Domain { name, len: asked, domain: domain.name().into(), reason };
        let backing = domain.allocate(len).map_err(failed)?;
        let given = backing.bytes().len();
        if given < asked {
            return Err(failed(io::Error::other(format!("it gave only {given} bytes"))));
        }
        let mut allocation = Allocation::new(name, Method::Md, backing);
        // A domain may hand out memory that was used before.
        allocation.fill(0);
        Ok(allocation)
    }

    fn transparent(&self, later: &[Method]) -> io::Result<Mapping> {
        let huge_page = huge_pages::transparent_size()?;
        let len = self.len_in_huge_pages(huge_page, later)?;
        huge_pages::check_transparent(huge_page)?;
        Mapping::transparent(len, self.address, huge_page)
    }

    fn reserved(&self, later: &[Method]) -> io::Result<Mapping> {
        Mapping::hugetlb(self.len_in_huge_pages(huge_pages::reserved_size()?, later)?, self.address)
    }

    fn len_in_huge_pages(&self, huge_page: usize, later: &[Method]) -> io::Result<usize> {
        let small_pages_follow =
            later.contains(&Method::Mmap) || (later.contains(&Method::Heap) && self.address.is_none());
        if self.len <= huge_page / 2 && small_pages_follow {
            Err(skipped("most of a huge page would go unused"))
        } else if self.address.is_some_and(|address| !address.is_multiple_of(huge_page)) {
            Err(skipped("the address is not aligned to a huge page"))
        } else {
            round_up(self.len, huge_page).ok_or_else(|| skipped("the length in huge pages overflows"))
        }
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("name", &self.name)
            .field("len", &self.len)
            .field("methods", &self.methods)
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
