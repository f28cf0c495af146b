//! The engine's state for one peer.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::imports::Known;
use super::in_link::InLink;
use super::wire::{Answer, Terms};
use crate::transport::{Block, Id, InFlight, MAX_PENDING};
use crate::{Error, Result, Token};

bitflags::bitflags! {
    /// Why an endpoint takes no new operation.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct Gate: u8 {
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
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct Due: u8 {
        const CONNECTED = 1;
        const RESUME = 1 << 1;
        const WRITABLE = 1 << 2;
    }
}

/// An operation of ours that the peer answers.
pub(super) enum Op {
    /// `offset` moves on as pieces are sent.
    Put {
        token: Token,
        region: u64,
        offset: u64,
        source: InFlight,
    },
    Get {
        token: Token,
        region: u64,
        offset: u64,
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
pub(super) enum Waiter {
    Flush(Token),
    /// An index into `Core::flushes`.
    FlushAll(usize),
    Fence,
}

/// A record that we owe the peer.
pub(super) enum Owed {
    Reply(Answer),
    Lent(Answer, Terms),
    /// `offset` and `len` move on as pieces are sent.
    Data {
        block: Arc<Block>,
        offset: u64,
        len: usize,
    },
    Release(u64),
    Revoke(u64),
}

#[derive(Default)]
pub(super) struct Closing {
    pub(super) asked: bool,
    pub(super) sent: bool,
    pub(super) received: bool,
    /// The flushes of the whole iface that wait for the end.
    pub(super) flushes: Vec<usize>,
}

pub(super) struct Endpoint<C> {
    pub(super) conn: Option<C>,
    pub(super) gate: Gate,
    /// No message may be delivered.
    pub(super) paused: bool,
    /// Records were sent that the peer may not have acted on, and that no `SYNC` follows yet.
    pub(super) unsynced: bool,
    /// A call gave `WouldBlock`.
    pub(super) blocked: bool,
    /// The link has no room.
    pub(super) stalled: bool,
    /// It is in `Core::todo`.
    pub(super) listed: bool,
    /// The user has, or will get, its handle.
    pub(super) claimed: bool,
    pub(super) due: Due,
    pub(super) peer_process: u64,
    /// The first `sent` of them have left.
    pub(super) pending: VecDeque<Op>,
    pub(super) sent: usize,
    pub(super) in_link: InLink,
    pub(super) owed: VecDeque<Owed>,
    /// How many of `owed` answer a request.
    pub(super) unanswered: usize,
    /// The first failure of a put of ours, for the next flush; and of one of the peer's, for its next `SYNC`.
    pub(super) our_failure: Option<Error>,
    pub(super) their_failure: Option<Error>,
    /// The peer's regions, by id, and whether one is being asked for.
    pub(super) imports: HashMap<u64, Known>,
    pub(super) importing: bool,
    /// Those of `imports` that were released, and their regions. Ids grow, so the first is the least recent.
    pub(super) cached: BTreeMap<Id, u64>,
    /// The ids of our regions that the peer has a grant of.
    pub(super) leased: HashSet<u64>,
    pub(super) closing: Closing,
    /// How it ended, from then until that is reported.
    pub(super) outcome: Option<Result<()>>,
}

impl<C> Default for Endpoint<C> {
    fn default() -> Self {
        Self {
            conn: None,
            gate: Gate::CONNECTING,
            paused: false,
            unsynced: false,
            blocked: false,
            stalled: false,
            listed: false,
            claimed: false,
            due: Due::empty(),
            peer_process: 0,
            pending: VecDeque::new(),
            sent: 0,
            in_link: InLink::default(),
            owed: VecDeque::new(),
            unanswered: 0,
            our_failure: None,
            their_failure: None,
            imports: HashMap::new(),
            importing: false,
            cached: BTreeMap::new(),
            leased: HashSet::new(),
            closing: Closing::default(),
            outcome: None,
        }
    }
}

impl<C> Endpoint<C> {
    /// Gives the reason if it is ending.
    pub(super) fn check_open(&self) -> Result<()> {
        if self.gate.contains(Gate::ENDING) {
            self.outcome.unwrap_or(Ok(())).and(Err(Error::Closed))
        } else {
            Ok(())
        }
    }

    /// Refuses a call if any of `gates` is shut.
    pub(super) fn pass(&mut self, gates: Gate) -> Result<()> {
        self.check_open()?;
        if self.gate.intersects(gates) { Err(self.block()) } else { Ok(()) }
    }

    /// Refuses an operation that would be one too many.
    pub(super) fn check_pending(&mut self) -> Result<()> {
        if self.pending.len() + self.in_link.len() < MAX_PENDING { Ok(()) } else { Err(self.block()) }
    }

    pub(super) fn block(&mut self) -> Error {
        self.blocked = true;
        Error::WouldBlock
    }

    pub(super) fn unblock(&mut self) {
        if std::mem::take(&mut self.blocked) {
            self.due |= Due::WRITABLE;
        }
    }

    /// Whether no operation of ours is under way.
    pub(super) fn is_quiet(&self) -> bool {
        self.pending.is_empty() && self.in_link.is_empty()
    }

    /// Lets calls go on, now that an operation has finished, unless a fence waits for more.
    pub(super) fn lift_fence(&mut self) {
        if self.is_quiet() {
            self.gate -= Gate::FENCED;
        }
        if !self.gate.contains(Gate::FENCED) {
            self.unblock();
        }
    }

    pub(super) fn end(&mut self, outcome: Result<()>) {
        self.outcome.get_or_insert(outcome);
        self.gate |= Gate::ENDING;
        self.paused = true;
    }

    pub(super) fn owes_close(&self) -> bool {
        self.gate.contains(Gate::ENDING) && !self.closing.sent && self.in_link.is_empty()
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.conn.is_some() && (!self.owed.is_empty() || self.sent < self.pending.len() || self.owes_close())
    }

    pub(super) fn has_closed(&self) -> bool {
        self.closing.sent && self.closing.received && self.is_quiet() && self.owed.is_empty()
    }

    /// Whether `progress` has something to do for it now.
    pub(super) fn is_due(&self) -> bool {
        !self.due.is_empty()
            || self.outcome.is_some()
            || self.in_link.has_sequel_due()
            || (!self.stalled && self.has_unsent())
    }

    pub(super) fn may_say_goodbye(&self) -> bool {
        let is_users = |op: &Op| !matches!(op, Op::Import { .. } | Op::Sync(Waiter::Fence));
        !matches!(self.outcome, Some(Err(_))) && !self.pending.iter().any(is_users) && self.in_link.is_empty()
    }
}
