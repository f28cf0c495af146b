//! The tests of tagged messages, and of the byte stream. By default they make the plain calls on slices.

mod byte_stream;
mod pieces;
mod regions;
mod side;
mod slices;

use std::time::{Duration, Instant};

use anyhow::Result;
use regions::Regions;
use side::Side;
pub(super) use side::touch_lines;
use uct::tag::{Filter, Tagged};
use uct::ucs::alloc::Allocation;
use uct::{AnyIface, Ep, IfaceExt, Ticket, Tx};

use super::Role;
use super::inbox::explain;
use super::measure::{Laps, Shape, Workload};
use super::pattern::Pattern;
use super::setup::private;
use super::team::Member;
use crate::partner::{Partner, meet};
use crate::spec::{Spec, Test, Wait};

pub(super) const DATA: u64 = 7;
pub(super) const SIGNAL: u64 = 8;
const CACHE_LINE: usize = 64;

type Worker = Tagged<AnyIface>;

pub(super) struct TagBench<'a> {
    tagged: Worker,
    /// One for each message in flight, end to end, and each on cache lines of its own.
    sources: Allocation,
    sinks: Allocation,
    /// With these, the source and the sink only hold the pattern.
    regions: Option<Box<Regions>>,
    side: Side<'a>,
}

fn stride(size: usize) -> usize {
    size.max(1).next_multiple_of(CACHE_LINE)
}

impl<'a> TagBench<'a> {
    /// Connects to `partner`, or without one to `iface` itself.
    pub(super) fn connect(
        iface: AnyIface,
        spec: &'a Spec,
        role: Role,
        partner: Option<Partner<'_>>,
    ) -> Result<Self> {
        let (size, mut tagged) = (spec.size(), Tagged::from(iface));
        let touches_bytes = spec.fresh || spec.verify;
        let [sends, receives] = [role.leads, role.follows].map(|does| does || spec.test.is_ping_pong());
        let has_regions = !spec.test.uses_byte_stream() && (spec.has_lists() || spec.registered);
        let regions =
            has_regions.then(|| Regions::new(&tagged, spec, sends, receives).map(Box::new)).transpose()?;
        let len = match has_regions {
            true => size * usize::from(touches_bytes),
            false if spec.receives_pieces => spec.extent().max(pieces::LONGEST_PIECE),
            false => spec.tag_window() * stride(spec.extent()),
        };
        let (sources, sinks) = (private(len * usize::from(sends))?, private(len * usize::from(receives))?);
        let ep = meet(&mut tagged, partner, None)?.ep;
        let from = if partner.is_some() { ep } else { other_end(&mut tagged, ep)? };
        let (is_sync, pattern) =
            (matches!(spec.test, Test::TagSyncLat | Test::TagSyncBw), Pattern::new(spec, 0));
        Ok(Self {
            tagged,
            sources,
            sinks,
            regions,
            side: Side {
                ep,
                from,
                spec,
                role,
                size,
                is_sync,
                sleeps: spec.wait == Wait::Sleep,
                touches_bytes,
                pattern,
                sent: 0,
                received: 0,
            },
        })
    }

    fn signal(&mut self, number: u64) -> Result<()> {
        self.tagged.send_blocking(self.side.ep, SIGNAL, &number.to_le_bytes()).map_err(explain)
    }

    fn await_signal(&mut self) -> Result<u64> {
        let mut number = [0; 8];
        self.tagged.recv_blocking(Filter::tag(SIGNAL).from(self.side.ep), &mut number).map_err(explain)?;
        Ok(u64::from_le_bytes(number))
    }

    /// Ends a pass in which only the leader has sent.
    fn acknowledge(&mut self) -> Result<()> {
        match (self.side.spec.test.is_ping_pong() || self.is_alone(), self.side.role.leads) {
            (true, _) => Ok(()),
            (false, true) => self.await_signal().map(drop),
            (false, false) => self.signal(0),
        }
    }

    fn is_alone(&self) -> bool {
        self.side.role.leads && self.side.role.follows
    }

    fn run(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        let spec = self.side.spec;
        match spec.test.uses_byte_stream() {
            true if spec.has_lists() || spec.receives_pieces || self.side.sleeps => {
                self.use_pieces(count, laps)
            }
            true => self.use_byte_stream(count, laps),
            false if self.regions.is_some() => self.use_regions(count, laps),
            false if spec.wildcard || spec.unexpected => self.use_slices::<false>(count, laps),
            false => self.use_slices::<true>(count, laps),
        }
    }
}

/// Except on `self`, an iface's connection to itself has two endpoints. A message shows the one at which `ep` ends.
fn other_end(tagged: &mut Worker, ep: Ep) -> Result<Ep> {
    tagged.send_blocking(ep, SIGNAL, &[0_u8]).map_err(explain)?;
    Ok(tagged.recv_blocking(Filter::tag(SIGNAL), &mut [0_u8]).map_err(explain)?.from)
}

#[cold]
fn sleep_until_done(tagged: &mut Worker, request: Ticket) -> Result<()> {
    let is_done = |tagged: &mut Worker| tagged.wait_all(&[request], Some(Duration::ZERO));
    while !is_done(tagged) {
        if tagged.poll().is_none() && !is_done(tagged) {
            tagged.wait(None).map_err(explain)?;
        }
    }
    Ok(())
}

#[inline(always)]
fn lap(laps: &mut Option<Laps>) {
    if let Some(laps) = laps {
        laps.lap();
    }
}

impl Member for TagBench<'_> {
    fn follow(&mut self) -> Result<()> {
        while let count @ 1.. = self.await_signal()? {
            self.signal(0)?;
            self.run(count, &mut None)?;
        }
        Ok(())
    }

    fn dismiss(&mut self) -> Result<()> {
        self.signal(0)
    }
}

impl Workload for TagBench<'_> {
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
        Shape::over(self.tagged.attributes_of(self.side.ep), self.side.spec.test, None)
    }
}
