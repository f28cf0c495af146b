//! Endpoints that use several links at once, and go on when one of them fails.
//!
//! Such an endpoint is a *bond*, and has no lane of its own. Each of its *rails* is an endpoint on an ordinary lane, which the
//! user never hears of. The [`protocol`] decides what goes on which rail, and the files beside it connect that to the engine.

mod link;
mod protocol;
mod rails;
mod receive;

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

pub(crate) use protocol::RailId;
use protocol::{MAX_RAILS, Protocol};

use crate::switchboard::BondTerms;
use crate::transport::Id;
use crate::{Ep, Error};

/// The lane of a bond.
pub(crate) const BONDED: usize = usize::MAX;
/// How often the rails of a bond are checked while any has unacknowledged bytes.
const CHECK_EVERY: Duration = Duration::from_millis(100);

/// What a rail's endpoint knows of its place.
#[derive(Clone, Copy)]
pub(crate) struct RailOf {
    bond: Ep,
    id: RailId,
}

struct Bond {
    protocol: Protocol,
    terms: BondTerms,
    /// The rank of the transport of its rails, and that transport's lane.
    transport: usize,
    lane: usize,
    /// By slot.
    links: Vec<LinkState>,
    /// Nothing is delivered before the user has heard of the endpoint.
    is_held: bool,
    is_backlogged: bool,
    next_check: Option<Instant>,
    /// Why the last rail that was open has ended.
    last_error: Error,
    /// A rail on which the peer hung up without saying why, and when.
    hang_up: Option<(RailId, Instant)>,
}

/// One link between the two hosts.
#[derive(Default)]
struct LinkState {
    /// Its rail, which may still be connecting.
    rail: Option<Ep>,
    has_worked: bool,
    /// For the leader: when to call again, and how long the last pause was.
    call_at: Option<Instant>,
    pause: Duration,
}

#[derive(Default)]
pub(crate) struct Bonds {
    by_ep: foldhash::HashMap<Ep, Bond>,
    /// By the peer's iface, and the token with which it calls to add a rail.
    by_token: HashMap<(u64, u64), Ep>,
    /// Those that wait for room on a rail.
    backlogged: Vec<Ep>,
    checks: BTreeSet<(Instant, Id)>,
}

impl Bonds {
    fn get(&mut self, ep: Ep) -> Option<&mut Bond> {
        self.by_ep.get_mut(&ep)
    }

    /// Has the bond checked at `time` or sooner.
    fn check_at(&mut self, ep: Ep, time: Instant) {
        let Some(bond) = self.by_ep.get_mut(&ep).filter(|it| it.next_check.is_none_or(|next| time < next))
        else {
            return;
        };
        bond.next_check.replace(time).map(|later| self.checks.remove(&(later, ep.0)));
        self.checks.insert((time, ep.0));
    }
}

impl Bond {
    /// Each slot that has a rail, and the endpoint of that.
    fn rails(&self) -> impl Iterator<Item = (usize, Ep)> + use<> {
        let rails = self.links.iter().enumerate().filter_map(|(slot, link)| Some((slot, link.rail?)));
        rails.collect::<arrayvec::ArrayVec<_, MAX_RAILS>>().into_iter()
    }
}
