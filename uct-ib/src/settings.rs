//! The settings of verbs and of the registration cache.

use ucs::settings::{Count, Entry, Setting, Size};

pub use crate::rcache::settings::{
    RCACHE_LEAVE_PINNED, RCACHE_MAX_BYTES, RCACHE_MAX_ENTRIES, RCACHE_MONITOR, RCACHE_SPARE_BYTES,
    RCACHE_STATS,
};
pub use crate::verbs::Partition;

/// The device or port to use where the caller names none.
pub static IB_DEVICE: Setting<String> = Setting::new(
    "IB_DEVICE",
    "auto",
    "Verbs device or port, such as mlx5_0 or mlx5_0:1; auto takes the best active port",
);

/// The entry of the port's GID table to use.
pub static IB_GID_INDEX: Setting<Option<Count>> = Setting::new(
    "IB_GID_INDEX",
    "auto",
    "Entry of the port's GID table; auto prefers a routable RoCE v2 one",
)
.range("0", "255");

/// The InfiniBand partition to use.
pub static IB_PKEY: Setting<Option<Partition>> = Setting::new(
    "IB_PKEY",
    "auto",
    "Partition key, such as 0x8012; auto takes the first with full membership",
);

/// Whether to give peers memory windows, where those work.
pub static IB_MEMORY_WINDOWS: Setting<bool> = Setting::new(
    "IB_MEMORY_WINDOWS",
    "yes",
    "Whether peers reach a region through memory windows, or else through a registration of its bytes",
);

/// Whether the device does peers' atomics on this iface's regions even if it is not atomic with the CPU.
pub static IB_DEVICE_ATOMICS: Setting<bool> = Setting::new(
    "IB_DEVICE_ATOMICS",
    "no",
    "Whether a device that is not atomic with the CPU does peers' 64-bit add and compare-swap all the same",
);

/// The largest packet to use, for a path that takes less than the ports at its ends.
pub static IB_MTU: Setting<Size> =
    Setting::new("IB_MTU", "4k", "Largest MTU to use, rounded down to a power of two").range("256", "4k");

/// The service level of packets.
pub static IB_SERVICE_LEVEL: Setting<Count> =
    Setting::new("IB_SERVICE_LEVEL", "0", "Service level of packets").range("0", "15");

/// The traffic class of routed packets.
pub static IB_TRAFFIC_CLASS: Setting<Count> =
    Setting::new("IB_TRAFFIC_CLASS", "0", "Traffic class of routed packets; on RoCE v2, four times the DSCP")
        .range("0", "255");

/// The buffers that an iface starts with, for its peers to send into.
pub static RC_RECEIVE_BUFFERS: Setting<Count> = Setting::new(
    "RC_RECEIVE_BUFFERS",
    "128",
    "Pinned 8 KiB buffers that an rc iface starts with to receive into",
)
.range("64", "32768");

/// The number that they may grow to as peers connect.
pub static RC_MAX_RECEIVE_BUFFERS: Setting<Count> = Setting::new(
    "RC_MAX_RECEIVE_BUFFERS",
    "8192",
    "Most pinned 8 KiB buffers that an rc iface receives into as peers connect",
)
.range("64", "32768");

/// The most buffers that an iface sends from.
pub static RC_SEND_BUFFERS: Setting<Count> =
    Setting::new("RC_SEND_BUFFERS", "1024", "Most pinned 8 KiB buffers that an rc iface sends from")
        .range("64", "32768");

pub(crate) static OWN: &[&dyn Entry] = &[
    &RC_RECEIVE_BUFFERS,
    &RC_MAX_RECEIVE_BUFFERS,
    &RC_SEND_BUFFERS,
    &IB_DEVICE,
    &IB_GID_INDEX,
    &IB_PKEY,
    &IB_MEMORY_WINDOWS,
    &IB_DEVICE_ATOMICS,
    &IB_MTU,
    &IB_SERVICE_LEVEL,
    &IB_TRAFFIC_CLASS,
    &RCACHE_LEAVE_PINNED,
    &RCACHE_MAX_BYTES,
    &RCACHE_MAX_ENTRIES,
    &RCACHE_MONITOR,
    &RCACHE_SPARE_BYTES,
    &RCACHE_STATS,
];
