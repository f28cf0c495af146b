//! Received bytes: in the transport's memory while a handler runs, and in a pool if kept.

use std::cell::RefCell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ucs::alloc::Method;
use ucs::pool::{Element, Pool};
use ucs::racy::Racy;

use crate::settings::{KEEP_HEADROOM, KEEP_MAX};
use crate::{Error, Limit, Result, Settings};

static KEPT_BYTES: Limit = Limit { what: "bytes of kept payloads", raise: "UCT_KEEP_MAX" };

/// Bytes that have arrived. They lie where a peer may still write, so safe code copies them.
///
/// ```
/// use uct_core::{Event, Iface, IfaceExt, Loopback, Settings, Transport, Tx};
///
/// let mut iface = Loopback::open(None, &Settings::default())?;
/// let ep = iface.connect(&iface.address().to_vec())?;
/// iface.retry(|iface| iface.am_short(ep, 0, b"for later"), |_, _| {})?;
///
/// let mut kept = None;
/// while kept.is_none() {
///     iface.progress(|_, event| {
///         if let Event::Message(message) = event {
///             kept = Some(message.payload.keep().expect("nothing else is kept"));
///         }
///     });
/// }
/// assert_eq!(kept.as_deref(), Some(&b"for later"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    bytes: Racy<'a>,
    keeper: &'a Keeper,
}

impl<'a> Payload<'a> {
    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The first `mid` bytes and the rest, if there are that many.
    #[inline]
    pub fn split_at(&self, mid: usize) -> Option<(Self, Self)> {
        let (head, tail) = self.bytes.split_at(mid)?;
        Some((Self { bytes: head, ..*self }, Self { bytes: tail, ..*self }))
    }

    /// Copies as many bytes as fit to the start of `sink`, and returns their number.
    #[inline]
    pub fn copy_to(&self, sink: &mut [u8]) -> usize {
        self.bytes.copy_to(sink)
    }

    /// Copies the bytes to a new vector.
    pub fn to_vec(&self) -> Vec<u8> {
        self.bytes.to_vec()
    }

    /// Copies the bytes to the iface's pool, where they stay until the result is dropped.
    ///
    /// # Errors
    /// [`Error::Limit`] while too much is kept, or [`Error::Os`] if the system has no memory.
    #[doc(alias = "UCT_CB_PARAM_FLAG_DESC")]
    pub fn keep(&self) -> Result<Kept> {
        self.keeper.keep(self.bytes)
    }

    /// The bytes in place.
    ///
    /// # Safety
    /// Nothing writes them while the slice is in use. A correct peer leaves a message alone, so for one of
    /// those this means trusting the peer.
    #[allow(unsafe_code)]
    #[inline]
    pub unsafe fn view(&self) -> &'a [u8] {
        // SAFETY: the bytes are readable for `'a`, and the caller vouches that they hold still.
        unsafe { std::slice::from_raw_parts(self.bytes.as_ptr(), self.len()) }
    }
}

impl<'a> From<Payload<'a>> for Racy<'a> {
    #[inline]
    fn from(payload: Payload<'a>) -> Self {
        payload.bytes
    }
}

impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload").field("len", &self.len()).finish()
    }
}

/// A [kept](Payload::keep) payload. It derefs to its bytes, and may outlive the iface or go to another thread.
#[derive(Debug)]
#[doc(alias = "uct_iface_release_desc")]
pub struct Kept {
    element: Element<Arc<AtomicUsize>>,
    headroom: usize,
    len: usize,
}

impl Kept {
    /// The [`KEEP_HEADROOM`] bytes just before the payload. They start zeroed.
    pub fn headroom_mut(&mut self) -> &mut [u8] {
        &mut self.element[..self.headroom]
    }

    /// The headroom and the payload as one run of bytes.
    pub fn with_headroom(&self) -> &[u8] {
        &self.element[..self.headroom + self.len]
    }
}

impl Deref for Kept {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.element[self.headroom..][..self.len]
    }
}

impl DerefMut for Kept {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.element[self.headroom..][..self.len]
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.element.chunk().fetch_sub(self.element.len(), Relaxed);
    }
}

/// The pools behind [`Payload::keep`], one for each power of two.
#[derive(Debug)]
pub(crate) struct Keeper {
    pools: RefCell<Vec<Option<Pool<Arc<AtomicUsize>>>>>,
    /// The bytes of all elements that are out.
    kept: Arc<AtomicUsize>,
    max: usize,
    headroom: usize,
}

impl Keeper {
    /// A keeper with no memory yet.
    pub(crate) fn new(settings: &Settings) -> Self {
        let (max, headroom) = (settings.get(&KEEP_MAX).0, settings.get(&KEEP_HEADROOM).0);
        Self { pools: RefCell::default(), kept: Arc::default(), max, headroom }
    }

    /// `bytes` as a payload, which [`keep`](Payload::keep) copies into these pools.
    #[inline]
    pub(crate) fn payload<'a>(&'a self, bytes: Racy<'a>) -> Payload<'a> {
        Payload { bytes, keeper: self }
    }

    fn keep(&self, bytes: Racy<'_>) -> Result<Kept> {
        let (headroom, len) = (self.headroom, bytes.len());
        let room = len.max(64).next_power_of_two();
        if self.kept.load(Relaxed).saturating_add(headroom + room) > self.max {
            return Err(Error::Limit { limit: &KEPT_BYTES, value: self.max as u64 });
        }
        let mut element = self.element(room).ok_or_else(|| Error::os("mmap", rustix::io::Errno::NOMEM))?;
        self.kept.fetch_add(element.len(), Relaxed);
        element[..headroom].fill(0);
        bytes.copy_to(&mut element[headroom..]);
        Ok(Kept { element, headroom, len })
    }

    fn element(&self, room: usize) -> Option<Element<Arc<AtomicUsize>>> {
        let (mut pools, class) = (self.pools.borrow_mut(), room.ilog2() as usize);
        if pools.len() <= class {
            pools.resize_with(class + 1, || None);
        }
        if pools[class].is_none() {
            let kept = self.kept.clone();
            let pool = Pool::builder("kept payloads", self.headroom + room).align_offset(self.headroom);
            let pool = pool.max_elements(usize::MAX).methods(&[Method::Heap]);
            pools[class] = pool.on_chunk(move |_| Ok(kept.clone())).build().ok();
        }
        pools[class].as_mut()?.get().ok()
    }
}
