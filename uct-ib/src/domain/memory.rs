//! Buffers and regions. Memory that cannot be pinned is still given out, and its bytes go through the queue.
#![allow(unsafe_code)]

use std::io;

use ucs::alloc::{self, Backing, Method, Source};
use uct_core::transport::{Block, Owner, Registrations};
use uct_core::{Buffer, Domain, Error, Region, Rights, SetupError};

use super::VerbsDomain;
use super::pinner::rkey;
use crate::rcache::{Access, Request};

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
        let (block, access) = (Block::of(region), access_to(Block::of(region)));
        if region.is_empty() || self.attached(block.registrations(), access).is_some() {
            return Ok(());
        }
        // SAFETY: a block's memory allows what its rights say, and it drops the guard before that memory goes.
        let request = unsafe {
            let request = Request::new(block.memory().bytes().as_non_null(), access);
            // A slice that is exposed again and again is worth keeping, if something else vouches for it.
            if block.is_borrowed() && block.rights() == Rights::Read { request } else { request.owned() }
        };
        match self.cache.get(request) {
            Ok(guard) => self.attach(block.registrations(), access, guard),
            Err(error @ Error::Forked) => return Err(SetupError::new("register a region", error)),
            Err(error) => {
                tracing::warn!(len = region.len(), %error, "a region is not pinned, and will be copied")
            }
        }
        Ok(())
    }

    fn expect_loans(&self, memory: &Owner<'_>, for_peers: bool) {
        let access = if for_peers { Access::REMOTE_READ } else { Access::LOCAL_WRITE };
        // What cannot be kept is registered for each loan, or copied.
        self.keep(memory, access);
    }
}

impl VerbsDomain {
    /// The key with which peers reach `block` at its own addresses, with its rights. Resuming changes it.
    pub(crate) fn remote_key(&self, block: &Block) -> Option<u32> {
        self.attached(block.registrations(), Access::REMOTE_READ).and_then(rkey)
    }
}

fn access_to(block: &Block) -> Access {
    let writable = block.memory().bytes_mut().is_some();
    let local = if writable { Access::LOCAL_WRITE } else { Access::empty() };
    match block.rights() {
        Rights::ReadWrite => local | Access::REMOTE_READ | Access::REMOTE_WRITE,
        Rights::Read => local | Access::REMOTE_READ,
        _ => local,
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
