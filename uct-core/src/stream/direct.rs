//! Lets bytes go straight from their transport to a read that waits for them.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use ucs::racy::{Racy, RacyMut};

use crate::transport::Engine;
use crate::{Ep, Error, Result};

/// The sink of the read that is under way.
pub(super) struct Direct {
    ep: Ep,
    sink: NonNull<[u8]>,
    filled: usize,
}

// SAFETY: it stands for a `&mut [u8]`.
unsafe impl Send for Direct {}

impl Direct {
    /// Takes what fits of `bytes`, if they are of its stream. Returns their number, and whether it has room for more.
    pub(super) fn fill(&mut self, ep: Ep, bytes: Racy<'_>) -> (usize, bool) {
        // SAFETY: `Lent` has it here only while the sink is borrowed.
        let sink = unsafe { RacyMut::from_raw(self.sink) };
        let room = sink.split_at(self.filled).filter(|_| ep == self.ep);
        let copied = room.map_or(0, |(_, room)| room.copy_from(bytes));
        self.filled += copied;
        (copied, self.filled < sink.len())
    }

    pub(super) fn has_bytes(&self) -> bool {
        self.filled > 0
    }
}

/// Takes the sink back, after a panic too.
struct Lent<'a>(&'a mut Engine);

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.0.core.streams.direct = None;
    }
}

impl Engine {
    /// Reads what has come, or else what comes during `progress`, which lets no user's code have the engine.
    pub(super) fn read_stream(
        &mut self,
        ep: Ep,
        sink: &mut [u8],
        progress: impl FnOnce(&mut Self),
    ) -> Result<usize> {
        match self.core.take_unread(ep, sink) {
            Err(Error::WouldBlock) => {}
            read => return read,
        }
        let lent = Lent(self);
        lent.0.core.streams.direct = Some(Direct { ep, sink: NonNull::from(&mut *sink), filled: 0 });
        progress(lent.0);
        let filled = lent.0.core.streams.direct.as_ref().map_or(0, |direct| direct.filled);
        drop(lent);
        if filled > 0 { Ok(filled) } else { self.core.take_unread(ep, sink) }
    }
}
