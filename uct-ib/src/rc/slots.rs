//! Pinned buffers of one record each.
#![allow(unsafe_code)]

use ucs::alloc::{Method, Request};
use ucs::racy::{Memory, RacyMut};
use uct_core::transport::{MAX_HEADER, RAIL_HEADER};
use uct_core::{Error, Result};

use super::link::MAX_MESSAGE;
use crate::domain::{Pin, VerbsDomain};

pub(super) const SLOT_LEN: usize = (MAX_MESSAGE + MAX_HEADER + RAIL_HEADER).next_multiple_of(64);
pub(super) const PER_CHUNK: usize = 64;

/// Registered bytes, as the device names them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Segment {
    pub(super) address: u64,
    pub(super) len: u32,
    pub(super) key: u32,
}

#[derive(Debug)]
struct Chunk {
    // Declared first, to end before the memory goes.
    pin: Option<Pin>,
    memory: Memory,
}

/// A slot is a number. The memory never moves or shrinks.
#[derive(Debug, Default)]
pub(super) struct Slots {
    chunks: Vec<Chunk>,
    pub(super) free: Vec<usize>,
}

impl Slots {
    pub(super) fn len(&self) -> usize {
        self.chunks.len() * PER_CHUNK
    }

    pub(super) fn grow(&mut self, domain: &VerbsDomain) -> Result<()> {
        let memory = Request::new("rc buffers", PER_CHUNK * SLOT_LEN).methods(&[Method::Mmap]).allocate();
        let memory = memory.map_err(|_| Error::os("mmap", rustix::io::Errno::NOMEM))?;
        let mut chunk = Chunk { pin: None, memory: memory.into() };
        chunk.pin(domain)?;
        self.chunks.push(chunk);
        self.free.reserve(self.len());
        self.free.extend(self.len() - PER_CHUNK..self.len());
        Ok(())
    }

    pub(super) fn bytes(&self, slot: usize) -> RacyMut<'_> {
        let chunk = self.chunks[slot / PER_CHUNK].memory.bytes_mut();
        chunk
            .and_then(|chunk| chunk.slice(slot % PER_CHUNK * SLOT_LEN, SLOT_LEN))
            .expect("a slot of this pool")
    }

    pub(super) fn segment(&self, slot: usize, len: usize) -> Segment {
        let key = self.chunks[slot / PER_CHUNK].pin.as_ref().expect("the iface is not suspended").lkey();
        Segment { address: self.bytes(slot).as_ptr().addr() as u64, len: len.min(SLOT_LEN) as u32, key }
    }

    pub(super) fn unpin(&mut self) {
        self.chunks.iter_mut().for_each(|chunk| chunk.pin = None);
    }

    /// Pins it again after a suspension, when no slot is in use.
    pub(super) fn pin(&mut self, domain: &VerbsDomain) -> Result<()> {
        self.free.clear();
        self.free.extend(0..self.len());
        self.chunks.iter_mut().try_for_each(|chunk| chunk.pin(domain))
    }
}

impl Chunk {
    fn pin(&mut self, domain: &VerbsDomain) -> Result<()> {
        // SAFETY: the chunk owns the memory, and drops the pin first.
        self.pin = Some(unsafe { domain.register_pool(self.memory.bytes().as_non_null()) }?);
        Ok(())
    }
}
