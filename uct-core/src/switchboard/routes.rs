//! The ways to a peer: which sockets to call in turn, and which transports to offer on each.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::SocketAddrAny;
use ucs::os::PrivateFd;

use super::address::Address;
use super::bonding::Proposal;
use super::dial::Dial;
use super::{Extent, Switchboard};
use crate::engine::endpoint::Endpoints;
use crate::{Ep, Error, Reason, Result};

/// How long a peer on another host gets to call this side, if it cannot be called. It may be behind NAT or a firewall.
const TIME_TO_CALL_US: Duration = Duration::from_secs(2);
/// How long a listener's client tries the iface's own port, which may be closed to it.
const OWN_PORT_PATIENCE: Duration = Duration::from_secs(1);

const NO_ROUTE: Error = Error::Unreachable(
    "none of its IP addresses can be called from the interfaces in use; check UCT_NET_DEVICES on both sides",
);

pub(crate) enum Connect {
    Peer(Ep),
    /// A new endpoint, for the transport of this rank to carry without a socket.
    Itself {
        ep: Ep,
        transport: usize,
    },
}

pub(super) struct Route {
    pub(super) target: Target,
    /// A bit for each transport to offer, by rank.
    pub(super) transports: u64,
    /// The longest that it is tried, if that is less than the timeout.
    pub(super) patience: Duration,
    /// A socket that began to connect while an earlier route was in use, and when.
    pub(super) early: Option<(Arc<PrivateFd>, Instant)>,
}

pub(super) enum Target {
    Address(SocketAddrAny),
    /// The connection to a listener. It serves for one call, and offers the last transport first, since that asks
    /// least of the network.
    Connected(Arc<PrivateFd>),
}

impl Target {
    pub(super) fn ip_address(&self) -> Option<SocketAddr> {
        let Self::Address(address) = self else { return None };
        address.clone().try_into().ok()
    }
}

pub(super) fn ranks(transports: u64) -> impl DoubleEndedIterator<Item = usize> {
    (0..64).filter(move |rank| transports >> rank & 1 == 1)
}

impl Switchboard {
    /// Returns the open endpoint to the iface at `address`, or makes one.
    pub(crate) fn connect(&mut self, endpoints: &mut Endpoints, address: &[u8]) -> Result<Connect> {
        let address = Address::parse(address).map_err(Error::BadAddress)?;
        let (peer, is_itself) = (address.identity.iface, address.identity == self.identity);
        let loopback = ranks(self.of_extent(Extent::Itself)).next().filter(|_| is_itself);
        let is_genuine = |ep: Ep| {
            self.lines[ep.index()]
                .as_ref()
                .and_then(|line| line.proof)
                .is_none_or(|it| address.identity.is_proved_by(&it))
        };
        match self.peers.get(&peer) {
            Some(&ep) if endpoints.is_open(ep) && is_genuine(ep) => {
                endpoints.update(ep, |endpoint| endpoint.is_known = true);
                return Ok(Connect::Peer(ep));
            }
            // That lane has one endpoint at a time.
            Some(_) if loopback.is_some() => return Err(Error::Closed),
            _ => {}
        }
        let ep = endpoints.admit(true)?;
        self.peers.insert(peer, ep);
        self.add_line(ep, peer).has_called = true;
        if let Some(transport) = loopback {
            return Ok(Connect::Itself { ep, transport });
        }
        self.start_dial(endpoints, ep, &address, None);
        Ok(Connect::Peer(ep))
    }

    /// Calls the iface at `address` for `ep`, at last over the connection to its listener if there is one.
    pub(super) fn start_dial(
        &mut self,
        endpoints: &mut Endpoints,
        ep: Ep,
        address: &Address,
        listener: Option<Arc<PrivateFd>>,
    ) {
        let (on_host, on_network) = (self.of_extent(Extent::Host), self.of_extent(Extent::Network));
        let by_address = |transports, patience| {
            move |to| Route { target: Target::Address(to), transports, patience, early: None }
        };
        let unix = self.unix.as_ref().filter(|_| address.has_unix_socket).map(|unix| unix.routes(address));
        let mut routes: Vec<_> = unix.into_iter().flatten().map(by_address(on_host, Duration::MAX)).collect();

        let is_on_network = !address.location.candidates.is_empty();
        let ips = self.network.as_ref().map(|network| network.routes(&address.location)).unwrap_or_default();
        let (on_own_port, patience) = match (&listener, on_network.checked_ilog2()) {
            (Some(_), Some(last)) => (on_network ^ 1 << last, OWN_PORT_PATIENCE.min(self.timeout / 4)),
            _ => (on_network, Duration::MAX),
        };
        let called = self.network.as_ref().zip(listener.as_ref());
        let better = called.map(|(network, call)| network.better_than_call(call, &ips, &address.location));
        for to in ips {
            let is_better = better.as_ref().is_some_and(|better| better.contains(&to));
            routes.push(by_address(if is_better { on_network } else { on_own_port }, patience)(to.into()));
        }
        let is_elsewhere =
            self.network.as_ref().is_some_and(|it| it.location.stack != address.location.stack);
        let may_call_us = listener.is_none() && is_on_network && is_elsewhere;
        let earliest_failure =
            Instant::now() + if may_call_us { TIME_TO_CALL_US.min(self.timeout) } else { Duration::ZERO };
        let listener = listener.filter(|_| is_on_network).map(Target::Connected);
        routes.extend(listener.map(|target| Route {
            target,
            transports: on_network,
            patience: Duration::MAX,
            early: None,
        }));
        routes.retain(|route| route.transports != 0);

        let offered = routes.iter().fold(0, |all, route| all | route.transports);
        let unrouted = if is_on_network { on_network & !offered } else { 0 };
        let links = self.network.iter().flat_map(|network| network.links_to(&address.location)).collect();
        let Some(line) = self.line(ep) else { return };
        let reason = |rank: usize| {
            if unrouted >> rank & 1 == 1 { Reason::Failed(NO_ROUTE) } else { Reason::PeerLacksIt }
        };
        line.passed_over.extend(ranks((on_host | on_network) & !offered).map(|rank| (rank, reason(rank))));
        let mut dial =
            Dial::new(address.identity, routes, (unrouted != 0).then_some(NO_ROUTE), earliest_failure);
        (dial.is_elsewhere, dial.proposal) = (is_elsewhere, Proposal::Bond { links, offer: None });
        line.dial = Some(dial.into());
        self.dial(endpoints, ep.index());
    }
}
