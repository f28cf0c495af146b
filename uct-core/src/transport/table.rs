//! Storage behind the `Copy` handles.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const INDEX_BITS: u32 = 24;
/// The most values in one table.
const CAPACITY: usize = (1 << INDEX_BITS) - 1;
/// Its index is that of no slot.
pub(crate) const VACANT: Id = Id(NonZeroU64::MAX);

/// A place in a [`Table`], with a stamp that this process repeats only after 2^40 others. So a stale id, or
/// one from another table, finds nothing. It fits in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id(NonZeroU64);

impl Id {
    /// The place, which is reused.
    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0.get() as usize & CAPACITY
    }
}

/// Values that are found by [`Id`]. A vacant slot holds a default value, so one comparison decides a lookup.
#[derive(Debug, Default)]
pub(crate) struct Table<T> {
    slots: Vec<(Id, T)>,
    vacant: Vec<usize>,
}

impl<T: Default> Table<T> {
    /// The most values that it holds.
    pub(crate) const CAPACITY: usize = CAPACITY;

    /// Stores `value`.
    ///
    /// # Panics
    /// If it holds [`CAPACITY`](Self::CAPACITY) values already.
    pub(crate) fn insert(&mut self, value: T) -> Id {
        static STAMPS: AtomicU64 = AtomicU64::new(1);
        assert!(self.len() < CAPACITY, "the table is full");
        let index = self.vacant.pop().unwrap_or(self.slots.len());
        let id = STAMPS.fetch_add(1, Relaxed) << INDEX_BITS | index as u64;
        let id = Id(NonZeroU64::new(id).unwrap_or(NonZeroU64::MIN));
        match self.slots.get_mut(index) {
            Some(slot) => *slot = (id, value),
            None => self.slots.push((id, value)),
        }
        id
    }

    /// The value of `id`.
    #[inline(always)]
    pub(crate) fn get(&self, id: Id) -> Option<&T> {
        self.slots.get(id.index()).filter(|slot| slot.0 == id).map(|slot| &slot.1)
    }

    /// The value of `id`, to change.
    #[inline(always)]
    pub(crate) fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.slots.get_mut(id.index()).filter(|slot| slot.0 == id).map(|slot| &mut slot.1)
    }

    /// Takes the value of `id` out.
    pub(crate) fn remove(&mut self, id: Id) -> Option<T> {
        self.get(id)?;
        self.vacant.push(id.index());
        Some(std::mem::replace(&mut self.slots[id.index()], (VACANT, T::default())).1)
    }

    /// The number of values.
    pub(crate) fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    /// Every value, with its id.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Id, &mut T)> {
        self.slots.iter_mut().filter(|slot| slot.0 != VACANT).map(|(id, value)| (*id, value))
    }
}
