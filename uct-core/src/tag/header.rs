//! What a message carries beside its bytes.

use std::fmt;

/// A tag, with a context and perhaps a number for the receiver.
///
/// A message meets only the receives of its own context, so several protocols can each have all 64 bits of a tag. Calls
/// that take a plain tag use context 0.
///
/// ```
/// use uct_core::tag::{Filter, Header, Tagged};
/// use uct_core::{Buffer, Iface, Loopback, Settings, Transport};
///
/// let mut tagged = Tagged::from(Loopback::open(None, &Settings::default())?);
/// let ep = tagged.connect(&tagged.address().to_vec())?;
/// let header = Header::new(7).in_context(3).with_data(42);
/// tagged.post_send_with(ep, header, Buffer::from(b"hello".to_vec()))?.wait(&mut tagged).result?;
///
/// let (envelope, _) = tagged.recv_vec(Filter::ANY.in_context(3))?;
/// assert_eq!((envelope.tag, envelope.data()), (7, Some(42)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Header {
    pub(crate) tag: u64,
    pub(crate) label: Label,
}

impl Header {
    /// This tag, in context 0 and with no data.
    #[inline(always)]
    pub const fn new(tag: u64) -> Self {
        Self { tag, label: Label::PLAIN }
    }

    /// The same, in another context.
    #[inline(always)]
    pub const fn in_context(self, context: u8) -> Self {
        Self {
            label: Label(self.label.0 & !Label::CONTEXT | (context as u64) << Label::CONTEXT_SHIFT),
            ..self
        }
    }

    /// The same, with a number that the receiver finds in the [envelope](super::Envelope::data). It plays no part in matching.
    #[inline(always)]
    #[doc(alias = "FI_REMOTE_CQ_DATA", alias = "immediate")]
    pub const fn with_data(self, data: u32) -> Self {
        Self { label: Label(self.label.0 & Label::CONTEXT | Label::HAS_DATA | data as u64), ..self }
    }
}

/// The context and the data in one word, as on the wire. From the low bits up: the data (32), whether there is any (8),
/// and the context (8).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Label(pub(crate) u64);

impl Label {
    pub(crate) const PLAIN: Self = Self(0);
    const HAS_DATA: u64 = 1 << 32;
    const CONTEXT_SHIFT: u32 = 40;
    const CONTEXT: u64 = 0xff << Self::CONTEXT_SHIFT;

    #[inline(always)]
    pub(super) fn context(self) -> u8 {
        (self.0 >> Self::CONTEXT_SHIFT) as u8
    }

    #[inline(always)]
    pub(super) fn data(self) -> Option<u32> {
        (self.0 & Self::HAS_DATA != 0).then_some(self.0 as u32)
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Label").field("context", &self.context()).field("data", &self.data()).finish()
    }
}
