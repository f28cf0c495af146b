//! Decides which link is cut, how and when, and judges the outcome. A cut takes about a second to notice, so many
//! pairs of hosts run side by side.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use fastrand::Rng;

use super::fleet::Fleet;
use super::rule_out_leaks;
use crate::Options;
use crate::control::Traffic;
use crate::netns::{Host, LINKS};

/// Slow links keep bytes in flight at little cost in CPU time.
const MEGABITS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(100);
/// A link that happens to carry nothing is not missed, and comes back after this long.
const LONGEST_CUT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Down { host: usize },
    DropsAll,
    DropsTowards { host: usize },
}

#[derive(Clone, Copy, Debug)]
struct Cut {
    link: &'static str,
    fault: Fault,
    /// How far into the traffic it comes.
    delay: Duration,
    /// Some end after this time, which may be just as they are noticed. The others last until they have been.
    flap: Option<Duration>,
}

impl Cut {
    fn draw(rng: &mut Rng) -> Self {
        let (link, host) = (LINKS[rng.usize(..2)], rng.usize(..2));
        let fault = [Fault::Down { host }, Fault::DropsAll, Fault::DropsTowards { host }][rng.usize(..3)];
        let [delay, flap] = [100, 1200].map(|most| Duration::from_millis(rng.u64(..most)));
        Self { link, fault, delay, flap: (rng.u8(..8) == 0).then_some(flap) }
    }

    fn make(self, hosts: &[Host; 2]) {
        match self.fault {
            Fault::Down { host } => hosts[host].ip(&format!("link set dev {} down", self.link)),
            Fault::DropsAll => hosts.iter().for_each(|host| host.drop_packets_on(self.link)),
            Fault::DropsTowards { host } => hosts[host].drop_packets_on(self.link),
        }
    }

    fn mend(self, hosts: &[Host; 2]) {
        match self.fault {
            Fault::Down { host } => hosts[host].ip(&format!("link set dev {} up", self.link)),
            Fault::DropsAll => hosts.iter().for_each(Host::pass_packets),
            Fault::DropsTowards { host } => hosts[host].pass_packets(),
        }
    }
}

/// What came of one cut.
struct Outcome {
    cut: Cut,
    /// Whether an endpoint was seen to do without the link.
    failed_over: bool,
    stall: Duration,
    bytes: u64,
}

/// Runs the soak, and gives its figures.
pub(crate) fn soak(seed: u64, cuts: u64, options: &Options) -> Result<String> {
    let usual = ["tcp", "auto"].map(String::from);
    let transports = if options.transport.is_empty() { &usual[..] } else { &options.transport };
    let (mut rng, pairs, has_failed) =
        (Rng::with_seed(seed), options.pairs.min(cuts), &AtomicBool::new(false));
    let outcomes = thread::scope(|threads| {
        let start = |(index, transport): (u64, _)| {
            let (rng, share) = (rng.fork(), (cuts - index).div_ceil(pairs));
            threads.spawn(move || {
                Pair::new(transport, rng, options)
                    .and_then(|pair| pair.endure(share, has_failed))
                    .inspect_err(|_| has_failed.store(true, Relaxed))
                    .with_context(|| format!("pair {index}, on {transport}"))
            })
        };
        let running =
            Vec::from_iter((0..pairs).zip(transports.iter().map(String::as_str).cycle()).map(start));
        running.into_iter().map(|pair| pair.join().expect("a pair panicked")).collect::<Result<Vec<_>>>()
    })?;
    summarize(outcomes.into_iter().flatten().collect())
}

fn summarize(mut outcomes: Vec<Outcome>) -> Result<String> {
    outcomes.sort_by_key(|outcome| outcome.stall);
    let (cuts, failovers) = (outcomes.len(), outcomes.iter().filter(|it| it.failed_over).count());
    ensure!(failovers > 0 || outcomes.iter().all(|it| it.cut.flap.is_some()), "no cut was noticed");
    let mebibytes = outcomes.iter().map(|it| it.bytes).sum::<u64>() >> 20;
    let [median, high, longest] = [50, 99, 100].map(|rank| outcomes[(cuts * rank).div_ceil(100) - 1].stall);
    Ok(format!(
        "{cuts} cuts, {failovers} with a failover, {mebibytes} MiB checked\n\
         stalls: median {median:.2?}, 99th percentile {high:.2?}, longest {longest:.2?} at {:?}",
        outcomes[cuts - 1].cut
    ))
}

/// Two hosts that share two links, with a member on each.
struct Pair<'a> {
    hosts: [Host; 2],
    members: Members<'a>,
}

impl<'a> Pair<'a> {
    fn new(transport: &'a str, rng: Rng, options: &Options) -> Result<Self> {
        let hosts = Host::pair_with_two_links().map_err(Error::msg)?;
        hosts.iter().for_each(|host| LINKS.iter().for_each(|link| host.shape(link, MEGABITS)));
        let patience = Duration::from_secs(options.patience.into());
        let mut fleet = Fleet::new(transport, patience, options.inject)?;
        fleet.populate(&hosts)?;
        let mut members = Members { fleet, rng, patience, stall: Duration::ZERO };
        members.recover()?;
        Ok(Self { hosts, members })
    }

    /// Stops early once another pair `has_failed`.
    fn endure(mut self, cuts: u64, has_failed: &AtomicBool) -> Result<Vec<Outcome>> {
        // How many rounds a cut lasts depends on timing, which must not change the cuts that follow.
        let (mut rng, mut outcomes, mut before) = (self.members.rng.fork(), Vec::new(), Vec::new());
        for number in (0..cuts).take_while(|_| !has_failed.load(Relaxed)) {
            let cut = Cut::draw(&mut rng);
            outcomes.push(self.suffer(cut).with_context(|| format!("cut {number}: {cut:?}"))?);
            if number == cuts / 4 {
                before = self.members.fleet.measure()?;
            }
        }
        let after = self.members.fleet.measure()?;
        rule_out_leaks(&mut self.members.fleet, &before, after)?;
        Ok(outcomes)
    }

    fn suffer(&mut self, cut: Cut) -> Result<Outcome> {
        let Self { hosts, members } = self;
        members.stall = Duration::ZERO;
        members.converse_during(|| {
            sleep(cut.delay);
            cut.make(hosts);
            if let Some(flap) = cut.flap {
                sleep(flap);
                cut.mend(hosts);
            }
        })?;
        let start = Instant::now();
        let mut failed_over = members.lack_a_link()?;
        if cut.flap.is_none() {
            while !failed_over && start.elapsed() < LONGEST_CUT {
                sleep(PAUSE);
                members.converse()?;
                failed_over = members.lack_a_link()?;
            }
            members.converse_during(|| cut.mend(hosts))?;
        }
        members.recover()?;
        Ok(Outcome {
            cut,
            failed_over,
            stall: members.stall,
            bytes: std::mem::take(&mut members.fleet.tally.bytes),
        })
    }
}

struct Members<'a> {
    fleet: Fleet<'a>,
    rng: Rng,
    patience: Duration,
    /// The longest that surveys have shown.
    stall: Duration,
}

impl Members<'_> {
    fn converse(&mut self) -> Result<()> {
        self.fleet.converse(self.rng.u64(..), Traffic::Heavy)?;
        self.fleet.collect(None)
    }

    /// Has them converse without a pause until `change` is done.
    fn converse_during(&mut self, change: impl FnOnce() + Send) -> Result<()> {
        thread::scope(|threads| {
            let changing = threads.spawn(change);
            self.converse()?;
            while !changing.is_finished() {
                self.converse()?;
            }
            Ok(())
        })
    }

    /// Whether any endpoint uses fewer than all links.
    fn lack_a_link(&mut self) -> Result<bool> {
        let surveys = self.fleet.survey()?;
        self.stall = surveys.iter().map(|survey| survey.stall).fold(self.stall, Duration::max);
        let has_all = |devices: &String| LINKS.iter().all(|link| devices.contains(link));
        Ok(!surveys.iter().flat_map(|survey| &survey.devices).all(has_all))
    }

    /// Waits until every endpoint has kept all links through a round, so that the next cut is the only one.
    fn recover(&mut self) -> Result<()> {
        let start = Instant::now();
        loop {
            if !self.lack_a_link()? {
                self.converse()?;
                if !self.lack_a_link()? {
                    return Ok(());
                }
            }
            ensure!(start.elapsed() < self.patience, "a sound link stays unused: {:?}", self.fleet.survey()?);
            sleep(PAUSE);
        }
    }
}
