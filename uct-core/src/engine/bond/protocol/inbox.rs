//! The records that have come before their turn, or while the endpoint was paused.

use std::collections::BTreeMap;

use ucs::racy::Racy;

use super::buffers::{Buffers, Record};
use super::{WINDOW, cost};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Inbox {
    /// How many were delivered, which is the number of the next.
    delivered: u64,
    waiting: BTreeMap<u64, Record>,
    cost: usize,
}

impl Inbox {
    pub(super) fn delivered(&self) -> u64 {
        self.delivered
    }

    /// Whether it is the turn of `number`, and no copy of that record waits here.
    pub(super) fn is_next(&self, number: u64) -> bool {
        number == self.delivered && self.next_kind().is_none()
    }

    /// Counts the next record, which was delivered as it came.
    pub(super) fn pass(&mut self) {
        self.delivered += 1;
    }

    /// Keeps a record, unless it has come before.
    pub(super) fn keep(
        &mut self,
        number: u64,
        kind: u16,
        bytes: Racy<'_>,
        spare: &mut Buffers,
    ) -> Result<()> {
        if number < self.delivered || self.waiting.contains_key(&number) {
            return Ok(());
        }
        // The record that crosses the end of the window is the last that may be sent, but can be the first to come.
        if self.cost >= 2 * WINDOW {
            return Err(Error::Protocol("it sent more than its window allows"));
        }
        self.cost += cost(bytes.len());
        let mut buffer = spare.take(bytes.len());
        self.waiting.insert(number, Record { kind, len: bytes.copy_to(&mut buffer), buffer });
        Ok(())
    }

    pub(super) fn next_kind(&self) -> Option<u16> {
        self.waiting.get(&self.delivered).map(|record| record.kind)
    }

    pub(super) fn take_next(&mut self) -> Option<Record> {
        let record = self.waiting.remove(&self.delivered)?;
        (self.delivered, self.cost) = (self.delivered + 1, self.cost - cost(record.len));
        Some(record)
    }
}
