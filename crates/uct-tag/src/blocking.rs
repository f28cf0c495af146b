//! Calls on plain slices, which return when they are done. Events of other operations are left for `poll`.

use std::time::Duration;

use uct::{Ep, Error, Iface, Local, Posted, Result};

use crate::tagged::Mode;
use crate::{Envelope, Event, Filter, Receipt, Tagged};

/// Rounds of idle progress before a blocking call sleeps.
const SPINS: u32 = 2000;

impl<I: Iface> Tagged<I> {
    /// Sends `bytes`, and returns when they may be changed.
    ///
    /// # Errors
    /// Those of [`send`](Self::send) and of its event, but never [`Error::WouldBlock`].
    pub fn send_blocking(&mut self, ep: Ep, tag: u64, bytes: &[u8]) -> Result<()> {
        match self.send_eager(ep, tag, bytes.len(), |packer| packer.push(bytes)) {
            Some(Ok(())) => Ok(()),
            _ => self.send_slice(ep, tag, bytes, Mode::Standard),
        }
    }

    /// Sends `bytes`, and returns when a receive has taken them.
    ///
    /// # Errors
    /// As for [`send_blocking`](Self::send_blocking).
    pub fn send_sync_blocking(&mut self, ep: Ep, tag: u64, bytes: &[u8]) -> Result<()> {
        self.send_slice(ep, tag, bytes, Mode::Synchronous)
    }

    /// Receives a message into `sink`.
    ///
    /// # Errors
    /// Those of [`recv`](Self::recv) and of its event.
    pub fn recv_blocking(&mut self, filter: Filter, sink: &mut [u8]) -> Result<Envelope> {
        if !self.state.process.is_current() {
            return Err(Error::Forked);
        }
        self.lend_briefly(|this, scope| {
            let sink = scope.sink(sink);
            match this.recv(filter, sink.clone(), 0)? {
                Receipt::Done(received) => received.result,
                _ => this.take_event(|event| match event {
                    Event::Received(received) if is(&received.local, &sink) => Some(received.result),
                    _ => None,
                }),
            }
        })
    }

    fn send_slice(&mut self, ep: Ep, tag: u64, bytes: &[u8], mode: Mode) -> Result<()> {
        self.lend_briefly(|this, scope| {
            let source = scope.source(bytes);
            let posted = this.until(|this| match this.post_send(ep, tag, source.clone().into(), 0, mode) {
                Err(refused) if refused.error == Error::WouldBlock => None,
                outcome => Some(outcome),
            });
            match posted? {
                Posted::Done(_) => Ok(()),
                Posted::Pending => this.take_event(|event| match event {
                    Event::Sent(sent) if is(&sent.local, &source) => Some(sent.result),
                    _ => None,
                }),
            }
        })
    }

    /// Waits for the event that `pick` knows, and takes it out of the queue.
    fn take_event<T>(&mut self, pick: impl Fn(&Event) -> Option<T>) -> T {
        let mut seen = self.state.events.rest.len().saturating_sub(1);
        self.until(|this| {
            let events = &mut this.state.events.rest;
            let unseen = std::mem::replace(&mut seen, events.len())..events.len();
            let (index, picked) =
                unseen.into_iter().find_map(|index| Some((index, pick(&events[index])?)))?;
            events.remove(index);
            Some(picked)
        })
    }

    /// Progresses, and after a while sleeps, until `find` gives something.
    pub(crate) fn until<T>(&mut self, mut find: impl FnMut(&mut Self) -> Option<T>) -> T {
        let mut idle = 0;
        loop {
            if let Some(found) = find(self) {
                return found;
            }
            if idle >= SPINS {
                // A failure to sleep only makes this loop spin.
                let _ = self.sleep(Some(Duration::from_millis(100)));
            }
            idle = if self.progress() == 0 { SPINS.min(idle + 1) } else { 0 };
        }
    }
}

fn is(local: &Local, span: &uct::Span) -> bool {
    matches!(local, Local::Span(other) if other.shares_region(span))
}
