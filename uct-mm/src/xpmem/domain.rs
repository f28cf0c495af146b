//! Decides which regions are exported.
#![allow(unsafe_code)]

use uct_core::transport::{Block, PrivateDomain, Registration};
use uct_core::{Buffer, Domain, Region, Rights, Settings, SetupError};

use super::grant_of;
use super::library::Library;
use super::segment::Segment;
use crate::settings::XPMEM_GROUP_ACCESS;

#[derive(Debug)]
pub(super) struct Exporter {
    pub(super) library: &'static Library,
    /// As of a file.
    mode: usize,
    private: PrivateDomain,
}

impl Registration for Segment {}

impl Exporter {
    pub(super) fn new(library: &'static Library, settings: &Settings) -> Self {
        let mode = if settings.get(&XPMEM_GROUP_ACCESS) { 0o660 } else { 0o600 };
        Self { library, mode, private: PrivateDomain::new(settings) }
    }

    /// # Safety
    /// That of [`Xpmem::export`](super::Xpmem::export).
    pub(super) unsafe fn export(&self, region: &Region) -> Result<(), SetupError> {
        let block = Block::of(region);
        // The driver attaches only for writing.
        if region.rights() == Rights::ReadWrite && !region.is_empty() && grant_of(block).is_none() {
            // SAFETY: peers may write the region, the caller vouches for the rest of its pages, and a
            // registration is dropped before its memory.
            let segment =
                unsafe { Segment::make(self.library, block.memory().bytes().as_non_null(), self.mode) };
            block.registrations().push(segment.map_err(|error| SetupError::new("export a region", error))?);
        }
        Ok(())
    }
}

impl Domain for Exporter {
    fn buffer(&self, len: usize) -> Result<Buffer, SetupError> {
        self.private.buffer(len)
    }

    fn region(&self, len: usize, rights: Rights) -> Result<Region, SetupError> {
        let region = self.private.region(len, rights)?;
        self.register(&region).map(|()| region)
    }

    fn register(&self, region: &Region) -> Result<(), SetupError> {
        if !Block::of(region).memory().owns_its_pages() {
            return Ok(());
        }
        // SAFETY: nothing else lies in its pages.
        unsafe { self.export(region) }
    }
}
