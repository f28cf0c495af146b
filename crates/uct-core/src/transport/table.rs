//! Storage behind the `Copy` handles.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use slab::Slab;

/// A place in a [`Table`], with a stamp that nothing else in this process ever gets. So a stale id, or one
/// from another table, finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    index: usize,
    stamp: u64,
}

impl Id {
    /// The place, which is reused.
    #[inline]
    pub fn index(self) -> usize {
        self.index
    }
}

/// Values that are found by [`Id`].
#[derive(Debug)]
pub struct Table<T>(Slab<(u64, T)>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Slab::new())
    }
}

impl<T> Table<T> {
    /// Stores `value`.
    pub fn insert(&mut self, value: T) -> Id {
        static STAMPS: AtomicU64 = AtomicU64::new(0);
        let stamp = STAMPS.fetch_add(1, Relaxed);
        Id { index: self.0.insert((stamp, value)), stamp }
    }

    /// The value of `id`.
    #[inline(always)]
    pub fn get(&self, id: Id) -> Option<&T> {
        self.0.get(id.index).filter(|entry| entry.0 == id.stamp).map(|entry| &entry.1)
    }

    /// The value of `id`, to change.
    #[inline(always)]
    pub fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.0.get_mut(id.index).filter(|entry| entry.0 == id.stamp).map(|entry| &mut entry.1)
    }

    /// Takes the value of `id` out.
    pub fn remove(&mut self, id: Id) -> Option<T> {
        self.get(id)?;
        Some(self.0.remove(id.index).1)
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every value, with its id.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Id, &mut T)> {
        self.0.iter_mut().map(|(index, (stamp, value))| (Id { index, stamp: *stamp }, value))
    }
}
