//! A port that is fit for use, as plain data.

use std::fmt;
use std::net::Ipv6Addr;

use uct_core::{Settings, SetupError};

use super::partition::Pkey;
use super::sys::{IBV_ACCESS_REMOTE_ATOMIC, ibv_access_flags, ibv_mtu};
use super::{choice, survey};
use crate::settings::IB_DEVICE;

/// The name of a port, or of a device whose ports are unknown, and what became of it.
pub(super) type Candidate = (String, Result<Port, SetupError>);

/// An active port, the GID chosen for it, and the limits of its device.
#[derive(Clone, Debug, Default)]
pub(crate) struct Port {
    /// Such as `mlx5_0:1`.
    pub(crate) name: String,
    /// The most bytes that one request moves.
    pub(crate) max_transfer: usize,
    pub(crate) max_cqe: usize,
    pub(crate) max_qp_wr: usize,
    pub(crate) max_srq_wr: usize,
    pub(crate) atomics: Atomics,
    /// Whether the device, and not the CPU, does peers' atomics on our regions.
    pub(crate) serves_atomics: bool,
    pub(crate) gid: Gid,
    /// The network interfaces on the same cable.
    pub(crate) interfaces: Vec<String>,
    /// Whether they [work](super::windows_work) is another matter.
    pub(super) claims_windows: bool,
    pub(super) pkey: Pkey,
    pub(super) pkey_index: u16,
    pub(super) device: String,
    pub(super) number: u8,
    pub(super) lid: u16,
    pub(super) mtu: ibv_mtu,
    pub(super) megabits: u64,
    /// How many reads and atomics one queue pair has in flight, in each direction.
    pub(super) read_depth: u8,
    pub(super) needs_global_route: bool,
    pub(super) service_level: u8,
    pub(super) traffic_class: u8,
}

/// What the device's 64-bit atomics are atomic with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Atomics {
    /// It has none.
    #[default]
    None,
    /// Each other.
    Device,
    /// Those of the CPU and of other devices too.
    Global,
}

/// An entry of a port's table of addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gid {
    /// On Ethernet it is an IP address, with IPv4 in its mapped form. All zeros in an empty entry.
    pub(crate) address: Ipv6Addr,
    pub(super) index: u8,
    pub(super) fabric: Fabric,
    /// Whether its network interface is a bridge, such as those that containers hang on.
    pub(super) on_bridge: bool,
}

impl Default for Gid {
    fn default() -> Self {
        Self { address: Ipv6Addr::UNSPECIFIED, index: 0, fabric: Fabric::InfiniBand, on_bridge: false }
    }
}

/// The kind of network that a GID is for. The numbers are sent to peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fabric {
    InfiniBand = 1,
    RoceV1 = 2,
    RoceV2 = 3,
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fabric = match self.fabric {
            Fabric::InfiniBand => "InfiniBand",
            Fabric::RoceV1 => "RoCE v1",
            Fabric::RoceV2 => "RoCE v2",
        };
        write!(f, "{} ({fabric}, {})", self.index, self.address.to_canonical())
    }
}

impl Port {
    /// Every port, usable or not, with the default one first. If there is none, one entry says why.
    pub(crate) fn all(settings: &Settings) -> Vec<Candidate> {
        match survey::ports(settings) {
            Ok(ports) => choice::list(ports, &settings.get(&IB_DEVICE)),
            Err(why) => vec![("none".to_owned(), Err(why))],
        }
    }

    /// The port that `device` names, or else the setting does, or else the best.
    pub(crate) fn choose(device: Option<&str>, settings: &Settings) -> Result<Self, SetupError> {
        let setting = settings.get(&IB_DEVICE);
        let wanted = device.filter(|device| !device.trim().is_empty()).unwrap_or(&setting);
        choice::port(survey::ports(settings)?, wanted)
    }

    /// The names of the other ports that reach as far as the one named `first`, and that the setting allows.
    pub(crate) fn like(first: &str, settings: &Settings) -> Vec<String> {
        survey::ports(settings)
            .map(|ports| choice::like(ports, first, &settings.get(&IB_DEVICE)))
            .unwrap_or_default()
    }

    /// The flag that lets peers use atomics, if the device is to do them.
    pub(crate) fn atomic_access(&self) -> ibv_access_flags {
        if self.serves_atomics { IBV_ACCESS_REMOTE_ATOMIC } else { 0 }
    }

    /// What was chosen for it, as labels and values for people to read.
    pub(crate) fn details(&self) -> Vec<(&'static str, String)> {
        let mut details = vec![("GID", self.gid.to_string())];
        if self.gid.fabric == Fabric::InfiniBand {
            details
                .extend([("LID", self.lid.to_string()), ("partition key", format!("{:#06x}", self.pkey.0))]);
        }
        details.push(("MTU", (128 << self.mtu).to_string()));
        details
    }
}
