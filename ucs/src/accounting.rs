//! How many bytes the process holds under each name, now and at most.
//!
//! ```
//! use ucs::accounting::{Charge, report};
//!
//! drop(Charge::new("example", 4096));
//! let usage = report().into_iter().find(|usage| usage.name == "example").unwrap();
//! assert_eq!((usage.current, usage.peak), (0, 4096));
//! ```

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

/// A list that only grows. It has no lock, so it is safe in the child of a `fork`.
static ACCOUNTS: Link = Link::new();

type Link = OnceBox<Account>;

struct Account {
    name: &'static str,
    current: AtomicUsize,
    peak: AtomicUsize,
    next: Link,
}

impl Account {
    fn named(name: &'static str) -> &'static Self {
        let open = || Box::new(Self { name, current: 0.into(), peak: 0.into(), next: Link::new() });
        let mut account = ACCOUNTS.get_or_init(open);
        while account.name != name {
            account = account.next.get_or_init(open);
        }
        account
    }
}

/// Counts some bytes under a name until it is dropped.
#[derive(Debug)]
#[must_use = "the bytes are counted only while the charge lives"]
pub struct Charge {
    current: &'static AtomicUsize,
    bytes: usize,
}

impl Charge {
    /// Adds `bytes` to the account called `name`.
    pub fn new(name: &'static str, bytes: usize) -> Self {
        let Account { current, peak, .. } = Account::named(name);
        peak.fetch_max(current.fetch_add(bytes, Relaxed).saturating_add(bytes), Relaxed);
        Self { current, bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.current.fetch_sub(self.bytes, Relaxed);
    }
}

/// The bytes held under one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The name given to [`Charge::new`].
    pub name: &'static str,
    /// Bytes held now.
    pub current: usize,
    /// The most bytes ever held at once.
    pub peak: usize,
}

/// Every name that was ever charged, in alphabetical order.
pub fn report() -> Vec<Usage> {
    let mut report: Vec<_> = std::iter::successors(ACCOUNTS.get(), |account| account.next.get())
        .map(|account| {
            let current = account.current.load(Relaxed);
            // Another thread may have raised the current value and not yet the peak.
            Usage { name: account.name, current, peak: account.peak.load(Relaxed).max(current) }
        })
        .collect();
    report.sort_unstable_by_key(|usage| usage.name);
    report
}
