//! Messages that wait for a receive.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;
use uct::{Ep, Payload};

use super::{Filter, Shape};
use crate::{Envelope, wire};

/// A message is listed once for each of the shapes that were last asked for.
const MAX_SHAPES: usize = 8;
const SHORT: usize = 32;

#[derive(Debug)]
pub(crate) enum Body {
    Short([u8; SHORT]),
    Long(Vec<u8>),
    /// The bytes are still with the sender.
    Offer {
        id: u64,
        source: Box<wire::Place>,
    },
}

impl Body {
    #[inline(always)]
    pub(crate) fn copy_of(payload: Payload<'_>) -> Self {
        if payload.len() > SHORT {
            return Self::Long(payload.to_vec());
        }
        let mut bytes = [0; SHORT];
        payload.copy_to(&mut bytes);
        Self::Short(bytes)
    }
}

#[derive(Debug)]
pub(crate) struct Arrival {
    pub(crate) envelope: Envelope,
    pub(crate) body: Body,
}

/// The numbers of the messages that fit each filter of one shape.
type Index = HashMap<Filter, BTreeSet<u64>>;

#[derive(Debug, Default)]
pub(crate) struct Unexpected {
    /// These are all newer than those in `passed`.
    fresh: VecDeque<Arrival>,
    passed: BTreeMap<u64, Arrival>,
    indexes: VecDeque<(Shape, Index)>,
    next_number: u64,
}

enum Place {
    Fresh,
    Passed(u64),
}

impl Unexpected {
    #[inline(always)]
    pub(crate) fn push(&mut self, arrival: Arrival) {
        self.fresh.push_back(arrival);
    }

    pub(crate) fn peek(&mut self, filter: Filter) -> Option<Envelope> {
        match self.find(filter)? {
            Place::Fresh => self.fresh.front(),
            Place::Passed(number) => self.passed.get(&number),
        }
        .map(|arrival| arrival.envelope)
    }

    /// Takes the oldest that fits.
    #[inline(always)]
    pub(crate) fn take(&mut self, filter: Filter) -> Option<Arrival> {
        match self.find(filter)? {
            Place::Fresh => self.fresh.pop_front(),
            Place::Passed(number) => self.remove(number),
        }
    }

    pub(crate) fn discard(&mut self, ep: Ep) {
        while self.take(Filter::ANY.from(ep)).is_some() {}
    }

    #[inline(always)]
    fn find(&mut self, filter: Filter) -> Option<Place> {
        if self.passed.is_empty() {
            let Envelope { from, tag, .. } = self.fresh.front()?.envelope;
            if filter.fits(from, tag) {
                return Some(Place::Fresh);
            }
        }
        self.search(filter)
    }

    #[inline(never)]
    fn search(&mut self, filter: Filter) -> Option<Place> {
        if let Some(&number) = self.index_for(filter.shape()).get(&filter).and_then(BTreeSet::first) {
            return Some(Place::Passed(number));
        }
        loop {
            let envelope = self.fresh.front()?.envelope;
            if filter.fits(envelope.from, envelope.tag) {
                return Some(Place::Fresh);
            }
            self.next_number += 1;
            self.indexes
                .iter_mut()
                .for_each(|(shape, index)| list(index, *shape, envelope, self.next_number));
            self.passed.extend(self.fresh.pop_front().map(|arrival| (self.next_number, arrival)));
        }
    }

    fn index_for(&mut self, shape: Shape) -> &Index {
        let place = self.indexes.iter().position(|(known, _)| *known == shape).unwrap_or_else(|| {
            let mut index = Index::default();
            self.passed
                .iter()
                .for_each(|(&number, arrival)| list(&mut index, shape, arrival.envelope, number));
            self.indexes.truncate(MAX_SHAPES - 1);
            self.indexes.push_front((shape, index));
            0
        });
        &self.indexes[place].1
    }

    #[inline(never)]
    fn remove(&mut self, number: u64) -> Option<Arrival> {
        let arrival = self.passed.remove(&number)?;
        for (shape, index) in &mut self.indexes {
            let filter = shape.filter_for(arrival.envelope.from, arrival.envelope.tag);
            if index.get_mut(&filter).is_some_and(|numbers| numbers.remove(&number) && numbers.is_empty()) {
                index.remove(&filter);
            }
        }
        Some(arrival)
    }
}

fn list(index: &mut Index, shape: Shape, envelope: Envelope, number: u64) {
    index.entry(shape.filter_for(envelope.from, envelope.tag)).or_default().insert(number);
}
