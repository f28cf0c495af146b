//! The slots that a pool holds: a stack, so that the element used last, and still in cache, goes out next.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::Element;
use super::home::{Home, Layout, Slot};
use crate::alloc::Allocation;

pub(super) struct FreeList<C> {
    /// Has capacity for `total` slots, so a push never grows it.
    stack: Vec<NonNull<Slot<C>>>,
    total: usize,
    /// Open for as long as this list lives.
    home: NonNull<Home<C>>,
}

impl<C> FreeList<C> {
    pub(super) fn new() -> Self {
        Self { stack: Vec::new(), total: 0, home: Home::open() }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Element<C>> {
        // SAFETY: we held the slot, and have just given it up.
        self.stack.pop().map(|slot| unsafe { Element::from_slot(slot) })
    }

    /// Keeps an element of ours, and drops any other, which sends it home.
    #[inline]
    pub(super) fn push(&mut self, element: Element<C>) {
        if element.slot().home == self.home {
            let len = self.stack.len();
            // SAFETY: one of our `total` slots was off the stack, so there is capacity for it.
            unsafe {
                self.stack.as_mut_ptr().add(len).write(element.into_slot());
                self.stack.set_len(len + 1);
            }
        }
    }

    /// Takes over the slots of dropped elements, and says whether any slot is now free.
    pub(super) fn collect_dropped(&mut self) -> bool {
        // SAFETY: the home is ours and open, and the iterator is used up here.
        self.stack.extend(unsafe { self.home.as_ref().dropped(true) });
        !self.stack.is_empty()
    }

    pub(super) fn add_chunk(&mut self, value: C, memory: Allocation, layout: Layout) {
        self.stack.reserve(self.total + layout.count - self.stack.len());
        // SAFETY: the home is open.
        let slots = unsafe { Home::adopt(self.home, value, memory, layout) };
        // Reversed, so that elements go out in order of address.
        self.stack.extend(slots.rev());
        self.total += layout.count;
    }

    pub(super) fn total(&self) -> usize {
        self.total
    }

    pub(super) fn outstanding(&self) -> usize {
        // SAFETY: the home is ours and open; taking and closing need `&mut self`.
        self.total - self.stack.len() - unsafe { self.home.as_ref().dropped(false) }.count()
    }
}

impl<C> Drop for FreeList<C> {
    fn drop(&mut self) {
        // SAFETY: the home is ours and open, and the slots on the stack are never used again.
        unsafe { Home::close(self.home, self.total - self.stack.len()) }
    }
}

// SAFETY: nothing here is tied to a thread, but elements elsewhere share each `C` and may drop it.
unsafe impl<C: Send + Sync> Send for FreeList<C> {}
