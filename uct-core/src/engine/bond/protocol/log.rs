//! The records that the peer has not yet delivered, in case they must be sent again.

use std::collections::VecDeque;

use super::cost;
use crate::Result;
use crate::transport::Fill;

/// Buffers are as long as a power of two from this one on, or three quarters of that.
const SHORTEST: usize = 64;

#[derive(Default)]
pub(super) struct Log {
    /// The kind, the length and the buffer of each.
    records: VecDeque<(u16, usize, Vec<u8>)>,
    /// The number of the first.
    start: u64,
    cost: usize,
    /// Buffers by their class, so that a busy bond allocates nothing.
    spare: Vec<Vec<Vec<u8>>>,
    is_busy: bool,
}

/// The class of the shortest buffers that hold `len` bytes, and their length.
fn class_of(len: usize) -> (usize, usize) {
    let power = len.max(SHORTEST).next_power_of_two();
    let class = 2 * power.ilog2() as usize;
    if len <= power / 4 * 3 { (class - 1, power / 4 * 3) } else { (class, power) }
}

impl Log {
    pub(super) fn start(&self) -> u64 {
        self.start
    }

    pub(super) fn end(&self) -> u64 {
        self.start + self.records.len() as u64
    }

    pub(super) fn cost(&self) -> usize {
        self.cost
    }

    pub(super) fn get(&self, number: u64) -> Option<(u16, &[u8])> {
        self.records
            .get(number.checked_sub(self.start)? as usize)
            .map(|(kind, len, buffer)| (*kind, &buffer[..*len]))
    }

    pub(super) fn append(&mut self, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        let mut buffer = self.take_buffer(max_len);
        let len = fill(buffer[..max_len].as_mut().into())?.min(max_len);
        // Else the window would not bound the memory.
        if 2 * class_of(len).1 < buffer.len() {
            let mut shorter = self.take_buffer(len);
            shorter[..len].copy_from_slice(&buffer[..len]);
            self.put_back(std::mem::replace(&mut buffer, shorter));
        }
        (self.cost, self.is_busy) = (self.cost + cost(len), true);
        self.records.push_back((kind, len, buffer));
        Ok(())
    }

    pub(super) fn forget_below(&mut self, number: u64) {
        while self.start < number
            && let Some((_, len, buffer)) = self.records.pop_front()
        {
            (self.start, self.cost) = (self.start + 1, self.cost - cost(len));
            self.put_back(buffer);
        }
    }

    /// Returns whether it was not idle.
    pub(super) fn shrink_if_idle(&mut self) -> bool {
        if !self.is_busy {
            self.spare = Vec::new();
            self.records.shrink_to_fit();
        }
        std::mem::take(&mut self.is_busy)
    }

    fn take_buffer(&mut self, len: usize) -> Vec<u8> {
        let (class, len) = class_of(len);
        self.spare.get_mut(class).and_then(Vec::pop).unwrap_or_else(|| vec![0; len])
    }

    fn put_back(&mut self, buffer: Vec<u8>) {
        let (class, _) = class_of(buffer.len());
        self.spare.resize_with(self.spare.len().max(class + 1), Vec::new);
        self.spare[class].push(buffer);
    }
}
