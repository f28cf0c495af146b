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
    /// A small number that no other live endpoint of the iface has, to index per-peer state with.
    #[inline]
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
    len: u64,
    direct: bool,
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

/// For those who implement [`Iface`](crate::Iface) without the engine. The engine refuses a handle that it did not make.
impl Rkey {
    /// A handle for the import `id`.
    pub fn new(id: Id, ep: Ep, len: u64, direct: bool) -> Self {
        Self { id, ep, len, direct }
    }

    /// The id given to [`new`](Self::new).
    pub fn id(self) -> Id {
        self.id
    }
}

impl From<Id> for Ep {
    fn from(id: Id) -> Self {
        Self(id)
    }
}

impl From<Ep> for Id {
    fn from(ep: Ep) -> Self {
        ep.0
    }
}
