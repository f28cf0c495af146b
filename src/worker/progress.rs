//! Polls the transports, and turns their events into the worker's.

use super::WorkerSender;
use super::hub::{Chore, Hub};
use super::lanes::{Lane, LaneSet, Seated, Wire, with_type};
use crate::{Error, Event};

pub(super) trait Handler: FnMut(&mut WorkerSender<'_>, Event<'_>) {}

impl<F: FnMut(&mut WorkerSender<'_>, Event<'_>)> Handler for F {}

/// An iface that is out of its seat until this is dropped, by a panic too.
struct Unseated<'a, T: Seated> {
    iface: Option<Box<T>>,
    hub: &'a mut Hub,
}

impl<'a, T: Seated> Unseated<'a, T> {
    #[inline(always)]
    fn new(hub: &'a mut Hub) -> Self {
        Self { iface: T::seat(&mut hub.lanes).take(), hub }
    }
}

impl<T: Seated> Drop for Unseated<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // The seat is empty, and forgetting that spares a check.
        std::mem::forget(std::mem::replace(T::seat(&mut self.hub.lanes), self.iface.take()));
    }
}

impl Hub {
    /// `posix` comes last, so that nothing stands between its messages and the caller's answer.
    #[inline(always)]
    pub(super) fn progress(&mut self, mut on: impl Handler) -> usize {
        let work = match self.pace.next_call() {
            Some(lanes) => self.poll_others(lanes, &mut on),
            None => 0,
        };
        #[cfg(feature = "posix")]
        let work = work + self.poll::<uct_mm::Posix>(&mut on);
        work
    }

    #[inline(never)]
    fn poll_others(&mut self, lanes: LaneSet, on: &mut impl Handler) -> usize {
        let mut work = if self.chores.is_empty() { 0 } else { self.do_chores(on) };
        for lane in lanes.iter().filter(|&lane| lane != Lane::Posix) {
            work += with_type!(lane, T => self.poll::<T>(on), 0);
        }
        work
    }

    #[inline(always)]
    fn poll<T: Seated>(&mut self, on: &mut impl Handler) -> usize {
        let Unseated { iface: Some(iface), hub } = &mut Unseated::<T>::new(self) else { return 0 };
        let hub = &mut **hub;
        let work = iface.progress(
            #[inline(always)]
            |tx, event| match event {
                Event::Message(mut message) => match hub.routes.owner(Wire { lane: T::LANE, ep: message.ep })
                {
                    Some(ep) => {
                        message.ep = ep;
                        on(&mut WorkerSender::lending::<T>(hub, tx), Event::Message(message));
                    }
                    None => {
                        relay(&mut WorkerSender::lending::<T>(hub, tx), T::LANE, Event::Message(message), on)
                    }
                },
                event => relay(&mut WorkerSender::lending::<T>(hub, tx), T::LANE, event, on),
            },
        );
        if work > 0 {
            hub.pace.touch(T::LANE);
        }
        work
    }

    #[cold]
    fn do_chores(&mut self, on: &mut impl Handler) -> usize {
        if !self.process.is_current() {
            return 0;
        }
        // In case a handler panics.
        self.pace.sweep_next_time();
        let (count, mut sender) = (self.chores.len(), WorkerSender::new(self));
        for _ in 0..count {
            let event = match sender.hub.chores.pop_front() {
                Some(Chore::Writable(ep)) => sender.is_open(ep).then_some(Event::Writable(ep)),
                Some(Chore::Dial(ep)) => sender.hub.fall_back(ep),
                Some(Chore::ShakeHands(wire)) => sender.shake_hands(wire),
                None => None,
            };
            event.into_iter().for_each(|event| on(&mut sender, event));
        }
        count
    }
}

/// Passes on any event but a message for the user.
#[inline(never)]
fn relay(sender: &mut WorkerSender<'_>, lane: Lane, event: Event<'_>, on: &mut impl Handler) {
    let event = match event {
        Event::Completed(done) => sender.hub.flushes.complete(done).map(Event::Completed),
        event => sender.translate(lane, event),
    };
    if let Some(event) = event {
        on(sender, event);
    }
}

impl WorkerSender<'_> {
    fn translate<'e>(&mut self, lane: Lane, event: Event<'e>) -> Option<Event<'e>> {
        let (ep, outcome) = match event {
            Event::Message(message) => return self.hear(Wire { lane, ep: message.ep }, message),
            Event::Connected(ep) => return self.wire_connected(Wire { lane, ep }),
            Event::Writable(ep) => {
                let wire = Wire { lane, ep };
                return self.hub.routes.owner(wire).map(Event::Writable).or_else(|| self.shake_hands(wire));
            }
            Event::Closed(ep) => (ep, Ok(())),
            Event::Failed(ep, error) => (ep, Err(error)),
            event => return Some(event),
        };
        let wire = Wire { lane, ep };
        let Some(ep) = self.hub.routes.owner(wire) else {
            return self
                .give_up(wire, outcome.err().unwrap_or(Error::Unreachable("it hung up during set-up")));
        };
        self.hub.end(ep);
        Some(outcome.map_or_else(|error| Event::Failed(ep, error), |()| Event::Closed(ep)))
    }

    /// Runs `send` inside a batch of `T`, if that is open.
    #[inline(always)]
    pub(super) fn batch_of<T: Seated, R>(&mut self, send: impl FnOnce(&mut WorkerSender<'_>) -> R) -> R {
        let Unseated { iface, hub } = &mut Unseated::<T>::new(self.hub);
        let lent = &mut self.lent;
        match iface {
            Some(iface) => iface.batch(|tx| {
                let mut sender = WorkerSender { hub, lent: lent.reborrow() };
                T::lend(&mut sender.lent, tx);
                send(&mut sender)
            }),
            None => send(&mut WorkerSender { hub, lent: lent.reborrow() }),
        }
    }
}
