//! The memory and fds of a group of processes.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result};
use uct::ucs::settings::Size;

#[derive(Debug, Default)]
pub(crate) struct Census {
    /// The sum of their proportional set sizes.
    pub(crate) pss: usize,
    /// The most that one of them has open.
    pub(crate) fds: usize,
    /// The part of `pss` that is shared memory.
    touched: usize,
    /// How much of each shared segment is mapped.
    segments: HashMap<Segment, usize>,
}

/// Whether it is System V's, which are numbered apart from files, and its number.
type Segment = (bool, u64);

impl Census {
    pub(super) fn of(pids: impl Iterator<Item = u32>) -> Result<Self> {
        let mut census = Self::default();
        for pid in pids {
            let path = |name| format!("/proc/{pid}/{name}");
            let read = |name| fs::read(path(name)).with_context(|| format!("cannot read {}", path(name)));
            let (sums, maps) = (read("smaps_rollup")?, read("maps")?);
            census.add(&String::from_utf8_lossy(&sums), &String::from_utf8_lossy(&maps))?;
            census.fds = census.fds.max(fs::read_dir(path("fd"))?.count());
        }
        Ok(census)
    }

    fn add(&mut self, sums: &str, maps: &str) -> Result<()> {
        self.pss += field(sums, "Pss:").context("the kernel reports no PSS")?;
        // A kernel without this field has shared pages count twice.
        self.touched += field(sums, "Pss_Shmem:").unwrap_or(0);
        for (segment, end) in maps.lines().filter_map(shared_mapping) {
            let len = self.segments.entry(segment).or_insert(0);
            *len = end.max(*len);
        }
        Ok(())
    }

    /// PSS, and the shared memory that they have mapped but that is in the PSS of none.
    pub(crate) fn memory(&self) -> usize {
        self.pss + self.segments.values().sum::<usize>().saturating_sub(self.touched)
    }
}

fn field(sums: &str, name: &str) -> Option<usize> {
    sums.lines().find_map(|line| line.strip_prefix(name)?.parse().ok()).map(|Size(bytes)| bytes)
}

/// Reads a line of `maps`: which segment it shares, and how far into that it reaches.
///
/// No transport reserves memory that it does not map. The kernel tells only root which pages of a closed file exist.
fn shared_mapping(line: &str) -> Option<(Segment, usize)> {
    let [range, rights, offset, _, inode, path, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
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
    fn an_untouched_shared_page_counts_once() {
        let sums = "Rss:   900 kB\nPss:   100 kB\nPss_Anon:   96 kB\nPss_Shmem:   4 kB\n";
        let maps = "10000-20000 rw-s 00000000 00:01 7   /memfd:uct-ring (deleted)\n\
                    20000-21000 rw-s 00000000 00:01 7   /memfd:uct-ring (deleted)\n\
                    30000-38000 rw-s 00000000 00:01 7   /SYSV00000000 (deleted)\n\
                    40000-90000 r-xp 00000000 fe:00 9   /usr/lib/libc.so.6\n\
                    90000-f0000 rw-p 00000000 00:00 0\n";
        let mut census = Census::default();
        (0..2).for_each(|_| census.add(sums, maps).unwrap());
        assert_eq!((census.pss >> 10, census.memory() >> 10), (200, 2 * 96 + 64 + 32));
    }
}
