//! One message that moves by rendezvous, and its end.

use std::ops::Range;

use uct::{Ep, Error, Result, Rkey, Token};

use crate::borrow::Memory;
use crate::state::State;
use crate::wire::Offer;
use crate::{Envelope, Event, Received, Sent};

bitflags::bitflags! {
    /// What a transfer waits for.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Waits: u8 {
        const CLEARANCE = 1;
        const STREAM = 1 << 1;
        /// Our get or put: for its turn, and then for its completion.
        const START = 1 << 2;
        const COMPLETION = 1 << 3;
        const THEIR_PART = 1 << 4;
        /// Our control messages must have left, since the user may close the endpoint as soon as it ends.
        const OUR_CLEAR = 1 << 5;
        const OUR_MOVED = 1 << 6;
    }
}

#[derive(Debug)]
pub(crate) struct Transfer {
    pub(crate) ep: Ep,
    pub(crate) token: Token,
    /// Only a receive has one.
    pub(crate) envelope: Option<Envelope>,
    pub(crate) memory: Memory,
    pub(crate) waits: Waits,
    /// The bytes that we are still to stream, await, get or put.
    pub(crate) range: Range<usize>,
    pub(crate) their_id: u64,
    pub(crate) their_key: Vec<u8>,
    /// The offer of this send had a key.
    pub(crate) is_keyed: bool,
    /// So much is being received at once that this would only push other bytes out of the cache.
    pub(crate) bypasses_cache: bool,
    pub(crate) rkey: Option<Rkey>,
    /// A get or put has failed, on either side. The message is then streamed from its start.
    pub(crate) must_stream: bool,
    pub(crate) result: Result<()>,
}

impl Transfer {
    pub(crate) fn new(ep: Ep, token: Token, memory: Memory, waits: Waits) -> Self {
        Self {
            ep,
            token,
            envelope: None,
            range: 0..memory.len(),
            memory,
            waits,
            their_id: 0,
            their_key: Vec::new(),
            is_keyed: false,
            bypasses_cache: false,
            rkey: None,
            must_stream: false,
            result: Ok(()),
        }
    }

    /// Its event, once no peer can reach its memory.
    fn event(self) -> Event {
        let Self { token, result, .. } = self;
        let (room, local) = (self.memory.len(), self.memory.into_inner().finish());
        match self.envelope {
            Some(envelope) => {
                Event::Received(Received { token, result: result.and(envelope.fitted(room)), local })
            }
            None => Event::Sent(Sent { token, result, local }),
        }
    }
}

impl State {
    pub(crate) fn abandon_transfers(&mut self, ep: Ep, error: Error) {
        let ids: Vec<_> = self.transfers.iter().filter(|(_, it)| it.ep == ep).map(|(id, _)| id).collect();
        for id in ids {
            let transfer = &mut self.transfers[id];
            (transfer.waits, transfer.result) = (transfer.waits & Waits::COMPLETION, Err(error));
            self.settle(id);
        }
    }

    /// Ends the transfer if it waits for nothing more.
    pub(crate) fn settle(&mut self, id: usize) {
        let transfer = &mut self.transfers[id];
        if !transfer.waits.is_empty() {
            return;
        }
        transfer.must_stream &= transfer.result.is_ok();
        if transfer.must_stream && transfer.envelope.is_none() {
            (transfer.waits, transfer.is_keyed, transfer.must_stream) = (Waits::CLEARANCE, false, false);
            return;
        }
        let mut transfer = self.transfers.remove(id);
        if transfer.memory.recall() { self.conclude(transfer) } else { self.returning.push(transfer) }
    }

    pub(crate) fn collect_returned(&mut self) {
        let returned: Vec<_> = self.returning.extract_if(.., |transfer| transfer.memory.recall()).collect();
        returned.into_iter().for_each(|transfer| self.conclude(transfer));
    }

    fn conclude(&mut self, transfer: Transfer) {
        match transfer.envelope {
            Some(envelope) if transfer.must_stream => {
                let offer = Offer { id: transfer.their_id, key: Vec::new() };
                self.clear(envelope, offer, transfer.memory.into_inner(), transfer.token);
            }
            _ => self.events.push(transfer.event()),
        }
    }
}
