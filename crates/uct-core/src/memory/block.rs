//! The memory behind a region, and the registrations that domains hang on it.

use std::any::Any;
use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ucs::os::Process;
use ucs::racy::{Memory, Racy, RacyMut};

use super::Obituaries;
use crate::transport::Key;
use crate::{Error, Result, Rights};

/// What a domain keeps for a piece of memory. It is dropped before the memory is freed.
pub trait Registration: Any + Send + Sync {}

/// A list of registrations that only grows, so that reading it takes no lock.
#[derive(Default)]
pub struct Registrations(OnceLock<Box<(Box<dyn Registration>, Registrations)>>);

impl Registrations {
    /// Adds `registration`.
    pub fn push(&self, registration: impl Registration) {
        let mut node = Box::new((Box::new(registration) as Box<dyn Registration>, Self::default()));
        let mut list = self;
        while let Err(refused) = list.0.set(node) {
            (node, list) = (refused, &list.0.wait().1);
        }
    }

    /// Those of type `T`.
    pub fn of<T: Registration>(&self) -> impl Iterator<Item = &T> {
        self.iter().filter_map(|registration| (registration as &dyn Any).downcast_ref())
    }

    fn iter(&self) -> impl Iterator<Item = &dyn Registration> {
        std::iter::successors(self.0.get(), |node| node.1.0.get()).map(|node| &*node.0)
    }
}

impl fmt::Debug for Registrations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} registrations", self.iter().count())
    }
}

/// The memory of a [`Region`](crate::Region). It stays valid while an `Arc` of this is held.
#[derive(Debug)]
pub struct Block {
    // Fields drop in this order: the registrations end, the memory goes, and only then is the block idle.
    registrations: Registrations,
    memory: Memory,
    pub(super) alive: OnceLock<Arc<()>>,
    pub(super) id: u64,
    pub(super) rights: Rights,
    pub(super) process: Process,
    pub(super) borrowed: bool,
    pub(super) retired: AtomicBool,
    pub(super) watchers: Mutex<Vec<Weak<Obituaries>>>,
}

impl Block {
    pub(super) fn new(memory: Memory, rights: Rights, borrowed: bool) -> Self {
        Self {
            registrations: Registrations::default(),
            memory,
            alive: OnceLock::new(),
            id: if rights == Rights::None { 0 } else { ucs::os::random_id() },
            rights,
            process: Process::current(),
            borrowed,
            retired: AtomicBool::new(false),
            watchers: Mutex::default(),
        }
    }

    /// What domains have hung on it.
    pub fn registrations(&self) -> &Registrations {
        &self.registrations
    }

    /// The whole of the memory.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// What peers may do to it.
    pub fn rights(&self) -> Rights {
        self.rights
    }

    /// Whether the memory is the user's, lent through [`Region::from_raw`](crate::Region::from_raw).
    pub fn is_borrowed(&self) -> bool {
        self.borrowed
    }

    /// Whether its region was dropped.
    pub fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    pub(super) fn key(&self) -> Vec<u8> {
        Key { process: self.process.id(), region: self.id }.encode()
    }

    #[inline]
    pub(crate) fn readable(&self, offset: u64, len: usize) -> Result<Racy<'_>> {
        if !self.process.is_current() {
            return Err(Error::Forked);
        }
        readable(&self.memory, offset, len)
    }

    #[inline]
    pub(crate) fn writable(&self, offset: u64, len: usize) -> Result<RacyMut<'_>> {
        if !self.process.is_current() {
            return Err(Error::Forked);
        }
        // Whoever sees this write sees the earlier ones, such as a queued put that was fenced ahead of it.
        fence(Release);
        writable(&self.memory, offset, len)
    }
}

/// The `len` bytes at `offset` of `memory`.
#[inline(always)]
pub(crate) fn readable(memory: &Memory, offset: u64, len: usize) -> Result<Racy<'_>> {
    let all = memory.bytes();
    let part = usize::try_from(offset).ok().and_then(|offset| all.slice(offset, len));
    part.ok_or_else(|| Error::out_of_bounds(offset, len, all.len() as u64))
}

/// The same, for writing.
#[inline(always)]
pub(crate) fn writable(memory: &Memory, offset: u64, len: usize) -> Result<RacyMut<'_>> {
    let all = memory.bytes_mut().ok_or(Error::Denied)?;
    let part = usize::try_from(offset).ok().and_then(|offset| all.slice(offset, len));
    part.ok_or_else(|| Error::out_of_bounds(offset, len, all.len() as u64))
}
