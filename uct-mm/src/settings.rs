//! The settings of the shared-memory transports.

use ucs::settings::{Entry, Setting, Size};

/// The size that a busy ring grows to.
pub static RING_MAX: Setting<Size> =
    Setting::new("RING_MAX", "2M", "Size that a busy ring grows to, rounded down to a power of two")
        .range("256k", "64M");

/// The memory within which the rings that one iface sends on grow.
pub static RING_BUDGET: Setting<Size> = Setting::new(
    "RING_BUDGET",
    "32M",
    "Memory within which the rings that one iface sends on grow; a ring may always hold two of its messages",
);

/// Whether `cma` may loosen this process's `ptrace` policy.
pub static CMA_ANY_PTRACER: Setting<bool> = Setting::new(
    "CMA_ANY_PTRACER",
    "no",
    "Let any process of this user ptrace this one, which cma needs where Yama's ptrace_scope is 1",
);

/// Whether `xpmem` installs a `SIGBUS` handler, to survive the death of an exporter.
pub static XPMEM_GUARD: Setting<bool> = Setting::new(
    "XPMEM_GUARD",
    "yes",
    "Install a SIGBUS handler, so that an access to a dead peer's xpmem region fails and does not kill this process",
);

/// Whether other users of this process's group may attach what `xpmem` exports.
pub static XPMEM_GROUP_ACCESS: Setting<bool> = Setting::new(
    "XPMEM_GROUP_ACCESS",
    "no",
    "Let other users of this process's group attach, and write, the regions that xpmem exports",
);

pub(crate) static OWN: &[&dyn Entry] = &[&RING_MAX, &RING_BUDGET];
