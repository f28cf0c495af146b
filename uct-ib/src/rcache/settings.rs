//! The settings of the registration cache.

use ucs::settings::{Count, Setting, Size};

/// The most memory that the caches of one budget keep pinned.
pub static RCACHE_MAX_BYTES: Setting<Option<Size>> = Setting::new(
    "RCACHE_MAX_BYTES",
    "auto",
    "Most memory that stays pinned; auto is RLIMIT_MEMLOCK, or half of RAM if that does not bind the process",
);

/// The most registrations that the caches of one budget keep.
pub static RCACHE_MAX_ENTRIES: Setting<Option<Count>> = Setting::new(
    "RCACHE_MAX_ENTRIES",
    "auto",
    "Most registrations at once; auto is one for each page that may be pinned, up to 65,536",
)
.range("1", "16M");

/// Whether an entry stays registered after its last release.
pub static RCACHE_LEAVE_PINNED: Setting<bool> = Setting::new(
    "RCACHE_LEAVE_PINNED",
    "yes",
    "Keep memory registered after its last use, until it is evicted",
);

/// The most memory in freed buffers that one cache keeps for reuse.
pub static RCACHE_SPARE_BYTES: Setting<Size> = Setting::new(
    "RCACHE_SPARE_BYTES",
    "256M",
    "Most memory in freed, registered buffers that is kept for reuse",
);

/// Whether to watch private anonymous memory with userfaultfd.
pub static RCACHE_MONITOR: Setting<bool> = Setting::new(
    "RCACHE_MONITOR",
    "no",
    "Start a thread that learns of unmapped memory from userfaultfd, so that any private memory is cached",
);

/// Whether a cache prints its statistics when it is dropped.
pub static RCACHE_STATS: Setting<bool> = Setting::new(
    "RCACHE_STATS",
    "no",
    "Print a registration cache's statistics to stderr when it is dropped",
);
