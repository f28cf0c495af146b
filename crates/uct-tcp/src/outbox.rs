//! The sending half. A record is framed in its endpoint's buffer, and written at once unless the link is corked.

use std::convert::Infallible;
use std::sync::Arc;

use rustix::net::{Shutdown, shutdown};
use ucs::os::PrivateFd;
use ucs::racy::{Racy, RacyMut};
use uct_core::transport::{Link, Network};
use uct_core::{Error, Result};

use crate::framing::{self, GOODBYE, HEADER, HELLO};
use crate::socket::{self, Moved};

/// A corked endpoint is written to when it has gathered this much.
const GATHER: usize = 64 << 10;

/// The way to one peer.
#[derive(Debug)]
pub(crate) struct Outlet {
    pub(crate) socket: Arc<PrivateFd>,
    /// The bytes from `start` to `end` are unsent.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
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

/// The send side of every endpoint. A connection is an index into it.
#[derive(Debug, Default)]
pub struct Outbox {
    pub(crate) outlets: Vec<Option<Outlet>>,
    is_corked: bool,
    /// The outlets that wait for the cork, those that have become full, and those whose bytes the peer's kernel
    /// may not have acknowledged.
    gathered: Vec<usize>,
    pub(crate) filled: Vec<usize>,
    pub(crate) suspects: Vec<usize>,
}

impl Outlet {
    fn unsent(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline(always)]
    fn room(&mut self, len: usize) -> &mut [u8] {
        if self.buffer.len() < self.end + len {
            self.buffer.resize((self.end + len).next_power_of_two(), 0);
        }
        &mut self.buffer[self.end..][..len]
    }

    fn append(&mut self, bytes: Racy<'_>) {
        self.end += bytes.copy_to(self.room(bytes.len()));
    }

    /// Notes the result of a write, and returns how much it took beyond the unsent bytes.
    fn wrote(&mut self, moved: Moved) -> usize {
        let len = match moved {
            Moved::Bytes(len) => len,
            Moved::NotNow => 0,
            Moved::Never(_) => usize::MAX,
        };
        self.is_broken |= len == usize::MAX;
        let ours = len.min(self.end - self.start);
        self.start += ours;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
        len - ours
    }

    /// Writes what is unsent, and returns whether that was all.
    fn write(&mut self) -> bool {
        if self.end > 0 {
            self.wrote(socket::send(&self.socket, self.unsent()));
        }
        self.is_full = self.end > 0;
        !self.is_full
    }
}

impl Outbox {
    pub(crate) fn add(&mut self, index: usize, socket: Arc<PrivateFd>) {
        if self.outlets.len() <= index {
            self.outlets.resize_with(index + 1, || None);
        }
        self.outlets[index] = Some(Outlet {
            socket,
            buffer: HELLO.to_vec(),
            start: 0,
            end: HELLO.len(),
            is_full: false,
            is_broken: false,
            owes_goodbye: false,
            is_shut: false,
            is_gathered: false,
            is_suspect: false,
        });
        self.write(index);
    }

    #[inline(always)]
    pub(crate) fn outlet(&mut self, index: usize) -> Option<&mut Outlet> {
        self.outlets.get_mut(index)?.as_mut()
    }

    fn write(&mut self, index: usize) {
        let was_full = self.outlet(index).is_none_or(|outlet| std::mem::replace(&mut outlet.is_full, false));
        self.outlet(index).map(Outlet::write);
        self.note_write(index, was_full);
    }

    pub(crate) fn write_if_full(&mut self, index: usize) {
        if self.outlet(index).is_some_and(|outlet| outlet.is_full) {
            self.write(index);
        }
    }

    /// See [`Driver::undelivered`](uct_core::transport::Driver::undelivered).
    pub(crate) fn undelivered(&mut self, index: usize) -> usize {
        self.write(index);
        let Some(outlet) = self.outlet(index).filter(|outlet| !outlet.is_broken) else { return 0 };
        if outlet.owes_goodbye && !outlet.is_full && !Network::has_unsent(&outlet.socket) {
            outlet.owes_goodbye = false;
            outlet.append(GOODBYE[..].into());
            return self.undelivered(index);
        }
        usize::from(outlet.owes_goodbye) + outlet.unsent().len() + Network::unacknowledged(&outlet.socket)
    }

    fn note_write(&mut self, index: usize, was_full: bool) {
        let Some(Some(outlet)) = self.outlets.get_mut(index) else { return };
        if outlet.is_full && !was_full {
            self.filled.push(index);
        }
        if !std::mem::replace(&mut outlet.is_suspect, true) {
            self.suspects.push(index);
        }
    }

    /// The outlet, unless its socket is full.
    #[inline(always)]
    fn with_room(&mut self, index: usize) -> Result<&mut Outlet> {
        self.outlet(index).filter(|outlet| !outlet.is_full).ok_or(Error::WouldBlock)
    }
}

impl Link for Outbox {
    const NAME: &'static str = "tcp";
    const MAX_RECORD: usize = framing::MAX_RECORD;
    const MAX_BULK: usize = framing::MAX_BULK;
    const DELIVERS_ON_SEND: bool = false;
    type Conn = usize;
    type Window = Infallible;

    #[inline(always)]
    fn send(
        &mut self,
        &mut index: &mut usize,
        tag: u16,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()> {
        let is_corked = self.is_corked;
        let outlet = self.with_room(index)?;
        let (header, body) = outlet.room(HEADER + max_len).split_at_mut(HEADER);
        let len = fill(body.into())?.min(max_len);
        header.copy_from_slice(&framing::record_header(tag, len));
        outlet.end += HEADER + len;
        if !is_corked || outlet.end >= GATHER {
            self.write(index);
        } else if !std::mem::replace(&mut outlet.is_gathered, true) {
            self.gathered.push(index);
        }
        Ok(())
    }

    /// What the socket does not take is copied. The receiver is then the slower side, so there is time for that.
    fn send_bulk(&mut self, &mut index: &mut usize, tag: u16, head: &[u64], body: Racy<'_>) -> Result<()> {
        let outlet = self.with_room(index)?;
        framing::bulk_header(tag, head, body.len()).for_each(|byte| outlet.append([byte][..].into()));
        let sent = outlet.wrote(socket::send_two(&outlet.socket, [outlet.unsent().into(), body]));
        body.split_at(sent).into_iter().for_each(|(_, rest)| outlet.append(rest));
        outlet.is_full = outlet.end > 0;
        self.note_write(index, false);
        Ok(())
    }

    fn has_room(&mut self, &mut index: &mut usize) -> bool {
        self.with_room(index).is_ok_and(|outlet| !outlet.is_shut)
    }

    #[inline(always)]
    fn cork(&mut self) {
        self.is_corked = true;
    }

    #[inline(always)]
    fn uncork(&mut self) {
        self.is_corked = false;
        while let Some(index) = self.gathered.pop() {
            self.outlet(index).into_iter().for_each(|outlet| outlet.is_gathered = false);
            self.write(index);
        }
    }

    /// The kernel soon gives up on a closed socket whose peer does not read, so one with unsent bytes stays open.
    fn is_drained(&mut self, &mut index: &mut usize) -> bool {
        if self.with_room(index).is_ok() {
            self.write(index);
        }
        let Some(outlet) = self.outlet(index) else { return true };
        if !outlet.is_full && !outlet.is_shut && Network::has_unsent(&outlet.socket) {
            outlet.is_shut = shutdown(&outlet.socket, Shutdown::Write).is_ok();
        }
        !outlet.is_full && !outlet.is_shut
    }

    fn say_goodbye(&mut self, &mut index: &mut usize) {
        if let Some(outlet) = self.outlet(index) {
            outlet.owes_goodbye = !outlet.is_shut;
        }
    }
}
