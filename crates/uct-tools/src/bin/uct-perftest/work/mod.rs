//! The tests themselves. Both sides run the same code, each in its [`Role`].

mod atomics;
mod bench;
mod entries;
mod inbox;
mod link;
mod measure;
mod messages;
mod mode;
mod mpool;
mod pattern;
mod rcache;
mod rma;
mod setup;
mod tag;
mod team;
mod thread_safe;

use std::time::Duration;

use anyhow::{Result, bail};
use uct::settings::LINGER;
use uct::{AnyIface, Settings, Transport, Tx};

pub(crate) use measure::{Measurement, Schedule, Workload, measure};
pub(crate) use pattern::Pattern;
use setup::Memory;
use tag::TagBench;
use team::{Member, Team};
use thread_safe::SharedBench;

use crate::control::{Message, PATIENCE, out_of_turn};
use crate::partner::Partner;
use crate::spec::{Family, Spec, Test};
use crate::{crowd, host};

/// An iface is dropped with bytes left to send only after a failure, when its peer may no longer take any.
const LONGEST_LINGER: Duration = Duration::from_secs(2);

/// The test cannot run with these parameters, and nothing has gone wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub(crate) struct Unfit(pub(crate) anyhow::Error);

/// Which halves of a test this process runs.
#[derive(Clone, Copy, Debug)]
struct Role {
    /// It starts each exchange and holds the clock.
    leads: bool,
    follows: bool,
}

type Measure<'a> = &'a dyn Fn(&mut dyn Workload) -> Result<Measurement>;

/// Where a side runs.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub(crate) settings: &'a Settings,
    /// Its threads take these in turn. With none, they run wherever they may.
    pub(crate) cpus: &'a [usize],
}

pub(crate) fn needs_no_peer(test: Test, transport: &str) -> bool {
    test.family() == Family::Service || transport == uct::Loopback::NAME
}

/// Runs a test in this process alone.
pub(crate) fn alone(spec: &Spec, site: Site<'_>, measure: Measure<'_>) -> Result<Measurement> {
    match spec.test {
        Test::Mpool => measure(&mut mpool::Rounds::new(spec)?),
        Test::RcacheHit => measure(&mut rcache::Hits::new(spec)?),
        _ => lead(open(spec, site.settings).map_err(Unfit)?, spec, site, measure, None),
    }
}

/// An iface for each thread of a test.
pub(crate) fn open(spec: &Spec, settings: &Settings) -> Result<Vec<AnyIface>> {
    let settings = settings.clone().with(&LINGER, settings.get(&LINGER).min(LONGEST_LINGER))?;
    let open_one = |_| {
        let iface = uct::open_with(&spec.transport, spec.device.as_deref(), &settings)?;
        // A worker's own limit is that of its weakest transport, which the peer may not get.
        let (size, limit) = (spec.size(), iface.transports().map(|it| it.max_message).max().unwrap_or(0));
        if spec.test.family() == Family::Message && size > limit {
            let name = iface.attributes().transport;
            bail!(
                "a message of {size} bytes is above {name}'s limit of {limit}; tag_bw and put_bw move more"
            );
        }
        Ok(iface)
    };
    (0..spec.threads).map(open_one).collect()
}

/// Runs a test on the `ifaces` from [`open`], with `partner` or else with themselves.
pub(crate) fn lead(
    mut ifaces: Vec<AnyIface>,
    spec: &Spec,
    site: Site<'_>,
    measure: Measure<'_>,
    partner: Option<Partner<'_>>,
) -> Result<Measurement> {
    let control = partner.map(|partner| partner.control);
    control.iter().try_for_each(|control| control.send(&Message::Run(spec.clone())))?;
    let _idle_peers = crowd::surround(&mut ifaces[0], spec)?;
    let (role, mut memory) = (Role { leads: true, follows: control.is_none() }, Vec::new());
    let mut team = connect(ifaces, spec, role, site.cpus, &mut memory, partner)?;
    let measurement = measure(&mut team)?;
    team.dismiss()?;
    match control.map(|control| control.receive(Some(PATIENCE))).transpose()? {
        None | Some(Message::Finished) => Ok(measurement),
        Some(_) => Err(out_of_turn()),
    }
}

/// Runs the other half of [`lead`].
pub(crate) fn follow(spec: &Spec, site: Site<'_>, partner: Partner<'_>) -> Result<()> {
    if needs_no_peer(spec.test, &spec.transport) {
        bail!("this test runs in one process");
    }
    let mut ifaces = open(spec, site.settings)?;
    let _idle_peers = crowd::surround(&mut ifaces[0], spec)?;
    let (role, mut memory) = (Role { leads: false, follows: true }, Vec::new());
    connect(ifaces, spec, role, site.cpus, &mut memory, Some(partner))?.follow()
}

/// Connects one iface after the other, as they all share the control connection.
fn connect<'a>(
    ifaces: Vec<AnyIface>,
    spec: &'a Spec,
    role: Role,
    cpus: &'a [usize],
    memory: &'a mut Vec<Memory>,
    partner: Option<Partner<'a>>,
) -> Result<Team<'a>> {
    let is_crowded = spec.threads > if cpus.is_empty() { host::allowed_cpus()?.len() } else { cpus.len() };
    *memory = ifaces.iter().map(|_| Memory::new(spec, role)).collect::<Result<_>>()?;
    // A single thread stays where it is, as in `Team`.
    let mut own_cpus = cpus.iter().copied().filter(|_| spec.threads > 1).cycle();
    let members = ifaces.into_iter().zip(memory).map(|(iface, memory)| -> Result<Box<dyn Member>> {
        Ok(match (spec.test.family(), partner) {
            (_, Some(partner)) if spec.thread_safe => {
                Box::new(SharedBench::connect(iface, spec, role, partner, own_cpus.next())?)
            }
            (Family::Tag, _) => Box::new(TagBench::connect(iface, spec, role, partner)?),
            _ => Box::new(setup::connect(iface, spec, role, memory, partner, is_crowded)?),
        })
    });
    Ok(Team { members: members.collect::<Result<_>>()?, cpus })
}
