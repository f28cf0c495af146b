//! The side that leads: it runs each case and reports the results.

use std::collections::HashSet;

use anyhow::{Result, anyhow, ensure};
use uct::{Settings, Tx};

use crate::command::{Case, Job, Options, jobs};
use crate::control::{Aftermath, Control};
use crate::peer::Peer;
use crate::report::{Bar, Report};
use crate::spec::Family;
use crate::work::{self, Measurement, Site, Unfit};
use crate::{crowd, host, note};

struct Client<'a> {
    options: &'a Options,
    settings: Settings,
    report: Report<'a>,
    bar: Bar,
    places: Places,
    /// Reached when a test needs it.
    peer: Option<Peer>,
    /// There is no way to a peer, so trying more cases is of no use.
    is_cut_off: bool,
    /// Each is printed once, however many cases it applies to.
    remarks: HashSet<String>,
}

/// The CPUs of each party. One that has none runs wherever it may.
struct Places {
    own: Vec<usize>,
    /// Those of a peer that this process starts. With none, the peer is a server or a rank.
    peer: Vec<usize>,
    crowd: Vec<usize>,
}

/// Under a launcher, `other_rank` leads to the server, and this thread is in its place already.
pub(crate) fn run(options: &Options, other_rank: Option<Control>) -> Result<()> {
    let settings = uct_tag::settings::from_env()?;
    let jobs = jobs(options)?;
    let report = Report::new(options)?;
    let cases = jobs.iter().map(|job| job.steps().len()).sum();
    // Its thread starts before this one is pinned, and so can keep out of the way.
    let bar = Bar::new(cases);
    let places = Places::take(options, other_rank.is_some())?;
    let peer = other_rank.map(Peer::from);
    let remarks = HashSet::new();
    let mut client = Client { options, settings, report, bar, places, peer, is_cut_off: false, remarks };

    let failed = jobs.iter().map(|job| client.run_job(job, cases == 1)).sum::<Result<usize>>();
    let dismissed = client.peer.map_or(Ok(()), Peer::dismiss);
    let failed = failed?;
    if failed < cases {
        dismissed.and(client.report.finish())?;
    }
    ensure!(failed == 0, "{failed} of {cases} tests could not run");
    Ok(())
}

impl Places {
    /// Pins this thread.
    fn take(options: &Options, is_rank: bool) -> Result<Self> {
        let chosen = options.chosen_cpus();
        let crowd = if chosen.is_empty() { host::allowed_cpus()? } else { chosen.clone() };
        let [own, peer] = if is_rank {
            let [own, _] = host::deal(&chosen);
            [own, Vec::new()]
        } else if options.host.is_some() {
            options.cpus.iter().try_for_each(|cpus| host::pin(&cpus.0))?;
            [chosen, Vec::new()]
        } else {
            // Trying all of them first shows a bad one before any work.
            host::pin(&crowd)?;
            host::pin_to_first(&crowd)?;
            host::deal(&crowd)
        };
        Ok(Self { own, peer, crowd })
    }
}

impl Client<'_> {
    /// Returns how many of its cases have failed. The failure of the `only` case of all is the program's own.
    fn run_job(&mut self, job: &Job, only: bool) -> Result<usize> {
        let steps = job.steps();
        let (mut skipped, mut unfit) = (0, 0);
        for &step in &steps {
            let title = step.map_or_else(|| job.title(), |size| format!("{} -s {size}", job.title()));
            self.bar.start(uct_tools::printable(&title));
            let outcome = match job.case(step) {
                Ok(case) => self.run_case(&case, job.is_quiet())?,
                Err(why) => Err(Unfit(why).into()),
            };
            let Err(why) = outcome else { continue };
            if only || self.is_cut_off {
                return Err(why);
            }
            if !job.is_quiet() {
                self.bar.suspend(|| note(format_args!("skipped {title}: {why:#}")));
            }
            (skipped, unfit) = (skipped + 1, unfit + usize::from(why.is::<Unfit>()));
        }
        // A sweep may well reach past the sizes that its test takes.
        Ok(if skipped < steps.len() { skipped - unfit } else { skipped })
    }

    /// The inner error is that of the case. The outer one is that of the report, and ends the run.
    fn run_case(&mut self, case: &Case<'_>, is_quiet: bool) -> Result<Result<()>> {
        let mut remarks = case.remarks.clone();
        let reported = if case.spec.test.family() == Family::Crowd {
            self.measure_crowd(case).map(|scale| self.bar.suspend(|| self.report.add_scale(case, &scale)))
        } else {
            self.measure(case).map(|measured| {
                remarks.extend(remark_on_target(case, &measured));
                self.bar.suspend(|| self.report.add(case, &measured))
            })
        };
        if reported.is_ok() && !is_quiet {
            let news = remarks.iter().filter(|&remark| self.remarks.insert(remark.clone()));
            news.for_each(|remark| self.bar.suspend(|| note(format_args!("{}: {remark}", case.title()))));
        }
        reported.map_or_else(|why| Ok(Err(why)), |written| written.map(Ok))
    }

    fn measure_crowd(&self, case: &Case<'_>) -> Result<crowd::Scale> {
        let (options, spec) = (self.options, &case.spec);
        let (test, ranks) = (spec.test, options.ranks.unwrap_or(2));
        let check = || {
            ensure!(options.local, "{test} needs --local");
            ensure!(
                !case.loopback && !work::needs_no_peer(test, &spec.transport),
                "{test} cannot run in one process"
            );
            ensure!(
                options.output.plot.is_none() && spec.idle_peers == 0,
                "{test} takes no --plot or --idle-peers"
            );
            let iface = uct::open_with(&spec.transport, spec.device.as_deref(), &self.settings)?;
            let (size, limit) = (spec.size(), iface.attributes().max_message);
            ensure!(
                size <= limit,
                "a message of {size} bytes is above {}'s limit of {limit}",
                spec.transport
            );
            crowd::check(spec, ranks, &case.schedule)
        };
        check().map_err(Unfit)?;
        crowd::measure(spec, ranks, &case.schedule, &self.places.crowd)
    }

    fn measure(&mut self, case: &Case<'_>) -> Result<Measurement> {
        let Self { options, settings, report, bar, places, peer, is_cut_off, .. } = self;
        let spec = &case.spec;
        let needs_no_peer = work::needs_no_peer(spec.test, &spec.transport);
        let in_process = case.loopback || needs_no_peer;
        let check = || {
            ensure!(
                !in_process || options.host.is_none(),
                "this test runs in one process; leave out the host"
            );
            ensure!(
                spec.idle_peers == 0 || (!needs_no_peer && spec.threads == 1),
                "this test can have no idle peers"
            );
            let sides = if places.peer.is_empty() || in_process { 1 } else { 2 };
            host::check_memory(spec.memory().saturating_mul(sides))
        };
        check().map_err(Unfit)?;
        let needs_median = report.shows_median(case);
        let measure =
            |workload: &mut dyn work::Workload| work::measure(workload, &case.schedule, needs_median, bar);
        if in_process {
            let cpus = if places.peer.is_empty() { &places.own } else { &places.crowd };
            return work::alone(spec, Site { settings, cpus }, &measure);
        }

        let site = Site { settings, cpus: &places.own };
        let ifaces = work::open(spec, settings).map_err(Unfit)?;
        let reached = match (peer.take(), &options.host) {
            (Some(reached), _) => Ok(reached),
            (None, Some(host)) => Peer::connect(host, options.port, options.ipv6, settings),
            (None, None) if places.peer.is_empty() => Err(anyhow!("the other rank has ended")),
            (None, None) => Peer::spawn(
                &["--peer", "--local", "--idle-peers", &spec.idle_peers.to_string()],
                &places.peer,
            ),
        };
        let reached = reached.inspect_err(|_| *is_cut_off = true)?;
        let outcome = work::lead(ifaces, spec, site, &measure, Some(reached.partner()));
        let outcome = outcome.map_err(|error| reached.control.abandon(error));
        // A peer that is lost is started or called again for the next case.
        *peer = (!matches!(outcome, Err(Aftermath { is_connected: false, .. }))).then_some(reached);
        outcome.map_err(|aftermath| aftermath.cause)
    }
}

/// Whether `-o` can hold shows only once the endpoint has its transport.
fn remark_on_target(case: &Case<'_>, measured: &Measurement) -> Option<String> {
    let (carrier, feature) = (measured.shape.carrier.as_ref()?, case.spec.test.one_sided_feature()?);
    (case.one_sided && !carrier.features.contains(feature))
        .then(|| format!("-o is ignored: on {}, this test needs its target's progress", carrier.transport))
}
