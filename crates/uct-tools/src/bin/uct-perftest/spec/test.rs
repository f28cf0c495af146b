//! The tests, and what they have in common.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use uct::Features;

use super::write_name;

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

    /// What a transport needs to run it without its target's `progress`, if it has a target.
    pub(crate) fn one_sided_feature(self) -> Option<Features> {
        match self.family() {
            Family::Rma => Some(Features::ONE_SIDED_RMA),
            Family::Atomic => Some(Features::ONE_SIDED_ATOMICS),
            _ => None,
        }
    }

    /// Whether it waits for memory to change, which wakes no sleeper.
    pub(crate) fn watches_memory(self) -> bool {
        matches!(self, Self::PutLat | Self::AddLat)
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}
