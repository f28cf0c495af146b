//! The passes of a test, and what their times come to.

use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;

use crate::report::Bar;
use crate::spec::{Layout, MAX_ITERATIONS, Test};

/// The fewest laps that a median is taken from, unless the timed pass had fewer.
const FEWEST_LAPS: u64 = 10;

#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) iterations: Option<u64>,
    pub(crate) warm_up: Option<u64>,
    /// How long to run when the iterations are not given.
    pub(crate) time: Duration,
    pub(crate) rank: Option<f64>,
}

/// A test that is ready to run.
pub(crate) trait Workload {
    /// Runs `count` iterations between two readings of the clock, and times each lap if given `laps`.
    fn pass(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<Duration>;

    fn shape(&self) -> Shape;
}

#[derive(Debug)]
pub(crate) struct Shape {
    /// A pass runs a multiple of this.
    pub(crate) iterations_per_lap: u64,
    pub(crate) operations_per_iteration: u64,
    pub(crate) layout: Option<Layout>,
    /// The transport that the operations went through, which `auto` chooses for itself.
    pub(crate) carrier: Option<uct::Attributes>,
}

impl Shape {
    /// That of a `test` between two sides.
    pub(super) fn over(carrier: &uct::Attributes, test: Test, layout: Option<Layout>) -> Self {
        Self {
            iterations_per_lap: 1,
            operations_per_iteration: if test.is_ping_pong() { 2 } else { 1 },
            layout,
            carrier: Some(carrier.clone()),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Measurement {
    pub(crate) shape: Shape,
    pub(crate) iterations: u64,
    pub(crate) elapsed: Duration,
    pub(crate) ns_per_op: f64,
    /// Nanoseconds per operation at the rank that was asked for, and then at some usual ones.
    pub(crate) percentiles: Vec<(f64, f64)>,
}

/// The times of single laps.
#[derive(Clone)]
pub(crate) struct Laps {
    last: Instant,
    nanos: Histogram<u64>,
}

impl Laps {
    pub(super) fn start(&mut self) {
        self.last = Instant::now();
    }

    pub(super) fn merge(&mut self, other: &Self) -> Result<()> {
        Ok(self.nanos.add(&other.nanos)?)
    }

    pub(super) fn lap(&mut self) {
        let now = Instant::now();
        self.nanos.saturating_record((now - self.last).as_nanos() as u64);
        self.last = now;
    }
}

/// If it `needs_median` and has no rank to find, a short pass after the timed one finds that.
pub(crate) fn measure(
    workload: &mut dyn Workload,
    schedule: &Schedule,
    needs_median: bool,
    bar: &Bar,
) -> Result<Measurement> {
    let shape = workload.shape();
    let whole = |count: u64| count.next_multiple_of(shape.iterations_per_lap);
    let mut iterations = whole(schedule.iterations.unwrap_or(1));
    let passes = if schedule.rank.is_some() { 2.0 } else { 1.0 };

    let warm_up = whole(schedule.warm_up.unwrap_or(schedule.iterations.unwrap_or(0) / 10 + 1));
    let warm_time = if warm_up > 0 { workload.pass(warm_up, &mut None)? } else { Duration::ZERO };
    let expected = match schedule.iterations {
        Some(_) => warm_time.as_secs_f64() * iterations as f64 / warm_up.max(1) as f64,
        None => schedule.time.as_secs_f64(),
    };
    bar.expect(expected * passes);

    let mut elapsed = workload.pass(iterations, &mut None)?;
    // The passes that prove too short are the warm-up of the one that counts.
    while schedule.iterations.is_none() && elapsed < schedule.time / 2 && iterations < MAX_ITERATIONS {
        let growth = schedule.time.div_duration_f64(elapsed).min(10.0);
        iterations = whole((iterations as f64 * growth) as u64);
        elapsed = workload.pass(iterations, &mut None)?;
    }

    let mut percentiles = Vec::new();
    let sample = whole((iterations / 10).max(FEWEST_LAPS).min(iterations));
    let median = needs_median.then_some((50.0, sample));
    if let Some((rank, count)) = schedule.rank.map(|rank| (rank, iterations)).or(median) {
        const HOUR_NS: u64 = 3_600_000_000_000;
        let mut laps = Some(Laps { last: Instant::now(), nanos: Histogram::new_with_max(HOUR_NS, 3)? });
        workload.pass(count, &mut laps)?;
        let per_lap = (shape.iterations_per_lap * shape.operations_per_iteration) as f64;
        let ranks =
            [rank].into_iter().chain([50.0, 90.0, 99.0, 99.9, 100.0].into_iter().filter(|&r| r != rank));
        if let Some(Laps { nanos, .. }) = laps {
            percentiles.extend(ranks.map(|rank| (rank, nanos.value_at_percentile(rank) as f64 / per_lap)));
        }
    }
    let ns_per_op = elapsed.as_nanos().max(1) as f64 / (iterations * shape.operations_per_iteration) as f64;
    // A worker has chosen its transport only once the first pass has connected.
    Ok(Measurement { shape: workload.shape(), iterations, elapsed, ns_per_op, percentiles })
}
