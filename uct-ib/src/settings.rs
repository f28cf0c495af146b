//! The settings of verbs and of the registration cache.

use ucs::settings::{Count, Entry, Setting, Size};

pub use crate::rcache::settings::{
    RCACHE_LEAVE_PINNED, RCACHE_MAX_BYTES, RCACHE_MAX_ENTRIES, RCACHE_MONITOR, RCACHE_SPARE_BYTES,
    RCACHE_STATS,
};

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

/// The buffers that all of an iface's peers send into.
pub static RC_RECEIVE_BUFFERS: Setting<Count> = Setting::new(
    "RC_RECEIVE_BUFFERS",
    "128",
    "Pinned 8 KiB buffers that all of an rc iface's peers send into",
)
.range("64", "32768");

/// The most buffers that an iface sends from.
pub static RC_SEND_BUFFERS: Setting<Count> =
    Setting::new("RC_SEND_BUFFERS", "1024", "Most pinned 8 KiB buffers that an rc iface sends from")
        .range("64", "32768");

pub(crate) static OWN: &[&dyn Entry] = &[
    &RC_RECEIVE_BUFFERS,
    &RC_SEND_BUFFERS,
    &IB_DEVICE,
    &IB_GID_INDEX,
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
