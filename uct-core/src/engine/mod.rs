//! The contract, built once over every lane.

mod access;
pub(crate) mod bond;
mod bulk;
pub(crate) mod deferred;
pub(crate) mod endpoint;
mod import_cache;
mod imports;
pub(crate) mod in_link;
mod lanes;
mod last_mapped;
mod leases;
mod leftovers;
mod life;
mod linger;
pub(crate) mod list;
mod ordering;
mod progress;
mod pump;
mod receive;
mod sender;
mod serve;
mod state;
#[cfg(test)]
pub(crate) mod tests;
mod typed;
pub(crate) mod wait;
pub(crate) mod wire;

use std::any::Any;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};

use arrayvec::ArrayVec;
pub(crate) use lanes::{Lane, Lanes};
pub(crate) use progress::Handler;
pub use progress::Host;
pub use sender::Sender;
pub use state::Core;
pub(crate) use state::OpenTransport;
pub use typed::InlineLane;
pub(crate) use typed::Typed;

use crate::payload::Keeper;
use crate::request::AbortOnUnwind;
use crate::switchboard::Notice;
use crate::transport::Driver;
use crate::{Iface, Result, Settings, Tx};

/// An iface: one table of peers and one of requests, over any number of lanes. A [`Setup`](crate::transport::Setup)
/// makes it.
pub struct Engine {
    pub(crate) core: Core,
    /// In the order of the core's lanes.
    pub(crate) drivers: ArrayVec<Typed<dyn Driver>, { lanes::MAX_LANES }>,
    keeper: Keeper,
    /// Kept between looks at the sockets, which then allocate nothing.
    notices: Vec<Notice>,
    contention: wait::Contention,
}

impl Engine {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            core: Core::new(settings)?,
            drivers: ArrayVec::new(),
            keeper: Keeper::new(settings),
            notices: Vec::new(),
            contention: wait::Contention::default(),
        })
    }

    /// The driver of type `D`, if a lane has one.
    pub fn driver<D: Driver>(&self) -> Option<&D> {
        self.drivers.iter().find_map(|driver| (&**driver as &dyn Any).downcast_ref())
    }

    /// That driver and the core, for calls that a transport has beside those of the contract.
    ///
    /// # Errors
    /// [`Error::Forked`](crate::Error::Forked).
    ///
    /// # Panics
    /// If no lane has such a driver.
    pub fn halves<D: Driver>(&mut self) -> Result<(&mut D, &mut Core)> {
        self.core.check_process()?;
        let driver = self.drivers.iter_mut().find_map(Typed::get);
        Ok((driver.expect("the iface has that lane"), &mut self.core))
    }
}

impl Tx for Engine {
    type Lane = crate::Loopback;

    #[inline(always)]
    fn core(&self) -> &Core {
        &self.core
    }

    #[inline(always)]
    fn sender(&mut self) -> Sender<'_> {
        Sender { core: &mut self.core, keeper: &self.keeper }
    }
}

impl Iface for Engine {
    #[inline(always)]
    fn engine(&mut self) -> &mut Engine {
        self
    }
}

impl AsFd for Engine {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.core.switchboard.as_fd()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if !self.core.process.is_current() {
            return;
        }
        // Memory that peers can still reach must not be freed.
        let abort = AbortOnUnwind;
        self.recall_raw_sinks();
        if !std::thread::panicking() {
            self.linger();
        }
        for ep in self.core.endpoints.ids() {
            self.core.remove(&mut self.drivers, ep, Err(crate::Error::Aborted));
        }
        self.core.leave_loans_to_peers();
        abort.disarm();
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}
