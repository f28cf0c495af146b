//! The bytes of a stream that have come before a read.

use ucs::racy::Racy;

/// A buffer above this size is freed when it has been read.
const KEPT: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Unread {
    /// They lie from `start` to `end`.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Unread {
    pub(super) fn len(&self) -> usize {
        self.end - self.start
    }

    pub(super) fn push(&mut self, bytes: Racy<'_>) {
        // So no byte is moved more often than one is read.
        if self.end + bytes.len() > self.buffer.len() && self.start >= self.len() {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.len());
        }
        self.buffer.resize(self.buffer.len().max(self.end + bytes.len()), 0);
        self.end += bytes.copy_to(&mut self.buffer[self.end..]);
    }

    /// Returns how many have fitted.
    pub(super) fn pop(&mut self, sink: &mut [u8]) -> usize {
        let len = self.len().min(sink.len());
        sink[..len].copy_from_slice(&self.buffer[self.start..][..len]);
        self.start += len;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
            if self.buffer.len() > KEPT {
                self.buffer = Vec::new();
            }
        }
        len
    }
}
