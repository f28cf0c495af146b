//! Random sends, receives, probes and cancels, beside MPI's rules written as two lists.

use std::cell::RefCell;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use uct::{Ep, Error, Iface, Token};
use uct_conformance::repeats;
use uct_tag::{Event, Filter, Receipt, Received, Ticket};

use crate::lab::{Lab, Side, assert_holds, sink, source};

/// With this, short messages go by each protocol.
const VARS: [(&str, &str); 1] = [("UCT_TAG_EAGER_MAX", "64")];
const MAX_LEN: usize = 300;

#[derive(Clone, Copy, Debug)]
struct Wish {
    tag: u64,
    mask: u64,
    sender: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Send { sender: usize, tag: u64, len: usize },
    Receive(Wish),
    Probe(Wish),
    Cancel(usize),
}

#[derive(Clone, Copy, Debug)]
struct Letter {
    number: u64,
    sender: usize,
    tag: u64,
    len: usize,
}

impl Wish {
    fn fits(self, letter: &Letter) -> bool {
        (letter.tag ^ self.tag) & self.mask == 0 && self.sender.is_none_or(|it| it == letter.sender)
    }
}

fn steps(senders: usize) -> impl Strategy<Value = Vec<Step>> {
    let mask = 0..8_u64;
    let wish = (0..8_u64, mask, prop::option::of(0..senders)).prop_map(|(tag, mask, sender)| Wish {
        tag,
        mask,
        sender,
    });
    let step = prop_oneof![
        4 => (0..senders, 0..8_u64, 0..MAX_LEN).prop_map(|(sender, tag, len)| Step::Send { sender, tag, len }),
        4 => wish.clone().prop_map(Step::Receive),
        1 => wish.prop_map(Step::Probe),
        1 => any::<usize>().prop_map(Step::Cancel),
    ];
    prop::collection::vec(step, 0..80)
}

/// The first side receives. It is one of the senders too.
struct World {
    sides: Vec<Side>,
    /// Each sender's endpoint, and the receiver's for it.
    eps: Vec<(Ep, Ep)>,
    posted: Vec<(Wish, Ticket, Token)>,
    waiting: Vec<Letter>,
    /// The last letter, if it may still be on its way. While one sender sends, that changes no match.
    travelling: Option<Letter>,
    count: u64,
}

impl World {
    fn new(lab: &Lab<'_>, senders: usize) -> Self {
        let sides = (0..senders).map(|_| lab.open(&VARS)).collect();
        let mut world = Self {
            sides,
            eps: Vec::new(),
            posted: Vec::new(),
            waiting: Vec::new(),
            travelling: None,
            count: 0,
        };
        let address = world.sides[0].iface().address().to_vec();
        for sender in 0..senders {
            let ep = world.sides[sender].connect(&address).unwrap();
            world.eps.push((ep, ep));
            world.post(Letter { number: 0, sender, tag: 0, len: 0 });
            world.eps[sender].1 = world.until(|world| world.sides[0].probe(Filter::ANY)).from;
            assert!(matches!(world.sides[0].recv(Filter::ANY, sink(0), 0), Ok(Receipt::Done(_))));
        }
        world
    }

    fn until<T>(&mut self, mut find: impl FnMut(&mut Self) -> Option<T>) -> T {
        loop {
            if let Some(found) = find(self) {
                return found;
            }
            for side in &mut self.sides {
                match side.poll() {
                    Some(event @ Event::Received(_)) => side.seen.push(event),
                    Some(Event::Sent(sent)) => sent.result.unwrap(),
                    Some(Event::Failed(_, error)) => panic!("{error}"),
                    _ => {}
                }
            }
        }
    }

    fn post(&mut self, Letter { number, sender, tag, len }: Letter) {
        let ep = self.eps[sender].0;
        let send = |world: &mut Self| match world.sides[sender].send(ep, tag, source(number, len), 0) {
            Err(refused) if refused.error == Error::WouldBlock => None,
            outcome => Some(outcome),
        };
        let _ = self.until(send).unwrap();
    }

    fn settle(&mut self) {
        if let Some(letter) = self.travelling.take() {
            self.until(|world| world.sides[0].probe(Filter::tag(letter.tag)));
        }
    }

    fn filter(&self, Wish { tag, mask, sender }: Wish) -> Filter {
        let filter = Filter::masked(tag, mask);
        sender.map_or(filter, |sender| filter.from(self.eps[sender].1))
    }

    fn expect(&mut self, done: Option<Received>, token: Token, letter: Letter) {
        let next = |world: &mut Self| match world.sides[0].seen.pop()? {
            Event::Received(received) => Some(received),
            _ => None,
        };
        let received = done.unwrap_or_else(|| self.until(next));
        let envelope = received.result.unwrap();
        assert_eq!(
            (received.token, envelope.from, envelope.tag),
            (token, self.eps[letter.sender].1, letter.tag)
        );
        assert_holds(received, letter.number, letter.len);
        self.travelling.take_if(|last| last.number <= letter.number);
    }

    fn play(&mut self, step: Step) {
        self.count += 1;
        let number = self.count;
        match step {
            Step::Send { sender, tag, len } => {
                if self.travelling.is_some_and(|last| last.sender != sender) {
                    self.settle();
                }
                let letter = Letter { number, sender, tag: number << 8 | tag, len };
                self.post(letter);
                if let Some(index) = self.posted.iter().position(|(wish, ..)| wish.fits(&letter)) {
                    let (.., token) = self.posted.remove(index);
                    self.expect(None, token, letter);
                } else {
                    self.waiting.push(letter);
                    self.travelling = Some(letter);
                }
            }
            Step::Receive(wish) => {
                let (filter, place) = (self.filter(wish), self.waiting.iter().position(|it| wish.fits(it)));
                let letter = place.map(|index| self.waiting.remove(index));
                match (self.sides[0].recv(filter, sink(MAX_LEN), number).unwrap(), letter) {
                    (Receipt::Posted(ticket), None) => self.posted.push((wish, ticket, number)),
                    (Receipt::Done(received), Some(letter)) => self.expect(Some(received), number, letter),
                    (_, Some(letter)) => self.expect(None, number, letter),
                    (receipt, None) => panic!("{wish:?} fits nothing, but gave {receipt:?}"),
                }
            }
            Step::Probe(wish) => {
                self.settle();
                let (filter, expected) = (self.filter(wish), self.waiting.iter().find(|it| wish.fits(it)));
                assert_eq!(self.sides[0].probe(filter).map(|it| it.tag), expected.map(|it| it.tag));
            }
            Step::Cancel(_) if self.posted.is_empty() => {}
            Step::Cancel(index) => {
                let (_, ticket, _) = self.posted.remove(index % self.posted.len());
                assert!(self.sides[0].cancel(ticket).is_some());
            }
        }
    }

    fn clear(&mut self) {
        while !self.posted.is_empty() {
            self.play(Step::Cancel(0));
        }
        while !self.waiting.is_empty() {
            self.play(Step::Receive(Wish { tag: 0, mask: 0, sender: None }));
        }
        assert!(self.sides[0].probe(Filter::ANY).is_none() && self.sides[0].seen.is_empty());
    }
}

pub(crate) fn matching_agrees_with_two_plain_lists(lab: &Lab<'_>) {
    let senders = if lab.transport == "self" { 1 } else { 3 };
    let world = RefCell::new(World::new(lab, senders));
    // A failed run leaves the world in no state to shrink it in.
    let (cases, rng_seed) = (repeats(200) as u32, RngSeed::Fixed(1));
    let config =
        Config { cases, rng_seed, max_shrink_iters: 0, failure_persistence: None, ..Config::default() };
    let run = |steps: Vec<Step>| {
        steps.into_iter().for_each(|step| world.borrow_mut().play(step));
        world.borrow_mut().clear();
        Ok(())
    };
    TestRunner::new(config).run(&steps(senders), run).unwrap();
}
