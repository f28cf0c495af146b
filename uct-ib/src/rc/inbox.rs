//! The receiving half: one completion queue and one shared receive queue for all peers.
#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use uct_core::transport::{Handler, Host, Link};
use uct_core::{Ep, Error, Result};

use super::outbox::{CREDITS, CREDITS_ONLY, Outbox};
use super::send_queue::{End, SEND, immediate};
use super::slots::{SLOT_LEN, Slots};
use crate::domain::VerbsDomain;
use crate::verbs::{Cq, Srq, sys};

const POLL_AT_ONCE: usize = 32;

/// The queues that an iface has unless it is suspended.
#[derive(Debug)]
pub(super) struct Device {
    pub(super) cq: Arc<Cq>,
    pub(super) srq: Arc<Srq>,
}

/// What has come from one peer.
#[derive(Debug)]
pub(super) struct Inlet {
    pub(super) ep: Ep,
    pub(super) received: u64,
    /// Records that the engine did not take at once. They are copied, so that they hold no receive buffer.
    pub(super) backlog: VecDeque<(u16, Vec<u8>)>,
    pub(super) held: bool,
    /// Why its queue pair has stopped working.
    pub(super) fault: Option<Error>,
}

pub(super) struct Inbox {
    // Declared before the slots, which the receive queue uses. Queue pairs hold it too, and end earlier.
    pub(super) device: Option<Device>,
    slots: Slots,
    /// By the index of the endpoint, and the index by the number of its queue pair.
    pub(super) inlets: Vec<Option<Inlet>>,
    pub(super) by_qp: HashMap<u32, usize>,
    /// Those from `next` to `polled` wait to be acted on. A handler may panic between any two.
    completions: [sys::ibv_wc; POLL_AT_ONCE],
    next: usize,
    polled: usize,
    /// The endpoints that have got a fault.
    pub(super) troubled: Vec<usize>,
    fetched: Vec<u8>,
}

impl Inbox {
    pub(super) fn new(domain: &VerbsDomain, buffers: usize) -> Result<Self> {
        let mut slots = Slots::default();
        while slots.len() < buffers {
            slots.grow(domain)?;
        }
        Ok(Self {
            device: None,
            slots,
            inlets: Vec::new(),
            by_qp: HashMap::new(),
            completions: [sys::ibv_wc::default(); POLL_AT_ONCE],
            next: 0,
            polled: 0,
            troubled: Vec::new(),
            fetched: vec![0; Outbox::MAX_MESSAGE],
        })
    }

    /// Makes the queues, with room for the completions of `sends` pieces of work.
    pub(super) fn start(&mut self, domain: &VerbsDomain, sends: usize) -> Result<Arc<Cq>> {
        let pd = domain.pd().ok_or(Error::WouldBlock)?;
        let (cq, srq) = (Cq::new(&pd, sends + self.slots.len())?, Srq::new(&pd, self.slots.len())?);
        self.device = Some(Device { cq: cq.clone(), srq });
        self.repost().map(|()| cq)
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
    pub(super) fn refill(&mut self, outbox: &mut Outbox) -> Result<bool> {
        if self.next == self.polled
            && let Some(device) = &self.device
        {
            (self.next, self.polled) = (0, 0);
            self.polled = device.cq.poll(&mut self.completions)?;
            if self.polled < POLL_AT_ONCE {
                outbox.room += std::mem::take(&mut outbox.room_when_empty);
            }
        }
        Ok(self.next < self.polled)
    }

    /// Acts on one batch of completions. Returns how many there were, and whether that emptied the queue.
    pub(super) fn poll(
        &mut self,
        host: &mut Host<'_, Outbox, impl Handler<Outbox>>,
    ) -> Result<(usize, bool)> {
        let is_fresh = self.next == self.polled;
        if !self.refill(&mut host.core.link)? {
            return Ok((0, true));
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

    /// Acts on completed sends alone, for an iface that is being dropped.
    pub(super) fn poll_sends(&mut self, outbox: &mut Outbox) {
        while self.refill(outbox) == Ok(true) {
            let completion = self.completions[self.next];
            self.next += 1;
            if let Some(&index) = self.by_qp.get(&completion.qp_num)
                && self.succeeded(index, &completion)
                && completion.wr_id & SEND != 0
            {
                outbox.outlets[index].queue.complete(completion.wr_id);
                while outbox.retire(index).is_some() {}
            }
        }
    }

    fn succeeded(&mut self, index: usize, completion: &sys::ibv_wc) -> bool {
        let fault = match completion.status {
            sys::IBV_WC_SUCCESS => return true,
            sys::IBV_WC_RETRY_EXC_ERR | sys::IBV_WC_WR_FLUSH_ERR => Error::PeerDied,
            sys::IBV_WC_REM_ACCESS_ERR => {
                Error::Protocol("its device refused access to a region that it granted")
            }
            _ => Error::Protocol("its queue pair and ours disagree"),
        };
        self.note_fault(index, fault);
        false
    }

    pub(super) fn note_fault(&mut self, index: usize, fault: Error) {
        if let Some(inlet) = self.inlets[index].as_mut().filter(|inlet| inlet.fault.is_none()) {
            inlet.fault = Some(fault);
            self.troubled.push(index);
        }
    }

    fn receive(
        &mut self,
        host: &mut Host<'_, Outbox, impl Handler<Outbox>>,
        index: usize,
        done: &sys::ibv_wc,
    ) {
        if !self.succeeded(index, done) {
            return;
        }
        let (Some(inlet), outlet) = (&mut self.inlets[index], &mut host.core.link.outlets[index]) else {
            return;
        };
        let record = self.slots.bytes(done.wr_id as usize).readable().slice(0, done.byte_len as usize);
        let (Some(immediate), Some(record), sys::IBV_WC_RECV) = (immediate(done), record, done.opcode) else {
            return host.core.end(inlet.ep, Err(Error::Protocol("it sent something that is no record")));
        };
        let tag = immediate as u16;
        inlet.received += 1;
        outlet.credits += (immediate >> 16) as usize;
        if outlet.credits > CREDITS || (tag != CREDITS_ONLY && inlet.backlog.len() == CREDITS) {
            outlet.credits = 0;
            host.core.end(inlet.ep, Err(Error::Protocol("it does not keep to its credits")));
        } else if tag == CREDITS_ONLY {
        } else if inlet.held || !inlet.backlog.is_empty() || !host.core.accepts(inlet.ep, tag) {
            inlet.held |= inlet.backlog.is_empty();
            inlet.backlog.push_back((tag, record.to_vec()));
        } else {
            host.core.link.owe_credits(index, 1);
            host.deliver(inlet.ep, tag, record);
        }
    }

    /// After a handler's panic it is called again, and goes on where it was.
    fn report(
        &mut self,
        host: &mut Host<'_, Outbox, impl Handler<Outbox>>,
        index: usize,
        done: &sys::ibv_wc,
    ) {
        let Some(ep) = self.inlets[index].as_ref().map(|inlet| inlet.ep) else { return };
        if self.succeeded(index, done) {
            host.core.link.outlets[index].queue.complete(done.wr_id);
        }
        while let Some(work) = host.core.link.retire(index) {
            let Some(end) = work.end else { continue };
            let len = work.slot.map_or(0, |slot| {
                host.core
                    .link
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

impl Inlet {
    /// Delivers its backlog as far as the engine takes it, and returns how many records that was.
    pub(super) fn catch_up(&mut self, host: &mut Host<'_, Outbox, impl Handler<Outbox>>) -> usize {
        let mut work = 0;
        while let Some(&(tag, _)) = self.backlog.front().filter(|_| !self.held) {
            self.held = !host.core.accepts(self.ep, tag);
            if !self.held
                && let Some((_, record)) = self.backlog.pop_front()
            {
                host.core.link.owe_credits(self.ep.index(), 1);
                host.deliver(self.ep, tag, record[..].into());
                work += 1;
            }
        }
        work
    }
}

impl std::fmt::Debug for Inbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inbox").field("device", &self.device).finish_non_exhaustive()
    }
}
