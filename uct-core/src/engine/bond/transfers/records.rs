//! Carries operations as records, which the peer's `progress` serves.

use ucs::racy::{Racy, RacyMut};

use super::{Op, Transfers, Work};
use crate::engine::bond::RECORD_PIECE;
use crate::engine::bond::protocol::Protocol;
use crate::engine::wire;
use crate::transport::{Direction, MAX_PENDING};
use crate::{Error, Result};

impl Op {
    fn is_put(&self) -> bool {
        matches!(self.work, Work::Write(_) | Work::Transfer(_, Direction::Put, _))
    }
}

impl Transfers {
    /// Appends the next record of an operation that no port can carry, and returns whether there was one.
    pub(in crate::engine::bond) fn append_request(&mut self, protocol: &mut Protocol) -> bool {
        let is_due = self.parts == 0 && self.restart.is_none() && self.asking.len() < MAX_PENDING;
        let Some(op) = self.ops.get_mut(self.started).filter(|op| op.by_records && is_due) else {
            return false;
        };
        // Ports may have moved some of it, but its memory is walked from the start.
        let len = RECORD_PIECE.min(op.len - op.recorded);
        if op.is_put() && len > 0 {
            let (words, from) = ([op.handle, op.offset + op.recorded as u64], op.recorded);
            op.recorded += len;
            let mut pack = |room: RacyMut<'_>| {
                match &mut op.work {
                    Work::Write(bytes) => _ = room.copy_from(bytes[from..from + len].into()),
                    Work::Transfer(.., memory) => memory.whole().ok_or(Error::WouldBlock)?.drain_into(room),
                    _ => {}
                }
                Ok(len)
            };
            let mut fill = |room: RacyMut<'_>| wire::frame(room, &words, &mut pack);
            return protocol.append(wire::WINDOW_PUT, wire::len(&words) + len, &mut fill).is_ok();
        }
        let (words, is_write) =
            ([op.handle, op.offset, (op.len - op.recorded) as u64], matches!(op.work, Work::Write(_)));
        op.awaited = 1;
        self.asking.push_back(self.first + self.started as u64);
        self.started += 1;
        if is_write {
            self.note_write_done();
        }
        protocol
            .append(wire::WINDOW_GET, wire::len(&words), &mut |room| wire::frame(room, &words, |_| Ok(0)))
            .is_ok()
    }

    /// Acts on a `WINDOW_DATA` record.
    pub(in crate::engine::bond) fn receive_answer(&mut self, bytes: Racy<'_>) -> Result<()> {
        let op = self.asking.front().and_then(|&number| self.ops.get_mut((number - self.first) as usize));
        let op = op.filter(|op| bytes.len() <= op.len - op.recorded);
        let op = op.ok_or(Error::Protocol("it sent data that was not asked for"))?;
        match &mut op.work {
            Work::Read(_, sink) => _ = bytes.copy_to(&mut sink[op.recorded..]),
            Work::Transfer(.., memory) => memory.whole().into_iter().for_each(|sink| sink.fill(bytes)),
            _ => {}
        }
        op.recorded += bytes.len();
        if op.recorded == op.len {
            op.awaited = 0;
            self.asking.pop_front();
        }
        Ok(())
    }
}
