//! The `Copy` ids that name endpoints and imported keys.

use crate::transport::Id;

/// An endpoint: a reliable, ordered, two-way connection to one peer iface.
///
/// It is only an id. Once the endpoint has ended, or on another iface, it gives
/// [`Error::StaleEp`](crate::Error::StaleEp).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "uct_ep_h")]
pub struct Ep(pub(crate) Id);

impl Ep {
    /// It names no endpoint.
    pub(crate) const NONE: Self = Self(crate::transport::VACANT);

    /// A small number that no other live endpoint of the iface has, to index per-peer state with.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.index()
    }
}

/// A peer's [`Region`](crate::Region), imported on one endpoint by [`Tx::import`](crate::Tx::import).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "uct_rkey_t")]
pub struct Rkey {
    pub(crate) id: Id,
    pub(crate) ep: Ep,
    pub(crate) len: u64,
    pub(crate) direct: bool,
}

impl Rkey {
    /// The endpoint that it was imported on.
    #[inline]
    pub fn ep(self) -> Ep {
        self.ep
    }

    /// The length of the region.
    pub fn region_len(self) -> u64 {
        self.len
    }

    /// Whether this process reaches the region's memory itself. Then every put and get finishes at once
    /// without the owner's `progress`, and the short and bcopy calls take any length.
    #[inline]
    pub fn is_direct(self) -> bool {
        self.direct
    }
}
