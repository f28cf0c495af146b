//! Receives that wait for a message.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use slab::Slab;
use uct::{Buffer, Ep, InFlight, Token};

use super::{Filter, Shape, Ticket};
use crate::fifo::Fifo;

#[derive(Debug, Default)]
struct Receive {
    token: Token,
    number: u64,
    buffer: Option<Buffer>,
    /// Without a buffer, the place of its memory in [`Posted::spans`].
    spans: usize,
}

/// The receives with one filter, oldest first. A lone one takes no allocation.
#[derive(Debug)]
struct Line {
    first: Receive,
    #[expect(clippy::box_collection, reason = "it keeps the table small")]
    rest: Option<Box<VecDeque<Receive>>>,
}

#[derive(Debug, Default)]
pub(crate) struct Posted {
    /// These are all newer than those in `lines`.
    fresh: Fifo<(Filter, Receive)>,
    lines: HashMap<Filter, Line>,
    /// How many lines have each shape. A message looks up one line for each.
    shapes: Vec<(Shape, usize)>,
    in_lines: usize,
    spans: Slab<(Ticket, InFlight)>,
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

    pub(crate) fn push(&mut self, filter: Filter, token: Token, sink: InFlight) -> Ticket {
        let sink = match sink.into_buffer() {
            Ok(buffer) => return self.push_buffer(filter, token, buffer),
            Err(spans) => spans,
        };
        let place = self.spans.insert((Ticket { filter, number: self.next_number }, sink));
        let (ticket, receive) = self.add(filter, token);
        receive.spans = place;
        ticket
    }

    #[inline(always)]
    pub(crate) fn push_buffer(&mut self, filter: Filter, token: Token, buffer: Buffer) -> Ticket {
        let (ticket, receive) = self.add(filter, token);
        receive.buffer = Some(buffer);
        ticket
    }

    #[inline(always)]
    fn add(&mut self, filter: Filter, token: Token) -> (Ticket, &mut Receive) {
        let (number, (place, receive)) = (self.next_number, self.fresh.push());
        (*place, receive.token, receive.number, self.next_number) = (filter, token, number, number + 1);
        (Ticket { filter, number }, receive)
    }

    fn redeem(&mut self, Receive { token, buffer, spans, .. }: Receive) -> (Token, InFlight) {
        (token, buffer.map_or_else(|| self.spans.remove(spans).1, InFlight::from))
    }

    /// Takes the oldest of all, if it has a buffer and a message fits it.
    #[inline(always)]
    pub(crate) fn take_oldest_buffer(&mut self, from: Ep, tag: u64) -> Option<(Token, Buffer)> {
        let (filter, receive) = self.fresh.front()?;
        if self.in_lines > 0 || !filter.fits(from, tag) {
            return None;
        }
        let taken = (receive.token, receive.buffer.take()?);
        self.fresh.pop();
        Some(taken)
    }

    /// Takes the oldest that a message fits.
    pub(crate) fn take(&mut self, from: Ep, tag: u64) -> Option<(Token, InFlight)> {
        self.search(from, tag).map(|receive| self.redeem(receive))
    }

    fn pop_fresh(&mut self) -> Option<(Filter, Receive)> {
        self.fresh.pop().map(std::mem::take)
    }

    fn search(&mut self, from: Ep, tag: u64) -> Option<Receive> {
        if self.fresh.len() == 1 && self.in_lines > 0 {
            // It may replace the last that matched, whose place in the table is still in the cache.
            self.index_all();
        }
        let filters = self.shapes.iter().map(|(shape, _)| shape.filter_for(from, tag));
        let firsts = filters.filter_map(|filter| Some((self.lines.get(&filter)?.first.number, filter)));
        if let Some((number, filter)) = firsts.min_by_key(|&(number, _)| number) {
            return self.take_from_line(Ticket { filter, number });
        }
        while let Some((filter, receive)) = self.pop_fresh() {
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
            Entry::Occupied(mut line) => line.get_mut().rest.get_or_insert_default().push_back(receive),
            Entry::Vacant(place) => {
                place.insert(Line { first: receive, rest: None });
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
            let rest = rest.as_mut()?;
            rest.remove(rest.binary_search_by_key(&number, |receive| receive.number).ok()?)?
        } else if let Some(next) = rest.as_mut().and_then(|rest| rest.pop_front()) {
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

    fn index_all(&mut self) {
        while let Some((filter, receive)) = self.pop_fresh() {
            self.index(filter, receive);
        }
    }

    pub(crate) fn cancel(&mut self, ticket: Ticket) -> Option<(Token, InFlight)> {
        self.index_all();
        self.take_from_line(ticket).map(|receive| self.redeem(receive))
    }

    /// Takes all that name `ep`, oldest first.
    pub(crate) fn take_all_from(&mut self, ep: Ep) -> Vec<(Token, InFlight)> {
        self.index_all();
        let lines = self.lines.iter().filter(|(filter, _)| filter.from == Some(ep));
        let tickets = lines.flat_map(|(&filter, Line { first, rest })| {
            [first]
                .into_iter()
                .chain(rest.iter().flat_map(|rest| rest.iter()))
                .map(move |receive| Ticket { filter, number: receive.number })
        });
        self.cancel_all(tickets.collect())
    }

    /// Takes all whose memory was lent and is wanted back, oldest first.
    pub(crate) fn take_orphans(&mut self) -> Vec<(Token, InFlight)> {
        let orphans = self.spans.iter().filter(|(_, (_, sink))| sink.is_recalled());
        self.cancel_all(orphans.map(|(_, (ticket, _))| *ticket).collect())
    }

    fn cancel_all(&mut self, mut tickets: Vec<Ticket>) -> Vec<(Token, InFlight)> {
        tickets.sort_unstable_by_key(|ticket| ticket.number);
        tickets.into_iter().filter_map(|ticket| self.cancel(ticket)).collect()
    }
}
