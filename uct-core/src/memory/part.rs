//! Memory of one transfer that several devices move at once.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use super::{InFlight, Owner, Piece};
use crate::{Error, Result};

/// A place for an [`InFlight`], which can be reached as a whole only while it has no [`Part`].
#[derive(Debug, Default)]
pub(crate) struct Shared(Arc<Mutex<Option<InFlight>>>);

/// A range of the memory of a transfer, which it keeps valid.
#[derive(Debug)]
#[doc(hidden)] // For sibling crates, and no part of the API.
pub struct Part {
    whole: Arc<Mutex<Option<InFlight>>>,
    range: Range<usize>,
}

impl Shared {
    /// Puts `whole` into this place, or into a new one if that is in use.
    pub(crate) fn holding(mut self, whole: InFlight) -> Self {
        match self.place() {
            Some(place) => *place = Some(whole),
            None => return Self(Arc::new(Mutex::new(Some(whole)))),
        }
        self
    }

    pub(crate) fn part(&self, range: Range<usize>) -> Part {
        Part { whole: self.0.clone(), range }
    }

    pub(crate) fn whole(&mut self) -> Option<&mut InFlight> {
        self.place()?.as_mut()
    }

    pub(crate) fn take_whole(&mut self) -> Option<InFlight> {
        self.place()?.take()
    }

    fn place(&mut self) -> Option<&mut Option<InFlight>> {
        Arc::get_mut(&mut self.0)?.get_mut().ok()
    }
}

impl Part {
    /// As [`InFlight::pieces`].
    ///
    /// # Errors
    /// The first of `visit`.
    pub fn pieces(&self, mut visit: impl FnMut(&Piece<'_>) -> Result<()>) -> Result<()> {
        let (mut whole, mut start) = (self.whole.lock().unwrap_or_else(PoisonError::into_inner), 0);
        whole.as_mut().ok_or(Error::RegionGone)?.pieces(|Piece { bytes, owner }| {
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
}
