//! Acts on the messages that arrive. An error is the peer's fault.

use uct::ucs::racy::Racy;
use uct::{Ep, Error, InFlight, Local, Message, Payload, Refused, Result, Token};

use crate::matching::{Arrival, Body, Receive};
use crate::peer::Credit;
use crate::state::State;
use crate::{Envelope, Event, Received, wire};

impl State {
    #[inline(always)]
    pub(crate) fn receive(&mut self, Message { ep, id, payload, .. }: Message<'_>) -> Result<()> {
        // What follows a breach of the protocol is ignored.
        let Some(peer) = self.peers.get(ep) else { return Ok(()) };
        if id != wire::EAGER || !peer.is_greeted {
            return self.receive_other(ep, id, payload);
        }
        let ([tag], bytes) = wire::parse(payload)?;
        let (envelope, cost) = (Envelope { from: ep, tag, len: bytes.len() }, Credit::for_eager(bytes.len()));
        peer.charge(cost)?;
        match self.posted.take(ep, tag) {
            Some(Receive { token, sink, .. }) => {
                let credit_is_due = peer.refund(cost);
                self.events.push_back(Event::Received(deliver(envelope, bytes.into(), sink, token)));
                if credit_is_due {
                    self.return_credit(ep);
                }
            }
            None => self.unexpected.push(Arrival { envelope, body: Body::copy_of(bytes) }),
        }
        Ok(())
    }

    #[inline(never)]
    fn receive_other(&mut self, ep: Ep, id: u8, payload: Payload<'_>) -> Result<()> {
        let Some(peer) = self.peers.get(ep) else { return Ok(()) };
        match (id, peer.is_greeted) {
            (wire::HELLO, false) => {
                let ([version, bytes, headers], _) = wire::parse(payload)?;
                if version != wire::VERSION {
                    return Err(Error::Unreachable("it speaks another version of tagged messaging"));
                }
                peer.is_greeted = true;
                self.events.push_back(Event::Connected(ep));
                self.credit(ep, bytes, headers)
            }
            (wire::CREDIT, true) => {
                wire::parse(payload).and_then(|([bytes, headers], _)| self.credit(ep, bytes, headers))
            }
            (wire::OFFER, true) => {
                let ([tag, len, id, offset], key) = wire::parse(payload)?;
                let envelope = Envelope { from: ep, tag, len: wire::length(len)? };
                let source = wire::Place { key: wire::key(key)?, offset };
                peer.charge(Credit::HEADER)?;
                let is_starved = peer.is_starved();
                match self.posted.take(ep, tag) {
                    Some(Receive { token, sink, .. }) => self.accept(envelope, id, source, sink, token),
                    None => self
                        .unexpected
                        .push(Arrival { envelope, body: Body::Offer { id, source: source.into() } }),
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
            (wire::DATA, true) => self.streamed(ep, payload.into()),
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
#[inline(always)]
pub(crate) fn deliver(envelope: Envelope, bytes: Racy<'_>, mut sink: Local, token: Token) -> Received {
    if let Local::Buffer(buffer) = &mut sink {
        bytes.copy_to(buffer);
        return Received { token, result: envelope.fitted(buffer.len()), local: sink };
    }
    match InFlight::new(sink, true, usize::MAX) {
        Ok(mut sink) => {
            let result = envelope.fitted(sink.left());
            sink.fill(bytes);
            Received { token, result, local: sink.finish() }
        }
        Err(Refused { error, local }) => Received { token, result: Err(error), local },
    }
}
