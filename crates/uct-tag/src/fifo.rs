//! A queue whose slots are filled and emptied in place.
//!
//! A `VecDeque` takes whole values, which are built on the stack and then copied with wider loads than they were
//! stored with. Each such copy stalls for about as long as a short message takes.

/// A vacant slot holds what its last user left.
#[derive(Debug, Default)]
pub(crate) struct Fifo<T> {
    /// None, or a power of two.
    slots: Vec<T>,
    head: usize,
    tail: usize,
}

impl<T: Default> Fifo<T> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.tail.wrapping_sub(self.head)
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    /// Adds a slot, for the caller to fill.
    #[inline(always)]
    pub(crate) fn push(&mut self) -> &mut T {
        if self.len() == self.slots.len() {
            self.grow();
        }
        self.tail = self.tail.wrapping_add(1);
        self.slot(self.tail.wrapping_sub(1))
    }

    #[inline(always)]
    pub(crate) fn front(&mut self) -> Option<&mut T> {
        if self.is_empty() { None } else { Some(self.slot(self.head)) }
    }

    /// Gives up the oldest slot, for the caller to empty.
    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<&mut T> {
        if self.is_empty() {
            return None;
        }
        self.head = self.head.wrapping_add(1);
        Some(self.slot(self.head.wrapping_sub(1)))
    }

    #[inline(always)]
    fn slot(&mut self, count: usize) -> &mut T {
        let mask = self.slots.len().wrapping_sub(1);
        &mut self.slots[count & mask]
    }

    #[cold]
    fn grow(&mut self) {
        let len = self.slots.len();
        self.slots.rotate_left(self.head.checked_rem(len).unwrap_or(0));
        self.slots.resize_with((2 * len).max(8), T::default);
        (self.head, self.tail) = (0, len);
    }
}
