//! Sends what each endpoint owes, as room allows: first control messages, and then bytes.

use uct::{Ep, Error, Posted, Refused, Result, Tx};

use crate::borrow::Loan;
use crate::state::State;
use crate::transfer::Waits;
use crate::wire::{self, Control};

/// Pieces of a stream, and gets or puts, in one turn of an endpoint.
const PIECES: usize = 16;
const STARTS: usize = 2;

impl State {
    /// Gives each due endpoint one turn.
    pub(crate) fn pump(&mut self, tx: &mut impl Tx) {
        for _ in 0..self.due.len() {
            let Some(ep) = self.due.pop_front() else { return };
            let Some(peer) = self.peers.get(ep) else { continue };
            peer.is_due = false;
            // After `WouldBlock` the endpoint becomes writable, and after any other error it ends.
            if self.send_control(tx, ep).is_ok() {
                self.start_moving(tx, ep);
                let _ = self.send_control(tx, ep).and_then(|()| self.stream(tx, ep));
            }
        }
    }

    pub(crate) fn send_control(&mut self, tx: &mut impl Tx, ep: Ep) -> Result<()> {
        let mut send = |message: &Control| tx.am_iov(ep, message.id, &message.parts());
        loop {
            let peer = self.peers.get(ep).ok_or(Error::StaleEp)?;
            let Some((message, waiting)) = peer.control.front() else {
                return if peer.is_owed_credit { peer.return_credit(send) } else { Ok(()) };
            };
            send(message)?;
            let (sent, waiting) =
                (if message.id == wire::CLEAR { Waits::OUR_CLEAR } else { Waits::OUR_MOVED }, *waiting);
            peer.control.pop_front();
            if let Some(id) = waiting {
                self.transfers[id].waits -= sent;
                self.settle(id);
            }
        }
    }

    fn stream(&mut self, tx: &mut impl Tx, ep: Ep) -> Result<()> {
        for _ in 0..PIECES {
            let peer = self.peers.get(ep).ok_or(Error::StaleEp)?;
            let Some(&id) = peer.streaming.front() else { return Ok(()) };
            let transfer = &mut self.transfers[id];
            let len = transfer.range.len().min(peer.plan.piece);
            tx.am_bcopy(ep, wire::DATA, len, |packer| transfer.memory.pack(len, packer))?;
            transfer.range.start += len;
            if transfer.range.is_empty() {
                transfer.waits -= Waits::STREAM;
                peer.streaming.pop_front();
                self.settle(id);
            }
        }
        self.make_due(ep);
        Ok(())
    }

    fn start_moving(&mut self, tx: &mut impl Tx, ep: Ep) {
        for _ in 0..STARTS {
            let Some(peer) = self.peers.get(ep) else { return };
            let Some(&id) = peer.starting.front() else { return };
            let next = peer.starting.get(1).copied();
            let started = self.import(tx, id).and_then(|()| {
                // The next key's round trip passes while this one's bytes move.
                let _ = next.map(|next| self.import(tx, next));
                self.start(tx, id)
            });
            if started == Err(Error::WouldBlock) {
                return;
            }
            self.peers.get(ep).and_then(|peer| peer.starting.pop_front());
            match started {
                Ok(false) => self.transfers[id].waits ^= Waits::START | Waits::COMPLETION,
                finished => self.moved(tx, id, finished.map(drop)),
            }
        }
        self.make_due(ep);
    }

    fn import(&mut self, tx: &mut impl Tx, id: usize) -> Result<()> {
        let transfer = &mut self.transfers[id];
        if transfer.rkey.is_none() {
            transfer.rkey = Some(tx.import(transfer.ep, &transfer.their_key)?);
        }
        Ok(())
    }

    /// Returns whether it has finished.
    fn start(&mut self, tx: &mut impl Tx, id: usize) -> Result<bool> {
        let transfer = &mut self.transfers[id];
        let rkey = transfer.rkey.ok_or(Error::StaleRkey)?;
        let loan = if transfer.envelope.is_some() { Loan::OurGet } else { Loan::OurPut };
        let region =
            transfer.memory.lend(transfer.range.clone(), loan, &*self.domain).ok_or(Error::RegionGone)?;
        let span = region.span(0, region.len())?.into();
        let posted = match loan {
            Loan::OurGet => tx.get_zcopy(rkey, 0, span, id as u64),
            _ => tx.put_zcopy(rkey, 0, span, id as u64),
        };
        posted.map(|posted| matches!(posted, Posted::Done(_))).map_err(|Refused { error, .. }| error)
    }
}
