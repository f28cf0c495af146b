//! Brings messages and receives together, whichever comes first.

use ucs::racy::{Racy, RacyMut};

use super::budget::{OFFER_COST, eager_cost};
use super::unexpected::{Access, Body, Message};
use super::{Claim, Envelope, Filter, Header, Label};
use crate::engine::wire;
use crate::request::{Entry, Index, Kind, Stage};
use crate::transport::{Core, Grant};
use crate::{Ep, Error, Limit, Local, Result, Ticket};

static ALLOCATION: Limit = Limit { what: "bytes that a receive allocates", raise: "UCT_TAG_MAX_ALLOC" };

impl Core {
    /// Acts on an `EAGER` or `LABELLED` record. Returns false if it has filled the last receive: the next message would only have to wait.
    #[inline(always)]
    pub(crate) fn receive_eager(&mut self, ep: Ep, kind: u16, record: Racy<'_>) -> bool {
        self.deliver_eager(ep, kind, record).unwrap_or_else(|error| {
            self.end(ep, Err(error));
            true
        })
    }

    #[inline(always)]
    fn deliver_eager(&mut self, ep: Ep, kind: u16, record: Racy<'_>) -> Result<bool> {
        let (header, bytes) = if kind == wire::EAGER {
            wire::parse(record).map(|([tag], bytes)| (Header::new(tag), bytes))?
        } else {
            wire::parse(record).map(|([tag, label], bytes)| (Header { tag, label: Label(label) }, bytes))?
        };
        let envelope = Envelope::new(ep, header, bytes.len());
        if let Some(index) =
            self.tags.posted.oldest(envelope.context()).filter(|_| self.tags.orphans.is_empty())
            && let entry = &mut self.requests[index]
            && entry.filter.fits(&envelope)
            && entry.kind == Kind::Receive
            && let Some(sink) = entry.iov.as_sink().and_then(|sink| sink.slice(0, bytes.len()))
            && let Some(endpoint) = self.endpoints.get_mut(ep)
            && endpoint.tags.account.spend_ample(eager_cost(bytes.len()))
        {
            self.tags.last_number += 1;
            self.tags.posted.fresh.pop(entry);
            sink.copy_from(bytes);
            (entry.envelope, entry.value) = (envelope, self.tags.last_number);
            if !entry.finish(Ok(())) {
                self.report_finished(index);
            }
        } else if !self.match_eager(ep, header, bytes)? {
            return Ok(true);
        }
        Ok(self.tags.posted.may_want(envelope.context()))
    }

    /// For any message that is not for the oldest receive. Returns whether it has gone straight to another.
    #[inline(never)]
    fn match_eager(&mut self, ep: Ep, header: Header, bytes: Racy<'_>) -> Result<bool> {
        let envelope = Envelope::new(ep, header, bytes.len());
        let number = self.count_arrival(envelope.from, eager_cost(bytes.len()))?;
        let receive = self.take_receive(envelope);
        if let Some(index) = receive
            && let entry = &mut self.requests[index]
            && entry.kind == Kind::Receive
            && bytes.len() <= entry.iov.len()
        {
            entry.iov.write(0, bytes, RacyMut::copy_from);
            (entry.envelope, entry.value) = (envelope, number);
            self.finish(index, Ok(()));
            return Ok(true);
        }
        let body = self.tags.unexpected.stash(bytes);
        let place = self.keep(number, envelope, body);
        self.hand_out(place, receive);
        Ok(false)
    }

    /// Acts on an `OFFER` record.
    pub(super) fn receive_offer(&mut self, envelope: Envelope, id: u64, grant: Option<Grant>) -> Result<()> {
        let number = self.count_arrival(envelope.from, OFFER_COST)?;
        self.rendezvous(envelope.from).ok_or(Error::StaleEp)?.offered(id, number, grant)?;
        let (place, receive) = (self.keep(number, envelope, Body::Offered(id)), self.take_receive(envelope));
        self.hand_out(place, receive);
        Ok(())
    }

    /// Takes the cost of a message from its sender's credit, and returns its number.
    #[inline(always)]
    fn count_arrival(&mut self, ep: Ep, cost: usize) -> Result<u64> {
        if self.endpoints.get_mut(ep).ok_or(Error::StaleEp)?.tags.account.spend(cost)? {
            self.update(ep, |_| {});
        }
        self.tags.last_number += 1;
        Ok(self.tags.last_number)
    }

    #[inline(always)]
    fn is_held(&self, ep: Ep) -> bool {
        !self.tags.orphans.is_empty() && self.tags.orphans.contains_key(&ep)
    }

    /// The oldest posted receive that may have this message.
    #[inline(always)]
    pub(super) fn take_receive(&mut self, message: Envelope) -> Option<Index> {
        if self.is_held(message.from) { None } else { self.tags.posted.take(&mut self.requests, message) }
    }

    /// Has a message wait, and returns its place.
    #[inline]
    pub(super) fn keep(&mut self, number: u64, envelope: Envelope, body: Body) -> usize {
        let access = if self.is_held(envelope.from) { Access::Held } else { Access::Open };
        let message = Message { number, envelope, body, access };
        self.charge(envelope.from, message.cost());
        self.tags.unexpected.insert(message)
    }

    /// Shows a waiting message to `receive`, and to the later ones that it fits, until one takes it.
    #[inline]
    pub(super) fn hand_out(&mut self, place: usize, mut receive: Option<Index>) {
        while let Some(index) = receive
            && !self.give(place, index)
        {
            receive = self.take_receive(self.tags.unexpected.get(place).envelope);
        }
    }

    /// Checks that a receive with `filter` may be posted, and returns the place of its message if that has come.
    #[inline(always)]
    pub(crate) fn prepare_receive(&mut self, filter: &Filter) -> Result<Option<usize>> {
        self.check_process().and_then(|()| self.requests.check_room_for_one())?;
        let found = self.tags.unexpected.find(filter);
        if found.is_some() { Ok(found) } else { self.check_awaitable(filter).map(|()| None) }
    }

    /// Opens a request, lets `equip` give it memory, and has it take what was `found` or else wait.
    #[inline(always)]
    pub(crate) fn post_receive(
        &mut self,
        kind: Kind,
        filter: Filter,
        found: Option<usize>,
        equip: impl FnOnce(&mut Entry),
    ) -> Ticket {
        let (ticket, entry) =
            self.requests.open_in(kind, found.is_none().then_some(&mut self.tags.posted.fresh));
        (entry.filter, entry.stage) = (filter.copy(), Stage::Fresh);
        equip(entry);
        if let Some(place) = found {
            self.give(place, ticket.index);
        }
        ticket
    }

    /// Whether a message that fits `filter` can still come.
    #[inline(always)]
    pub(super) fn check_awaitable(&self, filter: &Filter) -> Result<()> {
        match filter.from {
            Some(ep) if self.endpoints.get(ep).is_none() => Err(Error::StaleEp),
            _ if filter.claim().is_some() => Err(Error::Cancelled),
            _ => Ok(()),
        }
    }

    /// Has a request act on a waiting message, and returns whether it took it.
    #[inline(never)]
    pub(super) fn give(&mut self, place: usize, index: Index) -> bool {
        let &Message { number, envelope, .. } = self.tags.unexpected.get(place);
        let (entry, max_alloc) = (&mut self.requests[index], self.tags.max_alloc);
        (entry.envelope, entry.value) = (envelope, number);
        let without_bytes = match entry.kind {
            Kind::Multi => return self.fill_multi(place, index),
            Kind::Probe | Kind::Claim => Some(Ok(())),
            Kind::Allocate if envelope.len > max_alloc => {
                Some(Err(Error::Limit { limit: &ALLOCATION, value: max_alloc as u64 }))
            }
            // Until now it has held an empty buffer, if it wants values of some type.
            Kind::Allocate => match entry.iov.owner() {
                Some(Local::Buffer(empty)) => empty.zeroed_like(envelope.len),
                _ => Ok(vec![0; envelope.len].into()),
            }
            .map(|buffer| entry.iov = buffer.into())
            .err()
            .map(Err),
            _ if envelope.len <= entry.iov.len() || entry.filter.truncates => None,
            _ => Some(Err(Error::TooLarge { size: envelope.len, limit: entry.iov.len() })),
        };
        if let Some(result) = without_bytes {
            let is_claim = entry.kind == Kind::Claim;
            if is_claim {
                self.tags.unexpected.set_access(place, Access::Claimed);
            }
            self.finish(index, result);
            return is_claim;
        }
        let wanted = envelope.len.min(entry.iov.len());
        let copied = self.tags.unexpected.bytes(place).map(|bytes| {
            entry.iov.write(0, bytes.into(), RacyMut::copy_from);
            bytes.len()
        });
        self.drop_waiting(place);
        match copied {
            Ok(kept) if kept < wanted => self.finish(index, Err(Error::Truncated { kept })),
            Ok(_) => self.finish(index, Ok(())),
            Err(id) => self.accept_offer(index, id),
        }
        true
    }

    #[inline]
    pub(super) fn drop_waiting(&mut self, place: usize) {
        let from = self.tags.unexpected.get(place).envelope.from;
        let cost = self.tags.unexpected.remove(place);
        self.refund(from, cost);
    }

    pub(crate) fn probe(&mut self, filter: Filter) -> Option<Envelope> {
        self.tags.unexpected.find(&filter).map(|place| self.tags.unexpected.get(place).envelope)
    }

    pub(super) fn claim(&mut self, filter: Filter) -> Option<Claim> {
        let place = self.tags.unexpected.find(&filter)?;
        self.tags.unexpected.set_access(place, Access::Claimed);
        let &Message { number, envelope, .. } = self.tags.unexpected.get(place);
        Some(Claim { envelope, number })
    }

    /// Frees the messages of an endpoint that has ended.
    pub(super) fn discard(&mut self, ep: Ep) {
        if self.endpoints.get(ep).is_some() {
            return;
        }
        self.discard_stream(ep);
        for context in 0..=self.tags.unexpected.highest_context {
            while let Some(place) = self.tags.unexpected.find(&Filter::ANY.in_context(context).from(ep)) {
                self.drop_waiting(place);
            }
        }
        if self.tags.unexpected.has_claims() {
            for number in self.tags.unexpected.select(ep, Access::Claimed, 0) {
                self.drop_numbered(number);
            }
        }
    }

    pub(super) fn drop_numbered(&mut self, number: u64) {
        if let Some(place) = self.tags.unexpected.place_of(number) {
            self.drop_waiting(place);
        }
    }
}
