//! What the user of an iface can do with its registration cache.

use uct_core::Result;

use crate::Rc;
use crate::rcache::Stats;

/// The iface's registration cache.
///
/// A borrowed slice stays registered only if something will tell the cache when its memory goes away: the
/// [`Watched`](crate::rcache::Watched) allocator, or the monitor, which a setting turns on.
///
/// ```no_run
/// use uct_core::{Settings, Transport};
/// use uct_ib::Rc;
/// use uct_ib::settings::RCACHE_MONITOR;
///
/// let iface = Rc::open(None, &Settings::default().with(&RCACHE_MONITOR, true)?)?;
/// let mut matrix = vec![0; 1 << 20];
/// if iface.preregister(&mut matrix)? {
///     println!("{} bytes are pinned", iface.cache_stats().pinned_bytes);
/// }
/// iface.flush_cache()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl Rc {
    /// The counts of the cache, in which the iface's own buffers are included. It visits every entry.
    pub fn cache_stats(&self) -> Stats {
        self.verbs_domain().cache.stats()
    }

    /// The entries of the cache, as text for people to read.
    pub fn cache_dump(&self) -> String {
        self.verbs_domain().cache.dump()
    }

    /// Whether the userfaultfd monitor watches for it: [`RCACHE_MONITOR`](crate::settings::RCACHE_MONITOR)
    /// was set when the iface was opened, and the system allowed it.
    pub fn is_monitored(&self) -> bool {
        self.verbs_domain().cache.is_monitored()
    }

    /// Registers `bytes` as a source and a sink ahead of their use, and returns whether they stay cached.
    ///
    /// # Errors
    /// [`Error::Limit`](uct_core::Error::Limit) if they do not fit, or the device's refusal. An empty slice
    /// and a suspended iface are refused too.
    pub fn preregister(&self, bytes: &mut [u8]) -> Result<bool> {
        self.verbs_domain().preregister(bytes)
    }

    /// Unpins all memory that is not in use, and frees the buffers that were kept for reuse.
    ///
    /// # Errors
    /// If the device refuses to deregister.
    pub fn flush_cache(&self) -> Result<()> {
        self.verbs_domain().cache.flush()
    }
}
