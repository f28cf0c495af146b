//! From options and batch files to the list of tests to run.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::values::List;
use super::{Options, TestOptions, batch};
use crate::spec::{Family, Spec, Test, Wait};
use crate::work::{self, Schedule};

const MAX_JOBS: usize = 100_000;
const DEFAULT_TRANSPORT: &str = "auto";
const OVERVIEW: [(Test, usize); 7] = [
    (Test::AmLat, 8),
    (Test::PutLat, 8),
    (Test::Fadd, 8),
    (Test::AmBw, 8),
    (Test::AmBw, 8 << 10),
    (Test::PutBw, 1 << 20),
    (Test::GetBw, 1 << 20),
];

/// One test, at one size or at each size of a sweep.
#[derive(Debug)]
pub(crate) struct Job {
    /// Its name in each batch file.
    pub(crate) names: Vec<String>,
    pub(crate) specs: Vec<Spec>,
    pub(crate) schedule: Schedule,
    pub(crate) loopback: bool,
    pub(crate) is_sweep: bool,
}

impl Job {
    pub(crate) fn title(&self) -> String {
        if self.names.is_empty() { self.specs[0].test.to_string() } else { self.names.join("/") }
    }
}

pub(crate) fn jobs(options: &Options) -> Result<Vec<Job>> {
    let mut jobs = if options.is_overview() { overview(&options.test) } else { named(options) }?;
    jobs.iter_mut().flat_map(|job| &mut job.specs).for_each(|spec| spec.idle_peers = options.idle_peers);
    let has_crowd = jobs.iter().any(|job| job.specs[0].test.family() == Family::Crowd);
    ensure!(
        has_crowd || options.ranks.is_none_or(|ranks| ranks == 2),
        "--ranks is for alltoall and alltoone"
    );
    Ok(jobs)
}

fn named(options: &Options) -> Result<Vec<Job>> {
    let mut chosen = vec![(Vec::new(), options.test.clone())];
    for path in &options.batch_files {
        let lines = batch::read(path)?;
        ensure!(chosen.len() * lines.len() <= MAX_JOBS, "the batch files make more than {MAX_JOBS} tests");
        let pairs = chosen.iter().flat_map(|outer| lines.iter().map(move |line| (outer, line)));
        chosen = pairs
            .map(|((names, outer), line)| {
                let names = names.iter().chain([&line.name]).cloned().collect();
                (names, line.options.clone().over(outer.clone()))
            })
            .collect();
    }
    chosen.into_iter().map(|(names, options)| options.job(names, Duration::from_secs(1))).collect()
}

fn overview(options: &TestOptions) -> Result<Vec<Job>> {
    ensure!(options.size.is_none() && options.sweep.is_none(), "a size needs a test: name one with -t");
    let can_run = |(test, _): &(Test, _)| options.wait != Some(Wait::Sleep) || !test.watches_memory();
    let job = |(test, size): (Test, _)| {
        let layout = options.layout.filter(|_| test != Test::Fadd);
        let options =
            TestOptions { test: Some(test), size: Some(List(vec![size])), layout, ..options.clone() };
        options.job(Vec::new(), Duration::from_millis(300))
    };
    OVERVIEW.into_iter().filter(can_run).map(job).collect()
}

impl TestOptions {
    /// Whether a server would wait in vain, since no client needs one for this.
    pub(super) fn runs_alone(&self) -> bool {
        let is_alone =
            |test: Test| test.family() == Family::Crowd || work::needs_no_peer(&self.spec(test, Vec::new()));
        self.loopback || self.test.is_some_and(is_alone)
    }

    /// These options, and those of `outer` that they leave open.
    fn over(self, outer: Self) -> Self {
        let has_size = self.size.is_some() || self.sweep.is_some();
        let (size, sweep) = if has_size { (self.size, self.sweep) } else { (outer.size, outer.sweep) };
        Self {
            test: self.test.or(outer.test),
            transport: self.transport.or(outer.transport),
            device: self.device.or(outer.device),
            layout: self.layout.or(outer.layout),
            size,
            sweep,
            iterations: self.iterations.or(outer.iterations),
            warm_up: self.warm_up.or(outer.warm_up),
            outstanding: self.outstanding.or(outer.outstanding),
            window: self.window.or(outer.window),
            batch: self.batch.or(outer.batch),
            header: self.header.or(outer.header),
            rank: self.rank.or(outer.rank),
            loopback: self.loopback || outer.loopback,
            wait: self.wait.or(outer.wait),
            verify: self.verify || outer.verify,
            fresh: self.fresh || outer.fresh,
            corrupt: self.corrupt.or(outer.corrupt),
        }
    }

    fn job(&self, names: Vec<String>, time: Duration) -> Result<Job> {
        let test = self.test.with_context(|| format!("{} names no test: add -t", names.join("/")))?;
        let (specs, time) = match (&self.sweep, &self.size) {
            (Some(List(sizes)), _) => {
                (sizes.iter().map(|&size| self.spec(test, vec![size])).collect(), time / 5)
            }
            (None, Some(List(parts))) => (vec![self.spec(test, parts.clone())], time),
            (None, None) => (vec![self.spec(test, vec![8])], time),
        };
        let schedule = Schedule { iterations: self.iterations, warm_up: self.warm_up, time, rank: self.rank };
        Ok(Job { names, specs, schedule, loopback: self.loopback, is_sweep: self.sweep.is_some() })
    }

    fn spec(&self, test: Test, parts: Vec<usize>) -> Spec {
        let usual = if test.is_stream() { 32 } else { 1 };
        Spec {
            test,
            transport: self.transport.as_deref().unwrap_or(DEFAULT_TRANSPORT).to_owned(),
            device: self.device.clone(),
            layout: self.layout,
            parts,
            header: self.header.map(|header| header.0),
            window: self.window,
            batch: self.batch,
            outstanding: self.outstanding.filter(|&most| most > 0).map_or(usual, |most| most as usize),
            wait: self.wait.unwrap_or(Wait::Spin),
            verify: self.verify,
            fresh: self.fresh,
            corrupt: self.corrupt,
            idle_peers: 0,
        }
    }
}
