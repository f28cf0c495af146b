//! Bytes that wait to be written or sealed.

use ucs::racy::Racy;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// They lie from `start` to `end`.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Outbox {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub(crate) fn len(&self) -> usize {
        self.end - self.start
    }

    /// Room for more, of which [`commit`](Self::commit) says how much was used.
    #[inline(always)]
    pub(crate) fn room(&mut self, len: usize) -> &mut [u8] {
        if self.buffer.len() < self.end + len {
            self.buffer.resize((self.end + len).next_power_of_two(), 0);
        }
        &mut self.buffer[self.end..][..len]
    }

    #[inline(always)]
    pub(crate) fn commit(&mut self, len: usize) {
        self.end += len;
    }

    pub(crate) fn append(&mut self, bytes: Racy<'_>) {
        self.end += bytes.copy_to(self.room(bytes.len()));
    }

    /// Drops up to `len` bytes from the front, and returns their number.
    pub(crate) fn consume(&mut self, len: usize) -> usize {
        let len = len.min(self.len());
        self.start += len;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
        len
    }
}
