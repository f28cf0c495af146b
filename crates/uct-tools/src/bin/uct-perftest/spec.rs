//! One test with its parameters, as the client sends it to the server.

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use uct::ucs::settings::Size;

pub(crate) const MAX_SIZE: usize = 64 << 30;
pub(crate) const MAX_PARTS: usize = 1024;
pub(crate) const MAX_IOV_PARTS: usize = 16;
pub(crate) const MAX_OUTSTANDING: usize = 1 << 16;
pub(crate) const MAX_ITERATIONS: u64 = 1_000_000_000_000;
pub(crate) const MAX_RANKS: usize = 16384;
pub(crate) const MAX_ALL_TO_ALL: usize = 1024;
const MAX_BATCH: u64 = 1 << 20;
const MAX_CACHED_REGIONS: usize = 100_000;
pub(crate) const POOL_OBJECT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub(crate) enum Test {
    /// Active message latency
    AmLat,
    /// Active message bandwidth and rate
    AmBw,
    /// Put latency
    PutLat,
    /// Put bandwidth and rate
    PutBw,
    /// Get latency
    Get,
    /// Get bandwidth and rate
    GetBw,
    /// Atomic add latency
    AddLat,
    /// Atomic add rate
    AddMr,
    /// Atomic fetch-and-add latency
    Fadd,
    /// Atomic swap latency
    Swap,
    /// Atomic compare-and-swap latency
    Cswap,
    /// Tagged message latency
    TagLat,
    /// Tagged message bandwidth and rate
    TagBw,
    /// Latency of synchronous tagged messages
    TagSyncLat,
    /// Bandwidth and rate of synchronous tagged messages
    TagSyncBw,
    /// Latency of the byte stream
    StreamLat,
    /// Bandwidth and rate of writes to the byte stream
    StreamBw,
    /// Memory pool get and put, in rounds of SIZE objects
    Mpool,
    /// Registration cache get and release, among SIZE cached regions
    RcacheHit,
    /// Time to connect, memory and fds of --ranks processes, of which every pair exchanges messages
    Alltoall,
    /// The same where one iface serves all other ranks
    Alltoone,
}

/// What a test exercises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Message,
    Rma,
    Atomic,
    /// Tagged messages, or the byte stream.
    Tag,
    /// No transport and no peer; the size counts objects.
    Service,
    /// Any number of ranks on this machine.
    Crowd,
}

impl Test {
    pub(crate) fn family(self) -> Family {
        match self {
            Self::AmLat | Self::AmBw => Family::Message,
            Self::PutLat | Self::PutBw | Self::Get | Self::GetBw => Family::Rma,
            Self::AddLat | Self::AddMr | Self::Fadd | Self::Swap | Self::Cswap => Family::Atomic,
            Self::TagLat | Self::TagBw | Self::TagSyncLat | Self::TagSyncBw => Family::Tag,
            Self::StreamLat | Self::StreamBw => Family::Tag,
            Self::Mpool | Self::RcacheHit => Family::Service,
            Self::Alltoall | Self::Alltoone => Family::Crowd,
        }
    }

    /// Whether an iteration is a round trip, of which half is reported.
    pub(crate) fn is_ping_pong(self) -> bool {
        matches!(
            self,
            Self::AmLat | Self::PutLat | Self::AddLat | Self::TagLat | Self::TagSyncLat | Self::StreamLat
        )
    }

    pub(crate) fn uses_byte_stream(self) -> bool {
        matches!(self, Self::StreamLat | Self::StreamBw)
    }

    /// Whether it starts an operation before the last has finished.
    pub(crate) fn is_stream(self) -> bool {
        matches!(
            self,
            Self::AmBw
                | Self::PutBw
                | Self::GetBw
                | Self::AddMr
                | Self::TagBw
                | Self::TagSyncBw
                | Self::StreamBw
        )
    }

    /// Whether it waits for memory to change, which wakes no sleeper.
    pub(crate) fn watches_memory(self) -> bool {
        matches!(self, Self::PutLat | Self::AddLat)
    }
}

/// The call that moves the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Layout {
    Short,
    Shortiov,
    Bcopy,
    Zcopy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Wait {
    #[value(alias = "poll")]
    Spin,
    Sleep,
}

/// A byte to spoil on purpose.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Corruption {
    pub(crate) operation: u64,
    pub(crate) byte: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spec {
    pub(crate) test: Test,
    pub(crate) transport: String,
    pub(crate) device: Option<String>,
    pub(crate) layout: Option<Layout>,
    /// The scatter-gather entries of one operation; nearly always one.
    pub(crate) parts: Vec<usize>,
    pub(crate) header: Option<usize>,
    pub(crate) window: Option<u64>,
    /// Messages that are gathered and leave together.
    pub(crate) batch: Option<u64>,
    pub(crate) outstanding: usize,
    pub(crate) wait: Wait,
    pub(crate) verify: bool,
    pub(crate) fresh: bool,
    pub(crate) corrupt: Option<Corruption>,
    /// Each side has it from its own command line, so that no client can make a server start processes.
    #[serde(skip)]
    pub(crate) idle_peers: usize,
}

impl Spec {
    pub(crate) fn size(&self) -> usize {
        self.parts.iter().fold(0, |size, &part| size.saturating_add(part))
    }

    /// The tagged messages in flight: no more than fit in 64 MiB, unless that is fewer than two.
    pub(crate) fn tag_window(&self) -> usize {
        if self.test.is_stream() && !self.test.uses_byte_stream() {
            self.outstanding.min(((64 << 20) / self.size().max(1)).max(2))
        } else {
            1
        }
    }

    /// The most memory that one side's buffers take.
    pub(crate) fn memory(&self) -> usize {
        const BOOKKEEPING: usize = 64;
        const PAGE: usize = 4096;
        match self.test.family() {
            Family::Service => self.size().saturating_mul(POOL_OBJECT + BOOKKEEPING),
            Family::Tag => self.size().saturating_add(PAGE).saturating_mul(2 * self.tag_window()),
            // A source or sink, a region for the peer, and one for zero-copy calls.
            _ => self
                .size()
                .saturating_mul(3)
                .saturating_add(self.outstanding * self.parts.len() * BOOKKEEPING),
        }
    }

    /// Refuses parameters that are out of range or do not go together, on any transport.
    pub(crate) fn check(&self) -> Result<()> {
        let (test, size, family) = (self.test, self.size(), self.test.family());
        ensure!((1..=MAX_PARTS).contains(&self.parts.len()), "-s takes 1 to {MAX_PARTS} entries");
        ensure!(size <= MAX_SIZE, "the size is above the limit of {}", Size(MAX_SIZE));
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
            !test.uses_byte_stream() || self.wait == Wait::Spin,
            "{test} makes blocking calls, and takes no --wait sleep"
        );
        if family == Family::Tag {
            ensure!(
                self.layout.is_none(),
                "{test} takes no layout (-D); UCT_TAG_* settings steer how it sends"
            );
            ensure!(self.parts.len() == 1, "{test} takes one size, not scatter-gather entries");
            ensure!(self.header.is_none(), "{test} has no header (-H)");
            ensure!(self.window.is_none(), "{test} takes no -W; -O limits the messages in flight");
            ensure!(
                test.is_stream() || self.outstanding == 1,
                "{test} has one message in flight, and takes no -O"
            );
        }
        if family == Family::Crowd {
            ensure!(self.parts.len() == 1, "{test} takes one size, not scatter-gather entries");
            ensure!(
                self.header.is_none() && self.window.is_none() && self.outstanding == 1,
                "{test} takes no -H, -W or -O"
            );
        }
        self.check_layout()
    }

    fn check_layout(&self) -> Result<()> {
        let (test, family) = (self.test, self.test.family());
        let most_parts = match (family, self.layout) {
            (Family::Message, Some(Layout::Shortiov)) => MAX_IOV_PARTS,
            (Family::Message | Family::Rma, None | Some(Layout::Zcopy)) => MAX_PARTS,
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

fn write_name(value: &impl ValueEnum, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    value.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}
