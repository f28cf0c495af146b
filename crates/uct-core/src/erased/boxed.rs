//! [`Iface`] over a [`DynIface`].

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::{AnySender, DynIface};
use crate::{Ep, Event, Iface, Result};

/// An iface of any transport in a box, so that code on it is compiled once.
pub struct Erased(pub(super) Box<dyn DynIface>);

impl Erased {
    /// Hides the type of `iface`.
    pub fn new(iface: impl Iface) -> Self {
        Self(Box::new(iface))
    }
}

impl Iface for Erased {
    type Sender<'a> = AnySender<'a>;

    fn address(&self) -> &[u8] {
        self.0.address()
    }

    fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        self.0.connect(address)
    }

    fn is_connected(&self, ep: Ep) -> Result<bool> {
        self.0.is_connected(ep)
    }

    fn progress(&mut self, mut on: impl FnMut(&mut AnySender<'_>, Event<'_>)) -> usize {
        self.0.progress(&mut on)
    }

    fn batch<R>(&mut self, send: impl FnOnce(&mut AnySender<'_>) -> R) -> R {
        self.0.batch_once(send)
    }

    fn arm(&mut self) -> bool {
        self.0.arm()
    }

    fn wait(&mut self, timeout: Option<Duration>) -> Result<bool> {
        self.0.wait(timeout)
    }
}

impl AsFd for Erased {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
