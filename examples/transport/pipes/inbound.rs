//! Receives the records of one peer, and after the last one tells how the peer ended.

use std::sync::Arc;

use rustix::io::{Errno, read};
use uct::transport::{Core, Host};
use uct::ucs::os::PrivateFd;
use uct::{Ep, Error, Result};

use super::os::{self, MAX_PACKET};

/// The most records in one `progress`, so that a busy peer starves no other.
const BURST: usize = 32;

pub(super) struct Inbound {
    ep: Ep,
    pub(super) pipe: PrivateFd,
    socket: Arc<PrivateFd>,
    packet: Box<[u8; MAX_PACKET]>,
    /// The length of the packet, if it has been read and not yet delivered.
    waiting: Option<usize>,
    /// Nothing is delivered or reported until the engine resumes the endpoint.
    pub(super) is_held: bool,
    /// The alarm rings once for all that is there, so this stays set until a read finds nothing.
    pub(super) may_have_more: bool,
}

impl Inbound {
    pub(super) fn new(ep: Ep, pipe: PrivateFd, socket: Arc<PrivateFd>) -> Self {
        let packet = Box::new([0; MAX_PACKET]);
        Self { ep, pipe, socket, packet, waiting: None, is_held: true, may_have_more: true }
    }

    pub(super) fn has_work(&self) -> bool {
        self.may_have_more && !self.is_held
    }

    /// Returns how much it did.
    pub(super) fn poll(&mut self, host: &mut Host<'_>) -> usize {
        let mut work = 0;
        while work < BURST && self.has_work() {
            match self.deliver_next(host) {
                Ok(()) => work += 1,
                Err(Error::WouldBlock) => self.may_have_more = false,
                Err(why) => {
                    self.end(host.core, why);
                    return work + 1;
                }
            }
        }
        work
    }

    fn deliver_next(&mut self, host: &mut Host<'_>) -> Result<()> {
        let len = match self.waiting.take() {
            Some(len) => len,
            None => self.read_packet()?,
        };
        let (&kind, body) =
            self.packet[..len].split_first_chunk().ok_or(Error::Protocol("a packet has no kind"))?;
        let kind = u16::from_le_bytes(kind);
        if host.core.accepts(self.ep, kind) {
            // The packet is no longer `waiting`, so a handler that panics does not get it twice.
            host.deliver(self.ep, kind, body.into());
        } else {
            (self.waiting, self.is_held) = (Some(len), true);
        }
        Ok(())
    }

    fn read_packet(&mut self) -> Result<usize> {
        match read(&self.pipe, &mut self.packet[..]) {
            // A pipe ends behind its last packet, however its writer went.
            Ok(0) => Err(Error::PeerDied),
            Ok(len) => Ok(len),
            Err(Errno::AGAIN) => Err(Error::WouldBlock),
            Err(errno) => Err(Error::os("read", errno)),
        }
    }

    fn end(&mut self, core: &mut Core, why: Error) {
        self.is_held = true;
        match why {
            Error::PeerDied if os::heard_goodbye(&self.socket) => core.end(self.ep, Ok(())),
            // The engine knows whether a close had finished.
            Error::PeerDied => core.hang_up(self.ep),
            _ => core.end(self.ep, Err(why)),
        }
    }
}
