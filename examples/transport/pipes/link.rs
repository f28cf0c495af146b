//! The sending half. A record is one packet: two bytes of tag, and then its body.

use std::convert::Infallible;
use std::sync::Arc;

use rustix::io::{Errno, write};
use uct_core::transport::{Link, MAX_HEADER};
use uct_core::ucs::os::PrivateFd;
use uct_core::ucs::racy::RacyMut;
use uct_core::{Error, Result};

use super::os::{self, MAX_PACKET, Pipe};

const TAG_LEN: usize = size_of::<u16>();

/// The way to one peer.
pub(crate) struct Outlet {
    pub(super) pipe: Pipe,
    pub(super) socket: Arc<PrivateFd>,
}

pub(crate) struct PipeLink {
    packet: Box<[u8; MAX_PACKET]>,
}

impl PipeLink {
    pub(super) fn new() -> Self {
        Self { packet: Box::new([0; MAX_PACKET]) }
    }
}

impl Link for PipeLink {
    const NAME: &'static str = "pipes";
    const MAX_RECORD: usize = MAX_PACKET - TAG_LEN;
    const MAX_MESSAGE: usize = Self::MAX_RECORD - MAX_HEADER;
    /// What is in a pipe outlives its writer.
    const DELIVERS_ON_SEND: bool = true;

    type Conn = Outlet;
    /// No region is reached directly.
    type Window = Infallible;

    fn send(
        &mut self,
        outlet: &mut Outlet,
        tag: u16,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()> {
        // Ask first: `fill` may run only if its bytes will be sent.
        if !self.has_room(outlet) {
            return Err(Error::WouldBlock);
        }
        let (head, body) = self.packet.split_at_mut(TAG_LEN);
        head.copy_from_slice(&tag.to_le_bytes());
        let len = fill((&mut body[..max_len]).into())?;
        match write(&outlet.pipe.write_end, &self.packet[..TAG_LEN + len]) {
            Ok(_) => Ok(()),
            Err(Errno::AGAIN) => Err(Error::Protocol("it took the room in our pipe")),
            Err(errno) => Err(Error::os("write", errno)),
        }
    }

    fn has_room(&mut self, outlet: &mut Outlet) -> bool {
        outlet.pipe.has_room()
    }

    /// The pipe may be full, so this goes through the socket.
    fn say_goodbye(&mut self, outlet: &mut Outlet) {
        os::say_goodbye(&outlet.socket);
    }
}
