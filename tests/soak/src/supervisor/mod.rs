//! The two kinds of soak, and what both judge by.

pub(crate) mod cuts;
mod fleet;
pub(crate) mod kills;
mod process;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::fleet::Fleet;
use crate::usage::{Change, Usage};

/// Releases and credits may still be on their way when the last report has come.
const SETTLING: Duration = Duration::from_millis(50);
/// On a loaded machine they can take this long.
const LONGEST_SETTLING: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
struct Tally {
    kills: u64,
    stops: u64,
    /// Conversations that a death ended half-way.
    cut_off: u64,
    bytes: u64,
    segments_left: u64,
}

/// Measures again until no member holds more than it may, and returns how each has changed.
fn rule_out_leaks(fleet: &mut Fleet<'_>, before: &[Usage], mut after: Vec<Usage>) -> Result<Vec<Change>> {
    let start = Instant::now();
    loop {
        let changes =
            Vec::from_iter(before.iter().zip(after).map(|(&before, after)| Change { before, after }));
        let Some(change) = changes.iter().find(|change| !change.growth().is_empty()) else {
            return Ok(changes);
        };
        ensure!(start.elapsed() < LONGEST_SETTLING, "a leak of {}: {change}", change.growth().join(" and "));
        sleep(SETTLING);
        after = fleet.measure()?;
    }
}
