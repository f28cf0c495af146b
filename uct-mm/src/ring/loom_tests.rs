//! Every interleaving of the two sides, under the memory model.

use std::ops::Range;
use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::sync::Notify;
use loom::sync::atomic::AtomicU64;
use loom::thread;
use ucs::racy::{Memory, Racy, RacyMut};
use uct_core::{Error, Result};

use super::layout::MIN_SIZE;
use super::{Attention, Budget, Consumer, Next, Producer};

/// Three of these fill the smallest ring.
const LEN: usize = 112;

/// Stands in for a mapping. Loom watches the control words, and a shadow of each word of payload.
#[derive(Clone, Debug)]
pub(crate) struct Segment(Rc<(Vec<AtomicU64>, Vec<UnsafeCell<()>>, Memory)>);

impl Segment {
    fn new(len: usize) -> Self {
        let (words, shadows) = (0..len / 8).map(|_| (AtomicU64::new(0), UnsafeCell::new(()))).unzip();
        Self(Rc::new((words, shadows, vec![0; len].into())))
    }

    pub(super) fn view(&self) -> &Self {
        self
    }

    pub(super) fn word(&self, offset: usize) -> &AtomicU64 {
        &self.0.0[offset / 8]
    }

    pub(super) fn bytes(&self, offset: usize, len: usize) -> RacyMut<'_> {
        self.0.2.bytes_mut().unwrap().slice(offset, len).unwrap()
    }

    pub(super) fn address(&self, _offset: usize) -> *const u8 {
        std::ptr::null()
    }

    pub(super) fn zero<const WORDS: usize>(&self, _offset: usize) {
        unreachable!("no model expects a push");
    }

    pub(super) fn extend(&mut self, _len: usize) -> Result<()> {
        Ok(())
    }

    pub(super) fn reserve(&mut self, _range: Range<usize>) -> Result<()> {
        Ok(())
    }

    pub(super) fn release(&mut self, range: Range<usize>) {
        self.touch(self.bytes(range.start, range.len()).readable());
    }

    /// Fails the model if the other side's last access to any of `bytes` is not ordered before this one.
    fn touch(&self, bytes: Racy<'_>) {
        let first = (bytes.as_ptr().addr() - self.0.2.bytes().as_ptr().addr()) / 8;
        self.0.1[first..][..bytes.len() / 8].iter().for_each(|shadow| shadow.with_mut(|_| ()));
    }
}

struct Sender {
    ring: Producer,
    budget: Budget,
    segment: Segment,
}

struct Receiver {
    ring: Consumer,
    segment: Segment,
}

fn ring(max_size: usize) -> (Sender, Receiver) {
    let mut budget = Budget::new(max_size, usize::MAX / 2);
    let segment = Segment::new(budget.file_len());
    let ring = Producer::new(segment.clone(), Default::default(), &mut budget);
    let receiver = Receiver { ring: Consumer::new(segment.clone()).unwrap().0, segment: segment.clone() };
    (Sender { ring, budget, segment }, receiver)
}

impl Sender {
    fn send(&mut self, number: u8) -> Result<()> {
        if !self.ring.has_room(LEN) {
            self.ring.make_room(LEN, &mut self.budget)?;
        }
        self.ring.push(number.into(), 0, LEN, |room| {
            self.segment.touch(room.readable());
            Ok(room.copy_from([number; LEN][..].into()))
        })
    }

    /// What it would tell the consumer after a send.
    fn announce(&self) -> Attention {
        if self.ring.is_unwatched() { self.ring.take_attention() } else { Attention::Polling }
    }
}

impl Receiver {
    fn expect(&mut self, number: u8, mut wake: impl FnMut()) {
        let mut taken = false;
        while !taken {
            match self.ring.peek() {
                Next::Record(record) => {
                    let bytes = self.ring.take(record);
                    self.segment.touch(bytes);
                    assert_eq!((record.kind, bytes.to_vec()), (number.into(), vec![number; LEN]));
                    taken = true;
                }
                Next::Marker => assert_eq!(self.ring.follow(), Ok(true)),
                Next::Nothing => thread::yield_now(),
            }
            if self.ring.owes_credit() && self.ring.return_credit() {
                wake();
            }
        }
    }
}

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(test);
}

fn stream(max_size: usize) {
    model(move || {
        let (mut sender, mut receiver) = ring(max_size);
        let producer = thread::spawn(move || {
            for number in 0..5 {
                while sender.send(number) == Err(Error::WouldBlock) {
                    while !sender.ring.has_new_credit() {
                        thread::yield_now();
                    }
                }
            }
        });
        (0..5).for_each(|number| receiver.expect(number, || {}));
        producer.join().unwrap();
    });
}

#[test]
fn records_arrive_whole_and_in_order_across_a_wrap() {
    stream(MIN_SIZE);
}

#[test]
fn records_arrive_whole_and_in_order_across_a_move() {
    stream(2 * MIN_SIZE);
}

#[test]
fn a_producer_that_sleeps_for_room_is_woken() {
    model(|| {
        let (mut sender, mut receiver) = ring(MIN_SIZE);
        (0..3).for_each(|number| sender.send(number).unwrap());
        assert_eq!(sender.send(3), Err(Error::WouldBlock));
        let socket = Rc::new(Notify::new());
        let far_end = socket.clone();
        let consumer =
            thread::spawn(move || (0..2).for_each(|number| receiver.expect(number, || far_end.notify())));
        sender.ring.want_room();
        if !sender.ring.has_new_credit() {
            socket.wait();
        }
        consumer.join().unwrap();
    });
}

#[test]
fn a_consumer_that_goes_from_the_doorbell_to_sleep_misses_nothing() {
    model(|| {
        let (mut sender, receiver) = ring(MIN_SIZE);
        receiver.ring.ask_for(Attention::Doorbell);
        let producer = thread::spawn(move || sender.send(0).map(|()| sender.announce()));
        let was = receiver.ring.ask_for(Attention::Socket);
        let sleeps = receiver.ring.is_idle();
        let alert = producer.join().unwrap().unwrap();
        assert!(!sleeps || (was, alert) == (Attention::Doorbell, Attention::Socket), "{was:?}, {alert:?}");
    });
}

/// The first look can miss a record that raised no alert. That is why a consumer looks twice.
#[test]
fn a_consumer_that_goes_from_polling_to_sleep_needs_its_second_look() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    static MISSED: AtomicBool = AtomicBool::new(false);
    model(|| {
        let (mut sender, receiver) = ring(MIN_SIZE);
        let producer = thread::spawn(move || sender.send(0).map(|()| sender.announce()));
        assert_eq!(receiver.ring.ask_for(Attention::Socket), Attention::Polling);
        let sleeps = receiver.ring.is_idle();
        let alert = producer.join().unwrap().unwrap();
        MISSED.fetch_or(sleeps && alert == Attention::Polling, Relaxed);
        assert!(!receiver.ring.is_idle());
    });
    assert!(MISSED.load(Relaxed));
}
