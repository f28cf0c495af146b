//! Which tasks to wake. A message wakes only those whose filter it fits.

use std::collections::hash_map::Entry;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use tokio::sync::Notify;
use uct::{Ep, Error, Result};

use crate::matching::Shape;
use crate::{Envelope, Filter};

/// What a task that waits on an endpoint holds. It outlives the endpoint, to tell how that ended.
#[derive(Default)]
pub(super) struct Line {
    /// The endpoint came up, has room, or ended.
    pub(super) changed: Notify,
    pub(super) end: OnceLock<Result<()>>,
}

impl Line {
    /// Gives the reason if it has ended.
    pub(super) fn check_open(&self) -> Result<()> {
        self.end.get().map_or(Ok(()), |end| end.and(Err(Error::Closed)))
    }
}

/// The receives and probes with one filter.
#[derive(Default)]
struct Watchers {
    bell: Arc<Notify>,
    count: usize,
}

#[derive(Default)]
pub(super) struct Bells {
    lines: HashMap<Ep, Arc<Line>>,
    /// By the peer that the filter names.
    watchers: HashMap<Option<Ep>, HashMap<Filter, Watchers>>,
    /// How many watchers have each shape.
    shapes: HashMap<Shape, usize>,
}

impl Bells {
    /// The line of an endpoint whose end is still to come.
    pub(super) fn line(&mut self, ep: Ep) -> Arc<Line> {
        self.lines.entry(ep).or_default().clone()
    }

    /// A bell that rings for each message that fits `filter`, and at the end of the endpoint that it names.
    pub(super) fn watch(&mut self, filter: Filter) -> Arc<Notify> {
        *self.shapes.entry(filter.shape()).or_default() += 1;
        let watchers = self.watchers.entry(filter.from).or_default().entry(filter).or_default();
        watchers.count += 1;
        watchers.bell.clone()
    }

    /// Undoes one [`watch`](Self::watch).
    pub(super) fn unwatch(&mut self, filter: Filter) {
        remove_if(self.shapes.entry(filter.shape()), count_down);
        remove_if(self.watchers.entry(filter.from), |filters| {
            remove_if(filters.entry(filter), |watchers| count_down(&mut watchers.count));
            filters.is_empty()
        });
    }

    pub(super) fn ring_for(&self, Envelope { from, tag, .. }: Envelope) {
        let filters = self.shapes.keys().map(|shape| shape.filter_for(from, tag));
        filters
            .filter_map(|filter| self.watchers.get(&filter.from)?.get(&filter))
            .for_each(|watchers| watchers.bell.notify_waiters());
    }

    pub(super) fn ring_line(&self, ep: Ep) {
        self.lines.get(&ep).inspect(|line| line.changed.notify_waiters());
    }

    pub(super) fn end(&mut self, ep: Ep, outcome: Result<()>) {
        if let Some(line) = self.lines.remove(&ep) {
            line.end.get_or_init(|| outcome);
            line.changed.notify_waiters();
        }
        let watchers = self.watchers.get(&Some(ep)).into_iter().flat_map(HashMap::values);
        watchers.for_each(|watchers| watchers.bell.notify_waiters());
    }

    pub(super) fn ring_all(&self) {
        self.lines.values().for_each(|line| line.changed.notify_waiters());
        self.watchers.values().flat_map(HashMap::values).for_each(|watchers| watchers.bell.notify_waiters());
    }
}

fn remove_if<K, V>(entry: Entry<'_, K, V>, is_spent: impl FnOnce(&mut V) -> bool) {
    if let Entry::Occupied(mut entry) = entry
        && is_spent(entry.get_mut())
    {
        entry.remove();
    }
}

fn count_down(count: &mut usize) -> bool {
    *count -= 1;
    *count == 0
}
