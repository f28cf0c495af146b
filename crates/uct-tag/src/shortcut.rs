//! The usual cases, in straight lines: eager messages, buffers, and an oldest entry that fits.
//!
//! Each changes nothing unless it does the whole job, and the general code gives the same result. No value here
//! is passed to a function that is not inlined, so all stay in registers.

use uct::ucs::racy::Racy;
use uct::{Buffer, Ep, Token};

use crate::peer::Credit;
use crate::state::State;
use crate::{Envelope, Filter, Receipt, Received, wire};

impl State {
    /// Acts on an eager message, or gives `None`.
    #[inline(always)]
    pub(crate) fn arrive_quickly(&mut self, ep: Ep, payload: Racy<'_>) -> Option<()> {
        let (([tag], bytes), peer) = (wire::words(payload)?, self.peers.get(ep)?);
        let (envelope, cost) = (Envelope { from: ep, tag, len: bytes.len() }, Credit::for_eager(bytes.len()));
        let left = peer.theirs.bytes.checked_sub(cost.bytes)?;
        if self.posted.len() == 0 {
            peer.theirs.bytes = left;
            self.unexpected.push_bytes(envelope, bytes);
            return Some(());
        }
        let (token, mut buffer) = self.posted.take_oldest_buffer(ep, tag)?;
        bytes.copy_to(&mut buffer);
        self.events.push_filled(token, envelope, buffer);
        peer.theirs.bytes = left;
        if peer.refund(cost) {
            self.return_credit(ep);
        }
        Some(())
    }

    /// Starts a receive, or hands its buffer back.
    #[inline(always)]
    pub(crate) fn recv_quickly(
        &mut self,
        filter: Filter,
        mut buffer: Buffer,
        token: Token,
    ) -> Result<Receipt, Buffer> {
        if self.unexpected.is_empty() && self.check_posting(filter).is_ok() {
            return Ok(Receipt::Posted(self.posted.push_buffer(filter, token, buffer)));
        }
        let Some((envelope, bytes)) = self.unexpected.take_oldest_bytes(filter, buffer.len()) else {
            return Err(buffer);
        };
        Racy::from(bytes).copy_to(&mut buffer);
        self.refund(envelope.from, Credit::for_eager(envelope.len));
        Ok(Receipt::Done(Received { token, result: Ok(envelope), local: buffer.into() }))
    }
}
