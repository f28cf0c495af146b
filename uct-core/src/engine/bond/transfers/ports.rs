//! Carries operations through the windows of RDMA ports.

use std::time::Instant;

use ucs::racy::Racy;

use super::{Op, Transfers, Work};
use crate::engine::Lane;
use crate::engine::bond::protocol::Protocol;
use crate::engine::bond::{LinkState, Port, RailId};
use crate::transport::{Link, Window};
use crate::{Error, Result};

/// With several ports, a longer transfer is spread over them in parts of this length.
const PART: usize = 256 << 10;
/// The most parts that a port takes while the grant may still be on its way to another.
const HEAD_START: usize = 2;

/// Where the next part of an operation goes.
enum Next {
    Part { slot: usize, len: usize },
    Later,
    Records,
}

impl Op {
    fn start_part(&self, window: &dyn Window, link: &mut dyn Link, len: usize) -> Result<()> {
        match &self.work {
            Work::Write(bytes) => window.start_write(link, self.offset, &bytes[..len]),
            Work::Read(token, _) => window.read(link, self.offset, len, *token).map(drop),
            Work::Transfer(_, direction, memory) => {
                let part = memory.part(self.started..self.started + len);
                window.start_part(link, self.offset + self.started as u64, *direction, part)
            }
            Work::Settle => Ok(()),
        }
    }
}

impl Transfers {
    /// Hands the ports all that they take.
    pub(in crate::engine::bond) fn start_parts(
        &mut self,
        protocol: &mut Protocol,
        links: &mut [LinkState],
        lanes: &mut [Lane],
        now: Instant,
    ) {
        self.restart_if_due(protocol);
        while self.restart.is_none()
            && let Some(op) = self.ops.get(self.started).filter(|op| !op.by_records)
        {
            if let Work::Settle = op.work {
                self.start_settling(protocol, links, lanes);
                continue;
            }
            let (slot, len) = match self.choose(protocol, links) {
                Next::Part { slot, len } if self.asking.is_empty() => (slot, len),
                Next::Records => return self.ops[self.started].by_records = true,
                _ => return,
            };
            let (Some((_, link, port)), op) = (links[slot].on_port(lanes), &mut self.ops[self.started])
            else {
                return;
            };
            match op.start_part(&*port.windows[&op.handle], link, len) {
                Ok(()) => {
                    op.started += len;
                    let is_last = op.started == op.len;
                    self.note_part(port, len);
                    protocol.note_departure(slot, len, now);
                    self.started += usize::from(is_last);
                }
                Err(Error::WouldBlock) => return,
                Err(_) => op.by_records = true,
            }
        }
    }

    fn choose(&mut self, protocol: &Protocol, links: &[LinkState]) -> Next {
        let op = &self.ops[self.started];
        let port = |slot: usize| {
            links[slot]
                .port
                .as_ref()
                .filter(|port| protocol.is_confirmed(slot) && port.windows.contains_key(&op.handle))
        };
        let Some(fastest) = protocol.fastest(self.lead, |slot| port(slot).is_some()) else {
            return Next::Records;
        };
        if self.parts == 0 {
            self.lead = fastest;
        }
        let (ports, left) = (links.iter().flat_map(|link| &link.port).count(), op.len - op.started);
        if ports == 1 || op.len <= PART {
            return port(self.lead).map_or(Next::Later, |_| Next::Part { slot: self.lead, len: left });
        }
        // A fence does not wait for writes.
        if self.writes > 0 && self.ops.range(..self.started).any(|it| matches!(it.work, Work::Write(_))) {
            return Next::Later;
        }
        let (all_have_it, len) = ((0..links.len()).filter_map(port).count() == ports, left.min(PART));
        let has_room = |slot| port(slot).is_some_and(|port| all_have_it || port.parts.len() < HEAD_START);
        protocol.quickest_for(len, has_room).map_or(Next::Later, |slot| Next::Part { slot, len })
    }

    /// An adapter vouches for the records that its port has carried. For any other, the peer must be asked.
    fn start_settling(&mut self, protocol: &Protocol, links: &mut [LinkState], lanes: &mut [Lane]) {
        let is_on_socket =
            |(slot, link): (usize, &LinkState)| link.port.is_none() && protocol.carries_records(slot);
        if !self.asking.is_empty() || protocol.waiting() > 0 || links.iter().enumerate().any(is_on_socket) {
            return self.ops[self.started].by_records = true;
        }
        for (slot, link) in links.iter_mut().enumerate() {
            if let Some((rail, link, port)) = link.on_port(lanes)
                && protocol.carries_records(slot)
                && link.settle(rail)
            {
                self.note_part(port, 0);
            }
        }
        self.started += 1;
    }

    fn note_part(&mut self, port: &mut Port, len: usize) {
        port.parts.push_back((self.first + self.started as u64, len));
        self.ops[self.started].awaited += 1;
        self.parts += 1;
    }

    /// Notes the end of a part of operation `number`, and the bytes that it has read.
    pub(in crate::engine::bond) fn finish_part(&mut self, number: u64, read: Option<Racy<'_>>) {
        let Some(op) = self.ops.get_mut(number.wrapping_sub(self.first) as usize) else { return };
        (op.awaited, self.parts) = (op.awaited - 1, self.parts - 1);
        if let (Work::Read(_, bytes), Some(read)) = (&mut op.work, read) {
            read.copy_to(bytes);
        }
    }

    /// Notes that the rail `id` has ended with the parts on its `port`. Their operations stay unfinished.
    pub(in crate::engine::bond) fn lose(&mut self, id: RailId, port: &Port) {
        if let Some(&(number, _)) = port.parts.front() {
            self.parts -= port.parts.len();
            self.lost_rails.push(id);
            self.restart = Some(self.restart.map_or(number, |other| other.min(number)));
        }
    }

    fn restart_if_due(&mut self, protocol: &Protocol) {
        self.lost_rails.retain(|&id| !protocol.peer_has_closed(id));
        if let Some(number) = self.restart.take_if(|_| self.parts == 0 && self.lost_rails.is_empty()) {
            self.started = (number - self.first) as usize;
            self.ops
                .range_mut(self.started..)
                .for_each(|op| (op.started, op.awaited, op.by_records) = (0, 0, false));
        }
    }
}
