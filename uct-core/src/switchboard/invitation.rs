//! The endpoints of a listener's clients. Each call has one of its own, which both sides know by a random number.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use ucs::os::{PrivateFd, Process};

use super::address::Address;
use super::watch::Watch;
use super::{Extent, Switchboard};
use crate::engine::endpoint::Endpoints;
use crate::{Ep, Error, Result};

/// What one side of a call shares with its iface, which wakes it when the endpoint comes up or ends.
#[derive(Debug)]
pub(crate) struct CallState {
    pub(crate) watch: Watch,
    pub(crate) process: Process,
    /// The endpoint has come up, or has ended before that.
    outcome: OnceLock<Result<()>>,
}

impl CallState {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let state = Self { watch: Watch::new()?, process: Process::current(), outcome: OnceLock::new() };
        state.wake();
        Ok(state.into())
    }

    pub(super) fn conclude(&self, outcome: Result<()>) {
        if self.outcome.set(outcome).is_ok() {
            self.wake();
        }
    }

    fn wake(&self) {
        self.watch.wake_at(Some(Instant::now()));
    }

    /// Whether the endpoint has come up, even if it has ended since.
    pub(crate) fn has_come_up(&self) -> Result<bool> {
        self.outcome.get().copied().transpose().map(|outcome| outcome.is_some())
    }
}

impl AsFd for CallState {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watch.as_fd()
    }
}

impl Switchboard {
    /// For the server: makes the endpoint of a client, who may also call on its `socket` to the listener.
    pub(crate) fn expect_client(
        &mut self,
        endpoints: &mut Endpoints,
        (invitation, socket): (u64, Arc<PrivateFd>),
        call: Weak<CallState>,
        deadline: Instant,
    ) -> Result<Ep> {
        let ep = endpoints.admit(false)?;
        self.invitations.insert(invitation, ep);
        if let Some(network) = &self.network {
            network.steer_accepted(&socket);
        }
        let line = self.add_line(ep, 0);
        (line.invitation, line.is_expected, line.call) = (invitation, true, call);
        let added = self.add_caller(socket, Extent::Network, deadline, Some(ep));
        added.inspect_err(|&error| endpoints.update(ep, |endpoint| endpoint.end(Err(error)))).map(|_| ep)
    }

    /// For the client: calls the iface at `address`, at last on its `socket` to the listener.
    pub(crate) fn follow_invitation(
        &mut self,
        endpoints: &mut Endpoints,
        (invitation, socket): (u64, Arc<PrivateFd>),
        call: &Arc<CallState>,
        address: &[u8],
    ) -> Result<Ep> {
        let address = Address::parse(address).map_err(Error::BadAddress)?;
        let ep = endpoints.admit(true)?;
        endpoints.update(ep, |endpoint| endpoint.awaits_acceptance = true);
        let line = self.add_line(ep, address.identity.iface);
        (line.invitation, line.call) = (invitation, Arc::downgrade(call));
        self.start_dial(endpoints, ep, &address, Some(socket));
        Ok(ep)
    }

    pub(crate) fn came_up(&mut self, ep: Ep) {
        self.line(ep).and_then(|line| line.call.upgrade()).inspect(|call| call.conclude(Ok(())));
    }

    /// Notes that the client of `ep` can no longer call on its socket to the listener, for this reason.
    pub(super) fn stop_expecting(&mut self, endpoints: &mut Endpoints, ep: Ep, why: Error) {
        let Some(line) = self.line(ep) else { return };
        if std::mem::take(&mut line.is_expected) && !line.is_connected() {
            endpoints.update(ep, |endpoint| endpoint.end(Err(why)));
        }
    }
}
