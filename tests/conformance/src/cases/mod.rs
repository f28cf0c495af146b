//! The cases, one module for each area of the contract.

mod atomics;
mod connect;
mod flow;
mod guest;
mod imports;
mod keys;
mod leaving;
mod limits;
mod list;
mod messages;
mod misuse;
mod ordering;
mod peers;
mod rma;
mod sleep;

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

pub use list::entry;
use rustix::process::{Signal, getpid, kill_process};
use uct_core::{Malformed, Region};

/// Long enough for something to show that must not happen. No case fails because it was too short.
const GLANCE: Duration = Duration::from_millis(40);

/// Every small length, and the neighbours of each power of two up to `limit`, and of that.
fn lengths(limit: usize) -> impl Iterator<Item = usize> {
    let edges = (6..limit.ilog2()).map(|power| 1 << power).chain([limit]);
    (0..=33).chain(edges.flat_map(|edge| [edge - 1, edge, edge + 1]))
}

fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

fn die() {
    kill_process(getpid(), Signal::KILL).unwrap();
}

fn open_fds() -> BTreeSet<u64> {
    let names = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().file_name());
    let mut fds: BTreeSet<u64> = names.map(|name| name.to_string_lossy().parse().unwrap()).collect();
    // The listing had one of its own.
    fds.retain(|fd| fs::read_link(format!("/proc/self/fd/{fd}")).is_ok());
    fds
}

/// Spoils an address or key in every way, and checks what `refusal` says of each. Both start with four bytes
/// of magic and two of version.
fn malformed(good: &[u8], mut refusal: impl FnMut(&[u8]) -> Malformed) {
    for at in 0..good.len() {
        assert_eq!(refusal(&good[..at]), Malformed::Truncated);
        let mut changed = good.to_vec();
        changed[at] ^= 0x40;
        match (at, refusal(&changed)) {
            (0..4, Malformed::Foreign) | (4..6, Malformed::Newer(_)) => {}
            (6..8, Malformed::Truncated) | (6.., Malformed::Corrupt) => {}
            (_, how) => panic!("a change to byte {at} made it {how}"),
        }
    }
    assert_eq!(refusal(&[good, &[0]].concat()), Malformed::Corrupt);
}
