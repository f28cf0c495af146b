//! Which receive gets which message.
//!
//! Both queues keep their newest entries in order of arrival, where the usual case, that the oldest fits, takes
//! no search. An entry moves to an index once something has passed it by.

mod posted;
mod stash;
mod unexpected;

pub(crate) use posted::Posted;
use uct::Ep;
pub(crate) use unexpected::{Body, Unexpected};

/// The messages that a receive or a probe is for.
///
/// ```
/// use uct_tag::Filter;
///
/// let replies = Filter::masked(1 << 63, 1 << 63); // any tag with the top bit set
/// assert_ne!(replies, Filter::tag(1 << 63));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Filter {
    tag: u64,
    mask: u64,
    pub(crate) from: Option<Ep>,
}

impl Filter {
    /// Every message, as the default is.
    pub const ANY: Self = Self::masked(0, 0);

    /// Those with this tag, from any peer.
    #[inline]
    pub const fn tag(tag: u64) -> Self {
        Self::masked(tag, u64::MAX)
    }

    /// Those whose tag agrees with `tag` in the bits that are set in `mask`, from any peer.
    #[inline]
    pub const fn masked(tag: u64, mask: u64) -> Self {
        Self { tag: tag & mask, mask, from: None }
    }

    /// The same, from one peer only.
    #[inline]
    pub const fn from(self, ep: Ep) -> Self {
        Self { from: Some(ep), ..self }
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> (u64, u64) {
        (self.tag, self.mask)
    }

    #[inline(always)]
    pub(crate) fn fits(self, from: Ep, tag: u64) -> bool {
        tag & self.mask == self.tag && self.from.is_none_or(|ep| ep == from)
    }

    pub(crate) fn shape(self) -> Shape {
        Shape { mask: self.mask, names_peer: self.from.is_some() }
    }
}

/// What a filter looks at. Of all the filters of one shape, a message fits exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    mask: u64,
    names_peer: bool,
}

impl Shape {
    pub(crate) fn filter_for(self, from: Ep, tag: u64) -> Filter {
        Filter { tag: tag & self.mask, mask: self.mask, from: self.names_peer.then_some(from) }
    }
}

/// Names a posted receive, to [cancel](crate::Tagged::cancel) it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    filter: Filter,
    number: u64,
}
