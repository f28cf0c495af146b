//! The receiving half: which rings are polled, and what is done with their records.
//!
//! A ring is *hot* while every `progress` polls it. One that has been idle for a tick asks its producer for the
//! doorbell. The producer reads that request without a fence and can miss a fresh one, so the ring stays hot
//! for [`GRACE`] longer. Then it is *cool*, or, if the producer was asked for a wake-up too, in no set at all.

use std::time::{Duration, Instant};

use uct_core::transport::{Core, Host};
use uct_core::{Ep, Error};

use super::doorbell::{BELLS, Doorbell};
use super::index_set::IndexSet;
use super::lag::Lag;
use super::link::ShmLink;
use crate::ring::{Attention, Consumer, Next};

/// Far longer than a store takes to leave its core. An interrupt or a switch of tasks only hastens it.
const GRACE: Duration = Duration::from_millis(1);
/// The most records from one ring in one `progress`.
const BURST: usize = 256;
/// Rings looked at in each tick although nobody rang, since one peer can silence another's bell.
const SWEEP: usize = 16;
/// More than a correct peer can leave unread: a wrap, and a move to each size.
const MAX_LAST_MARKERS: u8 = 32;

#[derive(Debug)]
struct Inbound {
    ep: Ep,
    ring: Consumer,
    /// The engine takes nothing from it for now.
    held: bool,
    peer_gone: bool,
    /// The last poll found nothing, so the caller may be waiting for just the next record.
    is_awaited: bool,
    lag: Lag,
    /// The markers met since the peer has gone. Without a bound, a ring that leads in a circle hides its death.
    last_markers: u8,
    /// The ring's position at the last tick.
    last_seen: u64,
    /// Since when the producer has been asked to ring.
    asked_at: Instant,
}

#[derive(Debug)]
pub(super) struct Consumers {
    doorbell: Doorbell,
    /// By the index of the endpoint.
    inbound: Vec<Option<Inbound>>,
    hot: IndexSet,
    cool: IndexSet,
    swept: usize,
}

impl Consumers {
    pub(super) fn new(doorbell: Doorbell) -> Self {
        Self { doorbell, inbound: Vec::new(), hot: IndexSet::default(), cool: IndexSet::default(), swept: 0 }
    }

    /// Adds a ring, which is held until it is resumed.
    pub(super) fn add(&mut self, ep: Ep, ring: Consumer, peer_gone: bool) {
        let index = ep.index();
        if self.inbound.len() <= index {
            self.inbound.resize_with(index + 1, || None);
            self.hot.allow(index);
            self.cool.allow(index);
        }
        let (last_seen, asked_at) = (ring.position(), Instant::now());
        self.inbound[index] = Some(Inbound {
            ep,
            ring,
            held: true,
            peer_gone,
            is_awaited: false,
            lag: Lag::new(asked_at),
            last_markers: 0,
            last_seen,
            asked_at,
        });
    }

    pub(super) fn remove(&mut self, ep: Ep) {
        self.inbound.get_mut(ep.index()).map(Option::take);
        self.hot.remove(ep.index());
        self.cool.remove(ep.index());
    }

    pub(super) fn endpoints(&self) -> impl Iterator<Item = Ep> {
        self.inbound.iter().flatten().map(|inbound| inbound.ep)
    }

    fn inbound(&mut self, index: usize) -> Option<&mut Inbound> {
        self.inbound.get_mut(index)?.as_mut()
    }

    pub(super) fn resume(&mut self, ep: Ep) {
        self.inbound(ep.index()).into_iter().for_each(|inbound| inbound.held = false);
        self.warm(ep.index());
    }

    /// Has the endpoint end once its ring is empty.
    pub(super) fn note_peer_gone(&mut self, ep: Ep) {
        self.inbound(ep.index()).into_iter().for_each(|inbound| inbound.peer_gone = true);
        self.warm(ep.index());
    }

    pub(super) fn warm(&mut self, index: usize) {
        if self.inbound(index).is_some_and(|inbound| !inbound.held) {
            self.cool.remove(index);
            self.hot.insert(index);
        }
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, host: &mut Host<'_>) -> usize {
        if self.doorbell.is_ringing() {
            self.answer_doorbell();
        }
        let mut work = 0;
        // Backwards, since the last member takes the place of one that leaves.
        for place in (0..self.hot.members().len()).rev() {
            let index = self.hot.members()[place];
            let Some(inbound) = &mut self.inbound[index] else { continue };
            if inbound.lag.is_resting && inbound.rests_on(host.core) {
                // Zero would tell the caller that nothing has come.
                work += 1;
                continue;
            }
            if inbound.is_idle() {
                inbound.is_awaited = true;
                continue;
            }
            work += inbound.drain(host);
            if inbound.held {
                self.hot.remove(index);
            }
        }
        work
    }

    #[cold]
    fn answer_doorbell(&mut self) {
        for bell in self.doorbell.answer() {
            for inbound in
                self.inbound.iter().skip(bell).step_by(BELLS).flatten().filter(|inbound| !inbound.held)
            {
                self.cool.remove(inbound.ep.index());
                self.hot.insert(inbound.ep.index());
            }
        }
    }

    /// Stops polling the rings that have fallen idle.
    pub(super) fn tick(&mut self, now: Instant) {
        for place in (0..self.hot.members().len()).rev() {
            let index = self.hot.members()[place];
            let Some(inbound) = &mut self.inbound[index] else { continue };
            let moved =
                std::mem::replace(&mut inbound.last_seen, inbound.ring.position()) != inbound.last_seen;
            if !moved && inbound.ask_for(Attention::Doorbell) <= now && inbound.is_idle() {
                self.hot.remove(index);
                self.cool.insert(index);
            }
        }
        for _ in 0..SWEEP.min(self.inbound.len()) {
            self.swept = (self.swept + 1) % self.inbound.len();
            if self.inbound(self.swept).is_some_and(|inbound| !inbound.is_idle()) {
                self.warm(self.swept);
            }
        }
    }

    /// Asks every producer for a wake-up. Returns whether all rings are idle, and when to look at them again.
    pub(super) fn arm(&mut self, now: Instant) -> (bool, Option<Instant>) {
        while let Some(&index) = self.cool.members().last() {
            self.warm(index);
        }
        let mut look_again = None;
        for place in (0..self.hot.members().len()).rev() {
            let index = self.hot.members()[place];
            let Some(inbound) = &mut self.inbound[index] else { continue };
            let certain_from = inbound.ask_for(Attention::Socket);
            if !inbound.is_idle() {
                return (false, None);
            } else if certain_from <= now {
                self.hot.remove(index);
            } else {
                look_again = look_again.max(Some(certain_from));
            }
        }
        (true, look_again)
    }
}

impl Inbound {
    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.ring.is_idle() && !self.peer_gone
    }

    /// Returns the time from which an empty ring shows that the producer has seen the request.
    fn ask_for(&mut self, attention: Attention) -> Instant {
        if self.ring.ask_for(attention) == Attention::Polling {
            self.asked_at = Instant::now();
        }
        self.asked_at + GRACE
    }

    #[inline(always)]
    fn drain(&mut self, host: &mut Host<'_>) -> usize {
        // A message is often answered, and this hides the handler's time behind the transfer of a cache line.
        let is_prompt = host.core.answers_promptly();
        if let Some(outbound) = host.core.link::<ShmLink>().outbound(self.ep) {
            outbound.ring.expect_push(is_prompt);
        }
        // A look past an awaited record could miss the cache. That, and its credit, can wait for the next call.
        let (burst, mut work) = (if std::mem::take(&mut self.is_awaited) { 1 } else { BURST }, 0);
        let mut has_caught_up = false;
        while work < burst && !self.ring.owes_credit() {
            match self.ring.peek() {
                Next::Record(record) if host.core.accepts(self.ep, record.kind) => {
                    if !host.deliver(self.ep, record.kind, self.ring.take(record)) {
                        work += 1;
                        break;
                    }
                }
                Next::Nothing if !self.peer_gone => {
                    has_caught_up = true;
                    break;
                }
                next if self.divert(host.core, next) => {}
                _ => break,
            }
            work += 1;
        }
        self.lag.records += work;
        if has_caught_up {
            self.lag.caught_up(Instant::now);
        }
        if (burst > 1 || work == 0) && self.ring.owes_credit() {
            work += 1;
            if self.ring.return_credit()
                && let Some(outbound) = host.core.link::<ShmLink>().outbound(self.ep)
            {
                outbound.socket.wake();
            }
        }
        work
    }

    /// An answer ends a rest, since the peer may have been waiting for it.
    #[cold]
    fn rests_on(&mut self, core: &mut Core) -> bool {
        let is_unanswered =
            core.link::<ShmLink>().outbound(self.ep).is_some_and(|it| it.ring.is_push_expected());
        self.lag.is_resting = is_unanswered && !self.lag.has_rested(Instant::now());
        self.lag.is_resting
    }

    /// Acts on anything but a record to deliver, and returns whether to go on.
    #[cold]
    fn divert(&mut self, core: &mut Core, next: Next) -> bool {
        match next {
            Next::Marker if self.last_markers == MAX_LAST_MARKERS => {
                core.end(self.ep, Err(Error::Protocol("it has gone, and its ring has no end")));
            }
            Next::Marker => {
                self.last_markers += u8::from(self.peer_gone);
                match core.link::<ShmLink>().spare.lend(|| self.ring.follow()) {
                    Ok(true) => return true,
                    outcome => core.end(self.ep, outcome.map(drop)),
                }
            }
            Next::Nothing => core.hang_up(self.ep),
            Next::Record(_) => {}
        }
        self.held = true;
        false
    }
}
