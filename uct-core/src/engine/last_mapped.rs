//! The table of imports, which remembers the last mapping that was used.
//!
//! A short put is bound by the chain of loads from its key to its memory, each of which may have to wait for the stores of the
//! put before. With this, none of its loads depends on another.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use ucs::racy::RacyMut;

use super::imports::{Import, Route};
use crate::transport::{Id, Table, VACANT};

pub(super) struct Imports {
    table: Table<Import>,
    /// A writable mapping whose endpoint has no gate shut. Whatever can change either [forgets](Self::forget_last) it.
    last: Id,
    last_bytes: NonNull<[u8]>,
}

// SAFETY: the pointer is into a mapping that the table owns.
unsafe impl Send for Imports {}

impl Default for Imports {
    fn default() -> Self {
        Self {
            table: Table::default(),
            last: VACANT,
            last_bytes: NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
        }
    }
}

impl Imports {
    #[inline(always)]
    pub(super) fn get(&self, id: Id) -> Option<&Import> {
        self.table.get(id)
    }

    pub(super) fn get_mut(&mut self, id: Id) -> Option<&mut Import> {
        self.forget_last();
        self.table.get_mut(id)
    }

    pub(super) fn insert(&mut self, import: Import) -> Id {
        self.table.insert(import)
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Import> {
        self.forget_last();
        self.table.remove(id)
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    /// Makes `id` the last, if it is mapped and writable.
    #[inline(always)]
    pub(super) fn remember(&mut self, id: Id) {
        if let Some(Import { route: Route::Mapped(memory), .. }) = self.table.get(id)
            && let Some(bytes) = memory.bytes_mut()
        {
            (self.last, self.last_bytes) = (id, bytes.readable().as_non_null());
        }
    }

    #[inline(always)]
    pub(super) fn forget_last(&mut self) {
        self.last = VACANT;
    }

    /// The bytes of `id`, if that is the last.
    #[inline(always)]
    pub(super) fn if_last(&self, id: Id) -> Option<RacyMut<'_>> {
        // SAFETY: no import has the vacant id. Any other is forgotten before its mapping can be dropped.
        (id == self.last).then(|| unsafe { RacyMut::from_raw(self.last_bytes) })
    }
}
