//! Messages whose bytes move only once their receive is known.
//!
//! The sender offers a message. The receiver gets a first part of it, which may be all or nothing, and clears
//! the sender to move the rest: with a put, or as a stream of messages.

use std::ops::Range;

use uct::ucs::racy::Racy;
use uct::{Ep, Error, InFlight, Posted, Refused, Region, Result, Token, Tx};

use crate::borrow::{Loan, Memory};
use crate::peer::{Credit, Peer};
use crate::state::State;
use crate::transfer::{Transfer, Waits};
use crate::wire::{self, Control, Offer};
use crate::{Envelope, Event, Received};

const UNASKED: Error = Error::Protocol("it answered what was not asked");

impl State {
    /// Sends the header of a message. The peer has credit for it.
    pub(crate) fn offer(
        &mut self,
        tx: &mut impl Tx,
        (ep, tag): (Ep, u64),
        source: InFlight,
        token: Token,
    ) -> Result<Posted, Refused> {
        let Some(peer) = self.peers.get(ep) else { return Err(source.refuse(Error::StaleEp)) };
        let (len, id, mut memory) = (source.left(), self.transfers.vacant_key(), Memory::new(source));
        let lend = || memory.lend(0..len, Loan::TheirGet, &*self.domain).map(Region::key);
        let key = (len >= peer.plan.rma_from).then(lend).flatten();
        let is_keyed = key.is_some();
        let offer = Control::new(wire::OFFER, [tag, len as u64, id as u64]).with_key(key.unwrap_or_default());
        if let Err(error) = tx.am_iov(ep, offer.id, &offer.parts()) {
            return Err(Refused { error, local: memory.into_inner().finish() });
        }
        peer.ours.headers -= 1;
        self.transfers.insert(Transfer { is_keyed, ..Transfer::new(ep, token, memory, Waits::CLEARANCE) });
        Ok(Posted::Pending)
    }

    /// Starts to receive a message that was offered.
    pub(crate) fn accept(&mut self, envelope: Envelope, offer: Offer, sink: InFlight, token: Token) {
        self.refund(envelope.from, Credit::HEADER);
        self.clear(envelope, offer, sink, token);
    }

    /// Decides who moves which bytes, and tells the sender.
    pub(crate) fn clear(&mut self, envelope: Envelope, offer: Offer, sink: InFlight, token: Token) {
        let (ep, Offer { id: their_id, key: their_key }) = (envelope.from, offer);
        self.make_due(ep);
        let Some(peer) = self.peers.get(ep) else {
            let received = Received { token, result: Err(Error::StaleEp), local: sink.finish() };
            return self.events.push(Event::Received(received));
        };
        let (id, len) = (self.transfers.vacant_key(), envelope.len.min(sink.left()));
        let mut transfer = Transfer::new(ep, token, Memory::new(sink), Waits::OUR_CLEAR);
        let shares_work = peer.plan.shares_work && len >= peer.plan.rma_from;
        let lies_together = !their_key.is_empty() && len > 0 && transfer.memory.lies_together();
        // We get what lies before the split. The peer can write the rest, and read none of it.
        let (split, key) = match lies_together {
            true if shares_work => {
                let region = transfer.memory.lend(len / 2..len, Loan::TheirPut, &*self.domain);
                region.map_or((0, Vec::new()), |region| (len / 2, region.key()))
            }
            true => (len, Vec::new()),
            false => (0, Vec::new()),
        };
        if split > 0 {
            transfer.waits |= if shares_work { Waits::START | Waits::THEIR_PART } else { Waits::START };
            peer.starting.push_back(id);
        } else if len > 0 {
            transfer.waits |= Waits::STREAM;
            peer.awaiting.push_back(id);
            peer.awaited = peer.awaited.saturating_add(len);
            transfer.bypasses_cache = peer.awaited >= self.limits.stream_from;
        }
        let clear = Control::new(wire::CLEAR, [their_id, id as u64, split as u64, len as u64]);
        peer.control.push_back((clear.with_key(key), Some(id)));
        let range = 0..if split > 0 { split } else { len };
        self.transfers.insert(Transfer { envelope: Some(envelope), range, their_id, their_key, ..transfer });
    }

    /// The transfer that a peer names, which no longer `waits` for this.
    fn answered(&mut self, ep: Ep, id: usize, waits: Waits) -> Result<&mut Transfer> {
        let transfer =
            self.transfers.get_mut(id).filter(|it| it.ep == ep && it.waits.contains(waits)).ok_or(UNASKED)?;
        transfer.waits -= waits;
        Ok(transfer)
    }

    pub(crate) fn cleared(
        &mut self,
        ep: Ep,
        id: usize,
        their_id: u64,
        range: Range<usize>,
        key: Vec<u8>,
    ) -> Result<()> {
        let transfer = self.answered(ep, id, Waits::CLEARANCE)?;
        let by_rma = range.start > 0;
        let is_possible =
            if by_rma { transfer.is_keyed && range.is_empty() == key.is_empty() } else { key.is_empty() };
        if range.start > range.end || range.end > transfer.memory.len() || !is_possible {
            return Err(UNASKED);
        }
        transfer.waits.set(Waits::THEIR_PART, by_rma);
        transfer.waits.set(if by_rma { Waits::START } else { Waits::STREAM }, !range.is_empty());
        (transfer.their_id, transfer.their_key, transfer.range) = (their_id, key, range.clone());
        if let Some(peer) = self.peers.get(ep).filter(|_| !range.is_empty()) {
            if by_rma { &mut peer.starting } else { &mut peer.streaming }.push_back(id);
            self.make_due(ep);
        }
        self.settle(id);
        Ok(())
    }

    pub(crate) fn streamed(&mut self, ep: Ep, bytes: Racy<'_>) -> Result<()> {
        let Peer { awaiting, awaited, .. } = self.peers.get(ep).ok_or(UNASKED)?;
        let id = *awaiting.front().ok_or(UNASKED)?;
        let transfer =
            Some(&mut self.transfers[id]).filter(|it| bytes.len() <= it.range.len()).ok_or(UNASKED)?;
        transfer.memory.fill(bytes, transfer.bypasses_cache);
        *awaited = awaited.saturating_sub(bytes.len());
        transfer.range.start += bytes.len();
        if transfer.range.is_empty() {
            transfer.waits -= Waits::STREAM;
            awaiting.pop_front();
            self.settle(id);
        }
        Ok(())
    }

    pub(crate) fn peer_moved(&mut self, ep: Ep, id: usize, worked: bool) -> Result<()> {
        self.answered(ep, id, Waits::THEIR_PART)?.must_stream |= !worked;
        self.settle(id);
        Ok(())
    }

    /// Acts on the end of our get or put.
    pub(crate) fn moved(&mut self, tx: &mut impl Tx, id: usize, result: Result<()>) {
        let Some(transfer) = self.transfers.get_mut(id) else { return };
        transfer.waits -= Waits::START | Waits::COMPLETION;
        transfer.must_stream |= result.is_err();
        // An endpoint that has ended has released it.
        transfer.rkey.take().into_iter().for_each(|rkey| _ = tx.release(rkey));
        let (ep, moved) =
            (transfer.ep, Control::new(wire::MOVED, [transfer.their_id, result.is_ok().into()]));
        if let Some(peer) = self.peers.get(ep) {
            transfer.waits |= Waits::OUR_MOVED;
            peer.control.push_back((moved, Some(id)));
        }
        self.make_due(ep);
        self.settle(id);
    }
}
