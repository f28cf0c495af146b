//! What the engine keeps for tagged messages, and their part in the life of an endpoint.

use std::collections::VecDeque;
use std::time::Instant;

use foldhash::HashMap;

use super::budget::{Account, Budget, RESERVE};
use super::multi::Multi;
use super::posted::Posted;
use super::rendezvous::{Ended, Transfers};
use super::unexpected::Unexpected;
use crate::engine::endpoint::Endpoint;
use crate::request::{Index, List};
use crate::settings::{TAG_BUDGET, TAG_EAGER_MAX, TAG_MAX_ALLOC, TAG_MAX_QUEUED};
use crate::transport::Core;
use crate::{Ep, Error, Settings};

#[derive(Default)]
pub(crate) struct Tags {
    pub(crate) posted: Posted,
    pub(super) unexpected: Unexpected,
    pub(crate) budget: Budget,
    /// That of the last message to arrive.
    pub(super) last_number: u64,
    /// How many receives that were given up still take a message from each peer.
    pub(super) orphans: HashMap<Ep, usize>,
    pub(super) multis: HashMap<Index, Multi>,
    /// Rendezvous that are over, and whose requests finish once no peer can reach their memory.
    pub(super) ended: VecDeque<Ended>,
    /// The user is known to want tagged messages, so peers are given credit before they ask.
    pub(super) is_wanted: bool,
    pub(super) eager_max: usize,
    pub(crate) max_queued: usize,
    pub(super) max_alloc: usize,
}

/// The state for one peer.
#[derive(Default)]
pub(crate) struct Peer {
    /// What we may still send to it.
    pub(super) credit: usize,
    /// The longest message that is sent at once.
    pub(super) eager_max: usize,
    /// Something waits to be sent, which a new message must not overtake.
    pub(super) is_backlogged: bool,
    /// The sends that wait for their turn.
    pub(super) queue: List,
    pub(super) queued: usize,
    /// The first of them waits for more credit.
    pub(super) lacks_credit: bool,
    /// What it may send to us.
    pub(super) account: Account,
    pub(super) transfers: Option<Box<Transfers>>,
}

impl Tags {
    pub(crate) fn new(settings: &Settings) -> Self {
        let mut tags = Self::default();
        tags.configure(settings);
        tags
    }

    pub(super) fn configure(&mut self, settings: &Settings) {
        self.budget.limit = settings.get(&TAG_BUDGET).0;
        self.eager_max = settings.get(&TAG_EAGER_MAX).0;
        self.max_queued = settings.get(&TAG_MAX_QUEUED).0;
        self.max_alloc = settings.get(&TAG_MAX_ALLOC).0;
    }

    /// Readies an endpoint that has been established. Each side starts with the reserve as its credit.
    pub(crate) fn greet(&self, endpoint: &mut Endpoint) {
        let peer = &mut endpoint.tags;
        (peer.credit, peer.eager_max) = (RESERVE, self.eager_max.min(endpoint.max_message));
        peer.account = Account::new(self.is_wanted);
    }

    #[inline(always)]
    pub(crate) fn has_ended_transfers(&self) -> bool {
        !self.ended.is_empty()
    }
}

impl Peer {
    /// Whether records of a rendezvous wait for room.
    #[inline]
    pub(crate) fn has_records(&self) -> bool {
        self.transfers.as_ref().is_some_and(|transfers| transfers.has_records())
    }

    pub(crate) fn has_unfinished_sends(&self) -> bool {
        self.queued > 0 || self.transfers.as_ref().is_some_and(|transfers| transfers.has_outgoing())
    }

    /// When to look whether the peer still moves the bytes that this side could fetch itself.
    #[inline]
    pub(crate) fn patience_ends(&self) -> Option<Instant> {
        self.transfers.as_ref()?.patience_ends()
    }
}

impl Core {
    /// Fails the requests that involve `ep`, which has been removed. Its messages that have come whole stay.
    pub(crate) fn end_tagged(&mut self, ep: Ep, mut peer: Peer, error: Error) {
        self.tags.budget.close(&peer.account);
        self.relieve_starved();
        if let Some(transfers) = peer.transfers {
            transfers.fail_all(error, &mut self.requests, &mut self.tags.ended);
        }
        self.conclude_transfers();
        while let Some(index) = peer.queue.first() {
            self.requests.unlink(&mut peer.queue, index);
            self.finish(index, Err(error));
        }
        for index in self.tags.posted.take_all_from(&mut self.requests, ep) {
            self.finish(index, Err(error));
        }
    }
}
