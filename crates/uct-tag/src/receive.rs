//! Acts on the messages that arrive. An error is the peer's fault.

use uct::ucs::racy::Racy;
use uct::{Ep, Error, InFlight, Result, Token};

use crate::matching::Body;
use crate::peer::Credit;
use crate::state::State;
use crate::{Envelope, Event, Received, wire};

impl State {
    pub(crate) fn receive(&mut self, ep: Ep, id: u8, payload: Racy<'_>) -> Result<()> {
        // What follows a breach of the protocol is ignored.
        let Some(peer) = self.peers.get(ep) else { return Ok(()) };
        match (id, peer.is_greeted) {
            (wire::HELLO, false) => {
                let ([version], credit) = wire::parse(payload)?;
                if version != wire::VERSION {
                    return Err(Error::Unreachable("it speaks another version of tagged messaging"));
                }
                let ([bytes, headers], _) = wire::parse(credit)?;
                (peer.is_greeted, peer.theirs) = (true, self.limits.credit);
                self.events.push(Event::Connected(ep));
                self.credit(ep, bytes, headers)
            }
            (wire::CREDIT, true) => {
                wire::parse(payload).and_then(|([bytes, headers], _)| self.credit(ep, bytes, headers))
            }
            (wire::EAGER, true) => {
                let ([tag], bytes) = wire::parse(payload)?;
                let (envelope, cost) =
                    (Envelope { from: ep, tag, len: bytes.len() }, Credit::for_eager(bytes.len()));
                peer.charge(cost)?;
                match self.posted.take(ep, tag) {
                    Some((token, sink)) => {
                        self.refund(ep, cost);
                        self.events.push(Event::Received(deliver(envelope, bytes, sink, token)));
                    }
                    None => self.unexpected.push_bytes(envelope, bytes),
                }
                Ok(())
            }
            (wire::OFFER, true) => {
                let ([tag, len, id], key) = wire::parse(payload)?;
                let envelope = Envelope { from: ep, tag, len: wire::length(len)? };
                let offer = wire::Offer { id, key: wire::key(key)? };
                peer.charge(Credit::HEADER)?;
                let is_starved = peer.is_starved();
                match self.posted.take(ep, tag) {
                    Some((token, sink)) => self.accept(envelope, offer, sink, token),
                    None => self.unexpected.push(envelope, Body::Offer(offer.into())),
                }
                if is_starved {
                    self.return_credit(ep);
                }
                Ok(())
            }
            (wire::CLEAR, true) => {
                let ([ours, theirs, from, to], key) = wire::parse(payload)?;
                self.cleared(
                    ep,
                    wire::length(ours)?,
                    theirs,
                    wire::length(from)?..wire::length(to)?,
                    wire::key(key)?,
                )
            }
            (wire::DATA, true) => self.streamed(ep, payload),
            (wire::MOVED, true) => {
                let ([ours, worked], _) = wire::parse(payload)?;
                self.peer_moved(ep, wire::length(ours)?, worked == 1)
            }
            _ => Err(Error::Protocol("it sent what is no tagged message")),
        }
    }

    fn credit(&mut self, ep: Ep, bytes: u64, headers: u64) -> Result<()> {
        if let Some(peer) = self.peers.get(ep) {
            peer.ours.bytes = peer.ours.bytes.saturating_add(wire::length(bytes)?);
            peer.ours.headers = peer.ours.headers.saturating_add(wire::length(headers)?);
        }
        self.unblock(ep);
        Ok(())
    }
}

/// Ends a receive with a message that is here.
pub(crate) fn deliver(envelope: Envelope, bytes: Racy<'_>, mut sink: InFlight, token: Token) -> Received {
    let result = envelope.fitted(sink.left());
    sink.fill(bytes);
    Received { token, result, local: sink.finish() }
}
