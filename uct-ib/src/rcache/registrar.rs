//! Registering with every device or with none, within the budget.

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use uct_core::{Error, Result};

use super::budget::Charge;
use super::span::Span;
use super::{Access, Budget, Stats};

/// A device that memory is registered with.
///
/// The cache calls it with no lock held and never from inside an allocator, so it may allocate, free,
/// [`invalidate`](super::invalidate) and use the cache, short of suspending or resuming it.
#[doc(alias = "ucs_rcache_ops_t")]
pub trait Registrar: Send + Sync + 'static {
    /// One registration.
    type Handle: Send + 'static;

    /// Registers `bytes`: whole pages, or with a remote right exactly what was asked for.
    ///
    /// They may include a neighbour's memory that is being unmapped, so only the kernel may touch them.
    ///
    /// # Errors
    /// After [`Error::Limit`], or [`Error::Os`] with `ENOMEM`, the cache evicts and tries again.
    fn register(&self, bytes: NonNull<[u8]>, access: Access) -> Result<Self::Handle>;

    /// Ends a registration, whose memory may already be gone.
    ///
    /// # Errors
    /// The memory is then taken to stay pinned.
    fn deregister(&self, handle: Self::Handle) -> Result<()>;

    /// What [`Guard::key`](super::Guard::key) shows, such as the local and the remote key of verbs.
    fn key(&self, handle: &Self::Handle) -> u64;
}

/// A handle for each device.
pub(super) struct Registration<H> {
    pub(super) handles: Vec<H>,
    pub(super) charge: Charge,
    pages: Span,
}

pub(super) struct Devices<R> {
    pub(super) all: Box<[R]>,
    budget: Budget,
    pinned: AtomicU64,
    peak: AtomicU64,
    failures: AtomicU64,
}

impl<R: Registrar> Devices<R> {
    pub(super) fn new(all: Box<[R]>, budget: Budget) -> Self {
        Self { all, budget, pinned: 0.into(), peak: 0.into(), failures: 0.into() }
    }

    /// The longest span that the budget could ever hold.
    pub(super) fn max_len(&self) -> usize {
        self.budget.max_bytes() / self.all.len().max(1)
    }

    pub(super) fn register(&self, span: Span, access: Access) -> Result<Registration<R::Handle>> {
        let pages = span.pages();
        let span = if access.is_remote() { span } else { pages };
        let start = NonNull::new(ptr::with_exposed_provenance_mut(span.start));
        let start =
            start.ok_or(Error::Os { call: "registering the page at address 0", errno: libc::EFAULT })?;
        let bytes = NonNull::slice_from_raw_parts(start, span.len());

        let charge = self.budget.charge(pages.len().saturating_mul(self.all.len()))?;
        let mut registration = Registration { handles: Vec::with_capacity(self.all.len()), charge, pages };
        for device in &self.all {
            match self.budget.pinning(pages.len(), || device.register(bytes, access)) {
                Ok(handle) => registration.handles.push(handle),
                Err(error) => {
                    // A failure here is counted and logged; the caller needs the first.
                    let _ = self.deregister(registration);
                    return Err(error);
                }
            }
            let len = pages.len() as u64;
            self.peak.fetch_max(self.pinned.fetch_add(len, Relaxed) + len, Relaxed);
        }
        Ok(registration)
    }

    /// Tries every device, and returns the first failure.
    pub(super) fn deregister(&self, registration: Registration<R::Handle>) -> Result<()> {
        let Registration { handles, mut charge, pages } = registration;
        let mut outcome = Ok(());
        for (device, handle) in self.all.iter().zip(handles) {
            if let Err(error) = device.deregister(handle) {
                tracing::error!(%error, ?pages, "cannot deregister memory; it stays pinned and on the budget");
                self.failures.fetch_add(1, Relaxed);
                charge.forfeit(pages.len());
                outcome = outcome.and(Err(error));
            } else {
                self.pinned.fetch_sub(pages.len() as u64, Relaxed);
            }
        }
        outcome
    }

    pub(super) fn keys(&self, registration: &Registration<R::Handle>) -> impl Iterator<Item = u64> {
        self.all.iter().zip(&registration.handles).map(|(device, handle)| device.key(handle))
    }

    pub(super) fn add_to(&self, stats: Stats) -> Stats {
        Stats {
            pinned_bytes: self.pinned.load(Relaxed),
            peak_pinned_bytes: self.peak.load(Relaxed),
            failed_deregistrations: self.failures.load(Relaxed),
            ..stats
        }
    }
}
