//! The bytes of waiting messages, end to end and oldest first, so that a message takes no allocation.

use uct::ucs::racy::Racy;

/// It grows to at most twice the most that it has held.
#[derive(Debug, Default)]
pub(super) struct Stash {
    bytes: Vec<u8>,
    head: usize,
    tail: usize,
}

impl Stash {
    #[inline(always)]
    pub(super) fn push(&mut self, message: Racy<'_>) {
        if self.tail + message.len() > self.bytes.len() {
            self.make_room(message.len());
        }
        let start = self.tail;
        self.tail += message.len();
        message.copy_to(&mut self.bytes[start..self.tail]);
    }

    /// Takes the oldest message, which has `len` bytes.
    #[inline(always)]
    pub(super) fn pop(&mut self, len: usize) -> &[u8] {
        let place = self.head..self.head + len;
        self.head = place.end;
        if self.head == self.tail {
            (self.head, self.tail) = (0, 0);
        }
        &self.bytes[place]
    }

    #[cold]
    fn make_room(&mut self, len: usize) {
        self.bytes.copy_within(self.head..self.tail, 0);
        (self.head, self.tail) = (0, self.tail - self.head);
        // With half of it free, as many bytes come before the next move as that will take.
        self.bytes.resize(self.bytes.len().max(2 * (self.tail + len)), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_keep_their_bytes_in_bounded_memory_while_it_is_never_empty() {
        const WAITING: usize = 5;
        let (mut stash, message) = (Stash::default(), |number: usize| vec![number as u8; number * 7 % 101]);
        for number in 0..10_000 {
            stash.push(message(number)[..].into());
            if let Some(oldest) = number.checked_sub(WAITING).map(message) {
                assert_eq!(stash.pop(oldest.len()), oldest);
            }
        }
        assert!(stash.bytes.len() <= 2 * (WAITING + 1) * 100, "{}", stash.bytes.len());
    }
}
