//! `--idle-peers`: ranks that connect to one side of a test, greet it, and then sleep.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use uct::{Event, Iface};

use super::{Crowd, Graph, Step};
use crate::control::PATIENCE;
use crate::spec::Spec;

/// How soon an idle peer's failure is noticed.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// Connects the idle peers of `spec`, if it has any, to `iface`. They stay until the result is dropped.
pub(crate) fn surround(iface: &mut impl Iface, spec: &Spec) -> Result<Option<Crowd>> {
    if spec.idle_peers == 0 {
        return Ok(None);
    }
    let address = iface.address().to_vec();
    let mut serve = |greetings: &mut usize| {
        let work = iface.progress(|_, event| *greetings += usize::from(matches!(event, Event::Message(_))));
        Ok(work > 0 || iface.wait(Some(LONGEST_SLEEP))?)
    };
    connect(spec, address, &mut serve).map(Some).context("cannot connect the idle peers")
}

/// `serve` counts greetings, and returns false if it has slept in vain.
fn connect(
    spec: &Spec,
    address: Vec<u8>,
    serve: &mut dyn FnMut(&mut usize) -> Result<bool>,
) -> Result<Crowd> {
    // The hub is this process. It does not return the greetings, so none of the others reports its step.
    let graph = Graph { ranks: spec.idle_peers + 1, hubs: 1 };
    let crowd = Crowd::start(spec, graph, graph.parts().skip(1), &[])?;
    crowd.introduce(&[address])?;
    crowd.announce(Step::Connect)?;
    let (mut greetings, start) = (0, Instant::now());
    while greetings < spec.idle_peers {
        if !serve(&mut greetings)? {
            crowd.check_silence()?;
        }
        ensure!(start.elapsed() < PATIENCE, "only {greetings} have connected in time");
    }
    Ok(crowd)
}
