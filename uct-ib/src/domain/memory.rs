//! Buffers and regions. Memory that cannot be pinned is still given out, and its bytes go through the queue.
#![allow(unsafe_code)]

use std::io;

use ucs::alloc::{self, Backing, Method, Source};
use uct_core::transport::{Block, Owner, Registrations};
use uct_core::{Buffer, Domain, Error, Region, Rights, SetupError};

use super::VerbsDomain;
use crate::rcache::{Access, Request};
use crate::verbs::MAX_WINDOW;

impl Domain for VerbsDomain {
    fn buffer(&self, len: usize) -> Result<Buffer, SetupError> {
        let pinned = alloc::Request::new("buffer", len).methods(&[Method::Md]).domains(&[self]).allocate();
        let allocation = match pinned {
            Ok(allocation) => allocation,
            Err(error) => {
                let warn = |_: &Buffer| tracing::warn!(%error, "a buffer is not pinned, and may be copied");
                return self.unpinned.buffer(len).inspect(warn);
            }
        };
        // SAFETY: peers get no access, and the buffer drops the guard before its memory.
        let guard = self.cache.find(unsafe { Request::new(allocation.as_non_null(), Access::LOCAL_WRITE) });
        let mut buffer = Buffer::from(allocation);
        if let Some(guard) = guard {
            self.attach(Registrations::on(&buffer), Access::LOCAL_WRITE, guard);
        }
        buffer.set_len(len).map_err(|error| SetupError::new("allocate a buffer", error))?;
        Ok(buffer)
    }

    fn region(&self, len: usize, rights: Rights) -> Result<Region, SetupError> {
        let region = self.unpinned.region(len, rights)?;
        self.register(&region).map(|()| region)
    }

    fn register(&self, region: &Region) -> Result<(), SetupError> {
        let block = Block::of(region);
        if !self.budget.process.is_current() {
            return Err(SetupError::new("register a region", Error::Forked));
        } else if region.is_empty() || self.is_offered(block) {
            return Ok(());
        }
        let is_writable = block.memory().bytes_mut().is_some();
        let outcome = match block.rights() {
            Rights::None if is_writable => self.pin_block(block, Access::LOCAL_WRITE),
            Rights::None => self.pin_block(block, Access::empty()),
            _ => self.prepare_grants(block).map(|by_windows| self.offer(block, by_windows)),
        };
        if let Err(error) = outcome {
            tracing::warn!(len = region.len(), %error, "a region is not pinned, and will be copied");
        }
        Ok(())
    }

    fn expect_loans(&self, memory: &Owner<'_>, for_peers: bool) {
        // What cannot be kept is registered for each loan, or copied. So is all that peers read without a window.
        if !for_peers || self.pinner().has_windows {
            self.keep(memory, Access::LOCAL_WRITE);
        }
    }
}

impl VerbsDomain {
    /// Pins `block` if it can have windows, and returns whether it can. If not, its grants will pin it.
    fn prepare_grants(&self, block: &Block) -> Result<bool, Error> {
        if !self.pinner().has_windows || block.memory().bytes().len() > MAX_WINDOW {
            return Ok(false);
        }
        match self.pin_block(block, Access::LOCAL_WRITE) {
            Err(Error::Os { errno: libc::EFAULT, .. }) if block.memory().bytes_mut().is_none() => Ok(false),
            pinned => pinned.map(|()| true),
        }
    }

    /// Keeps all of `block` registered with `access`, which has no remote right.
    fn pin_block(&self, block: &Block, access: Access) -> Result<(), Error> {
        if self.attached(block.registrations(), access).is_none() {
            // SAFETY: peers get no access, and a block drops the guard before its memory goes.
            let request = unsafe {
                let request = Request::new(block.memory().bytes().as_non_null(), access);
                // A slice that is exposed again and again is worth keeping, if something else vouches for it.
                if block.is_borrowed() && block.rights() != Rights::None { request } else { request.owned() }
            };
            self.attach(block.registrations(), access, self.cache.get(request)?);
        }
        Ok(())
    }
}

impl Source for VerbsDomain {
    fn name(&self) -> &str {
        &self.port.name
    }

    fn can_allocate(&self) -> bool {
        true
    }

    fn allocate(&self, len: usize) -> io::Result<Box<dyn Backing>> {
        Ok(Box::new(self.cache.allocate(len, Access::LOCAL_WRITE).map_err(io::Error::other)?))
    }
}
