//! Receives that wait for a message.
//!
//! The newest are in the order of posting, where the usual case, that the oldest fits, takes no search. One moves to
//! the index once a message has passed it by.

use foldhash::HashMap;

use super::Envelope;
use super::filter::{Key, Shape};
use crate::Ep;
use crate::request::{Index, List, Requests, Stage};

#[derive(Debug, Default)]
pub(crate) struct Posted {
    /// These are all newer than those in `lines`.
    pub(super) fresh: List,
    /// The receives with each key, oldest first. Those for any peer are in the first table, and then each endpoint has one.
    lines: Vec<HashMap<Key, List>>,
    /// How many receives in the lines have each shape. A message looks up one line for each.
    shapes: Vec<(Shape, usize)>,
}

fn table_of(peer: Option<Ep>) -> usize {
    peer.map_or(0, |ep| ep.index() + 1)
}

impl Posted {
    /// Whether a receive of this context may be among them.
    #[inline(always)]
    pub(super) fn may_want(&self, context: u8) -> bool {
        self.fresh.first().is_some() || self.has_indexed(context)
    }

    /// The first that a message of this context must be shown to, unless that takes a search.
    #[inline(always)]
    pub(super) fn oldest(&self, context: u8) -> Option<Index> {
        self.fresh.first().filter(|_| !self.has_indexed(context))
    }

    #[inline(always)]
    fn has_indexed(&self, context: u8) -> bool {
        self.shapes.iter().any(|(shape, _)| shape.context == context)
    }

    /// Puts a receive back in the place that it had.
    pub(super) fn restore(&mut self, requests: &mut Requests, index: Index) {
        self.index_all(requests);
        let line = self.line_for(requests, index);
        requests.insert_by_age(line, index);
    }

    /// Takes the oldest that a message fits.
    #[inline(always)]
    pub(super) fn take(&mut self, requests: &mut Requests, message: Envelope) -> Option<Index> {
        if !self.may_want(message.context()) {
            return None;
        }
        self.search(requests, message).inspect(|&index| self.remove(requests, index))
    }

    #[inline(never)]
    fn search(&mut self, requests: &mut Requests, message: Envelope) -> Option<Index> {
        let keys = self.shapes.iter().map(|(shape, _)| shape.key_for(&message));
        let firsts = keys.filter_map(|key| self.lines.get(table_of(key.from))?.get(&key)?.first());
        if let Some(oldest) = firsts.min_by_key(|&index| requests[index].stamp) {
            return Some(oldest);
        }
        loop {
            let oldest = self.fresh.first()?;
            if requests[oldest].filter.fits(&message) {
                return Some(oldest);
            }
            self.move_to_index(requests, oldest);
        }
    }

    fn index_all(&mut self, requests: &mut Requests) {
        while let Some(fresh) = self.fresh.first() {
            self.move_to_index(requests, fresh);
        }
    }

    fn move_to_index(&mut self, requests: &mut Requests, index: Index) {
        requests.unlink(&mut self.fresh, index);
        let line = self.line_for(requests, index);
        requests.push(line, index);
    }

    /// Counts a receive as indexed, and returns the line that it is to join.
    fn line_for(&mut self, requests: &mut Requests, index: Index) -> &mut List {
        requests[index].stage = Stage::Indexed;
        let (filter, table) = (requests[index].filter, table_of(requests[index].filter.from));
        match self.shapes.iter_mut().find(|(shape, _)| *shape == filter.shape()) {
            Some((_, count)) => *count += 1,
            None => self.shapes.push((filter.shape(), 1)),
        }
        if self.lines.len() <= table {
            self.lines.resize_with(table + 1, HashMap::default);
        }
        self.lines[table].entry(filter.key()).or_default()
    }

    pub(crate) fn remove(&mut self, requests: &mut Requests, index: Index) {
        if requests[index].stage == Stage::Fresh {
            return requests.unlink(&mut self.fresh, index);
        }
        let filter = requests[index].filter;
        let lines = &mut self.lines[table_of(filter.from)];
        let line = lines.get_mut(&filter.key()).expect("an indexed receive is in its line");
        requests.unlink(line, index);
        if line.first().is_none() {
            lines.remove(&filter.key());
        }
        self.shapes.retain_mut(|(shape, count)| {
            *count -= usize::from(*shape == filter.shape());
            *count > 0
        });
    }

    /// Takes all that name `ep`, oldest first.
    pub(super) fn take_all_from(&mut self, requests: &mut Requests, ep: Ep) -> Vec<Index> {
        self.index_all(requests);
        let lines = self.lines.get(table_of(Some(ep))).into_iter().flat_map(HashMap::values);
        let mut named: Vec<_> = lines.flat_map(|&line| requests.members(line)).collect();
        named.sort_unstable_by_key(|&index| requests[index].stamp);
        for &index in &named {
            self.remove(requests, index);
        }
        named
    }
}
