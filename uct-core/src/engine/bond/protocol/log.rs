//! The records that the peer has not yet delivered, in case they must be sent again.

use std::collections::VecDeque;

use super::{LONG, cost};
use crate::Result;
use crate::transport::Fill;

#[derive(Default)]
pub(super) struct Log {
    records: VecDeque<(u16, Vec<u8>)>,
    /// The number of the first.
    start: u64,
    cost: usize,
    /// The memory of long records, which the allocator would give back to the kernel between transfers.
    spare: Vec<Vec<u8>>,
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
        self.records.get(number.checked_sub(self.start)? as usize).map(|(kind, bytes)| (*kind, &bytes[..]))
    }

    pub(super) fn append(&mut self, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        let mut bytes = self.spare.pop_if(|_| max_len >= LONG).unwrap_or_default();
        bytes.resize(max_len, 0);
        let len = fill(bytes[..].as_mut().into())?;
        bytes.truncate(len);
        // Else the window would not bound the memory.
        bytes.shrink_to(2 * len);
        self.cost += cost(bytes.len());
        self.records.push_back((kind, bytes));
        Ok(())
    }

    pub(super) fn forget_below(&mut self, number: u64) {
        for (_, bytes) in self.records.drain(..number.saturating_sub(self.start) as usize) {
            self.cost -= cost(bytes.len());
            self.spare.extend((bytes.len() >= LONG).then_some(bytes));
        }
        self.start = self.start.max(number);
    }

    pub(super) fn shrink(&mut self) {
        self.spare = Vec::new();
        self.records.shrink_to_fit();
    }
}
