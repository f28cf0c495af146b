//! The entries of a cache: all that its lock guards. Nothing here calls a registrar or frees a buffer.

use std::collections::BTreeSet;
use std::fmt;

use slab::Slab;
use ucs::alloc::Allocation;

use super::hit::{Directory, Slot, Use};
use super::index::{Index, Item};
use super::registrar::Registration;
use super::request::{Keep, Voucher};
use super::span::Span;
use super::{Access, Request, Stats};

/// What an entry stands for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    /// The bytes that it serves. It pins their whole pages.
    pub(super) span: Span,
    pub(super) access: Access,
    pub(super) voucher: Voucher,
    pub(super) is_persistent: bool,
}

impl Terms {
    /// Whether a hit needs no further check, and so no lock.
    fn is_trusted(&self) -> bool {
        !matches!(self.voucher, Voucher::Monitor | Voucher::BufferId(_))
    }

    fn serves(&self, request: &Request<'_>) -> bool {
        self.access.contains(request.access)
            && (self.is_persistent || request.keep != Keep::Persistent)
            && (!matches!(self.voucher, Voucher::BufferId(_)) || self.voucher == request.voucher)
    }
}

pub(super) struct Entry<H> {
    pub(super) terms: Terms,
    /// `None` until it is registered, and while the cache is suspended.
    pub(super) registration: Option<Registration<H>>,
    /// A freed buffer, which lives until the entry is reused or deregistered.
    pub(super) memory: Option<Allocation>,
    queued_at: Option<u64>,
}

/// An entry is in `index` until its memory goes, even while it is hidden, so that its guards learn of that.
pub(super) struct Entries<H> {
    all: Slab<Entry<H>>,
    index: Index,
    /// Candidates for eviction, by when they were last used as of being queued. Hits do not reorder it.
    queue: BTreeSet<(u64, usize)>,
    /// Freed buffers, by length.
    spares: BTreeSet<(usize, usize)>,
    spare_bytes: usize,
    /// Tickets that were carried out of slots, less those that were no hits. It wraps.
    ticket_correction: u64,
    /// Entries to deregister once the lock is released.
    pub(super) retired: Vec<Entry<H>>,
    pub(super) stats: Stats,
    pub(super) leave_pinned: bool,
    pub(super) is_suspended: bool,
}

impl<H> Entries<H> {
    pub(super) fn new(leave_pinned: bool) -> Self {
        Self {
            all: Slab::new(),
            index: Index::default(),
            queue: BTreeSet::new(),
            spares: BTreeSet::new(),
            spare_bytes: 0,
            ticket_correction: 0,
            retired: Vec::new(),
            stats: Stats::default(),
            leave_pinned,
            is_suspended: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}

/// The entries with their slots, while the lock is held.
pub(super) struct Table<'a, 'd, H> {
    pub(super) entries: &'a mut Entries<H>,
    pub(super) directory: &'d Directory,
}

impl<'d, H> Table<'_, 'd, H> {
    pub(super) fn entry(&mut self, id: usize) -> &mut Entry<H> {
        &mut self.entries.all[id]
    }

    pub(super) fn ids(&self) -> Vec<usize> {
        self.entries.all.iter().map(|(id, _)| id).collect()
    }

    /// Counts a user of entry `id`, if it exists.
    pub(super) fn hold(&self, id: usize) -> Option<Use<'d>> {
        self.entries.all.contains(id).then(|| self.directory.add_user(id))
    }

    /// Counts a user of the best entry for `request`.
    pub(super) fn use_best(&mut self, request: &Request<'_>) -> Option<(Use<'d>, Voucher)> {
        if let Voucher::BufferId(_) = request.voucher {
            let is_stale = |voucher| matches!(voucher, Voucher::BufferId(_)) && voucher != request.voucher;
            self.invalidate(request.span, is_stale);
        }
        let Item { id, .. } = self.entries.index.best(request.span, |id| {
            let terms = &self.entries.all[id].terms;
            (terms.serves(request) && self.slot(id).is_usable()).then_some(terms.is_persistent)
        })?;
        let terms = self.entry(id).terms;
        if terms.is_trusted() {
            self.directory.hint(request.span.start, id);
        }
        self.correct_tickets(id, 0);
        Some((self.directory.add_user(id), terms.voucher))
    }

    /// Hides the entries that `terms` can take over, and widens it to serve their requests as well.
    pub(super) fn absorb(&mut self, terms: &mut Terms, max_len: usize) -> bool {
        let (asked, merges) = (terms.span, self.entries.stats.merges);
        self.for_overlapping(asked, |table, id| {
            let old = table.entry(id).terms;
            let span = terms.span.hull(old.span);
            let is_alike = old.voucher == terms.voucher && !old.is_persistent;
            if is_alike && table.slot(id).is_open() && span.pages().len() <= max_len {
                (terms.span, terms.access) = (span, terms.access | old.access);
                table.entries.stats.merges += 1;
                table.hide(id);
            }
        });
        self.entries.stats.merges > merges
    }

    /// Adds a hidden entry with one user, so that it hears of invalidations while it is being registered.
    pub(super) fn add(&mut self, terms: Terms) -> Use<'d> {
        let id = self.entries.all.insert(Entry { terms, registration: None, memory: None, queued_at: None });
        self.entries.index.insert(Item { span: terms.span, id });
        if self.directory.grow(self.entries.all.len()) {
            self.entries.all.iter().for_each(|(id, entry)| self.directory.hint(entry.terms.span.start, id));
        }
        self.correct_tickets(id, 1);
        self.directory.occupy(id)
    }

    /// Lets lookups find a registered entry, first of all those that start near `address`.
    pub(super) fn open(&mut self, id: usize, address: usize) {
        let (terms, slot) = (self.entry(id).terms, self.slot(id));
        if terms.is_trusted() {
            slot.serve(terms.span, terms.access);
            self.directory.hint(address, id);
        }
        slot.open();
        if terms.is_persistent || (self.entries.leave_pinned && terms.voucher != Voucher::Owner) {
            self.keep(id);
        }
    }

    pub(super) fn release(&mut self, id: usize) {
        let slot = self.slot(id);
        if !slot.remove_user() {
            return;
        }
        let is_kept = self.entries.leave_pinned && !self.entries.is_suspended;
        if slot.is_open() && (is_kept || self.entry(id).terms.is_persistent) {
            self.keep(id)
        } else {
            self.hide(id)
        }
    }

    /// Hides an entry, and retires it now or at its last release.
    pub(super) fn hide(&mut self, id: usize) {
        self.dequeue(id);
        self.unlist_spare(id);
        if self.slot(id).hide() {
            self.retire(id);
        }
    }

    /// Hides the entries in `span` whose voucher is `affected`, and tells their guards.
    pub(super) fn invalidate(&mut self, span: Span, affected: impl Fn(Voucher) -> bool) {
        self.for_overlapping(span, |table, id| {
            let terms = table.entry(id).terms;
            if affected(terms.voucher) {
                table.entries.stats.invalidations += 1;
                table.entries.index.remove(Item { span: terms.span, id });
                table.slot(id).mark_gone();
                table.hide(id);
            }
        });
    }

    /// Retires an entry if it is open, unused and not persistent. Returns its length.
    pub(super) fn drop_if_unused(&mut self, id: usize) -> Option<usize> {
        let (terms, slot) = (self.entry(id).terms, self.slot(id));
        self.dequeue(id);
        (!terms.is_persistent && slot.is_open() && slot.hide_if_unused()).then(|| {
            self.retire(id);
            terms.span.pages().len()
        })
    }

    /// The unused entry that was used longest ago, and when that was.
    pub(super) fn oldest(&mut self) -> Option<(u64, usize)> {
        // Bounded, since other threads may go on using what was just queued again.
        for _ in 0..self.entries.queue.len() {
            let &(queued_at, id) = self.entries.queue.first()?;
            if self.slot(id).attend_if_used() {
                self.dequeue(id);
            } else if self.slot(id).last_used() != queued_at {
                self.enqueue(id);
            } else {
                break;
            }
        }
        self.entries.queue.first().copied()
    }

    /// Gives a freed buffer to its entry, and lists it for reuse if the spares stay within `max_bytes`.
    pub(super) fn add_spare(&mut self, id: usize, memory: Allocation, max_bytes: usize) {
        let len = memory.len();
        self.entry(id).memory = Some(memory);
        if len > max_bytes || !self.slot(id).is_open() || !self.entries.leave_pinned {
            return self.hide(id);
        }
        while self.entries.spare_bytes > max_bytes - len {
            let spares = self.entries.spares.iter().map(|&(_, id)| id);
            let Some(oldest) = spares.min_by_key(|&id| self.slot(id).last_used()) else { break };
            self.entries.stats.evictions += 1;
            self.hide(oldest);
        }
        self.entries.spares.insert((len, id));
        self.entries.spare_bytes += len;
        self.enqueue(id);
    }

    /// Takes the shortest freed buffer that has `access`, and from `len` to twice as many bytes.
    pub(super) fn take_spare(&mut self, len: usize, access: Access) -> Option<(Use<'d>, Allocation)> {
        let mut fitting = self.entries.spares.range((len, 0)..=(len.saturating_mul(2), usize::MAX));
        let &(_, id) = fitting.find(|&&(_, id)| self.entries.all[id].terms.access == access)?;
        self.unlist_spare(id);
        self.entries.stats.recycled += 1;
        let memory = self.entry(id).memory.take()?;
        Some((self.directory.add_user(id), memory))
    }

    pub(super) fn stats(&self) -> Stats {
        let Entries { all, stats, ticket_correction, .. } = &*self.entries;
        Stats {
            hits: stats.hits + self.directory.tickets().wrapping_add(*ticket_correction),
            entries: all.len() as u64,
            in_use: all.iter().filter(|&(id, _)| self.slot(id).users() > 0).count() as u64,
            ..*stats
        }
    }

    fn slot(&self, id: usize) -> &'d Slot {
        self.directory.slot(id)
    }

    /// Visits the entries in `span`. `visit` may remove them.
    fn for_overlapping(&mut self, span: Span, mut visit: impl FnMut(&mut Self, usize)) {
        let mut last = None;
        while let Some(item) = self.entries.index.next_overlapping(span, last) {
            visit(self, item.id);
            last = Some(item);
        }
    }

    fn correct_tickets(&mut self, id: usize, not_hits: u64) {
        let change = self.slot(id).carry().wrapping_sub(not_hits);
        self.entries.ticket_correction = self.entries.ticket_correction.wrapping_add(change);
    }

    /// Leaves an entry registered when it is unused, so that its releases need no lock.
    fn keep(&mut self, id: usize) {
        self.slot(id).stop_attending();
        if !self.entry(id).terms.is_persistent {
            self.enqueue(id);
        }
    }

    fn enqueue(&mut self, id: usize) {
        self.dequeue(id);
        let last_used = self.slot(id).last_used();
        self.entry(id).queued_at = Some(last_used);
        self.entries.queue.insert((last_used, id));
    }

    fn dequeue(&mut self, id: usize) {
        if let Some(queued_at) = self.entry(id).queued_at.take() {
            self.entries.queue.remove(&(queued_at, id));
        }
    }

    fn unlist_spare(&mut self, id: usize) {
        if let Some(len) = self.entry(id).memory.as_ref().map(|memory| memory.len())
            && self.entries.spares.remove(&(len, id))
        {
            self.entries.spare_bytes -= len;
        }
    }

    fn retire(&mut self, id: usize) {
        self.unlist_spare(id);
        let mut entry = self.entries.all.remove(id);
        self.entries.index.remove(Item { span: entry.terms.span, id });
        entry.registration.iter_mut().for_each(|registration| registration.charge.announce_refund());
        self.entries.retired.push(entry);
    }
}

/// A line for each entry whose memory is still there, by address.
impl<H> fmt::Display for Table<'_, '_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.index.overlapping(Span::ALL).try_for_each(|Item { span, id }| {
            let (Entry { terms, memory, .. }, slot) = (&self.entries.all[id], self.slot(id));
            let standing = match (slot.is_open(), terms.is_persistent, memory.is_some()) {
                (false, ..) => "hidden",
                (_, true, _) => "persistent",
                (_, _, true) => "spare",
                _ => "cached",
            };
            let (Terms { access, voucher, .. }, users) = (terms, slot.users());
            writeln!(f, "{span:?} {standing} {access:?} voucher={voucher:?} users={users}")
        })
    }
}
