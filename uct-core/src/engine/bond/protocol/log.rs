//! The records that the peer has not yet delivered, in case they must be sent again.

use std::collections::VecDeque;

use super::buffers::{Buffers, Record};
use super::cost;

#[derive(Default)]
pub(super) struct Log {
    records: VecDeque<Record>,
    /// The number of the first.
    start: u64,
    cost: usize,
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
        self.records.get(number.checked_sub(self.start)? as usize).map(|record| (record.kind, record.bytes()))
    }

    pub(super) fn append(&mut self, record: Record) {
        self.cost += cost(record.len);
        self.records.push_back(record);
    }

    pub(super) fn forget_below(&mut self, number: u64, spare: &mut Buffers) {
        while self.start < number
            && let Some(record) = self.records.pop_front()
        {
            (self.start, self.cost) = (self.start + 1, self.cost - cost(record.len));
            spare.put_back(record.buffer);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.records.shrink_to_fit();
    }
}
