//! Keys for the local side of a transfer.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use uct_core::Result;
use uct_core::transport::{Owner, Piece};

use super::VerbsDomain;
use super::pinner::{Pinner, SUSPENDED, lkey};
use crate::rcache::{Access, Guard, Request};

/// Memory that stays registered while this lives, unless the domain is suspended. Drop it before the memory.
#[derive(Debug)]
pub(crate) struct Pin {
    lkey: u32,
    /// None where the memory's owner holds the registration.
    _guard: Option<Guard<Pinner>>,
}

impl Pin {
    fn holding(guard: Guard<Pinner>) -> Result<Self> {
        Ok(Self { lkey: lkey(&guard).ok_or(SUSPENDED)?, _guard: Some(guard) })
    }

    #[inline]
    pub(crate) fn lkey(&self) -> u32 {
        self.lkey
    }
}

impl VerbsDomain {
    /// Lets the device read `piece`, and write it if `write`.
    #[inline]
    pub(crate) fn pin(&self, piece: &Piece<'_>, write: bool) -> Result<Pin> {
        let access = if write { Access::LOCAL_WRITE } else { Access::empty() };
        if let Some(owner) = &piece.owner
            && let Some(guard) = self.keep(owner, access)
        {
            return Ok(Pin { lkey: lkey(guard).ok_or(SUSPENDED)?, _guard: None });
        }
        // SAFETY: peers get no access, and the piece's memory outlives the pin.
        self.cache.get(unsafe { Request::new(piece.bytes, access) }).and_then(Pin::holding)
    }

    /// The registration of all of `owner` with `access`, which has no remote right.
    #[inline]
    pub(super) fn keep<'a>(&self, owner: &Owner<'a>, access: Access) -> Option<&'a Guard<Pinner>> {
        self.attached(owner.registrations, access).or_else(|| self.adopt(owner, access))
    }

    /// Registers all of `owner` for the rest of its life. If that is refused, a part of it may still fit.
    #[cold]
    fn adopt<'a>(&self, owner: &Owner<'a>, needed: Access) -> Option<&'a Guard<Pinner>> {
        if owner.all.len() > self.budget.budget.max_bytes() {
            return None;
        }
        let get = |access| {
            // SAFETY: peers cannot write, and the owner drops the guard before it frees the memory.
            self.cache.get(unsafe { Request::new(owner.all, access).owned() }).map(|it| (access, it))
        };
        // A source often becomes a sink, so ask for both at once. Only read-only memory refuses that.
        let (access, guard) = get(needed | Access::LOCAL_WRITE)
            .or_else(|error| if needed.contains(Access::LOCAL_WRITE) { Err(error) } else { get(needed) })
            .ok()?;
        self.attach(owner.registrations, access, guard);
        self.attached(owner.registrations, needed)
    }

    /// Registers an iface's own send and receive buffers.
    ///
    /// # Safety
    /// `bytes` stays allocated and writable until the pin is dropped.
    pub(crate) unsafe fn register_pool(&self, bytes: NonNull<[u8]>) -> Result<Pin> {
        // SAFETY: peers get no access, and the caller answers for the memory.
        self.cache.get(unsafe { Request::new(bytes, Access::LOCAL_WRITE) }.bypass()).and_then(Pin::holding)
    }

    /// Registers `bytes` ahead of their use, and returns whether they stay cached.
    pub(crate) fn preregister(&self, bytes: &mut [u8]) -> Result<bool> {
        // SAFETY: peers get no access, and the bytes are writable for the whole call.
        self.cache.preregister(unsafe { Request::new(bytes.into(), Access::LOCAL_WRITE) })
    }
}
