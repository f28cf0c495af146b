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

/// What the two sides of a bond have agreed on.
pub(crate) struct BondTerms {
    /// The peer's iface, and the bond's token.
    pub(crate) key: (u64, u64),
    pub(crate) rails: usize,
    /// For the side that has called: the peer, and its address on each link.
    callee: Option<(Identity, Vec<SocketAddr>)>,
}

impl BondTerms {
    pub(crate) fn leads(&self) -> bool {
        self.callee.is_some()
    }
}

/// What a connection that has just opened is to a bond.
pub(crate) enum Bonding {
    Founds(BondTerms),
    Joins { key: (u64, u64), id: RailId },
}

/// What a call is to say of bonds.
#[derive(Default)]
pub(super) enum Proposal {
    #[default]
    None,
    /// A bond over these addresses, each on a link of its own.
    Bond {
        token: u64,
        links: Vec<SocketAddr>,
    },
    Rail {
        token: u64,
        id: RailId,
    },
}

impl Proposal {
    pub(super) fn over(links: Vec<SocketAddr>) -> Self {
        match links.len() {
            ..2 => Self::None,
            _ => Self::Bond { token: u64::from_ne_bytes(ucs::os::random()) | 1, links },
        }
    }

    /// Puts it into the greeting for a call on `socket`. The link of that call becomes the first.
    pub(super) fn make(&mut self, hello: &mut Greeting, socket: &PrivateFd, network: Option<&Network>) {
        match self {
            Self::Bond { token, links } => {
                let is_called =
                    |link: &SocketAddr| network.is_some_and(|it| it.shares_link(socket, link.ip()));
                if let Some(called) = links.iter().position(is_called) {
                    links[..=called].rotate_right(1);
                    (hello.bond, hello.rails) = ((*token).into(), (links.len() as u64).into());
                }
            }
            Self::Rail { token, id } => (hello.bond, hello.rail) = ((*token).into(), id.encode().into()),
            Self::None => {}
        }
    }

    /// What the callee's `welcome` has made of it.
    pub(super) fn outcome(&self, peer: Identity, welcome: &Greeting) -> Option<Bonding> {
        let Self::Bond { token, links } = self else { return None };
        let rails = links.len().min(welcome.rails.get() as usize);
        let terms = BondTerms { key: (peer.iface, *token), rails, callee: Some((peer, links.clone())) };
        (welcome.bond == *token && rails > 0).then_some(Bonding::Founds(terms))
    }
}

impl Switchboard {
    /// Lets the transport that was offered last carry rails.
    pub(crate) fn allow_rails(&mut self) {
        self.rail_transports |= 1 << (self.transports.len() - 1);
    }

    pub(super) fn carries_rails(&self, transport: usize) -> bool {
        self.rail_transports >> transport & 1 == 1
    }

    /// For the callee: says in its `welcome` whether it agrees to a bond.
    pub(super) fn answer_proposal(
        &self,
        hello: &Greeting,
        transport: usize,
        welcome: &mut Greeting,
    ) -> Option<Bonding> {
        let (key, rails) =
            ((hello.iface.get(), hello.bond.get()), self.max_rails.min(hello.rails.get() as usize));
        if hello.rail != 0 {
            return Some(Bonding::Joins { key, id: RailId::decode(hello.rail.get()) });
        }
        (rails > 1 && self.carries_rails(transport)).then(|| {
            (welcome.bond, welcome.rails) = (hello.bond, (rails as u64).into());
            Bonding::Founds(BondTerms { key, rails, callee: None })
        })
    }

    /// For the leader of a bond: calls its peer for `rail`.
    pub(crate) fn call_rail(
        &mut self,
        endpoints: &mut Endpoints,
        rail: Ep,
        terms: &BondTerms,
        id: RailId,
        transport: usize,
    ) {
        let Some((peer, links)) = &terms.callee else { return };
        let target = Target::Address(links[id.slot].into());
        let route = Route { target, transports: 1 << transport, patience: RAIL_PATIENCE, early: None };
        let mut dial = Dial::new(*peer, vec![route], None, Instant::now());
        (dial.is_elsewhere, dial.proposal) = (true, Proposal::Rail { token: terms.key.1, id });
        self.add_line(rail, peer.iface).dial = Some(dial.into());
        self.dial(endpoints, rail.index());
    }

    /// Whether the peer's kernel has stopped acknowledging what was sent on `rail`, if any of that is unacknowledged.
    pub(crate) fn is_silent(&self, rail: Ep) -> Option<bool> {
        self.socket_of(rail).filter(|socket| Network::has_unacknowledged(socket)).map(Network::is_silent)
    }
}
