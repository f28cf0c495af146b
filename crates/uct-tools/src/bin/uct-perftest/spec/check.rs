//! Which parameters go together. A server trusts none that have not passed.

use anyhow::{Result, ensure};
use uct::ucs::settings::Size;

use super::{Corruption, Family, Layout, MAX_IOV_PARTS, MAX_PARTS, MAX_SIZE, POOL_OBJECT, Spec, Test, Wait};

const MAX_OUTSTANDING: usize = 1 << 16;
const MAX_BATCH: u64 = 1 << 20;
const MAX_CACHED_REGIONS: usize = 100_000;
const MAX_THREADS: usize = 128;

impl Spec {
    /// Refuses parameters that are out of range or do not go together, on any transport.
    pub(crate) fn check(&self) -> Result<()> {
        let (test, size, family) = (self.test, self.size(), self.test.family());
        ensure!((1..=MAX_PARTS).contains(&self.parts.len()), "-s takes 1 to {MAX_PARTS} entries");
        ensure!(self.extent() <= MAX_SIZE, "the size is above the limit of {}", Size(MAX_SIZE));
        ensure!((1..=MAX_THREADS).contains(&self.threads), "-T takes 1 to {MAX_THREADS}");
        ensure!(
            self.threads == 1 || !matches!(family, Family::Service | Family::Crowd),
            "{test} has one thread in each process, and takes no -T"
        );
        ensure!((1..=MAX_OUTSTANDING).contains(&self.outstanding), "-O takes 1 to {MAX_OUTSTANDING}");
        ensure!(self.window != Some(0), "-W must be at least 1");
        ensure!(
            self.batch.is_none_or(|batch| (1..=MAX_BATCH).contains(&batch)),
            "--batch takes 1 to {MAX_BATCH}"
        );
        ensure!(
            self.batch.is_none()
                || (test == Test::AmBw
                    && self.parts.len() == 1
                    && self.layout.is_none_or(|it| it == Layout::Short)),
            "--batch is for am_bw in the short layout"
        );
        ensure!(
            size > 0 || (test != Test::PutLat && !test.uses_byte_stream() && family != Family::Service),
            "{test} needs a size of at least 1"
        );
        if test == Test::RcacheHit {
            ensure!(
                size <= MAX_CACHED_REGIONS,
                "{test} takes at most {MAX_CACHED_REGIONS} regions, not {size}"
            );
            ensure!(self.corrupt.is_none(), "{test} moves no bytes for --corrupt to spoil");
        }
        ensure!(
            !(test.watches_memory() && self.wait == Wait::Sleep),
            "{test} waits for memory to change, which wakes no sleeper; use --wait spin"
        );
        if let Some(Corruption { byte, .. }) = self.corrupt {
            ensure!(self.verify, "--corrupt needs --verify");
            let len = if family == Family::Service { POOL_OBJECT } else { size };
            ensure!(byte < len, "--corrupt names byte {byte}, but an operation has {len}");
        }
        if let (Family::Message, Some(header)) = (family, self.header) {
            ensure!(header <= size, "the header of {header} bytes (-H) is longer than the message of {size}");
        }
        ensure!(family != Family::Atomic || matches!(size, 4 | 8), "{test} takes -s 4 or -s 8, not {size}");
        ensure!(!self.fresh || family == Family::Tag, "--fresh is for the tag and stream tests");
        ensure!(
            !(self.receives_pieces && (self.verify || self.fresh)),
            "-r recv_data puts no message together, so it takes no --verify or --fresh"
        );
        ensure!(!(self.skips_payload && self.verify), "--verify must read the payload");
        if family == Family::Crowd {
            ensure!(self.parts.len() == 1, "{test} takes one size, not scatter-gather entries");
            ensure!(
                self.header.is_none() && self.window.is_none() && self.outstanding == 1,
                "{test} takes no -H, -W or -O"
            );
        }
        if let Some(why) = self.obstacle_to_thread_safety().filter(|_| self.thread_safe) {
            anyhow::bail!("-M multi cannot work: {why}");
        }
        self.check_layout()
    }

    /// Why the calls of `uct::threads` cannot do this work, if they cannot.
    pub(crate) fn obstacle_to_thread_safety(&self) -> Option<&'static str> {
        Some(match self.test {
            Test::TagSyncLat | Test::TagSyncBw => "the thread-safe iface has no synchronous send",
            Test::PutLat | Test::AddLat => {
                "the thread-safe iface has no call that waits for memory to change"
            }
            Test::AddMr => "the thread-safe iface has only atomics that fetch",
            test if matches!(test.family(), Family::Service | Family::Crowd) => {
                "it is for tests between two sides"
            }
            _ if self.layout.is_some() || self.has_lists() || self.parts.len() > 1 || self.registered => {
                "the thread-safe iface takes one plain slice, so no layout, list of entries or registered memory"
            }
            _ if self.unexpected => "the thread-safe iface has no probe",
            _ if self.receives_pieces || self.window.is_some() || self.batch.is_some() => {
                "-r recv_data, -W and --batch are measured only on the plain iface"
            }
            _ => return None,
        })
    }

    fn check_layout(&self) -> Result<()> {
        let (test, family) = (self.test, self.test.family());
        let most_parts = match (family, self.layout) {
            (Family::Message, Some(Layout::Shortiov)) => MAX_IOV_PARTS,
            (Family::Message | Family::Rma, None | Some(Layout::Zcopy)) | (Family::Tag, None) => MAX_PARTS,
            (_, None | Some(Layout::Short)) | (Family::Message | Family::Rma, Some(Layout::Bcopy)) => 1,
            (_, Some(layout)) => anyhow::bail!("{test} has no {layout} layout"),
        };
        ensure!(
            self.parts.len() <= most_parts,
            "-s lists {} scatter-gather entries, but {test} takes {most_parts} in this layout",
            self.parts.len()
        );
        Ok(())
    }
}
