//! A vector that is a region for a while.
#![allow(unsafe_code)]

use std::fmt;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use ucs::racy::Memory;
use zerocopy::IntoBytes;

use super::plain::bytes_of;
use crate::tag::Tagged;
use crate::{Iface, Plain, Region, Result, Rights};

/// A vector that peers may access, without a copy. They can write it at any moment, so it offers copies and never a slice.
///
/// ```
/// use uct_core::tag::Tagged;
/// use uct_core::{Iface, Loopback, Rights, Settings, SharedVec, Transport};
///
/// let mut tagged = Tagged::from(Loopback::open(None, &Settings::default())?);
/// let weights = SharedVec::new(vec![0.5_f32; 3], Rights::Read);
/// let key: Vec<u8> = weights.key(); // for a peer to import
/// weights.write(1, &[2.0])?;
/// assert_eq!(tagged.take_back(weights)?, [0.5, 2.0, 0.5]);
/// # Ok::<(), uct_core::AnyError>(())
/// ```
pub struct SharedVec<T> {
    region: Region,
    len: usize,
    returning: Returning<T>,
}

/// A future of the vector of a [retired](SharedVec::retire) `SharedVec`. It is ready when no peer, device or operation can touch that.
#[must_use = "the vector is dropped with it"]
pub struct Returning<T>(Arc<Mutex<Slot<T>>>);

struct Slot<T> {
    values: Option<Vec<T>>,
    waker: Option<Waker>,
}

/// Owns the vector for as long as the region's memory lives.
struct Loan<T> {
    values: Vec<T>,
    back_to: Returning<T>,
}

impl<T: Plain> SharedVec<T> {
    /// Lets peers that have its [key](Self::key) do what `rights` say.
    pub fn new(mut values: Vec<T>, rights: Rights) -> Self {
        let (len, bytes) = (values.len(), bytes_of(NonNull::from(&mut values[..])));
        let returning = Returning(Arc::new(Mutex::new(Slot { values: None, waker: None })));
        // SAFETY: moving a vector does not move its values, any bytes are values, and nobody can name the loan to reach them.
        let memory = unsafe {
            Memory::from_raw(bytes, true, Loan { values, back_to: Returning(returning.0.clone()) })
        };
        Self { region: Region::new(memory, rights), len, returning }
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes that let any connected peer [import](crate::Tx::import) it.
    pub fn key(&self) -> Vec<u8> {
        self.region.key()
    }

    /// The region, for its spans and atomics, and to [register](crate::Domain::register) it for RDMA.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Fills `sink` from the values at `index`.
    ///
    /// # Errors
    /// Those of [`Region::read`].
    pub fn read(&self, index: usize, sink: &mut [T]) -> Result<()> {
        self.region.read(index.saturating_mul(size_of::<T>()), sink.as_mut_bytes())
    }

    /// Writes `values` at `index`. A peer that reads them meanwhile gets a mix of old and new bytes.
    ///
    /// # Errors
    /// Those of [`Region::write`].
    pub fn write(&self, index: usize, values: &[T]) -> Result<()> {
        self.region.write(index.saturating_mul(size_of::<T>()), values.as_bytes())
    }

    /// Ends the sharing. The vector comes back once the ifaces of this process, and the peers that have imported it, have
    /// progressed. [`Tagged::take_back`] waits for that.
    pub fn retire(self) -> Returning<T> {
        self.returning
    }
}

impl<T> Returning<T> {
    /// The vector, if it has come back. It is given once.
    pub fn try_take(&mut self) -> Option<Vec<T>> {
        self.slot().values.take()
    }

    fn slot(&self) -> MutexGuard<'_, Slot<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Future for Returning<T> {
    type Output = Vec<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Vec<T>> {
        let mut slot = self.slot();
        slot.waker = Some(context.waker().clone());
        slot.values.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for Loan<T> {
    fn drop(&mut self) {
        let mut slot = self.back_to.slot();
        slot.values = Some(std::mem::take(&mut self.values));
        let waker = slot.waker.take();
        drop(slot);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<I: Iface> Tagged<I> {
    /// Ends the sharing of a vector, and progresses until the peers that have imported it have let go or died.
    ///
    /// # Errors
    /// [`Error::Forked`](crate::Error::Forked).
    pub fn take_back<T: Plain>(&mut self, shared: SharedVec<T>) -> Result<Vec<T>> {
        let (engine, mut returning, mut values) = (self.engine(), shared.retire(), None);
        engine.core.check_process()?;
        engine.wait_until::<I::Lane>(None, None, |_| {
            values = returning.try_take();
            values.is_some()
        });
        Ok(values.unwrap_or_default())
    }
}

impl<T> fmt::Debug for SharedVec<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedVec").field("len", &self.len).field("rights", &self.region.rights()).finish()
    }
}

impl<T> fmt::Debug for Returning<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Returning").finish_non_exhaustive()
    }
}
