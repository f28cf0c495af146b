//! What a cache has done.

/// The counters of one cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Gets that an entry served.
    pub hits: u64,
    /// Gets that had to register, bypasses included.
    pub misses: u64,
    /// Finds that an entry served.
    pub found: u64,
    /// Finds that none served.
    pub not_found: u64,
    /// Entries that were replaced by a longer one, or by one with more access.
    pub merges: u64,
    /// Unused entries that were dropped to make room.
    pub evictions: u64,
    /// Entries whose memory went away, or may have.
    pub invalidations: u64,
    /// Times that notifications were lost, so that everything that relies on them was invalidated.
    pub overflows: u64,
    /// Allocations that reused a registered buffer.
    pub recycled: u64,
    /// Handles that a device failed to deregister.
    pub failed_deregistrations: u64,
    /// Entries now, cached or not.
    pub entries: u64,
    /// Those of them that have a guard.
    pub in_use: u64,
    /// Bytes pinned now: whole pages, once for each entry and device.
    pub pinned_bytes: u64,
    /// The most bytes ever pinned.
    pub peak_pinned_bytes: u64,
}
