//! Messages that wait for a receive.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;
use uct::Ep;
use uct::ucs::racy::Racy;

use super::{Filter, Shape};
use crate::Envelope;
use crate::fifo::Fifo;
use crate::wire::Offer;

/// A message is listed once for each of the shapes that were last asked for.
const MAX_SHAPES: usize = 8;
pub(crate) const SHORT: usize = 32;

#[derive(Debug, Default)]
pub(crate) enum Body {
    /// The bytes lie in the arrival itself.
    #[default]
    Short,
    Long(Vec<u8>),
    /// They are still with the sender.
    Offer(Box<Offer>),
}

#[derive(Debug, Default)]
pub(crate) struct Arrival {
    /// Only a vacant slot has none.
    envelope: Option<Envelope>,
    short: [u8; SHORT],
    pub(crate) body: Body,
}

impl Arrival {
    /// The `len` bytes of a short message.
    #[inline(always)]
    pub(crate) fn short(&self, len: usize) -> Option<&[u8]> {
        if let Body::Short = self.body { self.short.get(..len) } else { None }
    }
}

/// The numbers of the messages that fit each filter of one shape.
type Index = HashMap<Filter, BTreeSet<u64>>;

#[derive(Debug, Default)]
pub(crate) struct Unexpected {
    /// These are all newer than those in `passed`.
    fresh: Fifo<Arrival>,
    passed: BTreeMap<u64, Arrival>,
    indexes: VecDeque<(Shape, Index)>,
    next_number: u64,
    /// The last that was taken from `passed`.
    taken: Arrival,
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
    pub(crate) fn push_short(&mut self, envelope: Envelope, bytes: Racy<'_>) {
        let arrival = self.fresh.push();
        arrival.envelope = Some(envelope);
        bytes.copy_to(&mut arrival.short);
    }

    pub(crate) fn push_bytes(&mut self, envelope: Envelope, bytes: Racy<'_>) {
        if bytes.len() <= SHORT {
            return self.push_short(envelope, bytes);
        }
        let arrival = self.fresh.push();
        (arrival.envelope, arrival.body) = (Some(envelope), Body::Long(bytes.to_vec()));
    }

    /// Takes the oldest of all, if it is short and fits.
    #[inline(always)]
    pub(crate) fn take_oldest_short(&mut self, filter: Filter) -> Option<(Envelope, &[u8])> {
        let oldest =
            self.fresh.front().filter(|it| self.passed.is_empty() && matches!(it.body, Body::Short))?;
        let envelope = oldest.envelope.filter(|it| filter.fits(it.from, it.tag))?;
        Some((envelope, self.fresh.pop()?.short.get(..envelope.len)?))
    }

    pub(crate) fn push_offer(&mut self, envelope: Envelope, offer: Offer) {
        let arrival = self.fresh.push();
        (arrival.envelope, arrival.body) = (Some(envelope), Body::Offer(offer.into()));
    }

    /// Adds what was taken from another queue.
    #[cfg(feature = "tokio")]
    pub(crate) fn push(&mut self, arrival: Arrival) {
        *self.fresh.push() = arrival;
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
            Place::Passed(number) => self.passed.get(&number)?.envelope,
        }
    }

    /// Takes the oldest that fits. The caller must take its body too, unless that is short.
    pub(crate) fn take(&mut self, filter: Filter) -> Option<(Envelope, &mut Arrival)> {
        let arrival = match self.find(filter)? {
            Place::Fresh => self.fresh.pop(),
            Place::Passed(number) => self.remove(number),
        }?;
        Some((arrival.envelope?, arrival))
    }

    pub(crate) fn discard(&mut self, ep: Ep) {
        while let Some((_, arrival)) = self.take(Filter::ANY.from(ep)) {
            arrival.body = Body::Short;
        }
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
            self.passed.insert(self.next_number, std::mem::take(self.fresh.pop()?));
        }
    }

    fn index_for(&mut self, shape: Shape) -> &Index {
        let place = self.indexes.iter().position(|(known, _)| *known == shape).unwrap_or_else(|| {
            let mut index = Index::default();
            let envelopes = self.passed.iter().filter_map(|(&number, it)| Some((number, it.envelope?)));
            envelopes.for_each(|(number, envelope)| list(&mut index, shape, envelope, number));
            self.indexes.truncate(MAX_SHAPES - 1);
            self.indexes.push_front((shape, index));
            0
        });
        &self.indexes[place].1
    }

    fn remove(&mut self, number: u64) -> Option<&mut Arrival> {
        self.taken = self.passed.remove(&number)?;
        let Envelope { from, tag, .. } = self.taken.envelope?;
        for (shape, index) in &mut self.indexes {
            let filter = shape.filter_for(from, tag);
            if index.get_mut(&filter).is_some_and(|numbers| numbers.remove(&number) && numbers.is_empty()) {
                index.remove(&filter);
            }
        }
        Some(&mut self.taken)
    }
}

fn list(index: &mut Index, shape: Shape, envelope: Envelope, number: u64) {
    index.entry(shape.filter_for(envelope.from, envelope.tag)).or_default().insert(number);
}
