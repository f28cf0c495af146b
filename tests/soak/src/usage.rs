//! What a process holds.

use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::heap;

/// Each measure, and how far it may rise. Queues and buffers that have grown under load keep their size.
const MEASURES: [(&str, usize); 5] =
    [("fds", 0), ("mappings", 4), ("heap blocks", 32), ("KiB of heap", 4 << 10), ("KiB resident", 16 << 10)];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Usage([usize; MEASURES.len()]);

impl Usage {
    pub(crate) fn of_this_process() -> Result<Self> {
        let (blocks, bytes) = (heap::BLOCKS.load(Relaxed), heap::BYTES.load(Relaxed));
        let fds = fs::read_dir("/proc/self/fd")?.count();
        let mappings = fs::read_to_string("/proc/self/maps")?.lines().count();
        let status = fs::read_to_string("/proc/self/status")?;
        let kib = |name| -> Result<usize> {
            let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
            Ok(value.with_context(|| format!("/proc/self/status lacks {name}"))?.trim().parse()?)
        };
        Ok(Self([fds, mappings, blocks, bytes >> 10, kib("RssAnon:")? + kib("RssShmem:")?]))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub(crate) before: Usage,
    pub(crate) after: Usage,
}

impl Change {
    fn rows(self) -> impl Iterator<Item = ((&'static str, usize), (usize, usize))> {
        MEASURES.into_iter().zip(self.before.0.into_iter().zip(self.after.0))
    }

    /// The measures that rose further than they may.
    pub(crate) fn growth(self) -> Vec<&'static str> {
        let grown = self.rows().filter(|((_, slack), (before, after))| *after > before + slack);
        grown.map(|((name, _), _)| name).collect()
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows().map(|((name, _), (before, after))| format!("{before} -> {after} {name}"));
        f.write_str(&rows.collect::<Vec<_>>().join(", "))
    }
}
