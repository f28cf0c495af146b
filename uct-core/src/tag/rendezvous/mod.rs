//! Messages whose bytes move only once their receive is known.
//!
//! The sender offers a message, and if its lane can, grants the receiver a way to read it. The receiver then picks a
//! [`Way`]: it clears the sender to stream the bytes, or pulls them itself, or pulls one half while the sender puts the
//! other. Should a sender that has granted its bytes stop moving them, the receiver pulls the rest.

mod incoming;
mod lease;
mod loans;
mod outgoing;
mod ways;

use std::collections::VecDeque;
use std::time::Instant;

use foldhash::HashMap;
use incoming::{Incoming, Watch};
pub(super) use loans::Ended;
use outgoing::Outgoing;
use ucs::racy::Racy;
use ways::{Way, Ways};

use super::{Envelope, Header, Label};
use crate::engine::bond::BONDED;
use crate::engine::endpoint::Endpoint;
use crate::engine::in_link::InLink;
use crate::engine::wire;
use crate::request::{Index, Requests};
use crate::transport::{Core, Link, write_record};
use crate::{Attributes, Domain, Ep, Error, Features, Result};

/// One rendezvous moves this many bytes before the next of its peer has a turn.
const TURN: usize = 1 << 20;

const UNASKED: Error = Error::Protocol("it answered what was not asked");

/// The rendezvous with one peer, in both directions. Each has the id that its sender gave it.
#[derive(Default)]
pub(in crate::tag) struct Transfers {
    /// The records that wait for room, each with its kind.
    records: VecDeque<(u16, [u64; 6])>,
    outgoing: HashMap<u64, Outgoing>,
    last_id: u64,
    /// Those of `outgoing` that have bytes to stream or put, and how many the first has moved in its turn.
    sending: VecDeque<u64>,
    sent_in_turn: usize,
    incoming: HashMap<u64, Incoming>,
    /// Those of `incoming` that have bytes to pull.
    pulling: VecDeque<u64>,
    /// The bytes of all receives that are under way.
    receiving: usize,
    watch: Watch,
    ways: Ways,
}

/// One peer's transfers, with all that they act on.
pub(in crate::tag) struct Rendezvous<'a> {
    ep: Ep,
    transfers: &'a mut Transfers,
    link: &'a mut dyn Link,
    in_link: &'a mut InLink,
    requests: &'a mut Requests,
    ended: &'a mut VecDeque<Ended>,
    attributes: &'a Attributes,
    domain: &'a dyn Domain,
    is_network: bool,
    has_closed: bool,
    stream_from: usize,
}

pub(in crate::tag) fn send_words(link: &mut dyn Link, ep: Ep, kind: u16, words: &[u64; 6]) -> Result<()> {
    link.send(ep, kind, wire::len(words), &mut |room| Ok(write_record(room, words, [][..].into())))
}

fn length(word: u64) -> Result<usize> {
    usize::try_from(word).map_err(|_| Error::Protocol("a length is beyond this machine's"))
}

impl Transfers {
    pub(in crate::tag) fn has_records(&self) -> bool {
        !self.records.is_empty()
    }

    pub(in crate::tag) fn has_outgoing(&self) -> bool {
        !self.outgoing.is_empty()
    }

    pub(in crate::tag) fn has_work(&self, is_open: bool, endpoint: &Endpoint) -> bool {
        // Only a pull by the CPU needs no room in the link.
        let can_pull = !(endpoint.stalled && endpoint.is_network);
        (!endpoint.stalled && (self.has_records() || (is_open && !self.sending.is_empty())))
            || (is_open && can_pull && !self.pulling.is_empty())
    }

    pub(in crate::tag) fn patience_ends(&self) -> Option<Instant> {
        self.watch.patience_ends
    }

    /// Ends all that has a request, now that the lane has forgotten the endpoint.
    pub(in crate::tag) fn fail_all(self, error: Error, requests: &mut Requests, ended: &mut VecDeque<Ended>) {
        let sends = self.outgoing.into_values().map(|it| (it.request, it.loans));
        let receives = self.incoming.into_values().filter_map(|it| Some((it.request?, it.loans)));
        let mut all: Vec<_> = sends.chain(receives).collect();
        all.sort_unstable_by_key(|&(index, _)| requests[index].stamp);
        ended.extend(all.into_iter().map(|(index, loans)| Ended::new(requests, index, loans, Err(error))));
    }
}

impl Rendezvous<'_> {
    fn say(&mut self, kind: u16, words: &[u64]) {
        let padded = std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
        self.transfers.records.push_back((kind, padded));
    }

    fn send_records(&mut self) -> Result<()> {
        while let Some((kind, words)) = self.transfers.records.front() {
            if !self.has_closed {
                send_words(self.link, self.ep, *kind, words)?;
            }
            self.transfers.records.pop_front();
        }
        Ok(())
    }

    /// Sends the records that wait, and pulls. It fails if any record is left.
    pub(in crate::tag) fn receive_turn(&mut self, is_open: bool, now: Instant) -> Result<()> {
        // The peer is to start on its half before this side is busy with its own. A failure comes again below.
        let _ = self.send_records();
        if is_open {
            self.take_over_if_stalled(now);
            self.pull()?;
        } else {
            self.transfers.watch.patience_ends = None;
        }
        self.send_records()
    }
}

impl Core {
    pub(in crate::tag) fn rendezvous(&mut self, ep: Ep) -> Option<Rendezvous<'_>> {
        let endpoint = self.endpoints.get_mut(ep)?;
        let transport = &self.transports[endpoint.transport?];
        let has_ports =
            endpoint.lane == BONDED && transport.attributes.features.contains(Features::ONE_SIDED_RMA);
        Some(Rendezvous {
            ep,
            transfers: endpoint.tags.transfers.get_or_insert_default(),
            link: self.lanes.link(endpoint.lane),
            in_link: &mut endpoint.in_link,
            requests: &mut self.requests,
            ended: &mut self.tags.ended,
            attributes: &transport.attributes,
            domain: self.port_domain.as_deref().filter(|_| has_ports).unwrap_or(&*transport.domain),
            is_network: endpoint.is_network,
            has_closed: endpoint.closing.sent,
            stream_from: self.stream_from,
        })
    }

    /// Acts on any record about tagged messages but an eager one. An error is the peer's fault.
    pub(crate) fn receive_tagged(&mut self, ep: Ep, kind: u16, record: Racy<'_>) -> Result<()> {
        if kind == wire::TAG_DATA {
            let ([id, offset, _, _, _, _, _, _], bytes) = wire::parse(record)?;
            self.rendezvous(ep).ok_or(UNASKED)?.streamed(id, length(offset)?, bytes)?;
        } else {
            let ([id, first, second, third, grant @ ..], _) = wire::parse::<6>(record)?;
            match kind {
                wire::CREDIT => self.receive_credit(ep, length(id)?),
                wire::OFFER => {
                    let envelope =
                        Envelope::new(ep, Header { tag: first, label: Label(third >> 1) }, length(second)?);
                    self.receive_offer(envelope, id, (third & 1 != 0).then_some(grant))?;
                }
                wire::WITHDRAW => {
                    if let Some(number) = self.rendezvous(ep).ok_or(UNASKED)?.withdrawn(id) {
                        self.drop_numbered(number);
                    }
                }
                _ => {
                    let mut rendezvous = self.rendezvous(ep).ok_or(UNASKED)?;
                    match kind {
                        wire::CLEAR => {
                            let lease = third.checked_sub(1).map(|epoch| (epoch as u32, grant));
                            rendezvous.cleared(id, length(first)?..length(second)?, lease, grant[0] != 0)?;
                        }
                        wire::PUT_DONE => rendezvous.put_done(id),
                        _ => rendezvous.done(id, first != 0)?,
                    }
                }
            }
        }
        self.after_rendezvous(ep);
        Ok(())
    }

    /// See [`Core::land`].
    pub(crate) fn land_tagged(
        &mut self,
        ep: Ep,
        id: u64,
        offset: u64,
        len: usize,
        fill: impl FnOnce(ucs::racy::RacyMut<'_>) -> usize,
    ) -> Result<()> {
        self.rendezvous(ep).ok_or(UNASKED)?.land(id, length(offset)?, len, fill)?;
        self.after_rendezvous(ep);
        Ok(())
    }

    /// Starts to move the bytes of an offer into the memory of a receive.
    pub(in crate::tag) fn accept_offer(&mut self, index: Index, id: u64) {
        let ep = self.requests[index].envelope.from;
        let Some(mut rendezvous) = self.rendezvous(ep) else {
            return self.finish(index, Err(Error::StaleEp));
        };
        rendezvous.accept(id, index);
        // Without room, `progress` sends them.
        let _ = rendezvous.send_records();
        self.update(ep, |_| {});
    }

    /// Whether a peer can write the memory of a receive that has its message, now or later.
    pub(crate) fn may_be_lent(&mut self, index: Index) -> bool {
        let (ep, id) = (self.requests[index].envelope.from, self.requests[index].transfer);
        self.rendezvous(ep)
            .and_then(|it| it.transfers.incoming.get(&id).map(Incoming::may_lend))
            .unwrap_or(true)
    }

    /// Acts on the end of a pull that the link carried out.
    pub(crate) fn pull_finished(&mut self, index: Index, result: Result<()>) {
        let (ep, id) = (self.requests[index].envelope.from, self.requests[index].transfer);
        if let Some(mut rendezvous) = self.rendezvous(ep) {
            rendezvous.pulled(id, result);
        }
        self.after_rendezvous(ep);
    }

    /// Finishes requests before the next record does, so that they end in order.
    fn after_rendezvous(&mut self, ep: Ep) {
        self.update(ep, |_| {});
        self.conclude_transfers();
    }

    /// For an iface that is being dropped: sends the records that wait, and returns how many are left.
    pub(crate) fn flush_transfer_records(&mut self, ep: Ep) -> usize {
        let has_records = self.endpoints.get(ep).is_some_and(|endpoint| endpoint.tags.has_records());
        let Some(mut rendezvous) = self.rendezvous(ep).filter(|_| has_records) else { return 0 };
        match rendezvous.send_records() {
            Err(Error::WouldBlock) => rendezvous.transfers.records.len(),
            _ => 0,
        }
    }
}
