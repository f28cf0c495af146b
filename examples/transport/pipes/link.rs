//! The sending half. A record is one packet: two bytes of kind, and then its body.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustix::io::{Errno, write};
use uct::transport::{Fill, Link, MAX_HEADER};
use uct::ucs::os::PrivateFd;
use uct::{Ep, Error, Result};

use super::os::{self, MAX_PACKET, Pipe};

const KIND_LEN: usize = size_of::<u16>();
pub(super) const MAX_MESSAGE: usize = MAX_PACKET - KIND_LEN - MAX_HEADER;

/// The way to one peer.
pub(crate) struct Outbound {
    pub(super) pipe: Pipe,
    pub(super) socket: Arc<PrivateFd>,
}

pub(crate) struct PipeLink {
    /// By the index of the endpoint.
    pub(super) outbound: BTreeMap<usize, Outbound>,
    packet: Box<[u8; MAX_PACKET]>,
}

impl PipeLink {
    pub(super) fn new() -> Self {
        Self { outbound: BTreeMap::new(), packet: Box::new([0; MAX_PACKET]) }
    }
}

impl Link for PipeLink {
    fn send(&mut self, ep: Ep, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        // Ask first: `fill` may run only if its bytes will be sent.
        if !self.has_room(ep) {
            return Err(Error::WouldBlock);
        }
        let (head, body) = self.packet.split_at_mut(KIND_LEN);
        head.copy_from_slice(&kind.to_le_bytes());
        let len = fill((&mut body[..max_len]).into())?;
        match write(&self.outbound[&ep.index()].pipe.write_end, &self.packet[..KIND_LEN + len]) {
            Ok(_) => Ok(()),
            Err(Errno::AGAIN) => Err(Error::Protocol("it took the room in our pipe")),
            Err(errno) => Err(Error::os("write", errno)),
        }
    }

    fn has_room(&mut self, ep: Ep) -> bool {
        self.outbound[&ep.index()].pipe.has_room()
    }

    /// What is in a pipe outlives its writer.
    fn delivers_on_send(&self) -> bool {
        true
    }

    /// The pipe may be full, so this goes through the socket.
    fn say_goodbye(&mut self, ep: Ep) {
        os::say_goodbye(&self.outbound[&ep.index()].socket);
    }
}
