//! `-M multi`: the tests in the blocking calls of [`uct::threads`], with one operation at a time.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use uct::tag::Filter;
use uct::threads::{Endpoint, SharedIface, SharedStream};
use uct::ucs::alloc::Allocation;
use uct::{AnyIface, Attributes, Error, IfaceExt, Region, Rkey, Tx};

use super::Role;
use super::atomics::{self, Word};
use super::inbox::{self, explain, explain_io};
use super::measure::{Laps, Shape, Workload};
use super::pattern::Pattern;
use super::setup::{private, target_region};
use super::tag::{DATA, SIGNAL, touch_lines};
use super::team::Member;
use crate::control::PeerGone;
use crate::host;
use crate::partner::{Meeting, Partner, Way, meet};
use crate::spec::{Family, Spec, Test};

pub(super) struct SharedBench<'a> {
    spec: &'a Spec,
    leads: bool,
    iface: SharedIface,
    endpoint: Endpoint,
    stream: SharedStream,
    carrier: Attributes,
    /// What the peer accesses, and what this side does.
    own: Option<Region>,
    remote: Option<Rkey>,
    /// The source and the sink in turn.
    buffer: Allocation,
    size: usize,
    pattern: Pattern,
    /// The iterations so far, and what they have left in the word of an atomic test.
    number: u64,
    word: u64,
}

impl<'a> SharedBench<'a> {
    /// Connects to `partner`. The iface's progress thread runs on `cpu`, if there is one.
    pub(super) fn connect(
        mut iface: AnyIface,
        spec: &'a Spec,
        Role { leads, .. }: Role,
        partner: Partner<'_>,
        cpu: Option<usize>,
    ) -> Result<Self> {
        let (size, has_target) = (spec.size(), spec.test.one_sided_feature().is_some());
        let own = (has_target && !leads).then(|| target_region(&iface, size)).transpose()?;
        let buffer = private(size)?;
        // A `SharedIface` gives no handle on an endpoint from another's listener, so the server's port is of no use.
        let partner = Partner { way: &Way::Addresses, ..partner };
        let Meeting { ep, address, key, .. } =
            meet(&mut iface, Some(partner), own.as_ref().map(Region::key))?;
        // Only a plain iface tells which transport it has chosen, and only once it has connected.
        if leads {
            iface.flush_blocking(ep, |_, _| {}).map_err(explain_connecting)?;
        }
        let carrier = iface.attributes_of(ep).clone();
        let iface = host::while_pinned(cpu, || SharedIface::new(iface))??;
        // Two ifaces share one endpoint, so this only makes a handle on `ep`.
        let endpoint = iface.connect(&address).map_err(explain_connecting)?;
        let remote = key.filter(|_| leads).map(|key| endpoint.import(&key)).transpose().map_err(explain)?;
        let (stream, pattern, number, word) = (endpoint.stream(), Pattern::new(spec, 0), 0, 0);
        Ok(Self {
            spec,
            leads,
            iface,
            endpoint,
            stream,
            carrier,
            own,
            remote,
            buffer,
            size,
            pattern,
            number,
            word,
        })
    }

    fn run(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        let test = self.spec.test;
        for _ in 0..count {
            match test.family() {
                Family::Rma if test == Test::PutBw => self.put(),
                Family::Rma => self.get(),
                Family::Atomic if self.size == 4 => self.fetch::<u32>(),
                Family::Atomic => self.fetch::<u64>(),
                _ => self.exchange(),
            }?;
            self.number += 1;
            laps.iter_mut().for_each(Laps::lap);
        }
        if test.is_ping_pong() { Ok(()) } else { self.ask_follower(|_| Ok(())) }
    }

    fn exchange(&mut self) -> Result<()> {
        let mut turns =
            [self.leads, !self.leads].into_iter().take(1 + usize::from(self.spec.test.is_ping_pong()));
        turns.try_for_each(|sends| if sends { self.send() } else { self.receive() })
    }

    fn send(&mut self) -> Result<()> {
        self.produce();
        let source = &self.buffer[..self.size];
        match self.spec.test.family() {
            Family::Message => self.endpoint.send(inbox::DATA, source).map_err(explain),
            _ if self.spec.test.uses_byte_stream() => self.stream.write_all(source).map_err(explain_io),
            _ => self.iface.send_values(self.endpoint.ep(), DATA, source).map_err(explain),
        }
    }

    fn receive(&mut self) -> Result<()> {
        let sink = &mut self.buffer[..self.size];
        if self.spec.test.family() == Family::Message {
            let message = self.endpoint.recv().map_err(explain)?.ok_or(PeerGone::HungUp)?;
            return self.consume(message.payload.len(), &message.payload);
        }
        let len = if self.spec.test.uses_byte_stream() {
            self.stream.read_exact(sink).map(|()| self.size).map_err(explain_io)?
        } else {
            let filter = if self.spec.wildcard { Filter::masked(DATA, 0) } else { Filter::tag(DATA) };
            self.iface.recv_values(filter.from(self.endpoint.ep()), sink).map_err(explain)?.len
        };
        self.consume(len, &self.buffer[..self.size])
    }

    fn put(&mut self) -> Result<()> {
        if self.leads {
            self.produce();
            self.endpoint.put(self.remote()?, 0, &self.buffer[..self.size]).map_err(explain)?;
        }
        if !self.spec.verify {
            return Ok(());
        }
        self.ask_follower(|bench| {
            bench.own.iter().try_for_each(|own| own.read(0, &mut bench.buffer[..bench.size]))?;
            bench.consume(bench.size, &bench.buffer[..bench.size])
        })
    }

    fn get(&mut self) -> Result<()> {
        if self.spec.verify {
            self.ask_follower(|bench| {
                bench.produce();
                Ok(bench.own.iter().try_for_each(|own| own.write(0, &bench.buffer[..bench.size]))?)
            })?;
        }
        if !self.leads {
            return Ok(());
        }
        self.endpoint.get(self.remote()?, 0, &mut self.buffer[..self.size]).map_err(explain)?;
        self.consume(self.size, &self.buffer[..self.size])
    }

    fn fetch<W: Word>(&mut self) -> Result<()> {
        let (&Spec { test, verify, .. }, rkey, number) = (self.spec, self.remote()?, self.number);
        let (meant, sent) =
            if verify { (self.pattern.word(number), self.pattern.sent_word(number)) } else { (1, 1) };
        let fetch = |op| self.endpoint.atomic_fetch(rkey, 0, op).map_err(explain);
        atomics::check::<W>(fetch(atomics::fetching::<W>(test, self.word, sent))?, self.word, number)?;
        self.word = atomics::apply(test, self.word, meant);
        if verify {
            // Adding nothing reads the word, so that the last operation is checked too.
            atomics::check::<W>(fetch(atomics::fetching::<W>(Test::Fadd, 0, 0))?, self.word, number + 1)?;
        }
        Ok(())
    }

    fn produce(&mut self) {
        if self.spec.verify {
            self.pattern.fill(self.number, &mut self.buffer[..self.size]);
        } else if self.spec.fresh {
            self.buffer[..self.size].fill(self.number as u8);
        }
    }

    fn consume(&self, len: usize, bytes: &[u8]) -> Result<()> {
        ensure!(len == self.size, "a message has {len} bytes, not {}", self.size);
        if self.spec.verify {
            self.pattern.check(self.number, bytes)?;
        } else if self.spec.fresh {
            touch_lines(bytes);
        }
        Ok(())
    }

    fn remote(&self) -> Result<Rkey> {
        self.remote.context("the peer offered no region")
    }

    /// Has the follower do `step` once the leader has come this far, while the leader waits.
    fn ask_follower(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.leads {
            return self.signal(0).and_then(|()| self.await_signal().map(drop));
        }
        self.await_signal()?;
        step(self).and_then(|()| self.signal(0))
    }

    fn signal(&self, number: u64) -> Result<()> {
        self.endpoint.send_tagged(SIGNAL, &number.to_le_bytes()).map_err(explain)
    }

    fn await_signal(&self) -> Result<u64> {
        let mut number = [0; 8];
        self.endpoint.recv_tagged(SIGNAL, &mut number).map_err(explain)?;
        Ok(u64::from_le_bytes(number))
    }
}

fn explain_connecting(error: Error) -> anyhow::Error {
    const NEEDS: &str = "between hosts, -M multi needs the ports of UCT_TCP_PORT_RANGE to be open";
    match error {
        Error::TimedOut | Error::Unreachable(_) => PeerGone::Unreachable(format!("{error}; {NEEDS}")).into(),
        _ => explain(error),
    }
}

impl Member for SharedBench<'_> {
    fn follow(&mut self) -> Result<()> {
        // Only puts and gets are verified in turns.
        let is_bystander =
            self.own.is_some() && !(self.spec.verify && self.spec.test.family() == Family::Rma);
        while let count @ 1.. = self.await_signal()? {
            self.signal(0)?;
            self.run(if is_bystander { 0 } else { count }, &mut None)?;
        }
        Ok(())
    }

    fn dismiss(&mut self) -> Result<()> {
        self.signal(0)
    }
}

impl Workload for SharedBench<'_> {
    fn pass(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<Duration> {
        self.signal(count)?;
        self.await_signal()?;
        laps.iter_mut().for_each(Laps::start);
        let start = Instant::now();
        self.run(count, laps)?;
        Ok(start.elapsed())
    }

    fn shape(&self) -> Shape {
        Shape::over(&self.carrier, self.spec.test, None)
    }
}
