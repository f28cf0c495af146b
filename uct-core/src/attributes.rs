//! What a transport can do, and its limits.

use std::time::Duration;

bitflags::bitflags! {
    /// How a transport does its work. Every transport offers every operation: what it has no hardware for
    /// travels through its queue and is served in the target's `progress`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u32 {
        /// It reaches other processes on this host.
        const INTER_PROCESS = 1;
        /// It reaches other hosts.
        const INTER_HOST = 1 << 1;
        /// Put and get on a region from the iface's own domain need no `progress` by the target.
        const ONE_SIDED_RMA = 1 << 2;
        /// The same holds for every atomic operation.
        const ONE_SIDED_ATOMICS = 1 << 3;
        /// Every remote atomic is atomic with every other, and with [`Region::atomic`](crate::Region::atomic).
        const CPU_ATOMICS = 1 << 4;
        /// The device does 64-bit add and compare-swap, with no `progress` by the target, on a region from the
        /// iface's own domain. Without `CPU_ATOMICS` those are atomic only with each other, through the one
        /// device, and the rest only with each other and with [`Region::atomic`](crate::Region::atomic).
        const DEVICE_ATOMICS = 1 << 5;
        /// A peer that does not keep to the protocol can reach memory beyond the regions that it was given.
        const TRUSTS_PEER = 1 << 6;
        /// An access to a region whose owner has crashed or exited can kill this process with `SIGBUS`.
        const DIES_WITH_PEER = 1 << 7;
    }
}

/// The capabilities and limits of an iface.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "uct_iface_attr_t")]
pub struct Attributes {
    /// The transport's name, such as `posix`.
    pub transport: &'static str,
    /// The device's name, such as `memory`.
    pub device: String,
    /// How it does its work.
    pub features: Features,
    /// The longest active message, and the longest short or bcopy put or get through the queue.
    pub max_message: usize,
    /// The most spans in one zero-copy call. Their total length has no limit but the region's.
    pub max_spans: usize,
    /// The most operations that await completion on one endpoint; the next gives `WouldBlock`.
    pub max_pending: usize,
    /// The longest that a peer's death goes unreported while this side progresses or sleeps on the fd.
    /// Right after spinning, it can take 32 calls of `progress`, however far apart they are.
    pub failure_deadline: Duration,
}

impl Attributes {
    /// Attributes with the usual limits.
    pub fn new(
        transport: &'static str,
        device: impl Into<String>,
        features: Features,
        max_message: usize,
    ) -> Self {
        Self {
            transport,
            device: device.into(),
            features,
            max_message,
            max_spans: 1 << 16,
            max_pending: crate::transport::MAX_PENDING,
            failure_deadline: Duration::from_secs(1),
        }
    }
}
