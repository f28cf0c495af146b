//! Sends messages in the order of posting, as credit and room allow.

use ucs::racy::Racy;

use super::budget::{OFFER_COST, eager_cost};
use super::{Envelope, Header, Label};
use crate::engine::endpoint::{Endpoint, Gate};
use crate::engine::wire;
use crate::request::{Index, Kind, Stage};
use crate::transport::{Core, InlineLane, Link};
use crate::{Ep, Error, Result};

/// Messages from the queue in one turn of an endpoint.
const MESSAGES: usize = 256;

impl Endpoint {
    fn may_send_queued(&self) -> bool {
        self.tags.queued > 0 && !self.tags.lacks_credit && !self.gate.intersects(Gate::QUEUE)
    }

    /// Whether [`Core::pump_tagged`] would do something.
    #[inline]
    pub(crate) fn has_tagged_work(&self) -> bool {
        let is_open = self.is_established && !self.gate.contains(Gate::ENDING);
        let has_to_send =
            || self.may_send_queued() || (self.tags.account.is_owed_credit && !self.is_connecting());
        (is_open && !self.stalled && has_to_send())
            || self.tags.transfers.as_ref().is_some_and(|transfers| transfers.has_work(is_open, self))
    }
}

#[inline(always)]
fn send_eager(
    link: &mut (impl Link + ?Sized),
    ep: Ep,
    Header { tag, label }: Header,
    bytes: Racy<'_>,
) -> bool {
    if label == Label::PLAIN {
        link.try_send_behind(ep, wire::EAGER, &[tag], bytes)
    } else {
        link.try_send_behind(ep, wire::LABELLED, &[tag, label.0], bytes)
    }
}

impl Core {
    /// Sends a message at once if nothing stands in the way, and returns whether it did.
    #[inline(always)]
    pub(crate) fn try_eager<L: InlineLane>(&mut self, ep: Ep, header: Header, bytes: Racy<'_>) -> bool {
        let cost = eager_cost(bytes.len());
        if let Some(endpoint) = self.endpoints.get_mut(ep)
            && bytes.len() <= endpoint.tags.eager_max
            && cost <= endpoint.tags.credit
            && !endpoint.tags.is_backlogged
            && !endpoint.gate.intersects(Gate::QUEUE)
            && self.process.is_current()
            && match self.lanes.inline::<L>(endpoint.lane) {
                Some(link) => send_eager(link, ep, header, bytes),
                None => send_eager(self.lanes.link(endpoint.lane), ep, header, bytes),
            }
        {
            endpoint.tags.credit -= cost;
            endpoint.unsynced |= !endpoint.delivers_on_send;
            return true;
        }
        false
    }

    /// Whether `ep` takes another posted send.
    pub(crate) fn check_queue(&mut self, ep: Ep) -> Result<()> {
        let max_queued = self.tags.max_queued;
        let endpoint = self.endpoint(ep)?;
        endpoint.check_open()?;
        if endpoint.tags.queued < max_queued { Ok(()) } else { Err(endpoint.block()) }
    }

    /// Puts a send behind the others of `ep`, and sends what it can.
    pub(crate) fn queue_send(&mut self, index: Index, ep: Ep, header: Header) {
        let Some(endpoint) = self.endpoints.get_mut(ep) else {
            return self.finish(index, Err(Error::StaleEp));
        };
        let (entry, peer) = (&mut self.requests[index], &mut endpoint.tags);
        (entry.stage, entry.envelope) = (Stage::Queued, Envelope::new(ep, header, entry.iov.len()));
        self.requests.push(&mut peer.queue, index);
        (peer.queued, peer.is_backlogged) = (peer.queued + 1, true);
        // Otherwise the earlier ones wait for something that `progress` looks out for.
        if peer.queued == 1 {
            self.pump(ep);
        }
    }

    /// See [`Core::withdraw`].
    pub(crate) fn withdraw_send(&mut self, index: Index) -> bool {
        let entry = &self.requests[index];
        let (ep, id) = (entry.envelope.from, entry.transfer);
        let is_withdrawn = match entry.stage {
            Stage::Queued => self.dequeue(ep, index),
            _ => self.rendezvous(ep).is_some_and(|mut rendezvous| rendezvous.withdraw(id)),
        };
        self.pump(ep);
        is_withdrawn
    }

    fn dequeue(&mut self, ep: Ep, index: Index) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(ep) else { return false };
        self.requests.unlink(&mut endpoint.tags.queue, index);
        (endpoint.tags.queued, endpoint.tags.lacks_credit) = (endpoint.tags.queued - 1, false);
        if endpoint.tags.queued == self.tags.max_queued / 2 {
            endpoint.unblock();
        }
        true
    }

    /// Acts on a `CREDIT` record.
    pub(super) fn receive_credit(&mut self, ep: Ep, more: usize) {
        self.update(ep, |endpoint| {
            (endpoint.tags.credit, endpoint.tags.lacks_credit) =
                (endpoint.tags.credit.saturating_add(more), false);
        });
    }

    /// Gives `ep` one turn at all that tagged messages have to do.
    pub(crate) fn pump_tagged(&mut self, ep: Ep) -> Result<()> {
        let Some(endpoint) = self.endpoints.get(ep).filter(|it| it.is_established && it.outcome.is_none())
        else {
            return Ok(());
        };
        let (is_open, has_transfers) =
            (!endpoint.gate.contains(Gate::ENDING), endpoint.tags.transfers.is_some());
        let now = self.switchboard.pace.now;
        if has_transfers && let Some(mut rendezvous) = self.rendezvous(ep) {
            rendezvous.receive_turn(is_open, now)?;
        }
        if !is_open {
            return Ok(());
        }
        self.send_credit(ep)?;
        self.send_queued(ep)?;
        if has_transfers && let Some(mut rendezvous) = self.rendezvous(ep) {
            let (was_sending, sent) = (rendezvous.is_sending(), rendezvous.send_turn());
            // A flush that was answered after the offer says nothing of the bytes.
            self.endpoints
                .get_mut(ep)
                .into_iter()
                .for_each(|it| it.unsynced |= was_sending && !it.delivers_on_send);
            sent?;
        }
        Ok(())
    }

    fn send_credit(&mut self, ep: Ep) -> Result<()> {
        let is_owed =
            |endpoint: &&mut Endpoint| endpoint.tags.account.is_owed_credit && !endpoint.is_connecting();
        let Some(endpoint) = self.endpoints.get_mut(ep).filter(is_owed) else { return Ok(()) };
        let top_up = self.tags.budget.plan(&endpoint.tags.account);
        if top_up.more > 0 {
            let words = [top_up.more as u64, 0, 0, 0, 0, 0];
            super::rendezvous::send_words(self.lanes.link(endpoint.lane), ep, wire::CREDIT, &words)?;
        }
        self.tags.budget.commit(ep, &mut endpoint.tags.account, top_up);
        Ok(())
    }

    fn send_queued(&mut self, ep: Ep) -> Result<()> {
        for _ in 0..MESSAGES {
            let Some(endpoint) = self.endpoints.get_mut(ep) else { break };
            let Some(index) = endpoint.tags.queue.first().filter(|_| endpoint.may_send_queued()) else {
                break;
            };
            let entry = &self.requests[index];
            let Envelope { tag, len, label, .. } = entry.envelope;
            let is_eager = entry.kind == Kind::Send && len <= endpoint.tags.eager_max;
            let Some(credit) =
                endpoint.tags.credit.checked_sub(if is_eager { eager_cost(len) } else { OFFER_COST })
            else {
                endpoint.tags.lacks_credit = true;
                break;
            };
            if is_eager {
                let (kind, words) = if label == Label::PLAIN {
                    (wire::EAGER, &[tag][..])
                } else {
                    (wire::LABELLED, &[tag, label.0][..])
                };
                self.lanes.link(endpoint.lane).send(ep, kind, wire::len(words) + len, &mut |room| {
                    wire::frame(room, words, |rest| {
                        entry.iov.read(0..len, rest);
                        Ok(len)
                    })
                })?;
            }
            (endpoint.tags.credit, endpoint.unsynced) =
                (credit, endpoint.unsynced || !endpoint.delivers_on_send);
            self.dequeue(ep, index);
            if is_eager {
                self.finish(index, Ok(()));
            } else if let Some(mut rendezvous) = self.rendezvous(ep) {
                rendezvous.offer(index)?;
            }
        }
        self.endpoints.get_mut(ep).into_iter().for_each(|it| it.tags.is_backlogged = it.tags.queued > 0);
        Ok(())
    }
}
