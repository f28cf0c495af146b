//! The side that leads: it runs each job and reports the results.

use anyhow::{Result, bail, ensure};
use uct::{Settings, Tx};

use crate::command::{Job, Options, jobs};
use crate::control::Control;
use crate::peer::Peer;
use crate::report::{Bar, Report};
use crate::spec::{Family, Spec};
use crate::work::{self, Measurement, Unfit};
use crate::{crowd, host, note};

struct Client<'a> {
    options: &'a Options,
    settings: Settings,
    /// The CPU for a peer that this process starts. With none, the peer is a server or a rank.
    peer_cpu: Option<usize>,
    /// Those that the ranks of a crowd share.
    cpus: Vec<usize>,
    /// Reached when the first test needs it.
    peer: Option<Peer>,
}

/// Under a launcher, `other_rank` leads to the server, and this thread is in its place already.
pub(crate) fn run(options: &Options, other_rank: Option<Control>) -> Result<()> {
    let settings = uct_tag::settings::from_env()?;
    let jobs = jobs(options)?;
    let mut report = Report::new(options)?;
    // Its thread starts before this one is pinned, and so can keep out of the way.
    let bar = Bar::new(jobs.iter().map(|job| job.specs.len()).sum());
    let cpus = options.cpus.as_ref().map_or_else(host::allowed_cpus, |cpus| Ok(cpus.0.clone()))?;
    let peer_cpu = if other_rank.is_some() { None } else { place(options)? };
    let mut client = Client { options, settings, peer_cpu, cpus, peer: other_rank.map(Peer::from) };

    let mut skipped = 0;
    for job in &jobs {
        match client.run_job(job, &mut report, &bar) {
            Err(why) if why.is::<Unfit>() && jobs.len() > 1 => {
                bar.suspend(|| note(format_args!("skipped {}: {why}", job.title())));
                skipped += 1;
            }
            ran => ran?,
        }
    }
    client.peer.map_or(Ok(()), Peer::dismiss)?;
    report.finish()?;
    ensure!(skipped == 0, "{skipped} of {} tests could not run", jobs.len());
    Ok(())
}

/// Pins this thread, and returns the CPU for a peer of its own.
fn place(options: &Options) -> Result<Option<usize>> {
    let chosen = options.cpus.as_ref().map(|cpus| cpus.0.clone());
    if options.host.is_some() {
        return chosen.map_or(Ok(()), |cpus| host::pin(&cpus)).map(|()| None);
    }
    let (own, peer) = match chosen.map_or_else(host::allowed_cpus, Ok)?[..] {
        [own, peer, ..] => (own, peer),
        [both] => (both, both),
        [] => bail!("no CPU is available"),
    };
    // Trying the peer's CPU first shows a bad one before any work.
    host::pin(&[peer]).and_then(|()| host::pin(&[own])).map(|()| Some(peer))
}

impl Client<'_> {
    fn run_job(&mut self, job: &Job, report: &mut Report<'_>, bar: &Bar) -> Result<()> {
        for (index, spec) in job.specs.iter().enumerate() {
            bar.start(format!("{} -s {}", spec.test, spec.size()));
            let outcome = if spec.test.family() == Family::Crowd {
                self.measure_crowd(job, spec)
                    .and_then(|scale| bar.suspend(|| report.add_scale(job, spec, &scale)))
            } else {
                self.measure(job, index, bar).and_then(|it| bar.suspend(|| report.add(job, spec, &it)))
            };
            match outcome {
                Ok(()) => {}
                Err(why) if why.is::<Unfit>() && index > 0 => {
                    bar.suspend(|| note(format_args!("the sweep ends here: {why}")));
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn measure_crowd(&self, job: &Job, spec: &Spec) -> Result<crowd::Scale> {
        let (options, test, ranks) = (self.options, spec.test, self.options.ranks.unwrap_or(2));
        let check = || {
            ensure!(options.local, "{test} needs --local");
            ensure!(!job.loopback && !work::needs_no_peer(spec), "{test} cannot run in one process");
            ensure!(
                options.output.plot.is_none() && spec.idle_peers == 0,
                "{test} takes no --plot or --idle-peers"
            );
            spec.check()?;
            let iface = uct::open_with(&spec.transport, spec.device.as_deref(), &self.settings)?;
            let (size, limit) = (spec.size(), iface.attributes().max_message);
            ensure!(
                size <= limit,
                "a message of {size} bytes is above {}'s limit of {limit}",
                spec.transport
            );
            crowd::check(spec, ranks, &job.schedule)
        };
        check().map_err(Unfit)?;
        crowd::measure(spec, ranks, &job.schedule, &self.cpus)
    }

    fn measure(&mut self, job: &Job, index: usize, bar: &Bar) -> Result<Measurement> {
        let (options, spec) = (self.options, &job.specs[index]);
        let in_process = job.loopback || work::needs_no_peer(spec);
        spec.check().map_err(Unfit)?;
        if in_process && options.host.is_some() {
            bail!(Unfit(anyhow::anyhow!("this test runs in one process; leave out the host")));
        }
        if spec.idle_peers > 0 && work::needs_no_peer(spec) {
            bail!(Unfit(anyhow::anyhow!("this test can have no idle peers")));
        }
        let sides = if self.peer_cpu.is_none() || in_process { 1 } else { 2 };
        host::check_memory(spec.memory().saturating_mul(sides)).map_err(Unfit)?;
        let measure = |workload: &mut dyn work::Workload| work::measure(workload, &job.schedule, bar);
        if in_process {
            return work::alone(spec, &self.settings, &measure);
        }

        let (peer, peer_cpu, settings) = (&mut self.peer, self.peer_cpu, &self.settings);
        let outcome = work::lead(spec, settings, &measure, move || {
            let reached = match (peer.take(), &options.host, peer_cpu) {
                (Some(reached), ..) => reached,
                (None, Some(host), _) => Peer::connect(host, options.port, options.ipv6, settings)?,
                (None, None, Some(cpu)) => {
                    Peer::spawn(&["--peer", "--local", "--idle-peers", &spec.idle_peers.to_string()], &[cpu])?
                }
                (None, None, None) => unreachable!("a rank has its peer from the start"),
            };
            Ok(peer.insert(reached).partner())
        });
        outcome.map_err(|error| match &self.peer {
            Some(peer) if !error.is::<Unfit>() => peer.control.settle(error),
            _ => error,
        })
    }
}
