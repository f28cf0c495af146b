//! Lends memory for a while: a user's slices to this crate, and an operation's memory to a peer.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;

use uct::ucs::racy::Racy;
use uct::{Domain, Error, Iface, InFlight, Packer, Piece, Region, Result, Retired, Rights, Span};

use crate::Tagged;

/// The memory of a transfer.
#[derive(Debug)]
pub(crate) struct Memory {
    /// It is leaked, if need be, for as long as the loan is not back.
    local: ManuallyDrop<InFlight>,
    len: usize,
    lent: Vec<Region>,
    recalled: Vec<Retired>,
}

/// What memory is lent for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Loan {
    OurPut,
    OurGet,
    TheirGet,
    TheirPut,
}

impl Memory {
    pub(crate) fn new(local: InFlight) -> Self {
        Self { len: local.left(), local: ManuallyDrop::new(local), lent: Vec::new(), recalled: Vec::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn lies_together(&mut self) -> bool {
        let mut pieces = 0;
        let count = |_: &Piece<'_>| {
            pieces += 1;
            Ok(())
        };
        self.local.pieces(count).is_ok() && pieces == 1
    }

    /// A region of exactly the bytes in `range`, if all of the memory lies together.
    pub(crate) fn lend(&mut self, range: Range<usize>, loan: Loan, domain: &dyn Domain) -> Option<&Region> {
        let (writable, rights) = match loan {
            Loan::OurPut => (false, Rights::None),
            Loan::OurGet => (true, Rights::None),
            Loan::TheirGet => (false, Rights::Read),
            Loan::TheirPut => (true, Rights::Write),
        };
        let mut only = None;
        let visit = |piece: &Piece<'_>| {
            piece.owner.iter().for_each(|owner| domain.expect_loans(owner, rights == Rights::Read));
            only.replace(piece.bytes).map_or(Ok(()), |_| Err(Error::Denied))
        };
        self.local.pieces(visit).ok()?;
        let all = only.filter(|all| range.start <= range.end && range.end <= all.len())?;
        // SAFETY: the range lies in `local`, which keeps the bytes valid and is given up only once the region is idle.
        // Only a sink is lent for writing, and a sink that is lent is not touched here.
        let region = unsafe {
            let part = NonNull::slice_from_raw_parts(all.cast::<u8>().add(range.start), range.len());
            Region::from_raw(part, writable, rights)
        };
        self.lent.push(region);
        let region = self.lent.last()?;
        if rights != Rights::None {
            // What cannot be registered, the transport copies through its queue.
            let _ = domain.register(region);
        }
        Some(region)
    }

    /// Packs the next bytes of a source.
    #[inline]
    pub(crate) fn pack(&mut self, len: usize, packer: &mut Packer<'_>) {
        self.local.read(len, |piece| packer.push_from(piece));
    }

    /// Writes the next bytes of a sink that is not lent.
    #[inline]
    pub(crate) fn fill(&mut self, mut bytes: Racy<'_>, bypasses_cache: bool) {
        assert!(
            self.lent.is_empty() && self.recalled.is_empty(),
            "a sink is streamed to or lent, never both"
        );
        if !bypasses_cache {
            return self.local.fill(bytes);
        }
        self.local.write(bytes.len(), |piece| {
            bytes = bytes.split_at(piece.stream_from(bytes)).map_or(bytes, |(_, rest)| rest);
        });
    }

    /// Ends the loan, and returns whether the memory is back.
    pub(crate) fn recall(&mut self) -> bool {
        self.recalled.extend(self.lent.drain(..).map(Region::retire));
        self.recalled.retain(|retired| !retired.is_idle());
        self.recalled.is_empty()
    }

    /// # Panics
    /// Unless the memory is back.
    pub(crate) fn into_inner(mut self) -> InFlight {
        assert!(self.recall(), "a peer can still reach the memory");
        (self.lent, self.recalled) = (Vec::new(), Vec::new());
        // SAFETY: `self` is forgotten, so nothing uses the field again.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).local) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.recall() {
            // SAFETY: nothing uses the field after this.
            unsafe { ManuallyDrop::drop(&mut self.local) };
        }
    }
}

/// Lends slices to sends and receives, for the length of [`Tagged::scope`].
#[derive(Debug)]
pub struct Scope<'env> {
    regions: RefCell<Vec<Region>>,
    retired: RefCell<Vec<Retired>>,
    /// Invariant, so that only borrows which outlive the whole call fit.
    env: PhantomData<&'env mut &'env ()>,
}

impl<'env> Scope<'env> {
    /// Lends `bytes` to sends.
    pub fn source(&self, bytes: &'env [u8]) -> Span {
        self.lend(bytes.into(), false)
    }

    /// Lends `bytes` to receives, or to sends.
    pub fn sink(&self, bytes: &'env mut [u8]) -> Span {
        self.lend(bytes.into(), true)
    }

    fn retire(&self) {
        self.retired.borrow_mut().extend(self.regions.take().into_iter().map(Region::retire));
    }

    fn lend(&self, bytes: NonNull<[u8]>, writable: bool) -> Span {
        let mut regions = self.regions.borrow_mut();
        // SAFETY: callers pass a borrow for `'env`, mutable if `writable`, and `scope` returns only when every
        // region in the list is idle.
        regions.push(unsafe { Region::from_raw(bytes, writable, Rights::None) });
        regions[regions.len() - 1].span(0, bytes.len()).expect("a region holds all of itself")
    }
}

impl<I: Iface> Tagged<I> {
    /// Runs `body`, which may lend slices to any number of sends and receives, and waits until those have finished.
    /// Their events, as all others, are left for [`poll`](Self::poll).
    ///
    /// If `body` fails or panics, receives that have found no message end with [`Error::RegionGone`]. A send cannot
    /// be taken back, so it is still waited for.
    ///
    /// ```
    /// use uct::Iface;
    /// use uct_tag::Filter;
    ///
    /// let mut tagged = uct_tag::open("self")?;
    /// let ep = tagged.connect(&tagged.iface().address().to_vec())?;
    /// let (source, mut sink) = (vec![7; 1 << 20], vec![0; 1 << 20]);
    /// tagged.scope(|tagged, scope| {
    ///     let _ = tagged.recv(Filter::ANY, scope.sink(&mut sink), 0)?;
    ///     tagged.send_blocking(ep, 0, &source)
    /// })?;
    /// assert!(sink == source);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// That of `body`.
    pub fn scope<'env, T, E>(
        &mut self,
        body: impl FnOnce(&mut Self, &Scope<'env>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.lend_briefly(|this, scope| {
            let outcome = catch_unwind(AssertUnwindSafe(|| body(this, scope)));
            if !matches!(outcome, Ok(Ok(_))) {
                scope.retire();
                this.drop_orphaned_receives();
            }
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    /// The same, but it always waits for the receives.
    pub(crate) fn lend_briefly<'env, R>(&mut self, body: impl FnOnce(&mut Self, &Scope<'env>) -> R) -> R {
        let scope = Scope { retired: RefCell::default(), regions: RefCell::default(), env: PhantomData };
        let outcome = catch_unwind(AssertUnwindSafe(|| body(self, &scope)));
        let waited = catch_unwind(AssertUnwindSafe(|| {
            scope.retire();
            let mut retired = scope.retired.take();
            self.until(|_| {
                while retired.pop_if(|region| region.is_idle()).is_some() {}
                retired.is_empty().then_some(())
            });
        }));
        if waited.is_err() {
            // The borrows must not end while the memory is in use.
            std::process::abort();
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}
