//! The receiving half. All endpoints read into one buffer, and each keeps only what it could not use.

use std::ops::Range;
use std::sync::Arc;

use ucs::os::PrivateFd;
use uct_core::transport::{Handler, Host};
use uct_core::{Ep, Error, Result};

use crate::framing::{Bulk, Decoder, Frame, MAX_RECORD};
use crate::outbox::Outbox;
use crate::socket::{self, Moved};

/// The most that is read at once. It holds a whole frame behind any part of one.
const BUFFER: usize = 4 * MAX_RECORD;
/// After a bulk frame another is likely, and its bytes should not land in the buffer.
const AFTER_BULK: usize = 256;
/// Reads from one socket in one `progress`.
const MAX_READS: usize = 8;

pub(crate) const LOST: Error = Error::Unreachable("its host has stopped answering");

/// What has come from one peer.
#[derive(Debug)]
pub(crate) struct Inlet {
    pub(crate) ep: Ep,
    socket: Arc<PrivateFd>,
    decoder: Decoder,
    rest: Vec<u8>,
    /// The engine takes nothing from it for now.
    pub(crate) is_held: bool,
    /// It ends when it has nothing more to read.
    pub(crate) is_lost: bool,
    after_bulk: bool,
}

impl Inlet {
    pub(crate) fn new(ep: Ep, socket: Arc<PrivateFd>) -> Self {
        let (decoder, rest) = (Decoder::default(), Vec::new());
        Self { ep, socket, decoder, rest, is_held: true, is_lost: false, after_bulk: false }
    }
}

#[derive(Debug)]
pub(crate) struct Inbox {
    buffer: Box<[u8]>,
    /// What has not been delivered. It is empty between calls, unless a handler has panicked.
    unread: Range<usize>,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        Self { buffer: vec![0; BUFFER].into(), unread: 0..0 }
    }

    /// Moves what is unread to the inlet that it came from.
    #[inline(always)]
    pub(crate) fn put_aside(&mut self, inlet: &mut Inlet) {
        if !self.unread.is_empty() {
            inlet.rest.extend_from_slice(&self.buffer[self.unread.clone()]);
        }
        self.unread = 0..0;
    }

    pub(crate) fn discard(&mut self) {
        self.unread = 0..0;
    }

    /// Delivers what `inlet` has, and returns how much that was. If it ends, it is held.
    #[inline(always)]
    pub(crate) fn drain(
        &mut self,
        inlet: &mut Inlet,
        host: &mut Host<'_, Outbox, impl Handler<Outbox>>,
    ) -> usize {
        let mut work = 0;
        if !inlet.rest.is_empty() {
            self.unread = 0..inlet.rest.len();
            self.buffer[self.unread.clone()].copy_from_slice(&inlet.rest);
            inlet.rest.clear();
        }
        if let Err(error) = self.read_and_deliver(inlet, host, &mut work) {
            match error {
                Error::PeerDied => host.core.hang_up(inlet.ep),
                Error::Closed => host.core.end(inlet.ep, Ok(())),
                _ => host.core.end(inlet.ep, Err(error)),
            }
            (inlet.is_held, work) = (true, work + 1);
        }
        self.put_aside(inlet);
        work
    }

    #[inline(always)]
    fn read_and_deliver(
        &mut self,
        inlet: &mut Inlet,
        host: &mut Host<'_, Outbox, impl Handler<Outbox>>,
        work: &mut usize,
    ) -> Result<()> {
        let mut may_have_more = true;
        for reads in 0.. {
            self.deliver(inlet, host, work)?;
            if inlet.is_held || !may_have_more || reads == MAX_READS {
                break;
            }
            let (moved, wanted) = self.read(inlet, host)?;
            may_have_more = match moved {
                Moved::Bytes(len) => len == wanted || inlet.is_lost,
                Moved::NotNow if inlet.is_lost => return Err(LOST),
                Moved::NotNow => break,
                Moved::Never(None | Some(libc::ECONNRESET | libc::EPIPE)) => return Err(Error::PeerDied),
                Moved::Never(Some(_)) => return Err(LOST),
            };
            *work += usize::from(inlet.after_bulk);
        }
        Ok(())
    }

    /// Reads into the buffer, or a bulk frame into its place. Returns how much was asked for too.
    #[inline(always)]
    fn read(
        &mut self,
        inlet: &mut Inlet,
        host: &mut Host<'_, Outbox, impl Handler<Outbox>>,
    ) -> Result<(Moved, usize)> {
        if let Some(bulk) = inlet.decoder.bulk() {
            let mut outcome = None;
            host.core.land(inlet.ep, bulk.tag, bulk.head, bulk.done, bulk.left, |place| {
                let moved = socket::receive(&inlet.socket, place);
                outcome = Some((moved, place.len()));
                let Moved::Bytes(len) = moved else { return 0 };
                inlet.decoder.skip(len);
                len
            })?;
            if let Some(outcome) = outcome {
                inlet.after_bulk = true;
                return Ok(outcome);
            }
        }
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        let room = &mut self.buffer[self.unread.end..];
        let wanted = if inlet.after_bulk { AFTER_BULK } else { room.len() };
        let moved = socket::receive(&inlet.socket, (&mut room[..wanted]).into());
        if let Moved::Bytes(len) = moved {
            self.unread.end += len;
            inlet.after_bulk &= len < wanted;
        }
        Ok((moved, wanted))
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        inlet: &mut Inlet,
        host: &mut Host<'_, Outbox, impl Handler<Outbox>>,
        work: &mut usize,
    ) -> Result<()> {
        let mut input = &self.buffer[self.unread.clone()];
        while !input.is_empty() {
            let mut decoder = inlet.decoder;
            let frame = decoder.next(&mut input)?;
            if let Some(Frame::Record(tag, _) | Frame::Part(Bulk { tag, .. }, _)) = frame
                && !host.core.accepts(inlet.ep, tag)
            {
                inlet.is_held = true;
                break;
            }
            (inlet.decoder, self.unread.start) = (decoder, self.unread.end - input.len());
            match frame {
                Some(Frame::Record(tag, bytes)) => host.deliver(inlet.ep, tag, bytes.into()),
                Some(Frame::Part(bulk, bytes)) => {
                    host.core.land_copy(inlet.ep, bulk.tag, bulk.head, bulk.done, bytes)?
                }
                Some(Frame::End) => return Err(Error::Closed),
                None => break,
            }
            *work += 1;
        }
        Ok(())
    }
}
