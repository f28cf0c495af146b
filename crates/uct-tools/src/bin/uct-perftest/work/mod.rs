//! The tests themselves. Both sides run the same code, each in its [`Role`].

mod atomics;
mod bench;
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

use anyhow::{Result, bail};
use uct::{AnyIface, Settings, Transport, Tx};

pub(crate) use measure::{Measurement, Schedule, Workload, measure};
pub(crate) use pattern::Pattern;
use setup::Memory;
use tag::TagBench;

use crate::control::{Message, PATIENCE, out_of_turn};
use crate::crowd;
use crate::partner::Partner;
use crate::spec::{Family, Spec, Test};

/// The test cannot run with these parameters. Nothing was started, so other tests still can.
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

pub(crate) fn needs_no_peer(spec: &Spec) -> bool {
    spec.test.family() == Family::Service || spec.transport == uct::Loopback::NAME
}

/// Runs a test in this process alone.
pub(crate) fn alone(spec: &Spec, settings: &Settings, measure: Measure<'_>) -> Result<Measurement> {
    match spec.test {
        Test::Mpool => return measure(&mut mpool::Rounds::new(spec)?),
        Test::RcacheHit => return measure(&mut rcache::Hits::new(spec)?),
        _ => {}
    }
    lead_if_reached(spec, settings, measure, || Ok(None))
}

/// Runs a test with the follower that `reach` gives, which is called only if the test can run here.
pub(crate) fn lead<'a>(
    spec: &'a Spec,
    settings: &'a Settings,
    measure: Measure<'a>,
    reach: impl FnOnce() -> Result<Partner<'a>> + 'a,
) -> Result<Measurement> {
    lead_if_reached(spec, settings, measure, || reach().map(Some))
}

/// Runs the other half of [`lead`].
pub(crate) fn follow(spec: &Spec, settings: &Settings, partner: Partner<'_>) -> Result<()> {
    if needs_no_peer(spec) {
        bail!("this test runs in one process");
    }
    let mut iface = open(spec, settings)?;
    let _idle_peers = crowd::surround(&mut iface, spec)?;
    let role = Role { leads: false, follows: true };
    if spec.test.family() == Family::Tag {
        return TagBench::connect(iface, spec, role, Some(partner))?.follow();
    }
    let mut memory = Memory::new(spec, role)?;
    setup::connect(iface, spec, role, &mut memory, Some(partner))?.follow()
}

fn lead_if_reached<'a>(
    spec: &'a Spec,
    settings: &Settings,
    measure: Measure<'_>,
    reach: impl FnOnce() -> Result<Option<Partner<'a>>>,
) -> Result<Measurement> {
    let mut iface = open(spec, settings).map_err(Unfit)?;
    let partner = reach()?;
    let control = partner.map(|partner| partner.control);
    control.iter().try_for_each(|control| control.send(&Message::Run(spec.clone())))?;
    let _idle_peers = crowd::surround(&mut iface, spec)?;

    let role = Role { leads: true, follows: control.is_none() };
    let conclude = |measurement| match control.map(|control| control.receive(Some(PATIENCE))).transpose()? {
        None | Some(Message::Finished) => Ok(measurement),
        Some(_) => Err(out_of_turn()),
    };
    if spec.test.family() == Family::Tag {
        let mut bench = TagBench::connect(iface, spec, role, partner)?;
        let measurement = measure(&mut bench)?;
        return bench.signal(0).and_then(|()| conclude(measurement));
    }
    let mut memory = Memory::new(spec, role)?;
    let mut bench = setup::connect(iface, spec, role, &mut memory, partner)?;
    let measurement = measure(&mut bench)?;
    bench.dismiss().and_then(|()| conclude(measurement))
}

fn open(spec: &Spec, settings: &Settings) -> Result<AnyIface> {
    let iface = uct::open_with(&spec.transport, spec.device.as_deref(), settings)?;
    // A worker's own limit is that of its weakest transport, which the peer may not get.
    let (size, limit) = (spec.size(), iface.transports().map(|it| it.max_message).max().unwrap_or(0));
    if spec.test.family() == Family::Message && size > limit {
        let name = iface.attributes().transport;
        bail!("a message of {size} bytes is above {name}'s limit of {limit}; put_bw moves more");
    }
    Ok(iface)
}
