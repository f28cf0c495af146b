//! The memory and fds of a group of processes.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result};
use uct::ucs::settings::Size;

#[derive(Debug, Default)]
pub(crate) struct Census {
    /// The sum of their proportional set sizes.
    pub(crate) pss: usize,
    /// Shared memory that they have mapped, but that is in the PSS of none.
    pub(crate) untouched: usize,
    /// The most that one of them has open.
    pub(crate) fds: usize,
}

impl Census {
    pub(super) fn of(pids: impl Iterator<Item = u32>) -> Result<Self> {
        let (mut census, mut touched, mut segments) = (Self::default(), 0, HashMap::new());
        for pid in pids {
            let path = |name| format!("/proc/{pid}/{name}");
            let read = |name| fs::read(path(name)).with_context(|| format!("cannot read {}", path(name)));
            let sums = String::from_utf8(read("smaps_rollup")?)?;
            census.pss += field(&sums, "Pss:").context("the kernel reports no PSS")?;
            // A kernel without this field has shared pages count twice.
            touched += field(&sums, "Pss_Shmem:").unwrap_or(0);
            for (segment, end) in String::from_utf8_lossy(&read("maps")?).lines().filter_map(shared_mapping) {
                let len = segments.entry(segment).or_insert(0);
                *len = end.max(*len);
            }
            census.fds = census.fds.max(fs::read_dir(path("fd"))?.count());
        }
        census.untouched = segments.into_values().sum::<usize>().saturating_sub(touched);
        Ok(census)
    }

    pub(crate) fn memory(&self) -> usize {
        self.pss + self.untouched
    }
}

fn field(sums: &str, name: &str) -> Option<usize> {
    sums.lines().find_map(|line| line.strip_prefix(name)?.parse().ok()).map(|Size(bytes)| bytes)
}

/// Reads a line of `maps`: which segment it shares, and how far into that it reaches.
///
/// No transport reserves memory that it does not map. The kernel tells only root which pages of a closed file exist.
fn shared_mapping(line: &str) -> Option<((bool, u64), usize)> {
    let [range, rights, offset, _, inode, path, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    // System V segments are numbered apart from files.
    let is_sysv = path.starts_with("/SYSV");
    if !rights.ends_with('s') || !(is_sysv || path.starts_with("/memfd:")) {
        return None;
    }
    let hex = |text| usize::from_str_radix(text, 16).ok();
    let (start, end) = range.split_once('-')?;
    Some(((is_sysv, inode.parse().ok()?), hex(offset)? + hex(end)? - hex(start)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_counts_before_it_is_touched() {
        const LEN: usize = 64 << 20;
        let iface = uct::open("posix").unwrap();
        let region = uct::Tx::domain(&iface).region(LEN, uct::Rights::ReadWrite).unwrap();
        let census = || Census::of([std::process::id()].into_iter()).unwrap();
        let before = census();
        assert!(before.untouched >= LEN, "{before:?}");

        region.write(0, &vec![1; LEN]).unwrap();
        let after = census();
        assert!(after.untouched < LEN / 8 && after.pss >= LEN, "{after:?}");
    }
}
