//! The `Copy` ids that name endpoints and imported keys.

use std::fmt;

use crate::switchboard::address::Address;
use crate::transport::Id;
use crate::{Error, Result};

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

/// Names an iface, for as long as that lives and whatever endpoints there are to it. It is no secret.
///
/// ```
/// use uct_core::{Iface, Loopback, PeerId, Settings, Transport, Tx};
///
/// let mut iface = Loopback::open(None, &Settings::default())?;
/// let address = iface.short_address();
/// let ep = iface.connect(&address)?;
/// assert_eq!(iface.peer_id(ep), Some(PeerId::of(&address)?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub(crate) u64);

impl PeerId {
    /// That of the iface which has this address.
    ///
    /// # Errors
    /// [`Error::BadAddress`].
    pub fn of(address: &[u8]) -> Result<Self> {
        Address::parse(address).map(|address| address.peer_id()).map_err(Error::BadAddress)
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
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
