//! The state of the protocol for one endpoint.

use std::collections::VecDeque;

use uct::{Attributes, Ep, Error, Features, Result, Settings};

use crate::settings::{TAG_EAGER_CREDIT, TAG_EAGER_MAX, TAG_MAX_HEADERS, TAG_MAX_POSTED, TAG_RMA_FROM};
use crate::wire::{self, Control};

/// The settings, read once.
#[derive(Debug)]
pub(crate) struct Limits {
    eager_max: usize,
    pub(crate) credit: Credit,
    rma_from: Option<usize>,
    pub(crate) max_posted: usize,
    pub(crate) stream_from: usize,
}

impl Limits {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            eager_max: settings.get(&TAG_EAGER_MAX).0,
            credit: Credit {
                bytes: settings.get(&TAG_EAGER_CREDIT).0,
                headers: settings.get(&TAG_MAX_HEADERS).0,
            },
            rma_from: settings.get(&TAG_RMA_FROM).map(|size| size.0),
            stream_from: uct::ucs::racy::stream_threshold(settings),
            max_posted: settings.get(&TAG_MAX_POSTED).0,
        }
    }
}

/// Room for unexpected messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credit {
    pub(crate) bytes: usize,
    pub(crate) headers: usize,
}

/// How long messages move on one endpoint.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Plan {
    pub(crate) eager_max: usize,
    /// The bytes in one message of a stream.
    pub(crate) piece: usize,
    /// The length from which gets and puts move it.
    pub(crate) rma_from: usize,
    /// The kernel copies, which keeps a CPU busy, so each side moves half.
    pub(crate) shares_work: bool,
}

impl Plan {
    pub(crate) fn new(attributes: &Attributes, limits: &Limits) -> Self {
        let has = |feature| attributes.features.contains(feature);
        let is_one_sided = has(Features::ONE_SIDED_RMA);
        // What maps memory reaches only the library's own, and a slice would go through its queue.
        let maps = has(Features::ONE_SIDED_ATOMICS) && !has(Features::INTER_HOST);
        let shares_work = is_one_sided && !maps && !has(Features::INTER_HOST);
        let best_from = match (has(Features::INTER_HOST), is_one_sided) {
            (true, true) => 0,
            (true, false) => 128 << 10,
            _ if shares_work => 256 << 10,
            _ => usize::MAX,
        };
        let eager_max = limits.eager_max.min(attributes.max_message - 8);
        Self {
            eager_max,
            piece: attributes.max_message.min(32 << 10),
            rma_from: limits.rma_from.unwrap_or(best_from.max(eager_max + 1)).max(2),
            shares_work,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Peer {
    pub(crate) ep: Ep,
    pub(crate) plan: Plan,
    /// Its hello has come.
    pub(crate) is_greeted: bool,
    /// What we may still send, what it may, and what it is owed. Until its hello, all are zero.
    pub(crate) ours: Credit,
    pub(crate) theirs: Credit,
    owed: Credit,
    /// Credit goes back once this much is owed.
    worth_returning: Credit,
    pub(crate) is_owed_credit: bool,
    /// Each with the transfer that waits for it to leave.
    pub(crate) control: VecDeque<(Control, Option<usize>)>,
    /// Operations by id: sends with bytes to stream, receives that await those, and gets and puts to start.
    pub(crate) streaming: VecDeque<usize>,
    pub(crate) awaiting: VecDeque<usize>,
    pub(crate) starting: VecDeque<usize>,
    /// The bytes that are yet to come to those that are `awaiting`.
    pub(crate) awaited: usize,
    /// A send gave `WouldBlock`.
    pub(crate) is_blocked: bool,
    /// It is listed to be pumped.
    pub(crate) is_due: bool,
}

impl Peer {
    pub(crate) fn new(ep: Ep, limits: &Limits) -> Self {
        let Credit { bytes, headers } = limits.credit;
        Self {
            ep,
            plan: Plan::default(),
            is_greeted: false,
            ours: Credit::default(),
            theirs: Credit::default(),
            owed: Credit::default(),
            worth_returning: Credit { bytes: bytes.div_ceil(4).max(1), headers: headers.div_ceil(4) },
            is_owed_credit: false,
            control: [(Control::new(wire::HELLO, [wire::VERSION, bytes as u64, headers as u64]), None)]
                .into(),
            streaming: VecDeque::new(),
            awaiting: VecDeque::new(),
            starting: VecDeque::new(),
            awaited: 0,
            is_blocked: false,
            is_due: false,
        }
    }

    pub(crate) fn lacks_credit_for(&self, len: usize) -> bool {
        len <= self.plan.eager_max && self.ours.bytes < Credit::for_eager(len).bytes
    }

    /// Counts a message that has come against its credit.
    pub(crate) fn charge(&mut self, cost: Credit) -> Result<()> {
        let (bytes, headers) =
            (self.theirs.bytes.checked_sub(cost.bytes), self.theirs.headers.checked_sub(cost.headers));
        let (bytes, headers) = bytes.zip(headers).ok_or(Error::Protocol("it sent more than its credit"))?;
        self.theirs = Credit { bytes, headers };
        Ok(())
    }

    /// Notes that a message has found its receive, and returns whether credit is now to be sent.
    #[inline(always)]
    pub(crate) fn refund(&mut self, cost: Credit) -> bool {
        self.owed = Credit { bytes: self.owed.bytes + cost.bytes, headers: self.owed.headers + cost.headers };
        // A peer that is nearly out of headers may be waiting for this very one.
        (cost.bytes > 0 && self.owed.bytes >= self.worth_returning.bytes)
            || (cost.headers > 0
                && self.owed.headers >= self.worth_returning.headers.min(self.theirs.headers))
    }

    /// Returns what is owed, if `send` takes the message. Until then the peer cannot spend it.
    pub(crate) fn return_credit(&mut self, send: impl FnOnce(&Control) -> Result<()>) -> Result<()> {
        let Credit { bytes, headers } = self.owed;
        send(&Control::new(wire::CREDIT, [bytes as u64, headers as u64]))?;
        self.theirs = Credit { bytes: self.theirs.bytes + bytes, headers: self.theirs.headers + headers };
        (self.owed, self.is_owed_credit) = (Credit::default(), false);
        Ok(())
    }

    /// Whether it has no headers left although some were freed.
    pub(crate) fn is_starved(&self) -> bool {
        self.theirs.headers == 0 && self.owed.headers > 0
    }
}

impl Credit {
    pub(crate) const HEADER: Self = Self { bytes: 0, headers: 1 };

    #[inline(always)]
    pub(crate) fn for_eager(len: usize) -> Self {
        Self { bytes: len + wire::OVERHEAD, headers: 0 }
    }
}

/// The peers, by the index of their endpoint.
#[derive(Debug, Default)]
pub(crate) struct Peers(Vec<Option<Peer>>);

impl Peers {
    #[inline(always)]
    pub(crate) fn get(&mut self, ep: Ep) -> Option<&mut Peer> {
        self.0.get_mut(ep.index())?.as_mut().filter(|peer| peer.ep == ep)
    }

    pub(crate) fn admit(&mut self, ep: Ep, limits: &Limits) -> &mut Peer {
        if self.0.len() <= ep.index() {
            self.0.resize_with(ep.index() + 1, || None);
        }
        self.0[ep.index()].get_or_insert_with(|| Peer::new(ep, limits))
    }

    pub(crate) fn remove(&mut self, ep: Ep) -> Option<Peer> {
        self.0.get_mut(ep.index())?.take_if(|peer| peer.ep == ep)
    }
}
