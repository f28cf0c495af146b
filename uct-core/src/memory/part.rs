//! Memory of one transfer that several devices move at once.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{InFlight, Owner, Piece};
use crate::Result;

/// An [`InFlight`] that can be reached as a whole only while it has no [`Part`].
#[derive(Debug)]
pub(crate) struct Shared(Arc<Mutex<InFlight>>);

/// A range of the memory of a transfer, which it keeps valid.
#[derive(Debug)]
#[doc(hidden)] // For sibling crates, and no part of the API.
pub struct Part {
    whole: Arc<Mutex<InFlight>>,
    range: Range<usize>,
}

impl Shared {
    pub(crate) fn new(whole: InFlight) -> Self {
        Self(Arc::new(Mutex::new(whole)))
    }

    pub(crate) fn part(&self, range: Range<usize>) -> Part {
        Part { whole: self.0.clone(), range }
    }

    pub(crate) fn whole(&mut self) -> Option<&mut InFlight> {
        Arc::get_mut(&mut self.0)?.get_mut().ok()
    }

    pub(crate) fn into_whole(self) -> Option<InFlight> {
        Arc::into_inner(self.0)?.into_inner().ok()
    }
}

impl Part {
    /// As [`InFlight::pieces`].
    ///
    /// # Errors
    /// The first of `visit`.
    pub fn pieces(&self, mut visit: impl FnMut(&Piece<'_>) -> Result<()>) -> Result<()> {
        let mut start = 0;
        self.lock().pieces(|Piece { bytes, owner }| {
            let (from, to) = (
                self.range.start.saturating_sub(start),
                self.range.end.saturating_sub(start).min(bytes.len()),
            );
            start += bytes.len();
            let Some(first) =
                NonNull::new(bytes.cast::<u8>().as_ptr().wrapping_add(from)).filter(|_| from < to)
            else {
                return Ok(());
            };
            let owner = owner.as_ref().map(|&Owner { all, registrations }| Owner { all, registrations });
            visit(&Piece { bytes: NonNull::slice_from_raw_parts(first, to - from), owner })
        })
    }

    fn lock(&self) -> MutexGuard<'_, InFlight> {
        self.whole.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
