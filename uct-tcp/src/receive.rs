//! The receiving half. All endpoints read into one buffer, and each keeps only what it could not use.

use std::ops::Range;
use std::sync::Arc;

use ucs::os::PrivateFd;
use uct_core::transport::{Cipher, Host, Network};
use uct_core::{Ep, Error, Result};

use crate::framing::{Bulk, Decoder, Frame, HEADER, MAX_RECORD};
use crate::socket::{self, Moved};

/// The most that is read at once. It holds a whole frame behind any part of one.
const BUFFER: usize = 4 * MAX_RECORD;
/// The same for encrypted bytes. Opened, they fit behind any part of a frame.
const SEALED: usize = BUFFER - MAX_RECORD - HEADER;
/// After a bulk frame another is likely, and its bytes should not land in the buffer.
const AFTER_BULK: usize = 256;
/// Reads from one socket in one `progress`.
const MAX_READS: usize = 8;

/// What has come from one peer.
#[derive(Debug)]
pub(crate) struct RecvStream {
    pub(crate) ep: Ep,
    socket: Arc<PrivateFd>,
    decoder: Decoder,
    rest: Vec<u8>,
    cipher: Option<Cipher>,
    /// The start of a chunk that has not come whole.
    sealed_rest: Vec<u8>,
    /// The engine takes nothing from it for now.
    pub(crate) is_held: bool,
    /// It ends when it has nothing more to read.
    pub(crate) is_lost: bool,
    after_bulk: bool,
}

impl RecvStream {
    pub(crate) fn new(ep: Ep, socket: Arc<PrivateFd>, cipher: Option<Cipher>) -> Self {
        let (decoder, rest) = (Decoder::default(), Vec::new());
        Self {
            ep,
            socket,
            decoder,
            rest,
            cipher,
            sealed_rest: Vec::new(),
            is_held: true,
            is_lost: false,
            after_bulk: false,
        }
    }
}

#[derive(Debug)]
pub(crate) struct RecvBuffer {
    buffer: Box<[u8]>,
    /// Where encrypted bytes are read to. It is allocated at their first use.
    sealed: Vec<u8>,
    /// What has not been delivered. It is empty between calls, unless a handler has panicked.
    unread: Range<usize>,
}

impl RecvBuffer {
    pub(crate) fn new() -> Self {
        Self { buffer: vec![0; BUFFER].into(), sealed: Vec::new(), unread: 0..0 }
    }

    /// Moves what is unread to the stream that it came from.
    #[inline(always)]
    pub(crate) fn put_aside(&mut self, stream: &mut RecvStream) {
        if !self.unread.is_empty() {
            stream.rest.extend_from_slice(&self.buffer[self.unread.clone()]);
        }
        self.unread = 0..0;
    }

    pub(crate) fn discard(&mut self) {
        self.unread = 0..0;
    }

    /// Delivers what `stream` has, and returns how much that was. If it ends, it is held.
    #[inline(always)]
    pub(crate) fn drain(&mut self, stream: &mut RecvStream, host: &mut Host<'_>) -> usize {
        let mut work = 0;
        if !stream.rest.is_empty() {
            self.unread = 0..stream.rest.len();
            self.buffer[self.unread.clone()].copy_from_slice(&stream.rest);
            stream.rest.clear();
        }
        if let Err(error) = self.read_and_deliver(stream, host, &mut work) {
            match error {
                Error::PeerDied => host.core.hang_up(stream.ep),
                Error::Closed => host.core.end(stream.ep, Ok(())),
                _ => host.core.end(stream.ep, Err(error)),
            }
            (stream.is_held, work) = (true, work + 1);
        }
        self.put_aside(stream);
        work
    }

    #[inline(always)]
    fn read_and_deliver(
        &mut self,
        stream: &mut RecvStream,
        host: &mut Host<'_>,
        work: &mut usize,
    ) -> Result<()> {
        let mut may_have_more = true;
        for reads in 0.. {
            self.deliver(stream, host, work)?;
            if stream.is_held || !may_have_more || reads == MAX_READS {
                break;
            }
            let (moved, wanted) = self.read(stream, host)?;
            may_have_more = match moved {
                Moved::Bytes(len) => len == wanted || stream.is_lost,
                Moved::NotNow if stream.is_lost => return Err(Network::LOST),
                Moved::NotNow => break,
                Moved::Never(None | Some(libc::ECONNRESET | libc::EPIPE)) => return Err(Error::PeerDied),
                Moved::Never(Some(_)) => return Err(Network::LOST),
            };
            *work += usize::from(stream.after_bulk);
        }
        Ok(())
    }

    /// Reads into the buffer, or a bulk frame into its place. Returns how much was asked for too.
    #[inline(always)]
    fn read(&mut self, stream: &mut RecvStream, host: &mut Host<'_>) -> Result<(Moved, usize)> {
        if let Some(bulk) = stream.decoder.bulk().filter(|_| stream.cipher.is_none()) {
            let mut outcome = None;
            host.core.land(stream.ep, bulk.tag, bulk.head, bulk.done, bulk.left, |places| {
                let moved = socket::receive_parts(&stream.socket, places);
                outcome = Some((moved, places.iter().map(|place| place.len()).sum()));
                let Moved::Bytes(len) = moved else { return 0 };
                stream.decoder.skip(len);
                len
            })?;
            if let Some(outcome) = outcome {
                stream.after_bulk = true;
                return Ok(outcome);
            }
        }
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if stream.cipher.is_some() {
            return self.read_sealed(stream);
        }
        let room = &mut self.buffer[self.unread.end..];
        let wanted = if stream.after_bulk { AFTER_BULK } else { room.len() };
        let moved = socket::receive(&stream.socket, (&mut room[..wanted]).into());
        if let Moved::Bytes(len) = moved {
            self.unread.end += len;
            stream.after_bulk &= len < wanted;
        }
        Ok((moved, wanted))
    }

    /// Opens all chunks that have come whole, so that nothing is left for which the socket would not signal.
    fn read_sealed(&mut self, stream: &mut RecvStream) -> Result<(Moved, usize)> {
        self.sealed.resize(SEALED, 0);
        let (known, room) = self.sealed.split_at_mut(stream.sealed_rest.len());
        let (wanted, moved) = (room.len(), socket::receive(&stream.socket, room.into()));
        if let (Moved::Bytes(len), Some(cipher)) = (moved, &stream.cipher) {
            known.copy_from_slice(&stream.sealed_rest);
            let mut sealed = &self.sealed[..stream.sealed_rest.len() + len];
            self.unread.end += cipher.open(&mut sealed, &mut self.buffer[self.unread.end..])?;
            sealed.clone_into(&mut stream.sealed_rest);
            stream.after_bulk = !sealed.is_empty();
        }
        Ok((moved, wanted))
    }

    #[inline(always)]
    fn deliver(&mut self, stream: &mut RecvStream, host: &mut Host<'_>, work: &mut usize) -> Result<()> {
        let mut input = &self.buffer[self.unread.clone()];
        while !input.is_empty() {
            let mut decoder = stream.decoder;
            let frame = decoder.next(&mut input)?;
            if let Some(Frame::Record(kind, _) | Frame::Part(Bulk { tag: kind, .. }, _)) = frame
                && !host.core.accepts(stream.ep, kind)
            {
                stream.is_held = true;
                break;
            }
            (stream.decoder, self.unread.start) = (decoder, self.unread.end - input.len());
            match frame {
                Some(Frame::Record(kind, bytes)) => _ = host.deliver(stream.ep, kind, bytes.into()),
                Some(Frame::Part(bulk, bytes)) => {
                    host.core.land_copy(stream.ep, bulk.tag, bulk.head, bulk.done, bytes)?
                }
                Some(Frame::End) => return Err(Error::Closed),
                None => break,
            }
            *work += 1;
        }
        Ok(())
    }
}
