//! The regions that the peer of a bond can reach: through each port, and by records while it has none.
//!
//! The bond's grant is a handle. Each rail tells the peer its own grant for that handle, behind the work that makes it valid.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use ucs::racy::Racy;

use super::protocol::Protocol;
use super::{Bond, LinkState, RECORD_PIECE};
use crate::engine::{Lane, wire};
use crate::transport::{Block, MAX_PENDING, Reach};
use crate::{Error, Result, Rights};

/// Above what a peer can have granted at once, unless `UCT_MAX_IMPORTS` is raised sixteenfold.
const MAX_WINDOWS: usize = 1 << 20;

pub(super) const NO_PORT: Error = Error::Protocol("it granted a region where there is no RDMA port");
const NOT_GRANTED: Error = Error::Protocol("it reached for memory that it was not granted");

#[derive(Default)]
pub(super) struct Grants {
    blocks: HashMap<u64, Arc<Block>>,
    /// By the address of the block.
    handles: HashMap<usize, u64>,
    made: u64,
    /// What the peer's gets have yet to be sent: a block unless they are empty, an offset and a length.
    asked: VecDeque<(Option<Arc<Block>>, u64, usize)>,
}

impl Grants {
    /// Acts on a `WINDOW_PUT` record.
    pub(super) fn receive_put(&self, record: Racy<'_>) -> Result<()> {
        let ([handle, offset], bytes) = wire::parse(record)?;
        let block = self.blocks.get(&handle).filter(|block| block.rights().allow(Rights::Write));
        block.and_then(|block| block.writable(offset, bytes.len()).ok()).ok_or(NOT_GRANTED)?.copy_from(bytes);
        Ok(())
    }

    /// Acts on a `WINDOW_GET` record.
    pub(super) fn receive_get(&mut self, record: Racy<'_>) -> Result<()> {
        let ([handle, offset, len], _) = wire::parse(record)?;
        let len = usize::try_from(len).map_err(|_| NOT_GRANTED)?;
        let is_allowed =
            |block: &&Arc<Block>| block.rights().allow(Rights::Read) && block.readable(offset, len).is_ok();
        let block =
            (len > 0).then(|| self.blocks.get(&handle).filter(is_allowed).ok_or(NOT_GRANTED)).transpose()?;
        if self.asked.len() >= MAX_PENDING {
            return Err(Error::Protocol("it has too many gets under way"));
        }
        self.asked.push_back((block.cloned(), offset, len));
        Ok(())
    }

    /// Appends the next `WINDOW_DATA` record, and returns whether there was one.
    pub(super) fn append_answer(&mut self, protocol: &mut Protocol) -> bool {
        let Some((block, offset, left)) = self.asked.front_mut() else { return false };
        let len = RECORD_PIECE.min(*left);
        let bytes =
            block.as_ref().and_then(|block| block.readable(*offset, len).ok()).unwrap_or([][..].into());
        let appended = protocol.append(wire::WINDOW_DATA, len, &mut |room| Ok(room.copy_from(bytes)));
        (*offset, *left) = (offset.saturating_add(len as u64), *left - len);
        if *left == 0 {
            self.asked.pop_front();
        }
        appended.is_ok()
    }
}

impl LinkState {
    /// Opens `block` on its port, and returns whether it has.
    fn grant(&mut self, lanes: &mut [Lane], handle: u64, block: &Arc<Block>) -> bool {
        let Some((rail, link, port)) = self.on_port(lanes) else { return false };
        let Ok(Some(grant)) = link.grant(rail, block) else { return false };
        port.notices.push_back((handle, Some((grant, block.memory().bytes().len() as u64))));
        true
    }

    /// Acts on a `RAIL_GRANT` record.
    pub(super) fn receive_notice(&mut self, lanes: &mut [Lane], record: Racy<'_>) -> Result<()> {
        let ((rail, link, port), ([handle], rest)) =
            (self.on_port(lanes).ok_or(NO_PORT)?, wire::parse(record)?);
        if rest.is_empty() {
            port.windows.remove(&handle);
            return Ok(());
        }
        let ([first, second, len], _) = wire::parse(rest)?;
        if port.windows.len() >= MAX_WINDOWS {
            return Err(Error::Protocol("it granted more regions than it can have"));
        }
        if let Reach::Window(window) = link.attach(rail, [first, second], len, true)? {
            port.windows.insert(handle, window);
        }
        Ok(())
    }
}

impl Bond {
    /// Returns the handle of `block`, unless it is better served through the queue. While no port is up, one may yet come back.
    pub(super) fn grant(&mut self, lanes: &mut [Lane], block: &Arc<Block>) -> Option<u64> {
        let address = Arc::as_ptr(block).addr();
        if let Some(&handle) = self.grants.handles.get(&address) {
            return Some(handle);
        }
        let handle = self.grants.made + 1;
        let opened =
            self.links.iter_mut().map(|link| usize::from(link.grant(lanes, handle, block))).sum::<usize>();
        let awaits_port = self.terms.rails.ports > 0 && self.links.iter().all(|link| link.port.is_none());
        (opened > 0 || awaits_port).then(|| {
            self.grants.made = handle;
            self.grants.handles.insert(address, handle);
            self.grants.blocks.insert(handle, block.clone());
            handle
        })
    }

    pub(super) fn end_grant(&mut self, lanes: &mut [Lane], block: &Arc<Block>) {
        let Some(handle) = self.grants.handles.remove(&Arc::as_ptr(block).addr()) else { return };
        self.grants.blocks.remove(&handle);
        for link in &mut self.links {
            if let Some((rail, link, port)) = link.on_port(lanes) {
                link.end_grant(rail, block);
                port.notices.push_back((handle, None));
            }
        }
    }

    /// Opens all that was granted on the port in `slot`, which has just come up.
    pub(super) fn renew_grants(&mut self, lanes: &mut [Lane], slot: usize) {
        for (&handle, block) in &self.grants.blocks {
            self.links[slot].grant(lanes, handle, block);
        }
    }

    pub(super) fn owes_notices(&self) -> bool {
        self.links.iter().flat_map(|link| &link.port).any(|port| !port.notices.is_empty())
    }

    pub(super) fn send_notices(&mut self, lanes: &mut [Lane]) {
        for link in &mut self.links {
            let Some((rail, link, port)) = link.on_port(lanes) else { continue };
            while let Some(&(handle, opened)) = port.notices.front() {
                let words: &[u64] = match opened {
                    Some(([first, second], len)) => &[handle, first, second, len],
                    None => &[handle],
                };
                if !link.try_send_behind(rail, wire::RAIL_GRANT, words, [][..].into()) {
                    break;
                }
                port.notices.pop_front();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Region;
    use crate::fixtures::ENGINE;

    #[test]
    fn records_reach_only_what_was_granted() {
        let (put, get) = (ENGINE.get("window put"), ENGINE.get("window get"));
        for (handle, len, rights, may_put, may_get) in [
            (1, 8, Rights::ReadWrite, true, true),
            (1, 8, Rights::Read, false, true),
            (1, 8, Rights::Write, true, false),
            (1, 7, Rights::ReadWrite, false, false),
            (2, 8, Rights::ReadWrite, false, false),
        ] {
            let (region, mut grants, mut last) =
                (Region::new(vec![0_u8; len], rights), Grants::default(), [0]);
            grants.blocks.insert(handle, Block::of(&region).clone());
            assert_eq!(grants.receive_put(put[..].into()).is_ok(), may_put);
            assert_eq!(grants.receive_get(get[..].into()).is_ok(), may_get);
            region.read(len - 1, &mut last).unwrap();
            assert_eq!(last == *b"i", may_put);
            assert!((0..=MAX_PENDING).any(|_| grants.receive_get(get[..].into()).is_err()));
        }
    }
}
