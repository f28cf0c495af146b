//! Every operation that a user can wait for has an entry here, whatever its memory and whoever waits.

use std::ops;
use std::task::Waker;

use crate::memory::Iov;
use crate::raw::Until;
use crate::settings::TAG_MAX_POSTED;
use crate::tag::{self, Envelope, Filter, Header, Received, Sent};
use crate::{Ep, Error, Limit, Local, RESERVED_TOKEN, Result, Settings, Token};

static REQUESTS: Limit =
    Limit { what: "requests that are under way or untaken", raise: "UCT_TAG_MAX_POSTED" };

/// The place of an entry.
pub(crate) type Index = u32;

/// The place of none. The limit on requests is far below it.
const NONE: Index = Index::MAX;

/// Names a request for as long as it is under way or its result is untaken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub(crate) index: Index,
    stamp: u64,
}

impl Ticket {
    /// That of a request which finished at once.
    pub(super) const DONE: Self = Self { index: NONE, stamp: 0 };

    /// A small number that no other request of the iface has at the same time, to index per-request state with.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.index as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Send,
    /// It finishes only after a receive has taken the message.
    SyncSend,
    Receive,
    /// A receive of many messages, each of which gets a part of its memory and a request of its own.
    Multi,
    /// A receive that is given its memory when it has found its message.
    Allocate,
    Probe,
    Claim,
    /// A put, a get or an atomic.
    Access,
    Flush,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It waits for the completion of an operation.
    Pending,
    /// It waits for a message: among the newest, or in the index.
    Fresh,
    Indexed,
    /// It waits for its turn to be sent.
    Queued,
    /// Its bytes move by rendezvous.
    Moving,
    /// They have moved, and a peer has yet to let go of them.
    Returning,
    Done,
}

/// Who learns that a request is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notify {
    /// Whoever has its ticket.
    Holder,
    Event(Token),
    /// Whoever takes it from [`Requests::finished`].
    Queue,
    /// The same, for a send that must first leave this process, or get further than that.
    Departure(Until),
    /// The same, for a [multi-receive](Kind::Multi), once its parts have been taken.
    Whole,
    /// The same, for one of those parts.
    Part {
        whole: Index,
        offset: usize,
    },
    /// It is a receive whose message nobody wants.
    Ignored,
    /// Its holder has given it up.
    Nobody,
    /// The same, for a receive whose message is still arriving. The later messages of that peer wait for it.
    Orphan,
}

#[derive(Debug)]
#[repr(align(64))]
pub(crate) struct Entry {
    /// Zero while it is vacant. A later request has a higher one.
    pub(crate) stamp: u64,
    pub(crate) kind: Kind,
    pub(crate) stage: Stage,
    /// Whether a peer may be let at its memory, which then cannot be had back at will.
    pub(crate) may_lend: bool,
    previous: Index,
    next: Index,
    pub(crate) iov: Iov,
    pub(crate) filter: Filter,
    /// The message, once that is known. Its `from` is the peer, also for what is sent.
    pub(crate) envelope: Envelope,
    /// The number of that message, or the value that was fetched.
    pub(crate) value: u64,
    /// Its rendezvous.
    pub(crate) transfer: u64,
    pub(crate) failure: Option<Error>,
    pub(crate) notify: Notify,
    pub(crate) waker: Option<Waker>,
    /// The scope whose slice it borrows, or zero.
    pub(crate) scope: u64,
}

impl Entry {
    #[inline(always)]
    pub(crate) fn result(&self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    /// Marks it as done, and wakes its task. Returns whether that is all, as its holder will look.
    #[inline(always)]
    pub(crate) fn finish(&mut self, result: Result<()>) -> bool {
        self.stage = Stage::Done;
        self.iov.unpin();
        if let Err(error) = result {
            self.failure = Some(error);
            self.iov.owner().inspect(|local| local.note_failure(error));
        }
        if self.waker.is_some() {
            self.waker.take().inspect(|waker| waker.wake_by_ref());
        }
        matches!(self.notify, Notify::Holder)
    }

    #[inline(always)]
    pub(super) fn has_succeeded(&self) -> bool {
        self.stage == Stage::Done && self.failure.is_none()
    }

    /// It comes last in a change, as it runs code of the user's, which may panic.
    #[inline(always)]
    fn drop_waker(&mut self) {
        if self.waker.is_some() {
            drop(self.waker.take());
        }
    }

    #[inline(always)]
    pub(crate) fn is_received(&self) -> bool {
        self.kind == Kind::Receive && self.failure.is_none()
    }

    pub(crate) fn is_send(&self) -> bool {
        matches!(self.kind, Kind::Send | Kind::SyncSend)
    }
}

/// Entries in a row. Each is in at most one. The first's `previous` means nothing, nor does `last` in an empty one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct List {
    first: Index,
    last: Index,
}

impl Default for List {
    fn default() -> Self {
        Self { first: NONE, last: NONE }
    }
}

impl List {
    #[inline(always)]
    pub(crate) fn first(self) -> Option<Index> {
        (self.first != NONE).then_some(self.first)
    }

    #[inline(always)]
    fn push(&mut self, entries: &mut [Entry], index: Index) {
        let previous = std::mem::replace(&mut self.last, index);
        if self.first == NONE {
            self.first = index
        } else {
            entries[previous as usize].next = index
        }
        (entries[index as usize].previous, entries[index as usize].next) = (previous, NONE);
    }

    /// Takes out `first`, which is that of [`first`](Self::first).
    #[inline(always)]
    pub(crate) fn pop(&mut self, first: &Entry) {
        self.first = first.next;
    }
}

#[derive(Debug)]
pub(crate) struct Requests {
    /// They are filled and emptied in place, since copying one would take as long as a short message does.
    entries: Vec<Entry>,
    first_vacant: Index,
    len: usize,
    max: usize,
    last_stamp: u64,
    pub(super) lending: super::Lending,
    /// The [raw](crate::raw) requests that are done.
    pub(crate) finished: List,
}

impl Requests {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            entries: Vec::new(),
            first_vacant: NONE,
            len: 0,
            max: settings.get(&TAG_MAX_POSTED).0,
            // So that a ticket of another table finds nothing.
            last_stamp: ucs::os::random_id() >> 1,
            lending: super::Lending::default(),
            finished: List::default(),
        }
    }

    pub(crate) fn configure(&mut self, settings: &Settings) {
        self.max = settings.get(&TAG_MAX_POSTED).0;
    }

    /// Refuses one more of something that there are `count` of, if that is the limit on requests.
    #[inline(always)]
    pub(crate) fn check_room(&self, count: usize) -> Result<()> {
        if count < self.max { Ok(()) } else { Err(Error::Limit { limit: &REQUESTS, value: self.max as u64 }) }
    }

    /// Makes an entry with no memory, for its holder.
    #[inline(always)]
    pub(crate) fn open(&mut self, kind: Kind) -> Result<Index> {
        self.check_room_for_one().map(|()| self.open_entry(kind).0.index)
    }

    #[inline(always)]
    pub(crate) fn check_room_for_one(&self) -> Result<()> {
        self.check_room(self.len)
    }

    /// As [`open`](Self::open), whatever the limit.
    #[inline(always)]
    pub(crate) fn open_entry(&mut self, kind: Kind) -> (Ticket, &mut Entry) {
        self.open_in(kind, None)
    }

    /// The same, at the end of `list`. All is loaded before anything is stored: where a CPU may not let loads pass
    /// stores, each store to an entry holds up what follows.
    #[inline(always)]
    pub(crate) fn open_in(&mut self, kind: Kind, list: Option<&mut List>) -> (Ticket, &mut Entry) {
        if self.first_vacant == NONE {
            self.grow();
        }
        let (index, entries) = (self.first_vacant, &mut self.entries[..]);
        let (next_vacant, stamp) = (entries[index as usize].next, self.last_stamp + 1);
        (self.first_vacant, self.len, self.last_stamp) = (next_vacant, self.len + 1, stamp);
        if let Some(list) = list {
            list.push(entries, index);
        }
        let entry = &mut entries[index as usize];
        (entry.stamp, entry.kind, entry.stage, entry.may_lend) = (stamp, kind, Stage::Pending, true);
        entry.notify = Notify::Holder;
        (Ticket { index, stamp }, entry)
    }

    #[inline(always)]
    pub(super) fn new_stamp(&mut self) -> u64 {
        self.last_stamp += 1;
        self.last_stamp
    }

    #[cold]
    fn grow(&mut self) {
        self.first_vacant = self.entries.len() as Index;
        self.entries.push(Entry {
            stamp: 0,
            kind: Kind::Probe,
            stage: Stage::Done,
            may_lend: false,
            previous: NONE,
            next: NONE,
            iov: Iov::default(),
            filter: Filter::ANY,
            envelope: Envelope::new(Ep::NONE, Header::new(0), 0),
            value: 0,
            transfer: 0,
            failure: None,
            notify: Notify::Nobody,
            waker: None,
            scope: 0,
        });
    }

    /// Vacates an entry that is in no list and has no loan, and returns the memory that it owned.
    #[inline(always)]
    pub(crate) fn close(&mut self, index: Index) -> Option<Local> {
        let entry = self.vacate(index);
        let owned = entry.iov.release();
        entry.drop_waker();
        owned
    }

    /// The same, for one whose memory is not to be handed back.
    #[inline(always)]
    pub(crate) fn close_unowned(&mut self, index: Index) {
        let entry = self.vacate(index);
        entry.iov.forget_slice();
        entry.drop_waker();
    }

    #[inline(always)]
    fn vacate(&mut self, index: Index) -> &mut Entry {
        let entry = &mut self.entries[index as usize];
        let next = std::mem::replace(&mut self.first_vacant, index);
        self.len -= 1;
        self.lending.take_back(entry);
        (entry.stamp, entry.failure, entry.next) = (0, None, next);
        entry
    }

    /// Gives a request other memory, and returns what it had.
    pub(crate) fn replace_memory(&mut self, index: Index, iov: Iov) -> Iov {
        let entry = &mut self.entries[index as usize];
        self.lending.take_back(entry);
        std::mem::replace(&mut entry.iov, iov)
    }

    /// Closes a send or a receive that is done, and returns its event.
    #[inline(always)]
    pub(crate) fn take_event(&mut self, index: Index) -> tag::Event {
        let entry = &self[index];
        let (result, envelope, is_send) = (entry.result(), entry.envelope, entry.is_send());
        let token = if let Notify::Event(token) = entry.notify { token } else { 0 };
        let local = self.close(index).expect("a request with an event owns its memory");
        if is_send {
            tag::Event::Sent(Sent { token, result, local })
        } else {
            tag::Event::Received(Received { token, result: result.map(|()| envelope), local })
        }
    }

    #[inline(always)]
    pub(crate) fn ticket(&self, index: Index) -> Ticket {
        Ticket { index, stamp: self[index].stamp }
    }

    #[inline(always)]
    pub(crate) fn get(&self, ticket: Ticket) -> Option<&Entry> {
        self.entries.get(ticket.index as usize).filter(|entry| entry.stamp == ticket.stamp)
    }

    /// Whether a request is no longer under way.
    #[inline(always)]
    pub(crate) fn is_done(&self, ticket: Ticket) -> bool {
        self.get(ticket).is_none_or(|entry| entry.stage == Stage::Done)
    }

    /// The token of the operation that a request waits for.
    pub(crate) fn token(index: Index) -> Token {
        RESERVED_TOKEN + u64::from(index)
    }

    #[inline]
    pub(super) fn by_token(&self, token: Token) -> Option<Index> {
        let index = Index::try_from(token.wrapping_sub(RESERVED_TOKEN)).ok()?;
        self.entries.get(index as usize).is_some_and(|entry| entry.stamp != 0).then_some(index)
    }

    /// The tickets of the entries that `pick` picks, oldest first.
    pub(crate) fn select(&self, pick: impl Fn(&Entry) -> bool) -> Vec<Ticket> {
        let picked = (0..).zip(&self.entries).filter(|(_, entry)| entry.stamp != 0 && pick(entry));
        let mut tickets: Vec<_> = picked.map(|(index, entry)| Ticket { index, stamp: entry.stamp }).collect();
        tickets.sort_unstable_by_key(|ticket| ticket.stamp);
        tickets
    }

    #[inline(always)]
    pub(crate) fn push_finished(&mut self, index: Index) {
        self.finished.push(&mut self.entries, index);
    }

    #[inline(always)]
    pub(crate) fn pop_finished(&mut self) -> Option<Index> {
        self.finished.first().inspect(|&index| self.finished.pop(&self.entries[index as usize]))
    }

    pub(crate) fn wake_all(&mut self) {
        self.entries.iter_mut().filter_map(|entry| entry.waker.take()).for_each(Waker::wake);
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, list: &mut List, index: Index) {
        list.push(&mut self.entries, index);
    }

    /// Puts an entry behind those that are older.
    pub(crate) fn insert_by_age(&mut self, list: &mut List, index: Index) {
        let next = self.members(*list).find(|&other| self[other].stamp > self[index].stamp);
        let Some(next) = next else { return self.push(list, index) };
        let previous = std::mem::replace(&mut self[next].previous, index);
        (self[index].previous, self[index].next) = (previous, next);
        if list.first == next { list.first = index } else { self[previous].next = index }
    }

    #[inline(always)]
    pub(crate) fn unlink(&mut self, list: &mut List, index: Index) {
        let Entry { previous, next, .. } = self[index];
        if list.first == index {
            list.first = next;
        } else {
            self[previous].next = next;
            if next == NONE { list.last = previous } else { self[next].previous = previous }
        }
    }

    pub(crate) fn members(&self, list: List) -> impl Iterator<Item = Index> {
        std::iter::successors(list.first(), |&index| Some(self[index].next).filter(|&next| next != NONE))
    }
}

impl ops::Index<Index> for Requests {
    type Output = Entry;

    #[inline(always)]
    fn index(&self, index: Index) -> &Entry {
        &self.entries[index as usize]
    }
}

impl ops::IndexMut<Index> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, index: Index) -> &mut Entry {
        &mut self.entries[index as usize]
    }
}
