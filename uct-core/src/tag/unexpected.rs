//! Messages that wait for a receive, in the order of their arrival.
//!
//! One that is taken leaves a gap, so the others keep their places until the gaps outweigh them. A search looks at
//! the oldest few, and past those asks an index, which is made for each shape of filter when it is first needed.

use foldhash::HashMap;
use ucs::racy::Racy;

use super::budget::{OFFER_COST, eager_cost};
use super::filter::{Key, Shape};
use super::{Envelope, Filter};
use crate::{Buffer, Ep};

/// The places that a search looks at before it asks an index.
const SCAN: usize = 32;
/// The shapes that have an index at once. The one that has gone unused for longest makes way.
const MAX_SHAPES: usize = 64;
/// Gaps and spare room below this size are not worth a move of the messages, or a return to the allocator.
const SLACK: usize = 4 << 20;
const NONE: u32 = u32::MAX;

#[derive(Debug)]
pub(super) struct Message {
    /// A later message has a higher one.
    pub(super) number: u64,
    pub(super) envelope: Envelope,
    pub(super) body: Body,
    pub(super) access: Access,
}

#[derive(Debug)]
pub(super) enum Body {
    /// The offset of its bytes in the stash.
    Stashed(usize),
    /// What a receive had taken before it was given up. One that was truncating has left only the start.
    Returned(Buffer),
    /// The id of a rendezvous. The bytes are still with the sender.
    Offered(u64),
}

/// Which receives can have a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Open,
    Claimed,
    /// None, until an earlier message of its peer has arrived whole.
    Held,
    /// It is a gap.
    Taken,
}

impl Message {
    #[inline]
    pub(super) fn cost(&self) -> usize {
        match &self.body {
            Body::Stashed(_) => eager_cost(self.envelope.len),
            Body::Returned(buffer) => eager_cost(self.envelope.len.min(buffer.len())),
            Body::Offered(_) => OFFER_COST,
        }
    }

    #[inline(always)]
    fn fits(&self, filter: &Filter) -> bool {
        self.access == Access::Open && filter.fits(&self.envelope)
    }
}

#[derive(Debug, Default)]
pub(super) struct Unexpected {
    messages: Vec<Message>,
    /// The first place that is no gap.
    head: usize,
    /// The bytes of short messages end to end, so that those take no allocation. It is in use up to `stashed`.
    stash: Vec<u8>,
    stashed: usize,
    /// The cost of the messages, and that which the gaps had.
    live: usize,
    dead: usize,
    /// The one that was used last is last.
    indexes: Vec<Index>,
    claims: usize,
    /// Of all messages so far.
    pub(super) highest_context: u8,
}

/// For each key of one shape, a chain of the places that fit it.
#[derive(Debug)]
struct Index {
    shape: Shape,
    /// The first and the last place.
    chains: HashMap<Key, (u32, u32)>,
    /// The one after each place. It has as many as have been indexed.
    next: Vec<u32>,
}

impl Unexpected {
    #[inline(always)]
    pub(super) fn get(&self, place: usize) -> &Message {
        &self.messages[place]
    }

    /// The bytes of a message, or else the id of its rendezvous.
    #[inline(always)]
    pub(super) fn bytes(&self, place: usize) -> Result<&[u8], u64> {
        let Message { body, envelope, .. } = &self.messages[place];
        match *body {
            Body::Stashed(offset) => Ok(&self.stash[offset..][..envelope.len]),
            Body::Returned(ref buffer) => Ok(&buffer[..envelope.len.min(buffer.len())]),
            Body::Offered(id) => Err(id),
        }
    }

    /// Keeps the bytes of the message that is [inserted](Self::insert) next.
    #[inline]
    pub(super) fn stash(&mut self, bytes: Racy<'_>) -> Body {
        if self.dead > self.live {
            self.compact();
        }
        let (start, end) = (self.stashed, self.stashed + bytes.len());
        if self.stash.len() < end {
            self.stash.resize(end, 0);
        }
        bytes.copy_to(&mut self.stash[start..end]);
        self.stashed = end;
        Body::Stashed(start)
    }

    /// Returns its place.
    #[inline]
    pub(super) fn insert(&mut self, message: Message) -> usize {
        self.live += message.cost();
        self.highest_context = self.highest_context.max(message.envelope.context());
        if self.messages.last().is_none_or(|last| last.number < message.number) {
            self.messages.push(message);
            return self.messages.len() - 1;
        }
        self.compact();
        let place = self.messages.partition_point(|other| other.number < message.number);
        self.messages.insert(place, message);
        place
    }

    /// Takes a message out, and returns its cost. The others may get new places.
    #[inline]
    pub(super) fn remove(&mut self, place: usize) -> usize {
        let message = &mut self.messages[place];
        let cost = message.cost();
        self.claims -= usize::from(message.access == Access::Claimed);
        (message.access, message.body) = (Access::Taken, Body::Stashed(0));
        (self.live, self.dead) = (self.live - cost, self.dead + cost);
        while self.messages.get(self.head).is_some_and(|message| message.access == Access::Taken) {
            self.head += 1;
        }
        if self.live == 0 || self.dead > 2 * self.live + SLACK {
            self.compact();
        }
        cost
    }

    /// Closes the gaps, and gives back memory that is well above what is needed.
    fn compact(&mut self) {
        self.stashed = 0;
        self.messages.retain_mut(|message| {
            if let (Body::Stashed(offset), false) = (&mut message.body, message.access == Access::Taken) {
                self.stash.copy_within(*offset..*offset + message.envelope.len, self.stashed);
                (*offset, self.stashed) = (self.stashed, self.stashed + message.envelope.len);
            }
            message.access != Access::Taken
        });
        (self.head, self.dead) = (0, 0);
        self.forget_indexes();
        if self.stash.capacity() + self.messages.capacity() * size_of::<Message>() > 2 * self.live + SLACK {
            self.stash.truncate(self.stashed);
            self.stash.shrink_to_fit();
            self.messages.shrink_to_fit();
            self.indexes.clear();
        }
    }

    fn forget_indexes(&mut self) {
        for index in self.indexes.iter_mut().filter(|index| !index.next.is_empty()) {
            index.chains.clear();
            index.chains.shrink_to(4 * index.next.len());
            index.next.clear();
        }
    }

    pub(super) fn place_of(&self, number: u64) -> Option<usize> {
        let place = self.messages.binary_search_by_key(&number, |message| message.number).ok()?;
        (self.messages[place].access != Access::Taken).then_some(place)
    }

    pub(super) fn set_access(&mut self, place: usize, access: Access) {
        let old = std::mem::replace(&mut self.messages[place].access, access);
        self.claims =
            self.claims + usize::from(access == Access::Claimed) - usize::from(old == Access::Claimed);
        // The chains have dropped what was not open.
        if access == Access::Open {
            self.forget_indexes();
        }
    }

    /// The numbers of the messages of `ep` that have this access, from the number `first` on.
    pub(super) fn select(&self, ep: Ep, access: Access, first: u64) -> Vec<u64> {
        let later = &self.messages[self.messages.partition_point(|message| message.number < first)..];
        let picked = later.iter().filter(|message| message.envelope.from == ep && message.access == access);
        picked.map(|message| message.number).collect()
    }

    pub(super) fn has_claims(&self) -> bool {
        self.claims > 0
    }

    /// The place of the oldest message that fits.
    #[inline(always)]
    pub(super) fn find(&mut self, filter: &Filter) -> Option<usize> {
        let oldest = self.messages.get(self.head)?;
        if oldest.fits(filter) && filter.claim().is_none() {
            Some(self.head)
        } else {
            self.search(filter.copy())
        }
    }

    #[inline(never)]
    fn search(&mut self, filter: Filter) -> Option<usize> {
        if let Some(number) = filter.claim() {
            let is_it = |message: &Message| {
                message.access == Access::Claimed && Some(message.envelope.from) == filter.from
            };
            return self.place_of(number).filter(|&place| is_it(&self.messages[place]));
        }
        let scanned = self.head..self.messages.len().min(self.head + SCAN);
        let found = scanned.clone().find(|&place| self.messages[place].fits(&filter));
        if found.is_some() || scanned.end == self.messages.len() {
            return found;
        }
        let mut index = match self.indexes.iter().rposition(|index| index.shape == filter.shape()) {
            Some(known) => self.indexes.remove(known),
            None => Index { shape: filter.shape(), chains: HashMap::default(), next: Vec::new() },
        };
        let found = index.first_open(&self.messages, filter.key());
        if self.indexes.len() == MAX_SHAPES {
            self.indexes.remove(0);
        }
        self.indexes.push(index);
        found
    }
}

impl Index {
    fn first_open(&mut self, messages: &[Message], key: Key) -> Option<usize> {
        for (place, message) in (self.next.len() as u32..).zip(&messages[self.next.len()..]) {
            self.next.push(NONE);
            if message.access == Access::Open {
                let key = self.shape.key_for(&message.envelope);
                let (first, last) = self.chains.entry(key).or_insert((NONE, NONE));
                *if *first == NONE { first } else { &mut self.next[*last as usize] } = place;
                *last = place;
            }
        }
        let (first, _) = self.chains.get_mut(&key)?;
        while messages.get(*first as usize)?.access != Access::Open {
            *first = self.next[*first as usize];
        }
        Some(*first as usize)
    }
}
