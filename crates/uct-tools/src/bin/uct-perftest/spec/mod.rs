//! One test with its parameters, as the client sends it to the server.

mod check;
mod test;

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
pub(crate) use test::{Family, Test};

pub(crate) const MAX_SIZE: usize = 64 << 30;
pub(crate) const MAX_PARTS: usize = 1024;
pub(crate) const MAX_IOV_PARTS: usize = 16;
pub(crate) const MAX_ITERATIONS: u64 = 1_000_000_000_000;
pub(crate) const MAX_RANKS: usize = 16384;
pub(crate) const MAX_ALL_TO_ALL: usize = 1024;
pub(crate) const POOL_OBJECT: usize = 256;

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

/// How the bytes of a tagged message or of a write lie in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Datatype {
    #[default]
    Contig,
    Iov,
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
    /// From the start of one entry to that of the next. With 0 they lie back to back.
    #[serde(default)]
    pub(crate) stride: usize,
    /// Those of sources and of sinks.
    #[serde(default)]
    pub(crate) datatypes: [Datatype; 2],
    /// Each has an iface and buffers of its own.
    #[serde(default = "one")]
    pub(crate) threads: usize,
    /// Receives take any tag.
    #[serde(default)]
    pub(crate) wildcard: bool,
    /// A receive is posted only once its message has come.
    #[serde(default)]
    pub(crate) unexpected: bool,
    /// Tagged messages use memory that is registered beforehand.
    #[serde(default)]
    pub(crate) registered: bool,
    /// The reader of the byte stream takes whatever has come, and not one write at a time.
    #[serde(default)]
    pub(crate) receives_pieces: bool,
    /// The receiver only counts active messages.
    #[serde(default)]
    pub(crate) skips_payload: bool,
    /// The calls are those of `uct::threads`.
    #[serde(default)]
    pub(crate) thread_safe: bool,
    /// Each side has it from its own command line, so that no client can make a server start processes.
    #[serde(skip)]
    pub(crate) idle_peers: usize,
}

fn one() -> usize {
    1
}

impl Spec {
    pub(crate) fn size(&self) -> usize {
        self.parts.iter().fold(0, |size, &part| size.saturating_add(part))
    }

    /// The memory that the entries of one operation are spread over.
    pub(crate) fn extent(&self) -> usize {
        self.parts.iter().fold(0, |extent, &part| extent.saturating_add(part.max(self.stride)))
    }

    /// Whether a test of tagged messages or of the byte stream sends or receives lists of entries.
    pub(crate) fn has_lists(&self) -> bool {
        self.datatypes.contains(&Datatype::Iov)
    }

    /// The tagged messages in flight: no more than fit in 64 MiB, unless that is fewer than two.
    pub(crate) fn tag_window(&self) -> usize {
        if self.test.is_stream() && !self.test.uses_byte_stream() {
            self.outstanding.min(((64 << 20) / self.extent().max(1)).max(2))
        } else {
            1
        }
    }

    /// The most memory that one side's buffers take.
    pub(crate) fn memory(&self) -> usize {
        const BOOKKEEPING: usize = 64;
        const PAGE: usize = 4096;
        const IFACE: usize = 4 << 20;
        let (size, extent) = (self.size(), self.extent());
        let lists = self.outstanding * self.parts.len() * BOOKKEEPING;
        let thread = match self.test.family() {
            Family::Service => size.saturating_mul(POOL_OBJECT + BOOKKEEPING),
            Family::Tag if self.has_lists() || self.registered => {
                // One more source and sink hold the pattern in one piece.
                let window = self.tag_window() + usize::from(self.verify || self.fresh);
                extent.saturating_add(PAGE).saturating_mul(2 * window).saturating_add(2 * lists)
            }
            Family::Tag => size.saturating_add(PAGE).saturating_mul(2 * self.tag_window()),
            // A source or sink, a region for the peer, and memory for the entries.
            _ => size.saturating_mul(2).saturating_add(extent).saturating_add(lists),
        };
        thread.saturating_mul(self.threads).saturating_add(IFACE * (self.threads - 1))
    }
}

fn write_name(value: &impl ValueEnum, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    value.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}
