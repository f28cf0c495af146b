//! The receiving half: one completion queue and one shared receive queue for all peers.
#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use uct_core::transport::{Host, Network};
use uct_core::{Ep, Error, Result};

use super::credits::Promised;
use super::link::{CREDITS_ONLY, Lane, MAX_MESSAGE, RcLink};
use super::send_queue::{End, SEND, immediate};
use super::slots::{PER_CHUNK, SLOT_LEN, Slots};
use crate::domain::VerbsDomain;
use crate::verbs::{Cq, Pd, Srq, completion_error, sys};

const POLL_AT_ONCE: usize = 32;
const NO_PATH: Error = Error::Unreachable(
    "no RDMA packet gets through to it (IBV_WC_RETRY_EXC_ERR); check subnets, partitions and firewalls",
);

/// The queues that an iface has unless it is suspended.
#[derive(Debug)]
pub(super) struct Device {
    pub(super) cq: Arc<Cq>,
    pub(super) srq: Arc<Srq>,
    pub(super) pd: Arc<Pd>,
}

/// What has come from one peer.
#[derive(Debug)]
pub(super) struct Inbound {
    pub(super) ep: Ep,
    pub(super) received: u64,
    /// Records that the engine did not take at once. They are copied, so that they hold no receive buffer.
    pub(super) backlog: VecDeque<(u16, Vec<u8>)>,
    pub(super) held: bool,
    /// No packet of this queue pair has been acknowledged yet.
    pub(super) is_probing: bool,
    /// Its peer has other links, and so need not have died when this one is silent.
    pub(super) is_rail: bool,
    /// Why its queue pair has stopped working.
    pub(super) fault: Option<Error>,
}

pub(super) struct Receiver {
    // Declared before the slots, which the receive queue uses. Queue pairs hold it too, and end earlier.
    pub(super) device: Option<Device>,
    lane: Lane,
    slots: Slots,
    max_slots: usize,
    pub(super) promised: Promised,
    has_warned: bool,
    /// By the index of the endpoint, and the index by the number of its queue pair.
    pub(super) inbound: Vec<Option<Inbound>>,
    pub(super) by_qp: HashMap<u32, usize>,
    /// Those from `next` to `polled` wait to be acted on. A handler may panic between any two.
    completions: [sys::ibv_wc; POLL_AT_ONCE],
    next: usize,
    polled: usize,
    /// The endpoints that have got a fault.
    pub(super) troubled: Vec<usize>,
    fetched: Vec<u8>,
}

impl Receiver {
    pub(super) fn new(lane: Lane, domain: &VerbsDomain, buffers: usize, max_buffers: usize) -> Result<Self> {
        let mut slots = Slots::default();
        while slots.len() < buffers {
            slots.grow(domain)?;
        }
        Ok(Self {
            device: None,
            lane,
            max_slots: slots.len().max(max_buffers / PER_CHUNK * PER_CHUNK),
            slots,
            promised: Promised::default(),
            has_warned: false,
            inbound: Vec::new(),
            by_qp: HashMap::new(),
            completions: [sys::ibv_wc::default(); POLL_AT_ONCE],
            next: 0,
            polled: 0,
            troubled: Vec::new(),
            fetched: vec![0; MAX_MESSAGE],
        })
    }

    /// Makes the queues, with room for the completions of `sends` pieces of work.
    pub(super) fn start(&mut self, domain: &VerbsDomain, sends: usize) -> Result<()> {
        let pd = domain.pd().ok_or(Error::WouldBlock)?;
        let cq = domain.make_queue(|| Cq::new(&pd, sends + self.max_slots))?;
        let srq = domain.make_queue(|| Srq::new(&pd, self.max_slots))?;
        self.device = Some(Device { cq, srq, pd });
        self.repost()
    }

    /// Those that wake for completions and for events, unless it is suspended.
    pub(super) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.device.iter().flat_map(|device| [device.cq.as_fd(), device.pd.as_fd()])
    }

    /// Adds buffers for another peer, and returns its credits.
    pub(super) fn promise(&mut self, domain: &VerbsDomain) -> Result<usize> {
        let (mut credits, mut refusal) = (self.promised.credits_within(self.max_slots), None);
        while self.slots.len() < self.promised.with(credits).min(self.max_slots) && refusal.is_none() {
            refusal = self.slots.grow(domain).err();
        }
        self.repost()?;
        if refusal.is_some() {
            credits = self.promised.credits_within(self.slots.len());
        }
        if self.promised.with(credits) > self.slots.len() && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                buffers = self.slots.len(),
                ?refusal,
                "rc's peers share receive buffers, and may have to send again; \
                 raise UCT_RC_MAX_RECEIVE_BUFFERS, or the limit on pinned memory"
            );
        }
        self.promised.add(credits);
        Ok(credits)
    }

    pub(super) fn pin(&mut self, domain: &VerbsDomain) -> Result<()> {
        self.slots.pin(domain)
    }

    /// Lets go of the queues, once no queue pair is left.
    pub(super) fn stop(&mut self) {
        (self.device, self.next, self.polled) = (None, 0, 0);
        self.slots.unpin();
    }

    fn repost(&mut self) -> Result<()> {
        let Some(device) = &self.device else { return Ok(()) };
        let mut sges = [sys::ibv_sge::default(); POLL_AT_ONCE];
        let mut requests = [sys::ibv_recv_wr::default(); POLL_AT_ONCE];
        while !self.slots.free.is_empty() {
            let count = self.slots.free.len().min(POLL_AT_ONCE);
            for (request, sge) in requests.iter_mut().zip(&mut sges).take(count) {
                let slot = self.slots.free.pop().expect("they were counted");
                let segment = self.slots.segment(slot, SLOT_LEN);
                *sge = sys::ibv_sge { addr: segment.address, length: segment.len, lkey: segment.key };
                *request =
                    sys::ibv_recv_wr { wr_id: slot as u64, sg_list: sge, num_sge: 1, ..Default::default() };
            }
            // SAFETY: the slots outlive the receive queue, and are reached only through racy views.
            unsafe { device.srq.post(&mut requests[..count]) }?;
        }
        Ok(())
    }

    /// Fetches more completions if none is left, and returns whether there are any.
    pub(super) fn refill(&mut self, link: &mut RcLink) -> Result<bool> {
        if self.next == self.polled
            && let Some(device) = &self.device
        {
            (self.next, self.polled) = (0, 0);
            self.polled = device.cq.poll(&mut self.completions)?;
            if self.polled < POLL_AT_ONCE {
                link.room += std::mem::take(&mut link.room_when_empty);
            }
        }
        Ok(self.next < self.polled)
    }

    /// Acts on one batch of completions. Returns how many there were, and whether that emptied the queue.
    pub(super) fn poll(&mut self, host: &mut Host<'_>) -> Result<(usize, bool)> {
        let is_fresh = self.next == self.polled;
        if !self.refill(self.lane.link(host.core))? {
            // A handler's panic may have left some.
            return if self.slots.free.is_empty() {
                Ok((0, true))
            } else {
                self.repost().map(|()| (0, true))
            };
        }
        let work = self.polled - self.next;
        while let Some(&completion) = self.completions[..self.polled].get(self.next) {
            let index = self.by_qp.get(&completion.qp_num).copied();
            if completion.wr_id & SEND == 0 {
                self.next += 1;
                self.slots.free.push(completion.wr_id as usize);
                index.into_iter().for_each(|index| self.receive(host, index, &completion));
            } else {
                index.into_iter().for_each(|index| self.report(host, index, &completion));
                self.next += 1;
            }
        }
        self.repost()?;
        Ok((work, is_fresh && self.polled < POLL_AT_ONCE))
    }

    /// Takes back the buffers of endpoints that are gone, once none is left.
    pub(super) fn discard(&mut self, link: &mut RcLink) -> Result<()> {
        while self.refill(link)? {
            let ids = self.completions[self.next..self.polled].iter().map(|completion| completion.wr_id);
            self.slots.free.extend(ids.filter(|id| id & SEND == 0).map(|id| id as usize));
            self.next = self.polled;
        }
        self.repost()
    }

    #[inline]
    fn succeeded(&mut self, index: usize, done: &sys::ibv_wc) -> bool {
        if done.status != sys::IBV_WC_SUCCESS {
            self.note_failure(index, done);
        }
        done.status == sys::IBV_WC_SUCCESS
    }

    #[cold]
    fn note_failure(&mut self, index: usize, &sys::ibv_wc { status, vendor_err, .. }: &sys::ibv_wc) {
        let Some(inbound) = self.inbound[index].as_ref().filter(|inbound| inbound.fault.is_none()) else {
            return;
        };
        let error = match status {
            sys::IBV_WC_RETRY_EXC_ERR if inbound.is_probing => NO_PATH,
            sys::IBV_WC_RETRY_EXC_ERR if inbound.is_rail => Network::LOST,
            _ => completion_error(status),
        };
        tracing::warn!(ep = index, status, vendor_err, %error, "a work request failed");
        self.note_fault(index, error);
    }

    pub(super) fn is_rail(&self, index: usize) -> bool {
        matches!(self.inbound[index], Some(Inbound { is_rail: true, .. }))
    }

    /// As [`note_fault`](Self::note_fault), for the cause of what may so far have looked like the peer's death.
    pub(super) fn note_cause(&mut self, index: usize, cause: Error) {
        match &mut self.inbound[index] {
            Some(Inbound { fault: Some(fault @ Error::PeerDied), .. }) => *fault = cause,
            _ => self.note_fault(index, cause),
        }
    }

    pub(super) fn note_fault(&mut self, index: usize, fault: Error) {
        if let Some(inbound) = self.inbound[index].as_mut().filter(|inbound| inbound.fault.is_none()) {
            inbound.fault = Some(fault);
            self.troubled.push(index);
        }
    }

    fn receive(&mut self, host: &mut Host<'_>, index: usize, done: &sys::ibv_wc) {
        if !self.succeeded(index, done) {
            return;
        }
        let (Some(inbound), outbound) =
            (&mut self.inbound[index], &mut self.lane.link(host.core).outbound[index])
        else {
            return;
        };
        let record = self.slots.bytes(done.wr_id as usize).readable().slice(0, done.byte_len as usize);
        let (Some(immediate), Some(record), sys::IBV_WC_RECV) = (immediate(done), record, done.opcode) else {
            return host.core.end(inbound.ep, Err(Error::Protocol("it sent something that is no record")));
        };
        let kind = immediate as u16;
        inbound.received += 1;
        outbound.credits += (immediate >> 16) as usize;
        if outbound.credits > outbound.our_credits
            || (kind != CREDITS_ONLY && inbound.backlog.len() >= outbound.their_credits)
        {
            outbound.credits = 0;
            host.core.end(inbound.ep, Err(Error::Protocol("it does not keep to its credits")));
        } else if kind == CREDITS_ONLY {
        } else if inbound.held || !inbound.backlog.is_empty() || !host.core.accepts(inbound.ep, kind) {
            inbound.held |= inbound.backlog.is_empty();
            inbound.backlog.push_back((kind, record.to_vec()));
        } else {
            self.lane.link(host.core).owe_credits(index, 1);
            host.deliver(inbound.ep, kind, record);
        }
    }

    /// After a handler's panic it is called again, and goes on where it was.
    fn report(&mut self, host: &mut Host<'_>, index: usize, done: &sys::ibv_wc) {
        let Some(ep) = self.inbound[index].as_ref().map(|inbound| inbound.ep) else { return };
        if self.succeeded(index, done) {
            self.lane.link(host.core).outbound[index].queue.complete(done.wr_id);
        }
        while let Some(work) = self.lane.link(host.core).retire(index) {
            let Some(end) = work.end else { continue };
            let len = work.slot.map_or(0, |slot| {
                self.lane
                    .link(host.core)
                    .slots
                    .bytes(slot)
                    .readable()
                    .copy_to(&mut self.fetched[..work.local.len as usize])
            });
            if let End::Read(token) = end {
                host.finished_read(ep, token, self.fetched[..len].into());
            } else {
                let value = self.fetched[..len].try_into().ok().map(u64::from_ne_bytes);
                let mut completion = end.completion(Ok(()));
                completion.iter_mut().for_each(|completion| completion.value = value);
                host.finished(ep, completion);
            }
        }
    }
}

impl Inbound {
    /// Delivers its backlog as far as the engine takes it, and returns how many records that was.
    pub(super) fn catch_up(&mut self, lane: Lane, host: &mut Host<'_>) -> usize {
        let mut work = 0;
        while let Some(&(kind, _)) = self.backlog.front().filter(|_| !self.held) {
            self.held = !host.core.accepts(self.ep, kind);
            if !self.held
                && let Some((_, record)) = self.backlog.pop_front()
            {
                lane.link(host.core).owe_credits(self.ep.index(), 1);
                host.deliver(self.ep, kind, record[..].into());
                work += 1;
            }
        }
        work
    }
}

impl std::fmt::Debug for Receiver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Receiver").field("device", &self.device).finish_non_exhaustive()
    }
}
