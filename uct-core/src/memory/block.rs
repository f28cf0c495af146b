//! The memory behind a region, and the registrations that domains hang on it.

use std::any::Any;
use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ucs::os::Process;
use ucs::racy::{Memory, Racy, RacyMut};

use super::DroppedRegions;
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
    /// If only this process's own `progress` may touch it for peers: the offset by which those name its first byte.
    pub(crate) served_from: Option<u64>,
    /// The scope that has lent it as a span, or zero.
    pub(crate) scope: u64,
    pub(super) retired: AtomicBool,
    pub(super) has_gone_back: AtomicBool,
    pub(super) watchers: Mutex<Vec<Weak<DroppedRegions>>>,
    /// The first failure of an operation on borrowed memory, and how many such the user has not taken.
    pub(super) failure: OnceLock<Error>,
    pub(super) untaken_failures: AtomicUsize,
}

impl Block {
    /// It has no id, so no key names it.
    pub(super) fn new(memory: Memory, rights: Rights, borrowed: bool) -> Self {
        Self {
            registrations: Registrations::default(),
            memory,
            alive: OnceLock::new(),
            id: 0,
            rights,
            process: Process::current(),
            borrowed,
            served_from: None,
            scope: 0,
            retired: AtomicBool::new(false),
            has_gone_back: AtomicBool::new(false),
            watchers: Mutex::default(),
            failure: OnceLock::new(),
            untaken_failures: AtomicUsize::new(0),
        }
    }

    /// What domains have hung on it.
    pub fn registrations(&self) -> &Registrations {
        &self.registrations
    }

    /// The whole of the memory.
    ///
    /// # Panics
    /// If it was borrowed and has gone back, which only the holder of a `Weak` can find.
    pub fn memory(&self) -> &Memory {
        if self.borrowed {
            // With the fence in `is_unused`, either this sees the flag or that sees this reference.
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            assert!(!self.has_gone_back.load(Relaxed), "the memory has gone back to its owner");
        }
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

    pub(crate) fn untaken_failure(&self) -> Option<Error> {
        self.failure.get().copied().filter(|_| self.untaken_failures.load(Relaxed) > 0)
    }

    /// Where a peer's `offset` lies in it. One before its start comes out beyond any end.
    pub(crate) fn own_offset(&self, offset: u64) -> u64 {
        offset.checked_sub(self.served_from.unwrap_or(0)).unwrap_or(u64::MAX)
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
