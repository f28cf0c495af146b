//! The tests of tagged messages, each between private buffers of its own.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use uct::{Buffer, Ep, Error, Local, Posted, Refused, Settings, Transport};
use uct_tag::{Event, Filter, Receipt, Received, Tagged};

use super::Role;
use super::inbox::explain;
use super::measure::{Laps, Shape, Workload};
use super::pattern::Pattern;
use super::setup::{private, trade};
use crate::control::{Control, Offer};
use crate::host;
use crate::spec::{Spec, Test, Wait};

const DATA: u64 = 7;
const SIGNAL: u64 = 8;

/// Buffers that take turns. One that is in flight is missing.
struct Slots {
    buffers: Vec<Option<Buffer>>,
    next: usize,
    /// The operations that were started, and the number of the last in each slot.
    count: u64,
    numbers: Vec<u64>,
}

impl Slots {
    fn new(count: usize, len: usize) -> Result<Self> {
        let buffer = |_| {
            let mut buffer = Buffer::from(private(len)?);
            buffer.set_len(len)?;
            Ok(Some(buffer))
        };
        Ok(Self {
            buffers: (0..count).map(buffer).collect::<Result<_>>()?,
            next: 0,
            count: 0,
            numbers: vec![0; count],
        })
    }

    #[inline(always)]
    fn take(&mut self) -> Option<(usize, Buffer)> {
        let (slot, local) = (self.next, self.buffers[self.next].take()?);
        self.next = if slot + 1 == self.buffers.len() { 0 } else { slot + 1 };
        Some((slot, local))
    }

    #[inline(always)]
    fn put_back(&mut self, slot: usize, buffer: Buffer) {
        self.buffers[slot] = Some(buffer);
    }
}

#[inline(always)]
fn buffer(local: Local) -> Buffer {
    local.into_buffer().expect("only buffers were posted")
}

pub(super) struct TagBench<'a, T> {
    tagged: Tagged<T>,
    ep: Ep,
    spec: &'a Spec,
    role: Role,
    size: usize,
    sources: Slots,
    sinks: Slots,
    in_flight: usize,
    pattern: Pattern,
    sleeps: bool,
}

impl<'a, T: Transport> TagBench<'a, T> {
    /// Connects to the other side of `control`, or without one to `iface` itself.
    pub(super) fn connect(
        iface: T,
        spec: &'a Spec,
        settings: &Settings,
        role: Role,
        control: Option<&Control>,
    ) -> Result<Self> {
        let (size, window) = (spec.size(), spec.tag_window());
        let slots = |used| Slots::new(if used || spec.test.is_ping_pong() { window } else { 0 }, size);
        let (sources, sinks) = (slots(role.leads)?, slots(role.follows)?);
        let ours = Offer { address: iface.address().to_vec(), key: None, only_cpu: host::only_cpu() };
        let theirs = control.map_or_else(|| Ok(ours.clone()), |control| trade(control, &ours))?;
        let sleeps = spec.wait == Wait::Sleep
            || (control.is_some() && ours.only_cpu.is_some() && ours.only_cpu == theirs.only_cpu);
        let mut tagged = Tagged::new(iface, settings);
        let ep = tagged.connect(&theirs.address).context("cannot connect to the peer")?;
        Ok(Self {
            tagged,
            ep,
            spec,
            role,
            size,
            sources,
            sinks,
            in_flight: 0,
            pattern: Pattern::new(spec, 0),
            sleeps,
        })
    }

    /// Runs the passes that the leader announces, until it announces an empty one.
    pub(super) fn follow(&mut self) -> Result<()> {
        while let count @ 1.. = self.await_signal()? {
            self.signal(0)?;
            self.run(count, &mut None)?;
        }
        Ok(())
    }

    pub(super) fn signal(&mut self, number: u64) -> Result<()> {
        self.tagged.send_blocking(self.ep, SIGNAL, &number.to_le_bytes()).map_err(explain)
    }

    fn await_signal(&mut self) -> Result<u64> {
        if self.is_alone() {
            return Ok(0);
        }
        let mut number = [0; 8];
        self.tagged.recv_blocking(Filter::tag(SIGNAL).from(self.ep), &mut number).map_err(explain)?;
        Ok(u64::from_le_bytes(number))
    }

    fn is_alone(&self) -> bool {
        self.role.leads && self.role.follows
    }

    fn run(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        match (self.spec.test.is_ping_pong(), self.spec.verify || laps.is_some() || self.is_alone()) {
            (true, false) => self.ping_pong::<false>(count, laps),
            (true, true) => self.ping_pong::<true>(count, laps),
            (false, false) => self.stream::<false>(count, laps),
            (false, true) => self.stream::<true>(count, laps),
        }
    }

    #[inline(never)]
    fn ping_pong<const GENERAL: bool>(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        for _ in 0..count * if self.is_alone() { 2 } else { 1 } {
            if self.role.leads {
                self.send::<GENERAL>()?;
            }
            self.receive::<GENERAL>()?;
            self.finish::<GENERAL>()?;
            if !self.role.leads {
                self.send::<GENERAL>()?;
            }
            laps.iter_mut().filter(|_| GENERAL).for_each(Laps::lap);
        }
        self.finish::<GENERAL>()
    }

    /// Unless it is `GENERAL`, it has only one side's work, and neither verifies nor times laps.
    #[inline(never)]
    fn stream<const GENERAL: bool>(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        if GENERAL {
            for _ in 0..count {
                self.role.follows.then(|| self.receive::<true>()).transpose()?;
                self.role.leads.then(|| self.send::<true>()).transpose()?;
                laps.iter_mut().for_each(Laps::lap);
            }
        } else if self.role.leads {
            (0..count).try_for_each(|_| self.send::<false>())?;
        } else {
            (0..count).try_for_each(|_| self.receive::<false>())?;
        }
        self.finish::<GENERAL>()?;
        if self.role.leads { self.await_signal().map(drop) } else { self.signal(0) }
    }

    #[inline(always)]
    fn send<const GENERAL: bool>(&mut self) -> Result<()> {
        let (slot, mut source) = loop {
            match self.sources.take() {
                Some(free) => break free,
                None => self.step::<GENERAL>()?,
            }
        };
        if GENERAL && self.spec.verify {
            self.pattern.fill(self.sources.count, &mut source);
            self.sources.count += 1;
        }
        loop {
            let posted = match self.spec.test {
                Test::TagSyncLat | Test::TagSyncBw => {
                    self.tagged.send_sync(self.ep, DATA, source, slot as u64)
                }
                _ => self.tagged.send(self.ep, DATA, source, slot as u64),
            };
            match posted {
                Ok(Posted::Done(Local::Buffer(source))) => self.sources.put_back(slot, source),
                Ok(_) => self.in_flight += 1,
                Err(refused) if refused.error == Error::WouldBlock => {
                    source = buffer(refused.local);
                    self.step::<GENERAL>()?;
                    continue;
                }
                Err(refused) => return Err(explain(refused.error)),
            }
            return Ok(());
        }
    }

    #[inline(always)]
    fn receive<const GENERAL: bool>(&mut self) -> Result<()> {
        let (slot, sink) = loop {
            match self.sinks.take() {
                Some(free) => break free,
                None => self.step::<GENERAL>()?,
            }
        };
        if GENERAL {
            (self.sinks.numbers[slot], self.sinks.count) = (self.sinks.count, self.sinks.count + 1);
        }
        match self.tagged.recv(Filter::tag(DATA), sink, slot as u64) {
            Ok(Receipt::Done(Received { result: Ok(message), local: Local::Buffer(sink), .. })) => {
                return self.received::<GENERAL>(slot, message.len, sink);
            }
            Ok(Receipt::Done(Received { result: Err(error), .. })) | Err(Refused { error, .. }) => {
                return Err(explain(error));
            }
            Ok(_) => self.in_flight += 1,
        }
        Ok(())
    }

    #[inline(always)]
    fn received<const GENERAL: bool>(&mut self, slot: usize, len: usize, sink: Buffer) -> Result<()> {
        ensure!(len == self.size, "a message has {len} bytes, not {}", self.size);
        if GENERAL && self.spec.verify {
            self.pattern.check(self.sinks.numbers[slot], &sink)?;
        }
        self.sinks.put_back(slot, sink);
        Ok(())
    }

    #[inline(always)]
    fn finish<const GENERAL: bool>(&mut self) -> Result<()> {
        while self.in_flight > 0 {
            self.step::<GENERAL>()?;
        }
        Ok(())
    }

    /// Acts on one event, or waits a moment for one.
    #[inline(always)]
    fn step<const GENERAL: bool>(&mut self) -> Result<()> {
        match self.tagged.poll() {
            Some(Event::Received(Received {
                token,
                result: Ok(message),
                local: Local::Buffer(sink),
                ..
            })) => {
                self.in_flight -= 1;
                self.received::<GENERAL>(token as usize, message.len, sink)
            }
            Some(other) => self.act_on(other),
            None if self.sleeps => self.tagged.wait(None).map(drop).map_err(explain),
            None => {
                std::hint::spin_loop();
                Ok(())
            }
        }
    }

    #[inline(never)]
    fn act_on(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Sent(sent) => {
                self.in_flight -= 1;
                self.sources.put_back(sent.token as usize, buffer(sent.local));
                sent.result.map_err(explain)
            }
            Event::Received(received) => received.result.map(drop).map_err(explain),
            Event::Closed(_) => Err(explain(Error::Closed)),
            Event::Failed(_, error) => Err(explain(error)),
            _ => Ok(()),
        }
    }
}

impl<T: Transport> Workload for TagBench<'_, T> {
    fn pass(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<Duration> {
        if !self.is_alone() {
            self.signal(count)?;
            self.await_signal()?;
        }
        laps.iter_mut().for_each(Laps::start);
        let start = Instant::now();
        self.run(count, laps)?;
        Ok(start.elapsed())
    }

    fn shape(&self) -> Shape {
        Shape {
            iterations_per_lap: 1,
            operations_per_iteration: if self.spec.test.is_ping_pong() { 2 } else { 1 },
            layout: None,
            carrier: Some(self.tagged.iface().attributes_of(self.ep).clone()),
        }
    }
}
