//! Tagged messages in spans of regions, for lists of entries and for memory that is registered beforehand.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use uct::tag::Envelope;
use uct::{Local, Outcome, Region, Request, Rights, Tx};

use super::{DATA, Laps, Side, TagBench, Worker, explain, lap, sleep_until_done, stride};
use crate::spec::{Datatype, Spec};
use crate::work::entries::Entries;
use crate::work::setup::private;

pub(super) struct Regions {
    sources: Window<()>,
    sinks: Window<Envelope>,
}

/// Memory for each message that may be in flight. The operations take it in turn, and finish in that order.
struct Window<T> {
    region: Region,
    entries: Entries,
    /// The memory that no operation holds, each with its place in the region.
    spare: VecDeque<(usize, Local)>,
    in_flight: VecDeque<(usize, Request<Local, T>)>,
}

impl Regions {
    pub(super) fn new(tagged: &Worker, spec: &Spec, sends: bool, receives: bool) -> Result<Self> {
        let [source_type, sink_type] = spec.datatypes;
        Ok(Self {
            sources: Window::new(tagged, spec, source_type, sends)?,
            sinks: Window::new(tagged, spec, sink_type, receives)?,
        })
    }
}

impl<T: Outcome> Window<T> {
    fn new(tagged: &Worker, spec: &Spec, datatype: Datatype, is_used: bool) -> Result<Self> {
        let (messages, stride) = (if is_used { spec.tag_window() } else { 0 }, stride(spec.extent()));
        let (region, entries) =
            (Region::new(private(messages * stride)?, Rights::None), Entries::of(datatype, spec));
        if spec.registered {
            tagged.domain().register(&region)?;
        }
        let places = (0..messages).map(|message| message * stride);
        let spare = places.map(|base| Ok((base, entries.spans(&region, base, 0)?))).collect::<Result<_>>()?;
        Ok(Self { region, entries, spare, in_flight: VecDeque::new() })
    }

    /// Waits for the oldest operation, if there is one, and returns the place of its memory.
    fn finish_oldest(&mut self, tagged: &mut Worker, side: &Side<'_>) -> Result<Option<(usize, T)>> {
        let Some((base, request)) = self.in_flight.pop_front() else { return Ok(None) };
        if side.sleeps {
            sleep_until_done(tagged, request.ticket())?;
        }
        let done = request.wait(tagged);
        self.spare.push_back((base, done.memory));
        Ok(Some((base, done.result.map_err(explain)?)))
    }

    fn take_spare(&mut self) -> Result<(usize, Local)> {
        self.spare.pop_front().context("this side has no memory for a message")
    }
}

/// One side during a pass.
struct Pass<'p, 'a> {
    tagged: &'p mut Worker,
    side: &'p mut Side<'a>,
    regions: &'p mut Regions,
    /// A message in one piece, for `--fresh` and `--verify`.
    source: &'p mut [u8],
    sink: &'p mut [u8],
}

impl TagBench<'_> {
    pub(super) fn use_regions(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        let is_alone = self.is_alone();
        let Self { tagged, side, sources, sinks, regions } = self;
        let (leads, is_ping_pong) = (side.role.leads, side.spec.test.is_ping_pong());
        let regions = regions.as_mut().context("this test has no regions")?;
        let mut pass = Pass { tagged, side, regions, source: sources, sink: sinks };
        for _ in 0..count {
            match (is_ping_pong, leads) {
                (true, _) if is_alone => (0..2).try_for_each(|_| pass.send().and_then(|()| pass.receive())),
                (false, _) if is_alone => pass.send().and_then(|()| pass.receive()),
                (true, true) => pass.send().and_then(|()| pass.receive()),
                (true, false) => pass.receive().and_then(|()| pass.send()),
                (false, true) => pass.send(),
                (false, false) => pass.post_receive(),
            }?;
            lap(laps);
        }
        while pass.finish_receive()? {}
        while pass.regions.sources.finish_oldest(pass.tagged, pass.side)?.is_some() {}
        self.acknowledge()
    }
}

impl Pass<'_, '_> {
    fn send(&mut self) -> Result<()> {
        let Self { tagged, side, regions: Regions { sources, .. }, source, .. } = self;
        if sources.spare.is_empty() {
            sources.finish_oldest(tagged, side)?;
        }
        let (base, memory) = sources.take_spare()?;
        if side.touches_bytes {
            side.fill(&mut source[..side.size]);
            sources.entries.write(source, &sources.region, base)?;
        }
        let request = match side.is_sync {
            true => tagged.post_send_sync(side.ep, DATA, memory),
            false => tagged.post_send(side.ep, DATA, memory),
        };
        sources.in_flight.push_back((base, request.map_err(|refused| explain(refused.error))?));
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        self.post_receive()?;
        self.finish_receive().map(drop)
    }

    fn post_receive(&mut self) -> Result<()> {
        if self.regions.sinks.spare.is_empty() {
            self.finish_receive()?;
        }
        let (filter, sinks) = (self.side.next_filter::<false>(self.tagged)?, &mut self.regions.sinks);
        let (base, memory) = sinks.take_spare()?;
        let request = self.tagged.post_recv(filter, memory).map_err(|refused| explain(refused.error))?;
        sinks.in_flight.push_back((base, request));
        Ok(())
    }

    /// Returns false if none was posted.
    fn finish_receive(&mut self) -> Result<bool> {
        let Self { tagged, side, regions: Regions { sinks, .. }, sink, .. } = self;
        let Some((base, envelope)) = sinks.finish_oldest(tagged, side)? else { return Ok(false) };
        let sink = &mut sink[..if side.touches_bytes { side.size } else { 0 }];
        if side.touches_bytes {
            sinks.entries.read(&sinks.region, base, sink)?;
        }
        side.consume(envelope, sink).map(|()| true)
    }
}
