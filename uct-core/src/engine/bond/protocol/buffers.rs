//! Spare buffers for records, so that a busy bond allocates nothing.

/// Buffers are as long as a power of two from this one on, or three quarters of that.
const SHORTEST: usize = 64;
/// Enough for a full window in each direction. More could only be left from records of other lengths.
const MAX_BYTES: usize = 3 * super::WINDOW;

#[derive(Default)]
pub(super) struct Buffers {
    by_class: Vec<Vec<Vec<u8>>>,
    bytes: usize,
}

/// The class of the shortest buffers that hold `len` bytes, and their length.
fn class_of(len: usize) -> (usize, usize) {
    let power = len.max(SHORTEST).next_power_of_two();
    let class = 2 * power.ilog2() as usize;
    if len <= power / 4 * 3 { (class - 1, power / 4 * 3) } else { (class, power) }
}

impl Buffers {
    /// One of at least `len` bytes, with any contents.
    pub(super) fn take(&mut self, len: usize) -> Vec<u8> {
        let (class, len) = class_of(len);
        let spare = self.by_class.get_mut(class).and_then(Vec::pop);
        spare.inspect(|_| self.bytes -= len).unwrap_or_else(|| vec![0; len])
    }

    pub(super) fn put_back(&mut self, buffer: Vec<u8>) {
        let (class, _) = class_of(buffer.len());
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        self.bytes += buffer.len();
        self.by_class.resize_with(self.by_class.len().max(class + 1), Vec::new);
        self.by_class[class].push(buffer);
    }

    /// Moves the first `len` bytes to a shorter buffer if this one is mostly empty. Else the window would not bound the memory.
    pub(super) fn fit(&mut self, buffer: Vec<u8>, len: usize) -> Vec<u8> {
        if buffer.len() <= 2 * class_of(len).1 {
            return buffer;
        }
        let mut shorter = self.take(len);
        shorter[..len].copy_from_slice(&buffer[..len]);
        self.put_back(buffer);
        shorter
    }
}

/// A record, at the start of a buffer.
pub(in crate::engine::bond) struct Record {
    pub(in crate::engine::bond) kind: u16,
    pub(super) len: usize,
    pub(super) buffer: Vec<u8>,
}

impl Record {
    pub(in crate::engine::bond) fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}
