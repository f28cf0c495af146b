//! The handshake of [bonds](crate::engine::bond): a first call proposes one, and later calls add its rails.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use ucs::os::PrivateFd;

use super::Switchboard;
use super::dial::Dial;
use super::greeting::Greeting;
use super::routes::{Route, Target};
use crate::Ep;
use crate::encryption::Identity;
use crate::engine::bond::RailId;
use crate::engine::endpoint::Endpoints;
use crate::network::Network;

/// How long a call on a link waits for the peer's kernel. A new call finds a link that has come back sooner than an old one.
const RAIL_PATIENCE: Duration = Duration::from_secs(1);

/// The transports that can carry rails, by rank.
pub(crate) struct Carriers {
    /// The most rails of each kind.
    pub(crate) max_rails: usize,
    /// Each has one RDMA port. A first call offers only the first.
    pub(crate) ports: Vec<usize>,
    /// The network interfaces that are the same links as those ports.
    pub(crate) interfaces: Vec<String>,
    /// It has a socket on each link.
    pub(crate) sockets: Option<usize>,
}

/// How many rails of each kind a bond has. Those on ports take the first slots.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rails {
    pub(crate) ports: usize,
    pub(crate) sockets: usize,
}

/// What the two sides of a bond have agreed on.
pub(crate) struct BondTerms {
    /// The peer's iface, and the bond's token.
    pub(crate) key: (u64, u64),
    pub(crate) rails: Rails,
    /// Only the side that has called has it.
    callee: Option<Callee>,
}

struct Callee {
    identity: Identity,
    is_elsewhere: bool,
    /// One on each link.
    addresses: Vec<SocketAddr>,
}

/// What a connection that has just opened is to a bond.
pub(crate) enum Bonding {
    Founds(BondTerms),
    Joins { key: (u64, u64), id: RailId },
}

/// What a call is to say of bonds.
pub(super) enum Proposal {
    /// The peer's address on each shared link, and what the present call has offered.
    Bond {
        links: Vec<SocketAddr>,
        offer: Option<Offer>,
    },
    Rail {
        token: u64,
        id: RailId,
    },
}

pub(super) struct Offer {
    token: u64,
    rails: Rails,
    addresses: Vec<SocketAddr>,
}

impl Carriers {
    pub(super) fn new(max_rails: usize) -> Self {
        Self { max_rails, ports: Vec::new(), interfaces: Vec::new(), sockets: None }
    }

    /// A bit for each transport that carries nothing but further rails.
    pub(super) fn only_for_rails(&self) -> u64 {
        self.ports.iter().skip(1).map(|rank| 1 << rank).sum()
    }

    /// The transport for a call that names the one of this `rank`, and adds the rail `id`.
    pub(super) fn for_call(&self, rank: usize, id: RailId) -> Option<usize> {
        if self.ports.contains(&rank) {
            self.ports.get(id.slot).copied()
        } else {
            self.sockets.filter(|&it| it == rank)
        }
    }

    pub(crate) fn of_slot(&self, rails: Rails, slot: usize) -> Option<usize> {
        if slot < rails.ports { self.ports.get(slot).copied() } else { self.sockets }
    }

    /// As many of the `wanted` rails as this side has for a bond that starts on `transport`, if that makes one.
    fn narrow(&self, wanted: Rails, transport: usize) -> Option<Rails> {
        let ports = if self.ports.first() == Some(&transport) { self.ports.len() } else { 0 };
        let sockets = self.sockets.map_or(0, |_| self.max_rails);
        let rails = Rails { ports: wanted.ports.min(ports), sockets: wanted.sockets.min(sockets) };
        (self.max_rails > 1 && rails.len() > 1 && self.of_slot(rails, 0) == Some(transport)).then_some(rails)
    }
}

impl Rails {
    pub(crate) fn len(self) -> usize {
        self.ports + self.sockets
    }

    fn read(greeting: &Greeting) -> Self {
        Self { ports: greeting.ports.get() as usize, sockets: greeting.sockets.get() as usize }
    }

    fn write(self, token: u64, greeting: &mut Greeting) {
        greeting.bond = token.into();
        (greeting.ports, greeting.sockets) = ((self.ports as u32).into(), (self.sockets as u32).into());
    }
}

impl BondTerms {
    pub(crate) fn leads(&self) -> bool {
        self.callee.is_some()
    }
}

impl Proposal {
    /// Puts it into the greeting for a call on `socket`. The link of that call becomes the first.
    pub(super) fn make(
        &mut self,
        hello: &mut Greeting,
        (socket, target): (&PrivateFd, &Target),
        network: &Network,
        carriers: &Carriers,
    ) {
        let (links, offer) = match self {
            Self::Bond { links, offer } => (links, offer),
            Self::Rail { token, id } => {
                return (hello.bond, hello.rail) = ((*token).into(), id.encode().into());
            }
        };
        let device = network.device_of(socket);
        let is_called = |link: &SocketAddr| device.is_some() && network.device_to(link.ip()) == device;
        let addresses: Vec<_> = match links.iter().position(is_called) {
            Some(called) => {
                links[..=called].rotate_right(1);
                links.iter().copied().take(carriers.max_rails).collect()
            }
            None => target.ip_address().into_iter().collect(),
        };
        // A socket is no help if it fails with the one port.
        let is_on_port = device.is_some_and(|name| carriers.interfaces.iter().any(|it| it == name));
        let is_one_link = addresses.len() == 1 && carriers.ports.len() == 1 && is_on_port;
        let sockets = carriers.sockets.filter(|_| !is_one_link).map_or(0, |_| addresses.len());
        let rails = Rails { ports: carriers.ports.len(), sockets };
        *offer = (carriers.max_rails > 1 && rails.len() > 1 && !addresses.is_empty()).then(|| Offer {
            token: u64::from_ne_bytes(ucs::os::random()) | 1,
            rails,
            addresses,
        });
        offer.iter().for_each(|offer| offer.rails.write(offer.token, hello));
    }
}

impl Dial {
    /// What the callee's `welcome` to `transport` has made of the proposal.
    pub(super) fn bonding(
        &mut self,
        welcome: &Greeting,
        transport: usize,
        carriers: &Carriers,
    ) -> Option<Bonding> {
        let Proposal::Bond { offer, .. } = &mut self.proposal else { return None };
        let Offer { token, rails: offered, addresses } =
            offer.take().filter(|it| welcome.bond == it.token)?;
        let agreed = Rails::read(welcome);
        let rails =
            carriers.narrow(Rails { sockets: agreed.sockets.min(offered.sockets), ..agreed }, transport)?;
        let callee = Some(Callee { identity: self.peer, is_elsewhere: self.is_elsewhere, addresses });
        Some(Bonding::Founds(BondTerms { key: (self.peer.iface, token), rails, callee }))
    }
}

impl Switchboard {
    /// For the callee: says in its `welcome` whether it agrees to a bond.
    pub(super) fn answer_proposal(
        &self,
        hello: &Greeting,
        transport: usize,
        welcome: &mut Greeting,
    ) -> Option<Bonding> {
        let key = (hello.iface.get(), hello.bond.get());
        if hello.rail != 0 {
            return Some(Bonding::Joins { key, id: RailId::decode(hello.rail.get()) });
        }
        let rails = self.carriers.narrow(Rails::read(hello), transport)?;
        rails.write(key.1, welcome);
        Some(Bonding::Founds(BondTerms { key, rails, callee: None }))
    }

    /// For the leader of a bond: calls its peer for `rail`. One on a port is set up over each link in turn.
    pub(crate) fn call_rail(&mut self, endpoints: &mut Endpoints, rail: Ep, terms: &BondTerms, id: RailId) {
        let (Some(callee), Some(transport)) = (&terms.callee, self.carriers.of_slot(terms.rails, id.slot))
        else {
            return;
        };
        let link = id.slot.checked_sub(terms.rails.ports).unwrap_or(id.generation.wrapping_sub(1) as usize);
        let target = Target::Address(callee.addresses[link % callee.addresses.len()].into());
        let route = Route { target, transports: 1 << transport, patience: RAIL_PATIENCE, early: None };
        let mut dial = Dial::new(callee.identity, vec![route], None, Instant::now());
        (dial.is_elsewhere, dial.proposal) = (callee.is_elsewhere, Proposal::Rail { token: terms.key.1, id });
        self.add_line(rail, callee.identity.iface).dial = Some(dial.into());
        self.dial(endpoints, rail.index());
    }
}
