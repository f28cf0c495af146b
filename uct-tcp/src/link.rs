//! The sending half. A record is framed in its endpoint's buffer, and written at once unless the link is corked.

use std::sync::Arc;

use rustix::net::{Shutdown, shutdown};
use ucs::os::PrivateFd;
use ucs::racy::Racy;
use uct_core::transport::{Cipher, Fill, Link, Network};
use uct_core::{Ep, Error, Result};

use crate::framing::{self, GOODBYE, HEADER, HELLO};
use crate::outbox::Outbox;
use crate::socket::{self, Moved};

/// A corked endpoint is written to when it has gathered this much.
const GATHER: usize = 64 << 10;
/// A long transfer is written to the socket when this much of it is sealed.
const SEALED_WRITE: usize = 128 << 10;

/// The way to one peer.
#[derive(Debug)]
pub(crate) struct SendStream {
    pub(crate) socket: Arc<PrivateFd>,
    cipher: Option<Cipher>,
    /// With a cipher, frames wait here until the next write.
    unsealed: Outbox,
    unsent: Outbox,
    /// The socket did not take all that it was last offered.
    pub(crate) is_full: bool,
    /// A write failed. The reader will find out why, after all that the peer sent.
    is_broken: bool,
    /// It follows once all else has left, so that a peer which is given up on sees a failure.
    owes_goodbye: bool,
    /// All is written, and the endpoint ends when the peer hangs up.
    is_shut: bool,
    is_gathered: bool,
    pub(crate) is_suspect: bool,
}

/// The send side of every endpoint. Each has the index of its endpoint.
#[derive(Debug, Default)]
pub(crate) struct TcpLink {
    pub(crate) streams: Vec<Option<SendStream>>,
    is_corked: bool,
    /// The streams that wait for the cork, those that have become full, and those whose bytes the peer's kernel
    /// may not have acknowledged.
    gathered: Vec<usize>,
    pub(crate) filled: Vec<usize>,
    pub(crate) suspects: Vec<usize>,
}

impl SendStream {
    /// Where frames are put together.
    #[inline(always)]
    fn frames(&mut self) -> &mut Outbox {
        if self.cipher.is_some() { &mut self.unsealed } else { &mut self.unsent }
    }

    fn seal(&mut self) {
        if let Some(cipher) = &self.cipher {
            let len = Cipher::sealed_len(self.unsealed.len());
            cipher.seal(self.unsealed.bytes(), self.unsent.room(len));
            self.unsent.commit(len);
            self.unsealed.consume(usize::MAX);
        }
    }

    fn send_clear(&mut self, body: &[Racy<'_>]) {
        let mut sent = self.wrote(socket::send_parts(&self.socket, self.unsent.bytes(), body));
        for part in body {
            part.split_at(sent).into_iter().for_each(|(_, rest)| self.unsent.append(rest));
            sent = sent.saturating_sub(part.len());
        }
        self.is_full = self.unsent.len() > 0;
    }

    /// Chunk by chunk, so that the bytes stay in the cache.
    fn send_sealed(&mut self, body: &[Racy<'_>]) {
        for &(mut part) in body {
            while !part.is_empty() {
                let room = Cipher::MAX_CHUNK.saturating_sub(self.unsealed.len());
                let Some((now, later)) = part.split_at(room.min(part.len())) else { break };
                self.unsealed.append(now);
                part = later;
                if self.unsealed.len() >= Cipher::MAX_CHUNK {
                    self.seal();
                }
                if self.unsent.len() >= SEALED_WRITE && !self.is_full {
                    self.write();
                }
            }
        }
        self.write();
    }

    /// Notes the result of a write, and returns how much it took beyond the unsent bytes.
    fn wrote(&mut self, moved: Moved) -> usize {
        let len = match moved {
            Moved::Bytes(len) => len,
            Moved::NotNow => 0,
            Moved::Never(_) => usize::MAX,
        };
        self.is_broken |= len == usize::MAX;
        len - self.unsent.consume(len)
    }

    /// Writes as much of what is unsent as the socket takes.
    fn write(&mut self) {
        self.seal();
        if self.unsent.len() > 0 {
            self.wrote(socket::send(&self.socket, self.unsent.bytes()));
        }
        self.is_full = self.unsent.len() > 0;
    }
}

impl TcpLink {
    pub(crate) fn add(&mut self, index: usize, socket: Arc<PrivateFd>, cipher: Option<Cipher>) {
        if self.streams.len() <= index {
            self.streams.resize_with(index + 1, || None);
        }
        let stream = self.streams[index].insert(SendStream {
            socket,
            cipher,
            unsealed: Outbox::default(),
            unsent: Outbox::default(),
            is_full: false,
            is_broken: false,
            owes_goodbye: false,
            is_shut: false,
            is_gathered: false,
            is_suspect: false,
        });
        stream.frames().append(HELLO[..].into());
        self.write(index);
    }

    #[inline(always)]
    pub(crate) fn stream(&mut self, index: usize) -> Option<&mut SendStream> {
        self.streams.get_mut(index)?.as_mut()
    }

    fn write(&mut self, index: usize) {
        let Some(stream) = self.stream(index) else { return };
        let was_full = stream.is_full;
        stream.write();
        self.note_write(index, was_full);
    }

    pub(crate) fn write_if_full(&mut self, index: usize) {
        if self.stream(index).is_some_and(|stream| stream.is_full) {
            self.write(index);
        }
    }

    /// See [`Driver::undelivered`](uct_core::transport::Driver::undelivered).
    pub(crate) fn undelivered(&mut self, index: usize) -> usize {
        self.write(index);
        let Some(stream) = self.stream(index) else { return 0 };
        if stream.is_broken {
            // Until the reader has ended it, after which another rail may take what it has lost.
            return 1;
        }
        if stream.owes_goodbye && !stream.is_full && !Network::has_unsent(&stream.socket) {
            stream.owes_goodbye = false;
            stream.frames().append(GOODBYE[..].into());
            return self.undelivered(index);
        }
        usize::from(stream.owes_goodbye) + stream.unsent.len() + Network::unacknowledged(&stream.socket)
    }

    fn note_write(&mut self, index: usize, was_full: bool) {
        let Some(Some(stream)) = self.streams.get_mut(index) else { return };
        if stream.is_full && !was_full {
            self.filled.push(index);
        }
        if !std::mem::replace(&mut stream.is_suspect, true) {
            self.suspects.push(index);
        }
    }

    /// The stream, unless its socket is full.
    #[inline(always)]
    fn with_room(&mut self, index: usize) -> Result<&mut SendStream> {
        self.stream(index).filter(|stream| !stream.is_full).ok_or(Error::WouldBlock)
    }
}

impl Link for TcpLink {
    fn delivers_on_send(&self) -> bool {
        false
    }

    fn max_bulk(&self) -> usize {
        framing::MAX_BULK
    }

    fn gathers(&self) -> bool {
        true
    }

    fn send(&mut self, ep: Ep, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        let index = ep.index();
        let is_corked = self.is_corked;
        let stream = self.with_room(index)?;
        let (header, body) = stream.frames().room(HEADER + max_len).split_at_mut(HEADER);
        let len = fill(body.into())?.min(max_len);
        header.copy_from_slice(&framing::record_header(kind, len));
        stream.frames().commit(HEADER + len);
        if !is_corked || stream.frames().len() >= GATHER {
            self.write(index);
        } else if !std::mem::replace(&mut stream.is_gathered, true) {
            self.gathered.push(index);
        }
        Ok(())
    }

    /// What the socket does not take is copied. The receiver is then the slower side, so there is time for that.
    fn send_bulk(&mut self, ep: Ep, kind: u16, head: &[u64], body: &[Racy<'_>]) -> Result<()> {
        let index = ep.index();
        let stream = self.with_room(index)?;
        framing::bulk_header(kind, head, body.iter().map(|part| part.len()).sum())
            .for_each(|byte| stream.frames().append([byte][..].into()));
        if stream.cipher.is_some() {
            stream.send_sealed(body)
        } else {
            stream.send_clear(body)
        }
        self.note_write(index, false);
        Ok(())
    }

    fn has_room(&mut self, ep: Ep) -> bool {
        let index = ep.index();
        self.with_room(index).is_ok_and(|stream| !stream.is_shut)
    }

    fn holds_back(&mut self, ep: Ep) -> bool {
        self.stream(ep.index()).is_some_and(|stream| stream.is_full)
    }

    fn set_corked(&mut self, is_corked: bool) {
        self.is_corked = is_corked;
        while let Some(index) = self.gathered.pop() {
            self.stream(index).into_iter().for_each(|stream| stream.is_gathered = false);
            self.write(index);
        }
    }

    /// The kernel soon gives up on a closed socket whose peer does not read, so one with unsent bytes stays open.
    fn is_drained(&mut self, ep: Ep) -> bool {
        let index = ep.index();
        if self.with_room(index).is_ok() {
            self.write(index);
        }
        let Some(stream) = self.stream(index) else { return true };
        if !stream.is_full && !stream.is_shut && Network::has_unsent(&stream.socket) {
            stream.is_shut = shutdown(&stream.socket, Shutdown::Write).is_ok();
        }
        !stream.is_full && !stream.is_shut
    }

    fn say_goodbye(&mut self, ep: Ep) {
        let index = ep.index();
        if let Some(stream) = self.stream(index) {
            stream.owes_goodbye = !stream.is_shut;
        }
    }
}
