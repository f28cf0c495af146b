//! What to register, and who vouches for it.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::NonNull;

use super::span::Span;

bitflags::bitflags! {
    /// What a registration allows, beyond reads by the local device.
    ///
    /// One with a remote right is for the exact bytes, is never cached, and is revoked by the time the guard's
    /// drop returns.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u8 {
        /// The local device may write.
        const LOCAL_WRITE = 1;
        /// A peer with the key may read.
        const REMOTE_READ = 2;
        /// A peer with the key may write.
        const REMOTE_WRITE = 4;
    }
}

impl Access {
    pub(crate) fn is_remote(self) -> bool {
        self.intersects(Self::REMOTE_READ | Self::REMOTE_WRITE)
    }
}

/// Who will say that the memory went away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Voucher {
    Nobody,
    Owner,
    Allocator,
    Monitor,
    Caller,
    BufferId(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keep {
    UntilEvicted,
    Persistent,
    Never,
}

/// Some bytes to register, with the access needed and how the registration may be cached.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Request<'a> {
    pub(super) span: Span,
    pub(super) access: Access,
    pub(super) voucher: Voucher,
    pub(super) keep: Keep,
    bytes: PhantomData<&'a [u8]>,
}

impl<'a> Request<'a> {
    /// Asks that the local device can read `bytes`.
    #[inline]
    pub fn slice(bytes: &'a [u8]) -> Self {
        // SAFETY: the bytes are borrowed for as long as the request lives, and nothing may write them.
        unsafe { Self::new(bytes.into(), Access::empty()) }
    }

    /// Asks for `access` to `bytes`.
    ///
    /// # Safety
    /// The bytes stay allocated during each call that takes the request. With [`Access::REMOTE_WRITE`] they
    /// stay so, and no reference to them is used, until the guard is dropped.
    #[inline]
    pub unsafe fn new(bytes: NonNull<[u8]>, access: Access) -> Self {
        let span = Span::new(bytes.as_ptr().expose_provenance(), bytes.len());
        let keep = if access.is_remote() { Keep::Never } else { Keep::UntilEvicted };
        Self { span, access, voucher: Voucher::Nobody, keep, bytes: PhantomData }
    }

    /// Registers for this one use: the cache is neither searched nor filled. The limits still apply.
    pub fn bypass(self) -> Self {
        Self { keep: Keep::Never, ..self }
    }

    /// Keeps the entry from being evicted, flushed or merged. It still needs a voucher, and goes with its memory.
    pub fn persistent(self) -> Self {
        if self.keep == Keep::Never { self } else { Self { keep: Keep::Persistent, ..self } }
    }

    /// Makes a new entry that lives as long as its guard, and that other requests for these bytes hit.
    ///
    /// # Safety
    /// The memory is not freed, unmapped or discarded until the guard has been dropped.
    pub unsafe fn owned(self) -> Self {
        Self { voucher: Voucher::Owner, ..self }
    }

    /// Lets the entry be cached on the caller's word.
    ///
    /// # Safety
    /// [`invalidate`](super::invalidate) is called on the bytes before they are freed, unmapped or discarded,
    /// unless the cache was dropped first.
    #[inline]
    pub unsafe fn vouched(self) -> Self {
        Self { voucher: Voucher::Caller, ..self }
    }

    /// Lets the entry be cached for requests with the same `id`. One with another id invalidates it.
    ///
    /// # Safety
    /// Memory that replaces these bytes never has the same `id`, as with the buffer ids of a GPU driver.
    pub unsafe fn checked(self, id: u64) -> Self {
        Self { voucher: Voucher::BufferId(id), ..self }
    }

    /// Whether an entry that exists may serve it.
    #[inline]
    pub(super) fn may_hit(&self) -> bool {
        self.keep != Keep::Never && self.voucher != Voucher::Owner && self.span.start < self.span.end
    }
}
