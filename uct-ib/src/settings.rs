//! The settings of verbs and of the registration cache.

use ucs::settings::{Count, Entry, Setting, Size};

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

pub(crate) static OWN: &[&dyn Entry] =
    &[&IB_DEVICE, &IB_GID_INDEX, &IB_MTU, &IB_SERVICE_LEVEL, &IB_TRAFFIC_CLASS];
