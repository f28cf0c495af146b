//! The table of peers, and the engine's state for each.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::bond::RailOf;
use super::imports::Known;
use super::in_link::InLink;
use super::list::Ranges;
use super::wire::{self, Answer, Terms};
use crate::settings::MAX_ENDPOINTS;
use crate::tag;
use crate::transport::{Block, Id, InFlight, MAX_PENDING, Table};
use crate::{Attributes, Ep, Error, Limit, Result, Settings, Token};

static ENDPOINTS: Limit = Limit { what: "endpoints", raise: "UCT_MAX_ENDPOINTS" };

bitflags::bitflags! {
    /// Why an endpoint takes no new operation.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Gate: u8 {
        const CONNECTING = 1;
        const ENDING = 1 << 1;
        /// A fence waits for the pending operations.
        const FENCED = 1 << 2;
        /// A fence follows records that the peer may not have acted on. Only what bypasses the queue waits.
        const FENCED_DIRECT = 1 << 3;
        const QUEUE = Self::CONNECTING.bits() | Self::ENDING.bits() | Self::FENCED.bits();
    }
}

bitflags::bitflags! {
    /// What the next `progress` owes an endpoint.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Due: u8 {
        const CONNECTED = 1;
        const RESUME = 1 << 1;
        const WRITABLE = 1 << 2;
    }
}

bitflags::bitflags! {
    /// Why no active message may be delivered.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Pauses: u8 {
        const BY_USER = 1;
        const BY_BUDGET = 1 << 1;
        const BY_END = 1 << 2;
    }
}

/// An operation of ours that the peer answers.
pub(crate) enum Op {
    /// `offset` moves on as pieces are sent.
    Put {
        token: Token,
        region: u64,
        offset: u64,
        list: Ranges,
        source: InFlight,
    },
    Get {
        token: Token,
        region: u64,
        offset: u64,
        list: Ranges,
        sink: InFlight,
    },
    GetPayload {
        token: Token,
        region: u64,
        offset: u64,
        len: usize,
    },
    Fetch {
        token: Token,
        request: [u64; 5],
    },
    Import {
        region: u64,
    },
    Sync(Waiter),
}

/// Who wants to know that the peer has acted on all that was sent.
#[derive(Clone, Copy)]
pub(crate) enum Waiter {
    Flush(Token),
    /// An index into `Core::flushes`.
    FlushAll(usize),
    Fence,
}

/// A record that we owe the peer.
pub(crate) enum Owed {
    Reply(Answer),
    Lent(Answer, Terms),
    /// `offset` and `len` move on as pieces are sent.
    Data {
        block: Arc<Block>,
        offset: u64,
        len: usize,
        list: Ranges,
    },
    Release(u64),
    Revoke(u64),
    Accepted,
    StreamCredit(usize),
    StreamEnd,
}

#[derive(Default)]
pub(crate) struct Closing {
    pub(crate) asked: bool,
    pub(crate) sent: bool,
    pub(crate) received: bool,
    /// The flushes of the whole iface that wait for the end.
    pub(crate) flushes: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Endpoint {
    /// The rank of its transport, while it has a lane.
    pub(crate) transport: Option<usize>,
    pub(crate) lane: usize,
    pub(crate) is_established: bool,
    /// It is a rail, and so does not count as an endpoint. It has this place once its bond is known.
    pub(super) is_rail: bool,
    pub(super) rail_of: Option<RailOf>,
    /// Active messages are shorter than this. A rail takes none.
    pub(super) message_bound: usize,
    /// These three are its transport's, once it is established.
    pub(crate) max_message: usize,
    pub(crate) is_network: bool,
    pub(crate) delivers_on_send: bool,
    /// Those of its transport with its own device, if that has several.
    pub(crate) attributes: Option<Box<Attributes>>,
    /// Why its lane could not establish it.
    pub(crate) setup_failure: Option<Error>,
    /// It is a call to a listener, and connecting until the server has its end.
    pub(crate) awaits_acceptance: bool,
    /// It is of a client that the engine itself has let in, and who has not been told so.
    pub(crate) owes_acceptance: bool,
    pub(crate) gate: Gate,
    pub(crate) pauses: Pauses,
    pub(crate) tags: tag::Peer,
    /// Records were sent that the peer may not have acted on, and that no `SYNC` follows yet.
    pub(crate) unsynced: bool,
    /// A call gave `WouldBlock`.
    pub(crate) blocked: bool,
    /// The link has no room.
    pub(crate) stalled: bool,
    /// It is in `Endpoints::todo`.
    pub(crate) listed: bool,
    /// The user has, or will get, its handle.
    pub(crate) is_known: bool,
    pub(crate) due: Due,
    pub(crate) peer_process: u64,
    /// The first `sent` of them have left, which are at most [`MAX_PENDING`].
    pub(crate) pending: VecDeque<Op>,
    pub(crate) sent: usize,
    pub(crate) in_link: InLink,
    pub(crate) owed: VecDeque<Owed>,
    /// How many of `owed` answer a request.
    pub(crate) unanswered: usize,
    /// The first failure of a put of ours, for the next flush; and of one of the peer's, for its next `SYNC`.
    pub(crate) our_failure: Option<Error>,
    pub(crate) their_failure: Option<Error>,
    /// That of a piece of the put that the peer is in the middle of.
    pub(super) part_failure: Option<Error>,
    /// The ranges of that put, or of the peer's next put or get, if it has any.
    pub(super) their_list: Ranges,
    /// The peer's regions, by id, and whether one is being asked for.
    pub(super) imports: HashMap<u64, Known>,
    pub(crate) importing: bool,
    /// Those of `imports` that were released, and their regions. Ids grow, so the first is the least recent.
    pub(crate) cached: BTreeMap<Id, u64>,
    /// The ids of our regions that the peer has a grant of.
    pub(crate) leased: HashSet<u64>,
    pub(crate) closing: Closing,
    /// How it ended, from then until that is reported.
    pub(crate) outcome: Option<Result<()>>,
}

pub(crate) struct Endpoints {
    table: Table<Endpoint>,
    /// Those that are due, or wait for something that each `progress` must look for.
    pub(super) todo: VecDeque<Ep>,
    rails: usize,
    max: usize,
}

impl Endpoints {
    pub(super) fn new(settings: &Settings) -> Self {
        Self { table: Table::default(), todo: VecDeque::new(), rails: 0, max: settings.get(&MAX_ENDPOINTS).0 }
    }

    /// Makes an endpoint that is connecting. Unless it `is_known`, the user hears nothing of it before it is established.
    pub(crate) fn admit(&mut self, is_known: bool) -> Result<Ep> {
        if self.len() >= self.max {
            return Err(Error::Limit { limit: &ENDPOINTS, value: self.max as u64 });
        }
        Ok(Ep(self.table.insert(Endpoint { gate: Gate::CONNECTING, is_known, ..Endpoint::default() })))
    }

    /// Makes an endpoint for a rail. The fds of the process bound their number.
    pub(crate) fn admit_rail(&mut self) -> Ep {
        self.rails += 1;
        Ep(self.table.insert(Endpoint { gate: Gate::CONNECTING, is_rail: true, ..Endpoint::default() }))
    }

    #[inline(always)]
    pub(crate) fn get(&self, ep: Ep) -> Option<&Endpoint> {
        self.table.get(ep.0)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, ep: Ep) -> Option<&mut Endpoint> {
        self.table.get_mut(ep.0)
    }

    /// Changes an endpoint, and has `progress` look at it if that is now needed.
    pub(crate) fn update(&mut self, ep: Ep, change: impl FnOnce(&mut Endpoint)) {
        let Some(endpoint) = self.table.get_mut(ep.0) else { return };
        change(endpoint);
        if !endpoint.listed
            && (endpoint.stalled || endpoint.is_due() || endpoint.tags.patience_ends().is_some())
        {
            endpoint.listed = true;
            self.todo.push_back(ep);
        }
    }

    /// Whether `ep` is connecting or up, and not ending.
    pub(crate) fn is_open(&self, ep: Ep) -> bool {
        self.get(ep).is_some_and(|endpoint| endpoint.check_open().is_ok())
    }

    pub(super) fn remove(&mut self, ep: Ep) -> Option<Endpoint> {
        self.table.remove(ep.0).inspect(|endpoint| self.rails -= usize::from(endpoint.is_rail))
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len() - self.rails
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Ep, &mut Endpoint)> {
        self.table
            .iter_mut()
            .filter(|(_, endpoint)| !endpoint.is_rail)
            .map(|(id, endpoint)| (Ep(id), endpoint))
    }

    pub(crate) fn ids(&mut self) -> Vec<Ep> {
        self.iter_mut().map(|(ep, _)| ep).collect()
    }
}

impl Endpoint {
    #[inline(always)]
    pub(super) fn accepts(&self, kind: u16) -> bool {
        self.pauses.is_empty() || (kind >= wire::CONTROL && self.outcome.is_none())
    }

    /// Gives the reason if it is ending.
    #[inline]
    pub(crate) fn check_open(&self) -> Result<()> {
        if self.gate.contains(Gate::ENDING) {
            self.outcome.unwrap_or(Ok(())).and(Err(Error::Closed))
        } else {
            Ok(())
        }
    }

    /// Refuses a call if any of `gates` is shut.
    #[inline]
    pub(crate) fn pass(&mut self, gates: Gate) -> Result<()> {
        self.check_open()?;
        if self.gate.intersects(gates) { Err(self.block()) } else { Ok(()) }
    }

    /// Refuses an operation that would be one too many.
    pub(crate) fn check_pending(&mut self) -> Result<()> {
        if self.pending.len() + self.in_link.len() < MAX_PENDING { Ok(()) } else { Err(self.block()) }
    }

    pub(crate) fn block(&mut self) -> Error {
        self.blocked = true;
        Error::WouldBlock
    }

    pub(crate) fn unblock(&mut self) {
        if std::mem::take(&mut self.blocked) {
            self.due |= Due::WRITABLE;
        }
    }

    /// Whether no operation of ours is under way.
    pub(crate) fn is_quiet(&self) -> bool {
        self.pending.is_empty() && self.in_link.is_empty()
    }

    /// Lets calls go on, now that an operation has finished, unless a fence waits for more.
    pub(crate) fn lift_fence(&mut self) {
        if self.is_quiet() {
            self.gate -= Gate::FENCED;
        }
        if !self.gate.contains(Gate::FENCED) {
            self.unblock();
        }
    }

    pub(crate) fn end(&mut self, outcome: Result<()>) {
        self.outcome.get_or_insert(outcome);
        self.gate |= Gate::ENDING;
        self.pauses |= Pauses::BY_END;
    }

    pub(crate) fn is_connecting(&self) -> bool {
        self.gate.contains(Gate::CONNECTING)
    }

    pub(super) fn come_up(&mut self) {
        self.awaits_acceptance = false;
        self.gate -= Gate::CONNECTING;
        self.due |= Due::CONNECTED;
        self.unblock();
    }

    pub(super) fn set_paused(&mut self, reason: Pauses, is_paused: bool) {
        if self.pauses == reason && !is_paused && self.is_established {
            self.due |= Due::RESUME;
        }
        self.pauses.set(reason, is_paused);
    }

    pub(super) fn begin_closing(&mut self) {
        if self.outcome.is_none() {
            self.gate |= Gate::ENDING;
            self.set_paused(Pauses::BY_USER, false);
        }
    }

    pub(crate) fn owes_close(&self) -> bool {
        self.gate.contains(Gate::ENDING)
            && !self.closing.sent
            && self.in_link.is_empty()
            && !self.tags.has_records()
    }

    pub(super) fn has_unsent(&self) -> bool {
        let has_request =
            if self.sent < self.pending.len() { self.sent < MAX_PENDING } else { self.owes_close() };
        self.is_established && (has_request || !self.owed.is_empty())
    }

    pub(crate) fn has_closed(&self) -> bool {
        self.closing.sent && self.closing.received && self.is_quiet() && self.owed.is_empty()
    }

    /// Whether `progress` has something to do for it now.
    pub(crate) fn is_due(&self) -> bool {
        !self.due.is_empty()
            || self.outcome.is_some()
            || self.setup_failure.is_some()
            || self.has_tagged_work()
            || self.in_link.has_sequel_due()
            || (!self.stalled && self.has_unsent())
    }

    pub(crate) fn may_say_goodbye(&self) -> bool {
        let is_users = |op: &Op| !matches!(op, Op::Import { .. } | Op::Sync(Waiter::Fence));
        !matches!(self.outcome, Some(Err(_)))
            && !self.pending.iter().any(is_users)
            && self.in_link.is_empty()
            && !self.tags.has_unfinished_sends()
    }
}
