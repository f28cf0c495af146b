//! What must be kept of each operation until it can be reported.

use foldhash::HashMap;
use slab::Slab;
use uct::{Ep, Error, Ticket};

use crate::completion::Completion;
use crate::memory::Results;
use crate::sys::{Context, CqEntry, FI_ADDR_NOTAVAIL};

/// What every call that starts an operation says.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) peer: u64,
    pub(crate) context: Context,
    /// Without any, the endpoint's defaults hold.
    pub(crate) flags: Option<u64>,
    /// It is one of the `fi_inject` calls, whose success is never queued.
    pub(crate) is_inject: bool,
}

impl Call {
    #[inline(always)]
    pub(crate) fn plain(peer: u64, context: Context) -> Self {
        Self { peer, context, flags: None, is_inject: false }
    }

    #[inline(always)]
    pub(crate) fn with_flags(peer: u64, context: Context, flags: u64) -> Self {
        Self { flags: Some(flags), ..Self::plain(peer, context) }
    }

    #[inline(always)]
    pub(crate) fn inject(peer: u64) -> Self {
        Self { is_inject: true, ..Self::with_flags(peer, 0, crate::sys::FI_INJECT) }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Operation {
    pub(super) context: Context,
    /// The flags of its completion. It is never reported if there are none.
    pub(super) kind: u64,
    /// Whether its success is queued.
    pub(super) is_queued: bool,
    /// The address and the length of a receive's memory.
    pub(super) address: usize,
    pub(super) capacity: usize,
    /// The key of its [`Extra`].
    pub(super) extra: Option<u32>,
}

impl Operation {
    #[inline(always)]
    pub(super) fn completion(&self) -> Completion {
        let entry = CqEntry { op_context: self.context, flags: self.kind, ..CqEntry::default() };
        Completion { entry, source: FI_ADDR_NOTAVAIL }
    }
}

/// What only injects, reads, writes and atomics need.
pub(super) struct Extra {
    pub(super) ep: Ep,
    pub(super) is_injected: bool,
    /// The requests that have yet to finish, and the first failure among the others.
    pub(super) requests: usize,
    pub(super) failure: Option<Error>,
    /// The caller's bytes, if it may reuse its memory at once.
    #[expect(dead_code, reason = "a request points into it")]
    pub(super) copy: Vec<u8>,
    pub(super) results: Results,
    /// The data and the length that the target of a write is told of.
    pub(super) notice: Option<(u32, usize)>,
}

impl Extra {
    pub(super) fn new(ep: Ep, is_injected: bool) -> Self {
        Self {
            ep,
            is_injected,
            requests: 0,
            failure: None,
            copy: Vec::new(),
            results: Results::default(),
            notice: None,
        }
    }
}

#[derive(Default)]
pub(super) struct Operations {
    /// By the index of the request. An entry is left as it is when that has finished.
    by_request: Vec<(Option<Ticket>, Operation)>,
    /// It exists only for a while after a cancel.
    by_context: Option<ContextIndex>,
    pub(super) extras: Slab<Extra>,
    /// The sum of their requests.
    pub(super) extra_requests: usize,
}

#[derive(Default)]
struct ContextIndex {
    tickets: HashMap<Context, Vec<Ticket>>,
    insertions: usize,
}

impl Operations {
    #[inline(always)]
    pub(super) fn insert(&mut self, ticket: Ticket, operation: Operation) {
        if self.by_request.len() <= ticket.index() {
            self.grow(ticket.index());
        }
        self.by_request[ticket.index()] = (Some(ticket), operation);
        if self.by_context.is_some() {
            self.index_context(operation.context, ticket);
        }
    }

    #[cold]
    fn grow(&mut self, index: usize) {
        self.by_request.resize(index + 1, Default::default());
    }

    /// Keeps an operation that has one or more requests.
    pub(super) fn insert_with(&mut self, tickets: &[Ticket], operation: Operation, extra: Extra) {
        let extra = Some(self.extras.insert(Extra { requests: tickets.len(), ..extra }) as u32);
        self.extra_requests += tickets.len();
        tickets.iter().for_each(|&ticket| self.insert(ticket, Operation { extra, ..operation }));
    }

    #[inline(always)]
    pub(super) fn get(&self, ticket: Ticket) -> &Operation {
        &self.by_request[ticket.index()].1
    }

    /// Offers `take` the requests that have this context, or had, until it takes one. Returns whether it did.
    pub(super) fn take_by_context(&mut self, context: Context, take: impl FnMut(Ticket) -> bool) -> bool {
        let index = self.by_context.get_or_insert_with(|| {
            let mut index = ContextIndex::default();
            for (ticket, operation) in &self.by_request {
                index.tickets.entry(operation.context).or_default().extend(ticket);
            }
            index
        });
        let Some(tickets) = index.tickets.get_mut(&context) else { return false };
        // One that cannot be taken now never can.
        std::iter::from_fn(|| tickets.pop()).any(take)
    }

    /// The index is dropped when keeping it has cost as much as making it anew.
    #[cold]
    fn index_context(&mut self, context: Context, ticket: Ticket) {
        if let Some(index) = &mut self.by_context {
            index.tickets.entry(context).or_default().push(ticket);
            index.insertions += 1;
        }
        self.by_context.take_if(|index| index.insertions > self.by_request.len());
    }

    /// The endpoints with operations whose callers may think them finished.
    pub(super) fn injected_to(&self) -> impl Iterator<Item = Ep> {
        self.extras.iter().filter(|(_, extra)| extra.is_injected).map(|(_, extra)| extra.ep)
    }
}
