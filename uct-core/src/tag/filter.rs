//! Which messages a receive is for.

use super::{Claim, Envelope};
use crate::Ep;

/// The messages that a receive or a probe is for.
///
/// ```
/// use uct_core::tag::Filter;
///
/// let replies = Filter::masked(1 << 63, 1 << 63); // any tag with the top bit set
/// assert_ne!(replies, Filter::tag(1 << 63));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Filter {
    tag: u64,
    mask: u64,
    pub(super) from: Option<Ep>,
    pub(super) context: u8,
    pub(super) truncates: bool,
    /// It is for one message that was claimed, whose number is in `tag`.
    is_claim: bool,
}

impl Filter {
    /// Every message of context 0, as the default is.
    pub const ANY: Self = Self::masked(0, 0);

    /// Those with this tag, from any peer.
    #[inline]
    pub const fn tag(tag: u64) -> Self {
        Self::masked(tag, u64::MAX)
    }

    /// Those whose tag agrees with `tag` in the bits that are set in `mask`, from any peer.
    #[inline]
    pub const fn masked(tag: u64, mask: u64) -> Self {
        Self { tag: tag & mask, mask, from: None, context: 0, truncates: false, is_claim: false }
    }

    /// The one message that was [claimed](super::Tagged::claim).
    pub const fn claimed(claim: Claim) -> Self {
        Self { is_claim: true, ..Self::tag(claim.number).from(claim.envelope.from) }
    }

    /// The same, from one peer only.
    #[inline]
    pub const fn from(self, ep: Ep) -> Self {
        Self { from: Some(ep), ..self }
    }

    /// The same, for the messages of another [context](super::Header) than 0.
    #[inline]
    pub const fn in_context(self, context: u8) -> Self {
        Self { context, ..self }
    }

    /// The same, for a receive that takes a message which is longer than its sink, and drops what does not fit.
    /// The envelope has the length that was sent. Any other receive fails with
    /// [`Error::TooLarge`](crate::Error::TooLarge), and leaves such a message for the next.
    #[inline]
    pub const fn truncating(self) -> Self {
        Self { truncates: true, ..self }
    }

    /// A copy for a call that is not inlined. It is made field by field, so that the original can stay in registers.
    #[inline(always)]
    pub(super) fn copy(&self) -> Self {
        Self { ..*self }
    }

    /// The number of the message, if it is for one that was claimed.
    #[inline(always)]
    pub(super) fn claim(self) -> Option<u64> {
        self.is_claim.then_some(self.tag)
    }

    #[inline(always)]
    pub(super) fn fits(&self, message: &Envelope) -> bool {
        message.tag & self.mask == self.tag
            && self.context == message.context()
            && self.from.is_none_or(|ep| ep == message.from)
    }

    pub(super) fn shape(self) -> Shape {
        Shape { mask: self.mask, names_peer: self.from.is_some(), context: self.context }
    }

    pub(super) fn key(self) -> Key {
        Key { tag: self.tag, mask: self.mask, from: self.from, context: self.context }
    }
}

/// What a filter looks at. Of all the keys of one shape, a message of its context fits exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    mask: u64,
    names_peer: bool,
    pub(super) context: u8,
}

/// The part of a filter that says which messages fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    tag: u64,
    mask: u64,
    pub(super) from: Option<Ep>,
    context: u8,
}

impl Shape {
    pub(super) fn key_for(self, message: &Envelope) -> Key {
        let from = self.names_peer.then_some(message.from);
        Key { tag: message.tag & self.mask, mask: self.mask, from, context: message.context() }
    }
}
