//! Memory that peers may access.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::sync::{Arc, Weak};

use ucs::racy::Memory;

use super::{Block, Owner, registry};
use crate::{Atomic, Error, Result};

/// What peers may do to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Rights {
    /// Nothing: it serves only as the local side of zero-copy calls.
    None,
    /// Get.
    Read,
    /// Put. Peers never map such a region, as that would let them read it.
    Write,
    /// Get, put and atomics.
    ReadWrite,
}

impl Rights {
    /// Whether they cover all of `needs`.
    #[inline]
    pub fn allow(self, needs: Self) -> bool {
        self as u8 & needs as u8 == needs as u8
    }

    pub(crate) fn decode(bits: u64) -> Option<Self> {
        [Self::None, Self::Read, Self::Write, Self::ReadWrite]
            .into_iter()
            .find(|&rights| rights as u64 == bits)
    }

    /// Those of memory that cannot be written.
    fn without_writing(self) -> Self {
        if self.allow(Self::Read) { Self::Read } else { Self::None }
    }
}

/// Memory that peers may access. They can write it at any moment, so it offers copies, never a slice.
///
/// Every region works on every transport. One from an iface's [`Domain`](crate::Domain) is reached in the
/// fastest way that the transport has; any other through its queue, in this process's `progress`.
///
/// Dropping it never waits. Late accesses fail with [`Error::RegionGone`], or hit orphaned pages.
///
/// ```
/// use uct_core::{AtomicOp, Region, Rights};
///
/// let region = Region::new(vec![0; 64], Rights::ReadWrite);
/// region.write(8, &5_u64.to_ne_bytes())?;
/// assert_eq!(region.atomic(8, AtomicOp::Add(1_u64))?, 5);
/// let key: Vec<u8> = region.key(); // for `Tx::import`, sent by any means
/// # Ok::<(), uct_core::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "uct_mem_h")]
pub struct Region(Arc<Block>);

impl Region {
    /// Makes a region of a `Vec<u8>` or an [`Allocation`](ucs::alloc::Allocation), without copying it.
    pub fn new(memory: impl Into<Memory>, rights: Rights) -> Self {
        let memory = memory.into();
        let rights = if memory.bytes_mut().is_some() { rights } else { rights.without_writing() };
        Self::publish(Block::new(memory, rights, false))
    }

    /// Makes a region of the caller's own memory. [`IfaceExt::scope`](crate::IfaceExt::scope) does so safely.
    ///
    /// # Safety
    /// Until the region is [retired](Self::retire) and [idle](Retired::is_idle), `bytes` stays initialised and
    /// readable, and no `&mut` to it is in use. If `writable`, it stays so, and no `&` is in use either.
    #[allow(unsafe_code)]
    #[doc(alias = "uct_md_mem_reg")]
    pub unsafe fn from_raw(bytes: NonNull<[u8]>, writable: bool, rights: Rights) -> Self {
        // SAFETY: the caller vouches for the same.
        Self::publish(unsafe { Block::borrowing(bytes, writable, rights) })
    }

    /// The same, for a region that can be taken back without waiting for any peer. Peers are given no way to it but the
    /// queue, so it is touched only inside calls on this process's ifaces. They name its first byte by the offset `origin`.
    ///
    /// # Safety
    /// The same, but only until the region is dropped, if no iface that has served it is in a call at that moment and no
    /// span of it is in use.
    #[allow(unsafe_code)]
    #[doc(alias = "fi_mr_reg")]
    pub unsafe fn from_raw_served(bytes: NonNull<[u8]>, writable: bool, rights: Rights, origin: u64) -> Self {
        // SAFETY: the caller vouches for the same, and an iface looks whether the region is retired before each access.
        let mut block = unsafe { Block::borrowing(bytes, writable, rights) };
        block.served_from = Some(origin);
        Self::publish(block)
    }

    /// As [`from_raw`](Self::from_raw), but no key names it.
    ///
    /// # Safety
    /// The same.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn unlisted(bytes: NonNull<[u8]>, writable: bool, rights: Rights) -> Self {
        // SAFETY: the caller vouches for the same.
        Self(Arc::new(unsafe { Block::borrowing(bytes, writable, rights) }))
    }

    fn publish(mut block: Block) -> Self {
        if block.rights != Rights::None {
            block.id = ucs::os::random_id();
        }
        let block = Arc::new(block);
        registry::publish(&block);
        Self(block)
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.0.memory().bytes().len()
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What peers may do to it.
    pub fn rights(&self) -> Rights {
        self.0.rights
    }

    /// The address of the first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.memory().bytes().as_ptr().cast_mut()
    }

    /// The bytes that let any connected peer [import](crate::Tx::import) it.
    #[doc(alias = "uct_md_mkey_pack")]
    pub fn key(&self) -> Vec<u8> {
        self.0.key()
    }

    /// Its key in 64 bits, for the [raw](crate::raw::Remote) calls. It is as secret as the key, and zero without any rights.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Fills `sink` from the bytes at `offset`.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] or [`Error::Forked`].
    #[inline]
    pub fn read(&self, offset: usize, sink: &mut [u8]) -> Result<()> {
        self.0.readable(offset as u64, sink.len())?.copy_to(sink);
        // What a peer wrote before the bytes that were just read is visible from here on.
        fence(Acquire);
        Ok(())
    }

    /// Writes `bytes` at `offset`.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`], [`Error::Forked`], or [`Error::Denied`] if the memory itself is read-only.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.0.writable(offset as u64, bytes.len())?.copy_from(bytes.into());
        Ok(())
    }

    /// Applies `op` to the word at `offset`, and returns its old value.
    ///
    /// # Errors
    /// Those of [`write`](Self::write), and [`Error::Misaligned`].
    #[inline]
    pub fn atomic(&self, offset: usize, op: impl Into<Atomic>) -> Result<u64> {
        let op = op.into();
        op.apply(self.0.writable(offset as u64, op.width())?)
    }

    /// The `len` bytes at `offset`, as the local side of a zero-copy call.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] or [`Error::Forked`].
    pub fn span(&self, offset: usize, len: usize) -> Result<Span> {
        self.0.readable(offset as u64, len)?;
        Ok(Span { offset, len, ..self.whole() })
    }

    pub(crate) fn whole(&self) -> Span {
        self.0.span()
    }

    /// Drops the region, and returns a way to learn when nothing can touch its memory any more.
    #[doc(alias = "uct_md_mem_dereg")]
    pub fn retire(self) -> Retired {
        Retired(self.0.alive.get_or_init(Arc::default).clone())
    }
}

impl Block {
    /// The memory of `region`.
    pub fn of(region: &Region) -> &Arc<Self> {
        &region.0
    }

    /// # Safety
    /// That of [`Region::from_raw`], until the block is dropped or [unused](Self::is_unused).
    #[allow(unsafe_code)]
    #[inline]
    pub(crate) unsafe fn borrowing(bytes: NonNull<[u8]>, writable: bool, rights: Rights) -> Self {
        // SAFETY: the memory is touched only through a strong hold on the block, and the caller vouches for that long.
        let memory = unsafe { Memory::from_raw(bytes, writable, ()) };
        Self::new(memory, if writable { rights } else { rights.without_writing() }, true)
    }

    pub(crate) fn span(self: &Arc<Self>) -> Span {
        let hold = if self.borrowed { Hold::Weak(Arc::downgrade(self)) } else { Hold::Strong(self.clone()) };
        Span { hold, offset: 0, len: self.memory().bytes().len() }
    }

    /// Has its spans refuse new operations.
    pub(crate) fn recall(self: &Arc<Self>) {
        self.retired.store(true, Relaxed);
        // This releases the flag to each later `Span::pin`, whose upgrade acquires the count.
        drop(self.clone());
    }

    /// Whether no operation uses a block that was [recalled](Self::recall). None can from then on.
    pub(crate) fn is_unused(self: &Arc<Self>) -> bool {
        if Arc::strong_count(self) > 1 {
            return false;
        }
        if Arc::weak_count(self) > 0 {
            self.has_gone_back.store(true, Relaxed);
            fence(SeqCst);
        }
        let is_unused = Arc::strong_count(self) == 1;
        fence(Acquire);
        is_unused
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        registry::retire(&self.0);
    }
}

/// What is left of a [retired](Region::retire) region.
#[derive(Debug)]
pub struct Retired(Arc<()>);

impl Retired {
    /// Whether no operation, peer or device can touch the memory any more. Ifaces that have operations in
    /// flight on it must progress for that to come true, and so must peers that have imported it.
    pub fn is_idle(&self) -> bool {
        let idle = Arc::strong_count(&self.0) == 1;
        fence(Acquire);
        idle
    }
}

/// A part of a [`Region`], as the local side of a zero-copy call. Many may be in flight at once.
///
/// It keeps owned memory alive. On borrowed memory it gives [`Error::RegionGone`] once the region is gone.
#[derive(Clone, Debug)]
#[doc(alias = "uct_iov_t")]
pub struct Span {
    hold: Hold,
    offset: usize,
    len: usize,
}

/// Borrowed memory is held strongly only while in flight, so a span that lies around cannot keep it busy.
#[derive(Clone, Debug)]
enum Hold {
    Strong(Arc<Block>),
    Weak(Weak<Block>),
}

impl Span {
    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where it starts in its region.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The `len` bytes at `offset` of this span.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`].
    pub fn slice(&self, offset: usize, len: usize) -> Result<Self> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => {
                Ok(Self { hold: self.hold.clone(), offset: self.offset + offset, len })
            }
            _ => Err(Error::out_of_bounds(offset as u64, len, self.len as u64)),
        }
    }

    #[inline]
    pub(super) fn pin(&mut self) -> Result<&Block> {
        if let Hold::Weak(weak) = &self.hold {
            self.hold =
                Hold::Strong(weak.upgrade().filter(|block| !block.is_retired()).ok_or(Error::RegionGone)?);
        }
        self.pinned().ok_or(Error::RegionGone)
    }

    #[inline]
    pub(super) fn pinned(&self) -> Option<&Block> {
        match &self.hold {
            Hold::Strong(block) => Some(block),
            Hold::Weak(_) => None,
        }
    }

    #[inline]
    pub(super) fn unpin(&mut self) {
        if let Hold::Strong(block) = &self.hold
            && block.borrowed
        {
            self.hold = Hold::Weak(Arc::downgrade(block));
        }
    }

    /// The memory that a pinned span lies in, unless that is borrowed.
    pub(super) fn owner(&self) -> Option<Owner<'_>> {
        let block = self.pinned().filter(|block| !block.borrowed)?;
        Some(Owner { all: block.memory().bytes().as_non_null(), registrations: block.registrations() })
    }

    pub(super) fn borrowed_block(&self) -> Option<Arc<Block>> {
        match &self.hold {
            Hold::Strong(block) => block.borrowed.then(|| block.clone()),
            Hold::Weak(block) => block.upgrade(),
        }
    }
}
