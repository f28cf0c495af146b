//! Makes one ordered stream of records from several rails that can fail. It makes no system call.
//!
//! The sender numbers each record and keeps it until the peer has delivered it. The receiver puts records back in order, and drops
//! those that it has had. Each rail has a slot, and a rail that replaces another has a higher generation there.
//!
//! The side that called *leads*: it alone opens rails and gives up silent ones, so the two sides cannot each give up another. What was
//! on a lost rail is sent again only when the peer has reported that it has closed that rail too.

mod buffers;
mod gauge;
mod inbox;
mod log;
mod report;
#[cfg(test)]
mod simulation;

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use buffers::Buffers;
pub(super) use buffers::Record;
use gauge::Gauge;
use inbox::Inbox;
use log::Log;
use report::{Report, SlotReport};
use ucs::racy::Racy;

use crate::engine::wire;
use crate::transport::Fill;
use crate::{Error, Result};

pub(crate) const MAX_RAILS: usize = 16;
/// The [`cost`] of the records that may be undelivered. It bounds the memory of each side.
const WINDOW: usize = 8 << 20;
/// A side that sends nothing reports after delivering this much.
const REPORT_AFTER: usize = 64 << 10;
/// Records of this length are spread over the rails, and timed.
const LONG: usize = 8 << 10;
/// A rail must be this much faster than the main one to take its place.
const MAIN_MARGIN: f32 = 2.0;
/// Other rails are taken to be this much slower than measured, so that a misjudged one does not hold up the end of a transfer.
const CAUTION: f32 = 1.25;

/// What a record counts for in the [`WINDOW`].
const fn cost(len: usize) -> usize {
    len + 64
}

/// The length as it counts for the speed of a rail.
const fn timed(len: usize) -> usize {
    if len >= LONG { len } else { 0 }
}

/// Names one connection of a bond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RailId {
    pub(crate) slot: usize,
    pub(crate) generation: u64,
}

impl RailId {
    /// The connection with which the two sides met.
    pub(crate) const FIRST: Self = Self { slot: 0, generation: 1 };

    pub(crate) fn encode(self) -> u64 {
        self.generation << 8 | self.slot as u64
    }

    pub(crate) fn decode(word: u64) -> Self {
        Self { slot: usize::from(word as u8), generation: word >> 8 }
    }
}

#[derive(Default)]
struct Slot {
    rail: Option<Rail>,
    /// Generations up to these are closed for good, here and at the peer.
    closed: u64,
    closed_by_peer: u64,
    /// Records that were on closed rails, and the last of those rails' generations.
    stranded: (Vec<u64>, u64),
}

#[derive(Default)]
struct Rail {
    generation: u64,
    /// Both sides have it. Until then it carries only reports.
    is_confirmed: bool,
    is_silent: bool,
    is_silent_at_peer: bool,
    owes_report: bool,
    /// The records that are not known to have arrived, and the length of each that is long.
    in_flight: VecDeque<(u64, usize)>,
    /// How many have left that queue, and how many of the peer's have come.
    landed: u64,
    arrived: u64,
    gauge: Gauge,
}

impl Rail {
    fn is_sound(&self) -> bool {
        self.is_confirmed && !self.is_silent && !self.is_silent_at_peer
    }

    /// Notes that the peer has had `arrived` records from it, and all that are numbered below `delivered`.
    fn land(&mut self, arrived: u64, delivered: u64, now: Instant) {
        let mut bytes = 0;
        while let Some(&(number, len)) = self.in_flight.front()
            && (self.landed < arrived || number < delivered)
        {
            self.in_flight.pop_front();
            (self.landed, bytes) = (self.landed + 1, bytes + len);
        }
        self.gauge.note_arrival(bytes, now);
    }
}

pub(super) struct Protocol {
    leads: bool,
    log: Log,
    /// The first record that has never been sent, and those to send again.
    unsent: u64,
    replays: BTreeSet<u64>,
    inbox: Inbox,
    /// Buffers for both, and whether any was used since that was last asked.
    spare: Buffers,
    is_busy: bool,
    slots: Vec<Slot>,
    /// Unless it is zero, the slots from this one on stand by while an earlier one has a sound rail.
    preferred: usize,
    /// The slot of the rail for short records.
    main: usize,
    /// The cost of what was delivered and not yet acknowledged.
    unreported: usize,
    owes_report: bool,
    /// The peer is closing, and waits to hear of each record.
    reports_all: bool,
    /// The serial numbers of the last reports, since rails can overtake each other.
    reports_made: u64,
    reports_heard: u64,
}

impl Protocol {
    pub(super) fn new(leads: bool, rails: usize, preferred: usize) -> Self {
        Self {
            leads,
            log: Log::default(),
            unsent: 0,
            replays: BTreeSet::new(),
            inbox: Inbox::default(),
            spare: Buffers::default(),
            is_busy: false,
            slots: std::iter::repeat_with(Slot::default).take(rails).collect(),
            preferred,
            main: 0,
            unreported: 0,
            owes_report: false,
            reports_all: false,
            reports_made: 0,
            reports_heard: 0,
        }
    }

    fn rails(&self) -> impl Iterator<Item = (usize, &Rail)> {
        self.slots.iter().enumerate().filter_map(|(index, slot)| Some((index, slot.rail.as_ref()?)))
    }

    fn rail(&mut self, slot: usize) -> Option<&mut Rail> {
        self.slots.get_mut(slot)?.rail.as_mut()
    }

    fn report_on_all_rails(&mut self) {
        self.slots.iter_mut().flat_map(|slot| &mut slot.rail).for_each(|rail| rail.owes_report = true);
    }

    /// The rail that the leader is to open next in `slot`.
    pub(super) fn next_rail(&self, slot: usize) -> RailId {
        RailId { slot, generation: self.slots[slot].closed.saturating_add(1) }
    }

    /// Whether `id` is newer than all that its slot has had.
    pub(super) fn is_new(&self, id: RailId) -> bool {
        let newest = |slot: &Slot| slot.rail.as_ref().map_or(slot.closed, |rail| rail.generation);
        self.slots.get(id.slot).is_some_and(|slot| id.generation > newest(slot))
    }

    /// Takes a [new](Self::is_new) rail into use, after the one in its slot was [closed](Self::close).
    pub(super) fn open(&mut self, id: RailId) {
        let (is_confirmed, generation) = (id == RailId::FIRST, id.generation);
        let owes_report = self.leads && !is_confirmed;
        self.slots[id.slot].rail = Some(Rail { generation, is_confirmed, owes_report, ..Rail::default() });
    }

    /// Notes that nothing more will be read from `id`, which may never have opened.
    pub(super) fn close(&mut self, id: RailId) {
        let slot = &mut self.slots[id.slot];
        slot.closed = slot.closed.max(slot.closed_by_peer).max(id.generation);
        if let Some(rail) = slot.rail.take() {
            slot.stranded.0.extend(rail.in_flight.iter().map(|&(number, _)| number));
            slot.stranded.1 = rail.generation;
            self.release_stranded();
            self.report_on_all_rails();
        }
    }

    fn release_stranded(&mut self) {
        for slot in self.slots.iter_mut().filter(|slot| slot.closed_by_peer >= slot.stranded.1) {
            self.replays.extend(slot.stranded.0.drain(..));
        }
    }

    /// Notes whether the peer's kernel has stopped acknowledging on a rail.
    pub(super) fn set_silent(&mut self, slot: usize, is_silent: bool) {
        if self.rail(slot).is_some_and(|rail| std::mem::replace(&mut rail.is_silent, is_silent) != is_silent)
        {
            self.report_on_all_rails();
        }
    }

    /// The slot of a rail that is to be closed now.
    pub(super) fn condemned(&self) -> Option<usize> {
        let may_choose = self.leads && self.has_sound_rail();
        let is_condemned = |&(slot, rail): &(usize, &Rail)| {
            rail.generation <= self.slots[slot].closed_by_peer
                || (may_choose && (rail.is_silent || rail.is_silent_at_peer))
        };
        self.rails().find(is_condemned).map(|(slot, _)| slot)
    }

    pub(super) fn has_rails(&self) -> bool {
        self.rails().next().is_some()
    }

    pub(super) fn has_sound_rail(&self) -> bool {
        self.rails().any(|(_, rail)| rail.is_sound())
    }

    /// Whether the peer has answered on the rail in `slot`.
    pub(super) fn is_confirmed(&self, slot: usize) -> bool {
        self.slots[slot].rail.as_ref().is_some_and(|rail| rail.is_confirmed)
    }

    /// Whether the rail in `slot` has records that are not known to have arrived.
    pub(super) fn carries_records(&self, slot: usize) -> bool {
        self.slots[slot].rail.as_ref().is_some_and(|rail| !rail.in_flight.is_empty())
    }

    /// Whether the peer has reported that it has closed `id`.
    pub(super) fn peer_has_closed(&self, id: RailId) -> bool {
        self.slots[id.slot].closed_by_peer >= id.generation
    }

    /// The number of undelivered records that are on no rail.
    pub(super) fn waiting(&self) -> usize {
        let again = self.slots.iter().flat_map(|slot| &slot.stranded.0).chain(&self.replays);
        (self.log.end() - self.unsent) as usize + again.filter(|&&number| number >= self.log.start()).count()
    }

    /// Whether [`transmit`](Self::transmit) has left something for later.
    pub(super) fn is_backlogged(&self) -> bool {
        self.has_unsent() || self.owes_report || self.rails().any(|(_, rail)| rail.owes_report)
    }

    fn has_unsent(&self) -> bool {
        self.unsent < self.log.end() || !self.replays.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        !self.has_unsent() && self.log.cost() < WINDOW
    }

    pub(super) fn has_undelivered(&self) -> bool {
        self.log.cost() > 0
    }

    /// Whether the peer has delivered all that was sent, and has been told what was delivered here.
    pub(super) fn is_drained(&self) -> bool {
        !self.has_undelivered() && !self.owes_report
    }

    /// Adds a record to the stream.
    pub(super) fn append(&mut self, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        let mut buffer = self.spare.take(max_len);
        let len = fill(buffer[..max_len].as_mut().into())?.min(max_len);
        self.log.append(Record { kind, len, buffer: self.spare.fit(buffer, len) });
        self.is_busy = true;
        Ok(())
    }

    /// Gives back the memory that only a busy bond needs, if it was idle since the last call. Returns whether to call again.
    pub(super) fn shrink_if_idle(&mut self) -> bool {
        if !self.is_busy {
            self.spare = Buffers::default();
            self.log.shrink();
        }
        std::mem::take(&mut self.is_busy)
    }

    /// Sends what is due. `send` gets a slot, a kind, words and bytes, and returns whether that rail had room.
    pub(super) fn transmit(&mut self, now: Instant, mut send: impl FnMut(usize, u16, &[u64], &[u8]) -> bool) {
        self.choose_main();
        if let Some(main) = self.slots[self.main].rail.as_mut().filter(|main| main.is_confirmed) {
            main.owes_report |= self.owes_report;
        }
        for slot in 0..self.slots.len() {
            if self.rail(slot).is_some_and(|rail| rail.owes_report)
                && send(slot, wire::RAIL_REPORT, &self.report().encode(), &[])
            {
                self.rail(slot).into_iter().for_each(|rail| rail.owes_report = false);
                (self.owes_report, self.unreported) = (false, 0);
            }
        }
        while let Some(number) = self.replays.first().copied().or(self.has_unsent().then_some(self.unsent)) {
            if let Some((kind, bytes)) = self.log.get(number) {
                let timed = timed(bytes.len());
                let head = [number << 16 | u64::from(kind), self.inbox.delivered()];
                let taker =
                    self.choose_rail(timed).filter(|&slot| send(slot, wire::RAIL_RECORD, &head, bytes));
                let Some(slot) = taker else { return };
                self.rail(slot).into_iter().for_each(|rail| rail.in_flight.push_back((number, timed)));
                self.note_departure(slot, timed, now);
                self.unreported = 0;
            }
            if self.replays.pop_first().is_none() {
                self.unsent += 1;
            }
        }
    }

    /// Short records keep to one rail, where they need no reordering.
    fn choose_main(&mut self) {
        self.main = self.fastest(self.main, |_| true).unwrap_or(self.main);
    }

    /// The best of the rails that are `fit`, which is the `present` one unless another is much better.
    pub(super) fn fastest(&self, present: usize, fit: impl Fn(usize) -> bool) -> Option<usize> {
        let merit = |(slot, rail): (usize, &Rail)| {
            let margin = if slot == present { MAIN_MARGIN } else { 1.0 };
            (slot, (rail.is_sound(), slot < self.preferred, margin * rail.gauge.proven_speed()))
        };
        let rails = self.rails().filter(|&(slot, rail)| rail.is_confirmed && fit(slot)).map(merit);
        rails.reduce(|best, next| if next.1 > best.1 { next } else { best }).map(|(slot, _)| slot)
    }

    fn choose_rail(&self, timed: usize) -> Option<usize> {
        if timed == 0 || !self.has_sound_rail() {
            return self.is_confirmed(self.main).then_some(self.main);
        }
        self.quickest_for(timed, |slot| slot < self.preferred || self.main >= self.preferred)
    }

    /// The rail by which `len` bytes would arrive first, of those that are `fit` and can take them now.
    pub(super) fn quickest_for(&self, len: usize, fit: impl Fn(usize) -> bool) -> Option<usize> {
        let best = self.rails().filter_map(|(_, rail)| rail.gauge.speed()).fold(1.0, f32::max);
        let arrival = |&(slot, rail): &(usize, &Rail)| match rail.gauge.seconds_to_deliver(len, best) {
            _ if rail.gauge.is_due_a_trial(len, best) => 0.0,
            seconds if slot == self.main => seconds,
            seconds => seconds * CAUTION,
        };
        let open = self.rails().filter(|(_, rail)| rail.is_sound() && rail.gauge.has_room());
        let quickest = open
            .filter(|&(slot, _)| fit(slot))
            .min_by(|left, right| arrival(left).total_cmp(&arrival(right)));
        quickest.map(|(slot, _)| slot)
    }

    /// Times `len` bytes that a rail has taken, as a record or through its port.
    pub(super) fn note_departure(&mut self, slot: usize, len: usize, now: Instant) {
        for (index, other) in self.slots.iter_mut().enumerate() {
            match &mut other.rail {
                Some(rail) if index == slot => rail.gauge.note_departure(timed(len), now),
                Some(rail) => rail.gauge.note_passed_over(timed(len)),
                None => {}
            }
        }
    }

    pub(super) fn note_arrival(&mut self, slot: usize, len: usize, now: Instant) {
        self.rail(slot).into_iter().for_each(|rail| rail.gauge.note_arrival(timed(len), now));
    }

    fn report(&mut self) -> Report {
        let of_slot = |slot: &Slot| SlotReport {
            closed: slot.closed,
            generation: slot.rail.as_ref().map_or(0, |rail| rail.generation),
            arrived: slot.rail.as_ref().map_or(0, |rail| rail.arrived),
            is_silent: slot.rail.as_ref().is_some_and(|rail| rail.is_silent),
        };
        self.reports_made += 1;
        let slots = self.slots.iter().map(of_slot).collect();
        Report { serial: self.reports_made, delivered: self.inbox.delivered(), slots }
    }

    /// Acts on what has come by the rail in `slot`. If that is the next record and `takes` its kind, it is returned and counts as
    /// delivered. Any other waits for [`take_next`](Self::take_next).
    pub(super) fn receive<'a>(
        &mut self,
        slot: usize,
        (kind, record): (u16, Racy<'a>),
        now: Instant,
        takes: impl FnOnce(u16) -> bool,
    ) -> Result<Option<(u16, Racy<'a>)>> {
        let follows = !self.leads;
        let Some(rail) = self.rail(slot) else { return Ok(None) };
        rail.owes_report |= !std::mem::replace(&mut rail.is_confirmed, true) && follows;
        match kind {
            wire::RAIL_RECORD => rail.arrived += 1,
            wire::RAIL_REPORT => return self.hear(&Report::decode(record)?, now).map(|()| None),
            _ => return Err(wire::NOT_FOR_RAILS),
        }
        let ([head, delivered], bytes) = wire::parse(record)?;
        let (number, kind) = (head >> 16, head as u16);
        self.acknowledge(delivered, now)?;
        self.owes_report |= bytes.len() >= LONG;
        if !self.inbox.is_next(number) || !takes(kind) {
            return self.inbox.keep(number, kind, bytes, &mut self.spare).map(|()| None);
        }
        self.inbox.pass();
        self.note_delivery(kind, bytes.len());
        Ok(Some((kind, bytes)))
    }

    /// The kind of the next record, if that has come.
    pub(super) fn next_kind(&self) -> Option<u16> {
        self.inbox.next_kind()
    }

    /// Takes that record, which counts as delivered.
    pub(super) fn take_next(&mut self) -> Option<Record> {
        self.inbox.take_next().inspect(|record| self.note_delivery(record.kind, record.len))
    }

    pub(super) fn recycle(&mut self, record: Record) {
        self.spare.put_back(record.buffer);
        self.is_busy = true;
    }

    fn note_delivery(&mut self, kind: u16, len: usize) {
        self.unreported += cost(len);
        self.reports_all |= kind == wire::CLOSE;
        self.owes_report |= self.reports_all || self.unreported >= REPORT_AFTER;
    }

    fn acknowledge(&mut self, delivered: u64, now: Instant) -> Result<()> {
        if delivered > self.unsent {
            return Err(Error::Protocol("it acknowledged a record that was never sent"));
        }
        self.log.forget_below(delivered, &mut self.spare);
        self.slots.iter_mut().flat_map(|slot| &mut slot.rail).for_each(|rail| rail.land(0, delivered, now));
        Ok(())
    }

    fn hear(&mut self, report: &Report, now: Instant) -> Result<()> {
        if report.serial <= self.reports_heard {
            return Ok(());
        }
        self.reports_heard = report.serial;
        let mut has_news = false;
        for (slot, theirs) in self.slots.iter_mut().zip(&report.slots) {
            slot.closed_by_peer = slot.closed_by_peer.max(theirs.closed);
            match &mut slot.rail {
                Some(rail) if rail.generation == theirs.generation => {
                    rail.is_silent_at_peer = theirs.is_silent;
                    rail.land(theirs.arrived, report.delivered, now);
                }
                Some(rail) if rail.generation <= theirs.closed => {}
                // This side never had those generations, and now never will.
                _ if theirs.closed > slot.closed => (slot.closed, has_news) = (theirs.closed, true),
                _ => {}
            }
        }
        if has_news {
            self.report_on_all_rails();
        }
        self.release_stranded();
        self.acknowledge(report.delivered, now)
    }
}
