//! Decides who is killed and stopped, and when, and judges the outcome.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use rustix::process::Signal;

use super::fleet::Fleet;
use super::{SETTLING, Tally, rule_out_leaks};
use crate::Options;
use crate::control::{Id, Traffic};
use crate::usage::Usage;

/// The members with an id below this are never killed, so whatever leaks piles up in them.
const ELDERS: Id = 2;

/// Runs the soak on one transport, and gives its figures.
pub(crate) fn soak(transport: &str, seed: u64, kills: u64, options: &Options) -> Result<String> {
    let mut fleet = Fleet::new(transport, Duration::from_secs(options.patience.into()), options.inject)?;
    let mut rng = Rng::with_seed(seed);
    let before = run_until(&mut fleet, &mut rng, kills / 4)?;
    let after = run_until(&mut fleet, &mut rng, kills)?;
    let changes = rule_out_leaks(&mut fleet, &before, after)?;
    let Tally { kills, stops, cut_off, bytes, segments_left } = fleet.tally;
    let mut lines = vec![format!(
        "{kills} kills, {stops} stops, {cut_off} conversations cut off, {} MiB checked, {segments_left} System V segments left",
        bytes >> 20
    )];
    lines.extend(changes.iter().enumerate().map(|(id, change)| format!("  process {id}: {change}")));
    Ok(lines.join("\n"))
}

/// Plays rounds, and then measures the elders with nobody else left.
fn run_until(fleet: &mut Fleet<'_>, rng: &mut Rng, kills: u64) -> Result<Vec<Usage>> {
    loop {
        play_round(fleet, rng)?;
        if fleet.tally.kills >= kills {
            break;
        }
    }
    mortals(fleet).into_iter().try_for_each(|id| fleet.kill(id))?;
    fleet.collect(None)?;
    sleep(SETTLING);
    fleet.measure()
}

fn mortals(fleet: &Fleet<'_>) -> Vec<Id> {
    fleet.ids().into_iter().filter(|&id| id >= ELDERS).collect()
}

/// The newest members are still connecting when it begins. It ends when every pair of survivors has finished its
/// conversations, and every survivor has reported every death.
fn play_round(fleet: &mut Fleet<'_>, rng: &mut Rng) -> Result<()> {
    fleet.replenish()?;
    fleet.converse(rng.u64(..), Traffic::Light)?;
    let mut victims = mortals(fleet);
    rng.shuffle(&mut victims);
    victims.truncate(rng.usize(1..=3));
    let stopped = rng.choice(fleet.ids()).filter(|_| rng.u8(..3) == 0);

    // Reports are the clock, so that a blow falls amid the traffic on a machine of any speed.
    if rng.bool() {
        fleet.collect_some(rng.usize(..24))?;
    }
    if let Some(id) = stopped {
        fleet.signal(id, Signal::STOP)?;
        fleet.tally.stops += 1;
    }
    for &victim in victims.iter().filter(|&&id| Some(id) != stopped) {
        sleep(Duration::from_micros(rng.u64(..500)));
        fleet.kill(victim)?;
    }
    if let Some(id) = stopped {
        fleet.collect(stopped)?;
        if victims.contains(&id) { fleet.kill(id)? } else { fleet.signal(id, Signal::CONT)? }
    }
    fleet.collect(None)
}
