//! Endpoints that use several links at once, and go on when one of them fails.
//!
//! Such an endpoint is a *bond*, and has no lane of its own. Each of its *rails* is an endpoint on an ordinary lane, which the
//! user never hears of. The [`protocol`] decides what goes on which rail, and the files beside it connect that to the engine.
//!
//! A rail is a socket or a queue pair on an RDMA port. While a bond has a port, its sockets only stand by, and its [`transfers`] go
//! through the ports' windows.

mod grants;
mod link;
mod protocol;
mod rails;
mod receive;
mod transfers;
mod window;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use grants::Grants;
pub(crate) use protocol::RailId;
use protocol::{MAX_RAILS, Protocol, Record};
use transfers::Transfers;

use super::{Core, Lane};
use crate::switchboard::BondTerms;
use crate::transport::{Grant, Id, Link, Window};
use crate::{Ep, Error};

/// The lane of a bond.
pub(crate) const BONDED: usize = usize::MAX;
/// How often the rails of a bond are checked while any has unacknowledged bytes.
const CHECK_EVERY: Duration = Duration::from_millis(100);

/// The most bytes of a transfer in one record.
const RECORD_PIECE: usize = 8 << 10;

/// What a rail's endpoint knows of its place.
#[derive(Clone, Copy)]
pub(crate) struct RailOf {
    bond: Ep,
    id: RailId,
}

struct Bond {
    protocol: Protocol,
    terms: BondTerms,
    /// By slot.
    links: Vec<LinkState>,
    grants: Grants,
    transfers: Transfers,
    owes_goodbye: bool,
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
    /// The rank of its transport, and the lane of that.
    transport: usize,
    lane: usize,
    /// Its rail, which may still be connecting.
    rail: Option<Ep>,
    /// Present while that rail is up, if it is on a port.
    port: Option<Port>,
    has_worked: bool,
    /// For the leader: when to call again, and how long the last pause was.
    call_at: Option<Instant>,
    pause: Duration,
}

/// What a rail on an RDMA port has besides records.
#[derive(Default)]
struct Port {
    /// The peer's regions, by their handles.
    windows: foldhash::HashMap<u64, Box<dyn Window>>,
    /// What the peer is yet to hear of ours: a handle, and its grant and length here unless it has ended.
    notices: VecDeque<(u64, Option<(Grant, u64)>)>,
    /// For each part that is under way, the number of its operation and its length.
    parts: VecDeque<(u64, usize)>,
}

#[derive(Default)]
pub(crate) struct Bonds {
    by_ep: foldhash::HashMap<Ep, Bond>,
    /// By the peer's iface, and the token with which it calls to add a rail.
    by_token: HashMap<(u64, u64), Ep>,
    /// Those that wait for room on a rail.
    backlogged: VecDeque<Ep>,
    checks: BTreeSet<(Instant, Id)>,
}

impl Bonds {
    fn get(&mut self, ep: Ep) -> Option<&mut Bond> {
        self.by_ep.get_mut(&ep)
    }

    /// The next check gives its memory back if the bond is idle by then.
    fn recycle(&mut self, ep: Ep, record: Record) {
        let Some(bond) = self.get(ep) else { return };
        bond.protocol.recycle(record);
        if bond.next_check.is_none() {
            self.check_at(ep, Instant::now() + CHECK_EVERY);
        }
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

impl Core {
    #[inline]
    pub(super) fn rail_of(&self, ep: Ep) -> Option<RailOf> {
        self.endpoints.get(ep)?.rail_of
    }
}

impl LinkState {
    /// Its rail, that rail's link and its port, while it has one.
    fn on_port<'a>(&mut self, lanes: &'a mut [Lane]) -> Option<(Ep, &'a mut dyn Link, &mut Port)> {
        Some((self.rail?, &mut *lanes[self.lane].link, self.port.as_mut()?))
    }
}

impl Bond {
    /// Each slot that has a rail, the endpoint of that, and its lane.
    fn rails(&self) -> impl Iterator<Item = (usize, Ep, usize)> + use<> {
        let rails =
            self.links.iter().enumerate().filter_map(|(slot, link)| Some((slot, link.rail?, link.lane)));
        rails.collect::<arrayvec::ArrayVec<_, MAX_RAILS>>().into_iter()
    }
}
