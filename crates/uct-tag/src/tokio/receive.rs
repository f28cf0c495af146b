//! Receives that can be dropped.
//!
//! One takes a message only while it is being polled. If the bytes are still to come, they go to a buffer that
//! nobody else can touch, so that a receive which is dropped can leave them for the next.

use std::collections::BTreeMap;

use uct::tokio::until;
use uct::{Buffer, Ep, Error, Iface, InFlight, Local, Refused, Result, Token};

use super::state::{Finished, Shared, State, no_memory, outcome};
use crate::matching::{Body, Unexpected};
use crate::{Envelope, Filter, Receipt};

/// A message that a receive has taken and not yet returned.
struct Begun {
    /// The message's rank, and the token that breaks a tie.
    place: (u64, Token),
    envelope: Envelope,
    finished: Finished,
}

/// The messages that no receive has.
#[derive(Default)]
pub(super) struct Inbox {
    untouched: Unexpected,
    /// Those of receives that were dropped, oldest first.
    left: BTreeMap<(u64, Token), Begun>,
}

enum Oldest {
    Untouched { rank: u64 },
    Left((u64, Token)),
}

impl Inbox {
    pub(super) fn push(&mut self, envelope: Envelope, body: Body) {
        self.untouched.push(envelope, body);
    }

    pub(super) fn discard(&mut self, ep: Ep) {
        self.untouched.discard(ep);
        self.left.retain(|_, begun| begun.envelope.from != ep);
    }

    fn oldest(&mut self, filter: Filter) -> Option<(Oldest, Envelope)> {
        let untouched = self.untouched.peek(filter).zip(self.untouched.rank(filter));
        let mut older = self.left.range(..(untouched.map_or(u64::MAX, |(_, rank)| rank), Token::MAX));
        match older.find(|(_, begun)| filter.fits(begun.envelope.from, begun.envelope.tag)) {
            Some((&place, begun)) => Some((Oldest::Left(place), begun.envelope)),
            None => untouched.map(|(envelope, rank)| (Oldest::Untouched { rank }, envelope)),
        }
    }
}

impl<I: Iface> State<I> {
    /// Takes the message that [`Inbox::oldest`] has just found. If it is untouched, its bytes go to `buffer`.
    fn begin(&mut self, filter: Filter, oldest: Oldest, buffer: impl FnOnce() -> InFlight) -> Option<Begun> {
        let rank = match oldest {
            Oldest::Left(place) => return self.inbox.left.remove(&place),
            Oldest::Untouched { rank } => rank,
        };
        let token = self.token();
        let (envelope, body) = self.inbox.untouched.take(filter)?;
        let receipt = self.tagged.claim(envelope, body, buffer(), token);
        let begun = Begun { place: (rank, token), envelope, finished: self.expect(token) };
        if let Receipt::Done(received) = receipt {
            self.finish(token, received.result.map(drop), received.local);
        }
        Some(begun)
    }
}

impl<I: Iface> Shared<I> {
    pub(super) async fn probe(&self, filter: Filter) -> Result<Envelope> {
        self.when_one_fits(filter, |_, _, envelope| Ok(envelope)).await
    }

    pub(super) async fn recv(&self, filter: Filter, sink: Local) -> Result<(Envelope, Local), Refused> {
        let is_buffer = matches!(sink, Local::Buffer(_));
        let sink = InFlight::new(sink, true, usize::MAX)?;
        // It stays here unless the bytes go straight to it.
        let (room, mut sink) = (sink.left(), Some(sink));
        let begun = self.when_one_fits(filter, |state, oldest, envelope| {
            let fitted = envelope.fitted(room);
            let begun = state.begin(filter, oldest, || match sink.take_if(|_| is_buffer && fitted.is_ok()) {
                Some(sink) => sink,
                None => Buffer::from(vec![0; fitted.map_or(0, |envelope| envelope.len)]).into(),
            });
            // One that is too long is used up at once: to keep it for another receive would take any amount of memory.
            fitted.and(begun.ok_or(Error::WouldBlock))
        });
        let arrived = match begun.await {
            Ok(begun) => Claim { shared: self, begun: None }.wait_for(begun).await,
            Err(error) => Err(Refused { error, local: no_memory() }),
        };
        match (arrived, sink) {
            (arrived, None) => arrived,
            (Err(refused), Some(sink)) => Err(sink.refuse(refused.error)),
            (Ok((envelope, buffer)), Some(mut sink)) => {
                let buffer = buffer.into_buffer().expect("the bytes always go to a buffer");
                sink.fill(buffer[..envelope.len].into());
                Ok((envelope, sink.finish()))
            }
        }
    }

    /// Waits for a message that fits `filter`, and hands the oldest to `act` without suspending afterwards.
    async fn when_one_fits<T>(
        &self,
        filter: Filter,
        mut act: impl FnMut(&mut State<I>, Oldest, Envelope) -> Result<T>,
    ) -> Result<T> {
        let (bell, line) = {
            let state = &mut *self.lock();
            (state.bells.watch(filter), filter.from.map(|ep| state.line(ep)).transpose())
        };
        let _watch = Watch { shared: self, filter };
        until(&bell, || {
            self.with(|state| match (state.inbox.oldest(filter), &line) {
                (Some((oldest, envelope)), _) => act(state, oldest, envelope),
                (None, Ok(Some(line))) => line.check_open().and(Err(Error::WouldBlock)),
                (None, Ok(None)) => Err(Error::WouldBlock),
                (None, &Err(error)) => Err(error),
            })
        })
        .await
    }
}

struct Watch<'a, I> {
    shared: &'a Shared<I>,
    filter: Filter,
}

impl<I> Drop for Watch<'_, I> {
    fn drop(&mut self) {
        self.shared.lock().bells.unwatch(self.filter);
    }
}

/// Puts its message back if it is dropped.
struct Claim<'a, I> {
    shared: &'a Shared<I>,
    begun: Option<Begun>,
}

impl<I> Claim<'_, I> {
    async fn wait_for(mut self, begun: Begun) -> Result<(Envelope, Local), Refused> {
        let envelope = begun.envelope;
        let outcome = outcome(&mut self.begun.insert(begun).finished).await;
        self.begun = None;
        outcome.map(|buffer| (envelope, buffer))
    }
}

impl<I> Drop for Claim<'_, I> {
    fn drop(&mut self) {
        if let Some(begun) = self.begun.take() {
            let state = &mut *self.shared.lock();
            state.bells.ring_for(begun.envelope);
            state.inbox.left.insert(begun.place, begun);
        }
    }
}
