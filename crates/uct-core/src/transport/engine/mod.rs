//! The contract, built once for every transport.

mod access;
mod bulk;
mod delegate;
mod endpoint;
mod import_cache;
mod imports;
mod in_link;
mod leases;
mod linger;
mod ordering;
mod pump;
mod receive;
mod sender;
mod service;
mod state;
#[cfg(test)]
mod tests;
mod wire;

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

pub use receive::{Handler, Host};
pub use sender::Sender;
pub use state::Core;

use super::{Driver, Keeper, Link};
use crate::settings::LINGER;
use crate::{Attributes, Domain, Ep, Result, Settings};

/// An iface over a [`Driver`] and its [`Link`]. [`engine_iface!`](crate::engine_iface) wraps it in a type that
/// implements [`Iface`](crate::Iface).
pub struct Engine<D: Driver> {
    core: Core<D::Link>,
    keeper: Keeper,
    driver: D,
    linger: Duration,
}

impl<D: Driver> Engine<D> {
    /// Joins the two halves of a transport.
    pub fn new(
        link: D::Link,
        driver: D,
        attributes: Attributes,
        domain: Arc<dyn Domain>,
        settings: &Settings,
    ) -> Self {
        tracing::debug!(transport = attributes.transport, device = attributes.device, "iface opened");
        let core = Core::new(link, attributes, domain, settings);
        Self { core, keeper: Keeper::new(settings), driver, linger: settings.get(&LINGER) }
    }

    /// Both halves, for calls that a transport has beside those of the contract.
    ///
    /// # Errors
    /// [`Error::Forked`](crate::Error::Forked).
    pub fn halves(&mut self) -> Result<(&mut D, &mut Core<D::Link>)> {
        self.core.check_process().map(|()| (&mut self.driver, &mut self.core))
    }

    /// The half that connects and receives.
    pub fn driver(&self) -> &D {
        &self.driver
    }
}

#[doc(hidden)] // For `engine_iface!`, and no part of the API.
impl<D: Driver> Engine<D> {
    #[inline(always)]
    pub fn sender(&mut self) -> Sender<'_, D::Link> {
        Sender { core: &mut self.core, keeper: &self.keeper }
    }

    #[inline]
    pub fn attributes(&self) -> &Attributes {
        &self.core.attributes
    }

    pub fn domain(&self) -> &Arc<dyn Domain> {
        &self.core.domain
    }

    pub fn address(&self) -> &[u8] {
        self.driver.address()
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.driver.as_fd()
    }

    pub fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        self.core.check_process()?;
        self.driver.connect(&mut self.core, address)
    }

    pub fn is_connected(&self, ep: Ep) -> Result<bool> {
        self.core.is_connected(ep)
    }

    #[inline]
    pub fn progress(&mut self, on: impl Handler<D::Link>) -> usize {
        if !self.core.process.is_current() {
            return 0;
        }
        let corked = Corked::new(&mut self.core);
        let mut host = Host { core: &mut *corked.0, keeper: &self.keeper, on };
        let mut work = self.driver.poll(&mut host);
        if !host.core.todo.is_empty() || host.core.leases.any_retired() {
            work += host.serve_todo(&mut self.driver);
        }
        work
    }

    pub fn batch<R>(&mut self, send: impl FnOnce(&mut Sender<'_, D::Link>) -> R) -> R {
        let corked = Corked::new(&mut self.core);
        send(&mut Sender { core: &mut *corked.0, keeper: &self.keeper })
    }

    pub fn arm(&mut self) -> bool {
        !self.core.process.is_current() || (self.core.arm() && self.driver.arm(&mut self.core))
    }
}

/// Lets the link gather sends until it is dropped, by a panic too.
struct Corked<'a, L: Link>(&'a mut Core<L>);

impl<'a, L: Link> Corked<'a, L> {
    #[inline(always)]
    fn new(core: &'a mut Core<L>) -> Self {
        core.link.cork();
        Self(core)
    }
}

impl<L: Link> Drop for Corked<'_, L> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.link.uncork();
    }
}

impl<D: Driver> Drop for Engine<D> {
    fn drop(&mut self) {
        if !self.core.process.is_current() {
            return;
        }
        if !std::thread::panicking() {
            self.linger();
        }
        let left: Vec<_> = self.core.endpoints.iter_mut().map(|(id, _)| Ep(id)).collect();
        for ep in left {
            self.core.remove(&mut self.driver, ep);
        }
    }
}

impl<D: Driver> fmt::Debug for Engine<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}
