//! Messages that wait for a receive.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;
use uct::Ep;
use uct::ucs::racy::Racy;

use super::stash::Stash;
use super::{Filter, Shape};
use crate::Envelope;
use crate::fifo::Fifo;
use crate::wire::Offer;

/// A message is listed once for each of the shapes that were last asked for.
const MAX_SHAPES: usize = 8;

#[derive(Debug)]
pub(crate) enum Body {
    Bytes(Vec<u8>),
    /// They are still with the sender.
    Offer(Box<Offer>),
}

#[derive(Debug, Default)]
struct Arrival {
    /// Only a vacant slot has none.
    envelope: Option<Envelope>,
    /// Without one, the bytes are in the stash.
    body: Option<Body>,
}

/// The numbers of the messages that fit each filter of one shape.
type Index = HashMap<Filter, BTreeSet<u64>>;

#[derive(Debug, Default)]
pub(crate) struct Unexpected {
    /// These are all newer than those in `passed`.
    fresh: Fifo<Arrival>,
    stash: Stash,
    passed: BTreeMap<u64, (Envelope, Body)>,
    indexes: VecDeque<(Shape, Index)>,
    next_number: u64,
}

enum Place {
    Fresh,
    Passed(u64),
}

impl Unexpected {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.passed.is_empty()
    }

    #[inline(always)]
    pub(crate) fn push_bytes(&mut self, envelope: Envelope, bytes: Racy<'_>) {
        self.fresh.push().envelope = Some(envelope);
        self.stash.push(bytes);
    }

    pub(crate) fn push(&mut self, envelope: Envelope, body: Body) {
        *self.fresh.push() = Arrival { envelope: Some(envelope), body: Some(body) };
    }

    /// Takes the oldest of all, if it fits `filter` and `room`, and its bytes are in the stash.
    #[inline(always)]
    pub(crate) fn take_oldest_bytes(&mut self, filter: Filter, room: usize) -> Option<(Envelope, &[u8])> {
        let oldest = self.fresh.front().filter(|it| self.passed.is_empty() && it.body.is_none())?;
        let envelope = oldest.envelope.filter(|it| filter.fits(it.from, it.tag) && it.len <= room)?;
        self.fresh.pop();
        Some((envelope, self.stash.pop(envelope.len)))
    }

    /// A number for the oldest that fits. An older message has a lower one, or an equal one if it was taken first.
    #[cfg(feature = "tokio")]
    pub(crate) fn rank(&mut self, filter: Filter) -> Option<u64> {
        Some(match self.find(filter)? {
            Place::Fresh => self.next_number + 1,
            Place::Passed(number) => number,
        })
    }

    pub(crate) fn peek(&mut self, filter: Filter) -> Option<Envelope> {
        match self.find(filter)? {
            Place::Fresh => self.fresh.front()?.envelope,
            Place::Passed(number) => Some(self.passed.get(&number)?.0),
        }
    }

    /// Takes the oldest that fits.
    pub(crate) fn take(&mut self, filter: Filter) -> Option<(Envelope, Body)> {
        match self.find(filter)? {
            Place::Fresh => self.pop_fresh(),
            Place::Passed(number) => self.remove(number),
        }
    }

    pub(crate) fn discard(&mut self, ep: Ep) {
        while self.take(Filter::ANY.from(ep)).is_some() {}
    }

    fn pop_fresh(&mut self) -> Option<(Envelope, Body)> {
        let Arrival { envelope, body } = std::mem::take(self.fresh.pop()?);
        let envelope = envelope?;
        Some((envelope, body.unwrap_or_else(|| Body::Bytes(self.stash.pop(envelope.len).to_vec()))))
    }

    fn find(&mut self, filter: Filter) -> Option<Place> {
        if self.passed.is_empty() {
            let Envelope { from, tag, .. } = self.fresh.front()?.envelope?;
            if filter.fits(from, tag) {
                return Some(Place::Fresh);
            }
        }
        self.search(filter)
    }

    fn search(&mut self, filter: Filter) -> Option<Place> {
        if let Some(&number) = self.index_for(filter.shape()).get(&filter).and_then(BTreeSet::first) {
            return Some(Place::Passed(number));
        }
        loop {
            let envelope = self.fresh.front()?.envelope?;
            if filter.fits(envelope.from, envelope.tag) {
                return Some(Place::Fresh);
            }
            self.next_number += 1;
            self.indexes
                .iter_mut()
                .for_each(|(shape, index)| list(index, *shape, envelope, self.next_number));
            let message = self.pop_fresh()?;
            self.passed.insert(self.next_number, message);
        }
    }

    fn index_for(&mut self, shape: Shape) -> &Index {
        let place = self.indexes.iter().position(|(known, _)| *known == shape).unwrap_or_else(|| {
            let mut index = Index::default();
            self.passed
                .iter()
                .for_each(|(&number, &(envelope, _))| list(&mut index, shape, envelope, number));
            self.indexes.truncate(MAX_SHAPES - 1);
            self.indexes.push_front((shape, index));
            0
        });
        &self.indexes[place].1
    }

    fn remove(&mut self, number: u64) -> Option<(Envelope, Body)> {
        let message = self.passed.remove(&number)?;
        let Envelope { from, tag, .. } = message.0;
        for (shape, index) in &mut self.indexes {
            let filter = shape.filter_for(from, tag);
            if index.get_mut(&filter).is_some_and(|numbers| numbers.remove(&number) && numbers.is_empty()) {
                index.remove(&filter);
            }
        }
        Some(message)
    }
}

fn list(index: &mut Index, shape: Shape, envelope: Envelope, number: u64) {
    index.entry(shape.filter_for(envelope.from, envelope.tag)).or_default().insert(number);
}
