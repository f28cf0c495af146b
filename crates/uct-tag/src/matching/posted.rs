//! Receives that wait for a message.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use uct::{Ep, Local, Token};

use super::{Filter, Shape, Ticket};

#[derive(Debug)]
pub(crate) struct Receive {
    pub(crate) token: Token,
    pub(crate) sink: Local,
    number: u64,
}

/// The receives with one filter, oldest first. A lone one takes no allocation.
#[derive(Debug)]
struct Line {
    first: Receive,
    rest: VecDeque<Receive>,
}

#[derive(Debug, Default)]
pub(crate) struct Posted {
    /// These are all newer than those in `lines`.
    fresh: VecDeque<(Filter, Receive)>,
    lines: HashMap<Filter, Line>,
    /// How many lines have each shape. A message looks up one line for each.
    shapes: Vec<(Shape, usize)>,
    in_lines: usize,
    next_number: u64,
}

impl Posted {
    /// Numbers start at random, so that a ticket of another queue finds nothing.
    pub(crate) fn new() -> Self {
        Self { next_number: uct::ucs::os::random_id() >> 1, ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.fresh.len() + self.in_lines
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, filter: Filter, token: Token, sink: Local) -> Ticket {
        let number = self.next_number;
        self.next_number += 1;
        self.fresh.push_back((filter, Receive { token, sink, number }));
        Ticket { filter, number }
    }

    /// Takes the oldest that a message fits.
    #[inline(always)]
    pub(crate) fn take(&mut self, from: Ep, tag: u64) -> Option<Receive> {
        if self.in_lines == 0 && self.fresh.front()?.0.fits(from, tag) {
            return self.fresh.pop_front().map(|(_, receive)| receive);
        }
        self.search(from, tag)
    }

    #[inline(never)]
    fn search(&mut self, from: Ep, tag: u64) -> Option<Receive> {
        let filters = self.shapes.iter().map(|(shape, _)| shape.filter_for(from, tag));
        let firsts = filters.filter_map(|filter| Some((self.lines.get(&filter)?.first.number, filter)));
        if let Some((number, filter)) = firsts.min_by_key(|&(number, _)| number) {
            return self.take_from_line(Ticket { filter, number });
        }
        while let Some((filter, receive)) = self.fresh.pop_front() {
            if filter.fits(from, tag) {
                return Some(receive);
            }
            self.index(filter, receive);
        }
        None
    }

    fn index(&mut self, filter: Filter, receive: Receive) {
        self.in_lines += 1;
        match self.lines.entry(filter) {
            Entry::Occupied(mut line) => line.get_mut().rest.push_back(receive),
            Entry::Vacant(place) => {
                place.insert(Line { first: receive, rest: VecDeque::new() });
                match self.shapes.iter_mut().find(|(shape, _)| *shape == filter.shape()) {
                    Some((_, lines)) => *lines += 1,
                    None => self.shapes.push((filter.shape(), 1)),
                }
            }
        }
    }

    fn take_from_line(&mut self, Ticket { filter, number }: Ticket) -> Option<Receive> {
        let Entry::Occupied(mut entry) = self.lines.entry(filter) else { return None };
        let Line { first, rest } = entry.get_mut();
        let receive = if first.number != number {
            rest.remove(rest.binary_search_by_key(&number, |receive| receive.number).ok()?)?
        } else if let Some(next) = rest.pop_front() {
            std::mem::replace(first, next)
        } else {
            self.shapes.retain_mut(|(shape, lines)| {
                *lines -= usize::from(*shape == filter.shape());
                *lines > 0
            });
            entry.remove().first
        };
        self.in_lines -= 1;
        Some(receive)
    }

    pub(crate) fn cancel(&mut self, ticket: Ticket) -> Option<Receive> {
        while let Some((filter, receive)) = self.fresh.pop_front() {
            self.index(filter, receive);
        }
        self.take_from_line(ticket)
    }

    /// Takes all that are `doomed`, oldest first.
    pub(crate) fn take_all(&mut self, doomed: impl Fn(Filter, &Local) -> bool) -> Vec<Receive> {
        let in_lines = self.lines.iter().flat_map(|(filter, line)| {
            [&line.first].into_iter().chain(&line.rest).map(move |receive| (filter, receive))
        });
        let all = in_lines.chain(self.fresh.iter().map(|(filter, receive)| (filter, receive)));
        let mut tickets: Vec<_> = all
            .filter(|&(&filter, receive)| doomed(filter, &receive.sink))
            .map(|(&filter, receive)| Ticket { filter, number: receive.number })
            .collect();
        tickets.sort_unstable_by_key(|ticket| ticket.number);
        tickets.into_iter().filter_map(|ticket| self.cancel(ticket)).collect()
    }
}
