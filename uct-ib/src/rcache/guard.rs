//! A counted use of an entry.
//!
//! A guard holds no `Arc`, which would double the cost of a hit. Instead an entry is never removed while it
//! has a user, and the shared state is never dropped while it has an entry: the cache holds it, and then
//! `State::keep_alive`.

#![allow(unsafe_code)]

use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use ucs::alloc::Allocation;
use uct_core::Result;

use super::Registrar;
use super::hit::{Place, Slot, Use};
use super::shared::Shared;

/// Keeps some memory registered. It may outlive its cache, and does nothing in the child of a `fork`.
#[doc(alias = "ucs_rcache_region_t")]
#[must_use = "the registration may end as soon as the guard is dropped"]
pub struct Guard<R: Registrar> {
    shared: NonNull<Shared<R>>,
    slot: NonNull<Slot>,
    place: Place,
    role: Role,
}

/// It leaves the guard no padding, since copying that stalls on partial stores.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
enum Role {
    User,
    /// The entry ends with this guard.
    Owner,
}

impl<R: Registrar> Guard<R> {
    /// `counted` is of a slot of `shared`.
    #[inline]
    pub(super) fn new(shared: &Shared<R>, counted: Use<'_>) -> Self {
        let (slot, place) = counted.into_parts();
        Self { shared: shared.into(), slot: slot.into(), place, role: Role::User }
    }

    pub(super) fn owning(mut self) -> Self {
        self.role = Role::Owner;
        self
    }

    /// The current [key](Registrar::key) for the cache's `device`-th device.
    ///
    /// There is none while the cache is suspended, nor after that if the memory has gone away.
    #[inline]
    pub fn key(&self, device: usize) -> Option<u64> {
        let shared = self.shared();
        shared.directory.key(self.slot(), self.place, device).filter(|_| shared.process.is_current())
    }

    /// Looks at the handle that [`key`](Self::key) comes from, under the cache's lock.
    pub(crate) fn with_handle<T>(&self, device: usize, look: fn(&R::Handle) -> T) -> Option<T> {
        let found = self
            .shared()
            .with(|table| table.entry(self.id()).registration.as_ref()?.handles.get(device).map(look));
        found.ok()?
    }

    /// False once any of the entry's memory has gone away, or may have, as far as its voucher tells.
    pub fn is_valid(&self) -> bool {
        let shared = self.shared();
        if shared.process.is_current() {
            shared.monitor.inspect(|monitor| monitor.settle());
        }
        (shared.is_up_to_date() || shared.with(|_| ()).is_ok()) && !self.slot().is_gone()
    }

    /// Whether other requests can hit this entry.
    pub fn is_cached(&self) -> bool {
        self.is_valid() && self.slot().is_open()
    }

    /// Drops the guard, and reports on any deregistration that this causes.
    ///
    /// # Errors
    /// A device failed to deregister. Memory that peers could write must then never be reused.
    #[doc(alias = "ucs_rcache_region_put")]
    pub fn release(self) -> Result<()> {
        ManuallyDrop::new(self).end()
    }

    /// Ends the owner's use, and leaves `memory` with the entry, for reuse within `max_spare_bytes`.
    pub(super) fn recycle(mut self, memory: Allocation, max_spare_bytes: usize) {
        self.slot().touch();
        let _ = self.shared().with(|table| table.add_spare(self.id(), memory, max_spare_bytes));
        self.role = Role::User;
    }

    #[inline]
    pub(super) fn id(&self) -> usize {
        self.place.id()
    }

    #[inline]
    pub(super) fn slot(&self) -> &Slot {
        // SAFETY: the slot lies in the shared state, which this guard's use keeps alive.
        unsafe { self.slot.as_ref() }
    }

    #[inline]
    fn shared(&self) -> &Shared<R> {
        // SAFETY: this guard's use keeps it alive.
        unsafe { self.shared.as_ref() }
    }

    /// Nothing may follow this call, as another thread may then free the shared state.
    #[inline]
    fn end(&self) -> Result<()> {
        let slot = self.slot();
        slot.touch();
        if self.role == Role::User && slot.state.try_release() {
            return Ok(());
        }
        Self::end_locked(self.shared, self.id(), self.role == Role::Owner)
    }

    #[cold]
    fn end_locked(shared: NonNull<Shared<R>>, id: usize, is_owner: bool) -> Result<()> {
        // SAFETY: the use counts until it is removed under the lock. From here on the `Arc` keeps the state alive.
        let shared = unsafe { shared.as_ref() }.this.upgrade().expect("an entry in use keeps its cache");
        let Ok(mut locked) = shared.lock_when(|state| !is_owner || state.in_transit != Some(id)) else {
            return Ok(());
        };
        let mut table = locked.table();
        if is_owner {
            table.hide(id);
        }
        table.release(id);
        locked.unlock()
    }
}

impl<R: Registrar> Drop for Guard<R> {
    #[inline]
    fn drop(&mut self) {
        // A failure is counted and logged where it happens.
        let _ = self.end();
    }
}

// SAFETY: a guard acts as an `Arc` of the shared state, which is `Send` and `Sync` for every registrar.
unsafe impl<R: Registrar> Send for Guard<R> {}
// SAFETY: as above.
unsafe impl<R: Registrar> Sync for Guard<R> {}

impl<R: Registrar> fmt::Debug for Guard<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("entry", &self.id()).finish_non_exhaustive()
    }
}
