//! From options and batch files to the list of tests to run.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::names::TestName;
use super::translate::Remarks;
use super::values::{List, Parts};
use super::{Options, TestOptions, batch};
use crate::spec::{Family, Spec, Test, Wait};
use crate::work::{self, Schedule};

const MAX_JOBS: usize = 100_000;
const USUAL_SIZE: usize = 8;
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
    names: Vec<String>,
    /// Or what is wrong with one of its lines.
    options: Result<TestOptions, String>,
    /// How long it runs if it has no count of iterations.
    time: Duration,
    idle_peers: usize,
}

/// A job at one of its sizes.
#[derive(Debug)]
pub(crate) struct Case<'a> {
    pub(crate) names: &'a [String],
    /// The test and the size that were asked for. Those of `spec` do their work.
    pub(crate) test: TestName,
    pub(crate) size: usize,
    pub(crate) spec: Spec,
    pub(crate) schedule: Schedule,
    pub(crate) loopback: bool,
    pub(crate) is_sweep: bool,
    pub(crate) one_sided: bool,
    pub(crate) shows_carrier: bool,
    pub(crate) remarks: Vec<String>,
}

impl Case<'_> {
    pub(crate) fn title(&self) -> String {
        if self.names.is_empty() { self.test.to_string() } else { self.names.join("/") }
    }
}

impl Job {
    pub(crate) fn title(&self) -> String {
        match self.test() {
            Some(test) if self.names.is_empty() => test.to_string(),
            _ => self.names.join("/"),
        }
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.options.as_ref().is_ok_and(|options| options.quiet)
    }

    /// One for each case: its size in a sweep, or else `None`.
    pub(crate) fn steps(&self) -> Vec<Option<usize>> {
        match &self.options {
            Ok(TestOptions { sweep: Some(List(sizes)), .. }) => sizes.iter().copied().map(Some).collect(),
            _ => vec![None],
        }
    }

    /// The case at one of the [`steps`](Self::steps), or why no transport can run it.
    pub(crate) fn case(&self, step: Option<usize>) -> Result<Case<'_>> {
        let options = self.options.as_ref().map_err(|why| anyhow!("{why}"))?;
        let test = options.test.with_context(|| format!("{} names no test: add -t", self.title()))?;
        let parts = match (step, &options.size) {
            (None, Some(Parts { lens, .. })) => lens.clone(),
            _ => vec![step.unwrap_or(USUAL_SIZE)],
        };
        let (size, mut remarks) = (parts.iter().sum(), Remarks::default());
        let spec = Spec { idle_peers: self.idle_peers, ..options.spec(test, parts, &mut remarks)? };
        let time = if step.is_some() { self.time / 5 } else { self.time };
        let TestOptions { iterations, warm_up, rank, loopback, one_sided, shows_carrier, .. } = *options;
        Ok(Case {
            names: &self.names,
            test,
            size,
            spec,
            schedule: Schedule { iterations, warm_up, time, rank },
            loopback,
            is_sweep: step.is_some(),
            one_sided,
            shows_carrier,
            remarks: remarks.0,
        })
    }

    fn test(&self) -> Option<TestName> {
        self.options.as_ref().ok()?.test
    }
}

pub(crate) fn jobs(options: &Options) -> Result<Vec<Job>> {
    let jobs = if options.is_overview() { overview(options) } else { named(options) }?;
    let has_crowd = jobs.iter().filter_map(Job::test).any(|test| test.work.family() == Family::Crowd);
    ensure!(
        has_crowd || options.ranks.is_none_or(|ranks| ranks == 2),
        "--ranks is for alltoall and alltoone"
    );
    Ok(jobs)
}

fn named(options: &Options) -> Result<Vec<Job>> {
    let (time, idle_peers) = (Duration::from_secs(1), options.idle_peers);
    let mut jobs = vec![Job { names: Vec::new(), options: Ok(options.test.clone()), time, idle_peers }];
    for path in &options.batch_files {
        let lines = batch::read(path)?;
        ensure!(jobs.len() * lines.len() <= MAX_JOBS, "the batch files make more than {MAX_JOBS} tests");
        let pairs = jobs.iter().flat_map(|outer| lines.iter().map(move |line| (outer, line)));
        jobs = pairs
            .map(|(outer, line)| Job {
                names: outer.names.iter().chain([&line.name]).cloned().collect(),
                options: outer.options.clone().and_then(|outer| Ok(line.options.clone()?.over(outer))),
                ..*outer
            })
            .collect();
    }
    Ok(jobs)
}

fn overview(&Options { test: ref options, idle_peers, .. }: &Options) -> Result<Vec<Job>> {
    ensure!(options.size.is_none() && options.sweep.is_none(), "a size needs a test: name one with -t");
    let can_run = |(test, _): &(Test, _)| options.wait != Some(Wait::Sleep) || !test.watches_memory();
    let job = |(test, size): (Test, _)| {
        let (size, data) =
            (Parts { lens: vec![size], doubt: None }, options.data.filter(|_| test != Test::Fadd));
        let options = Ok(TestOptions { test: Some(test.into()), size: Some(size), data, ..options.clone() });
        Job { names: Vec::new(), options, time: Duration::from_millis(300), idle_peers }
    };
    Ok(OVERVIEW.into_iter().filter(can_run).map(job).collect())
}

impl TestOptions {
    /// Whether a server would wait in vain, since no client needs one for this.
    pub(super) fn runs_alone(&self) -> bool {
        let (transport, _) = self.transport_and_device();
        let is_alone = |test: Test| test.family() == Family::Crowd || work::needs_no_peer(test, transport);
        self.loopback || self.test.is_some_and(|test| is_alone(test.work))
    }

    /// These options, and those of `outer` that they leave open.
    fn over(self, outer: Self) -> Self {
        let has_size = self.size.is_some() || self.sweep.is_some();
        let (size, sweep) = if has_size { (self.size, self.sweep) } else { (outer.size, outer.sweep) };
        Self {
            test: self.test.or(outer.test),
            transport: self.transport.or(outer.transport),
            device: self.device.or(outer.device),
            data: self.data.or(outer.data),
            size,
            sweep,
            stride: self.stride.or(outer.stride),
            iterations: self.iterations.or(outer.iterations),
            warm_up: self.warm_up.or(outer.warm_up),
            outstanding: self.outstanding.or(outer.outstanding),
            window: self.window.or(outer.window),
            batch: self.batch.or(outer.batch),
            header: self.header.or(outer.header),
            rank: self.rank.or(outer.rank),
            threads: self.threads.or(outer.threads),
            receive: self.receive.or(outer.receive),
            wildcard: self.wildcard || outer.wildcard,
            unexpected: self.unexpected || outer.unexpected,
            copies_payload: self.copies_payload || outer.copies_payload,
            registered: self.registered || outer.registered,
            one_sided: self.one_sided || outer.one_sided,
            shows_carrier: self.shows_carrier || outer.shows_carrier,
            quiet: self.quiet || outer.quiet,
            loopback: self.loopback || outer.loopback,
            wait: self.wait.or(outer.wait),
            verify: self.verify || outer.verify,
            fresh: self.fresh || outer.fresh,
            corrupt: self.corrupt.or(outer.corrupt),
            foreign: self.foreign.over(outer.foreign),
        }
    }
}
