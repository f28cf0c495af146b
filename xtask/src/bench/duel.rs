//! Runs the two sides in turn, so that both meet the same state of the machine.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::case::Case;
use super::perftest;
use super::yardstick::Yardstick;

const MIN_ITERATIONS: u64 = 20;
const MAX_GUESSES: u32 = 8;
/// The runs of a session share one layout of memory, which may be a lucky or an unlucky one.
const ROUNDS_PER_SESSION: usize = 9;

/// How long a case is measured.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    pub(super) rounds: u32,
    /// Runs are short, so that both of a pair meet the same placement of cores.
    pub(super) run: Duration,
}

pub(super) struct Outcome {
    pub(super) case: Case,
    /// Each side's median time for one operation.
    pub(super) ours_ns: f64,
    pub(super) rival_ns: f64,
    /// The median of the rounds' ratios of speed. Above 1, ours is faster.
    pub(super) ratio: f64,
    pub(super) quartiles: [f64; 2],
    /// Whom it is against.
    pub(super) rival: String,
}

impl Outcome {
    /// From the times of our rounds and of the rival's.
    pub(super) fn new(case: &Case, times: [Vec<f64>; 2], rival: &str) -> Self {
        let [low, ratio, high] =
            quartiles(times[0].iter().zip(&times[1]).map(|(ours, theirs)| theirs / ours).collect());
        let [ours_ns, rival_ns] = times.map(|times| quartiles(times)[1]);
        Self { case: case.clone(), ours_ns, rival_ns, ratio, quartiles: [low, high], rival: rival.into() }
    }
}

pub(super) fn duel(case: &Case, ours: &Path, yardstick: &Yardstick, effort: Effort) -> Result<Outcome> {
    let time_ours = |iterations| ns_per_op(&perftest::run(ours, case, iterations)?);
    let mut ucx = yardstick.start(case)?;
    let first: Value = serde_json::from_str(&ucx.run(MIN_ITERATIONS)?)?;
    let rival = format!("UCX {}", first["version"].as_str().unwrap_or_default());
    let iterations = [calibrate(effort.run, time_ours)?, calibrate(effort.run, |n| ns_per_op(&ucx.run(n)?))?];
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..effort.rounds as usize {
        if round > 0 && round % ROUNDS_PER_SESSION == 0 {
            ucx = yardstick.start(case)?;
        }
        for side in [round % 2, 1 - round % 2] {
            let count = iterations[side];
            times[side].push(if side == 0 { time_ours(count) } else { ns_per_op(&ucx.run(count)?) }?);
        }
    }
    Ok(Outcome::new(case, times, &rival))
}

pub(super) fn ns_per_op(line: &str) -> Result<f64> {
    let result: Value = serde_json::from_str(line).unwrap_or_default();
    result["ns_per_op"].as_f64().filter(|&ns| ns > 0.0).with_context(|| format!("{line:?} gives no time"))
}

/// The iterations that take about `run`. A first guess is far too low, as so few mostly time what happens once.
fn calibrate(run: Duration, mut ns_per_op: impl FnMut(u64) -> Result<f64>) -> Result<u64> {
    let mut iterations = MIN_ITERATIONS;
    for _ in 0..MAX_GUESSES {
        let tried = iterations;
        iterations = MIN_ITERATIONS.max((run.as_nanos() as f64 / ns_per_op(tried)?) as u64);
        if iterations < tried * 3 / 2 {
            break;
        }
    }
    Ok(iterations)
}

/// The values at a quarter, half and three quarters of the ranks from 0 to one past the last.
pub(super) fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    let count = values.len() as f64;
    [0.25, 0.5, 0.75].map(|fraction| {
        let index = (fraction * (count + 1.0)).clamp(1.0, count) - 1.0;
        let (below, above) = (values[index as usize], values[index.ceil() as usize]);
        below + (above - below) * index.fract()
    })
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, ours_ns, rival_ns, ratio, quartiles: [low, high], rival } = self;
        write!(f, "{case}: ours {ours_ns:.1} ns, {rival} {rival_ns:.1} ns, ")?;
        write!(f, "{ratio:.2}x (quartiles {low:.2} to {high:.2})")
    }
}

#[test]
fn quartiles_interpolate_and_stay_among_the_values() {
    assert_eq!(quartiles((1..=21).rev().map(f64::from).collect()), [5.5, 11.0, 16.5]);
    assert_eq!(quartiles(vec![1.0, 3.0]), [1.0, 2.0, 3.0]);
    assert_eq!(quartiles(vec![7.0]), [7.0; 3]);
}

#[test]
fn calibration_sees_past_a_fixed_cost() {
    let five_ms_and_10_ns_each = |iterations| Ok(5e6 / iterations as f64 + 10.0);
    let iterations = calibrate(Duration::from_millis(50), five_ms_and_10_ns_each).unwrap();
    assert!((4_000_000..=4_500_000).contains(&iterations), "{iterations}");
}
