//! What the driving task and the handles share.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use foldhash::HashMap;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use uct::tokio::{NO_RUNTIME, Wakeups};
use uct::{Buffer, Ep, Error, Local, Refused, Result, Token};

use super::bells::{Bells, Line};
use super::receive::Inbox;
use crate::{Event, Filter, Received, Sent, Tagged};

/// The end of a send or a receive that was left pending.
pub(super) type Finished = oneshot::Receiver<Result<Local, Refused>>;

pub(super) struct Shared<I> {
    state: Mutex<State<I>>,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) driver: OnceLock<AbortHandle>,
}

pub(super) struct State<I> {
    /// No receive is posted in it, and its messages move on to the inbox.
    pub(super) tagged: Tagged<I>,
    pub(super) inbox: Inbox,
    pub(super) bells: Bells,
    pending: HashMap<Token, oneshot::Sender<Result<Local, Refused>>>,
    last_token: Token,
    stopped: bool,
}

impl<I> Shared<I> {
    pub(super) fn new(tagged: Tagged<I>, wakeups: Arc<Wakeups>) -> Self {
        let (inbox, bells, pending) = Default::default();
        let state = State { tagged, inbox, bells, pending, last_token: 0, stopped: false };
        Self { state: Mutex::new(state), wakeups, driver: OnceLock::new() }
    }

    /// Whoever calls the iface through it must nudge the driving task.
    pub(super) fn lock(&self) -> MutexGuard<'_, State<I>> {
        // An iface stays usable after a panic.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `call`, which may use the iface.
    pub(super) fn with<T>(&self, call: impl FnOnce(&mut State<I>) -> Result<T>) -> Result<T> {
        let state = &mut *self.lock();
        if state.stopped {
            return Err(NO_RUNTIME);
        }
        self.wakeups.nudge();
        let result = call(state);
        // A send can progress.
        state.distribute();
        result
    }
}

impl<I> Drop for Shared<I> {
    fn drop(&mut self) {
        self.driver.get().inspect(|task| task.abort());
    }
}

impl<I> State<I> {
    /// A token above all that came before.
    pub(super) fn token(&mut self) -> Token {
        self.last_token += 1;
        self.last_token
    }

    pub(super) fn expect(&mut self, token: Token) -> Finished {
        let (waiter, finished) = oneshot::channel();
        self.pending.insert(token, waiter);
        finished
    }

    pub(super) fn finish(&mut self, token: Token, result: Result<()>, local: Local) {
        let outcome = match result {
            Ok(()) => Ok(local),
            Err(error) => Err(Refused { error, local }),
        };
        // The memory of a send that was dropped goes here.
        let _ = self.pending.remove(&token).map(|waiter| waiter.send(outcome));
    }

    pub(super) fn line(&mut self, ep: Ep) -> Result<Arc<Line>> {
        self.tagged.state.peers.get(ep).map(|_| self.bells.line(ep)).ok_or(Error::StaleEp)
    }

    /// Ends every wait, now that nothing will progress any more.
    pub(super) fn stop(&mut self) {
        self.stopped = true;
        self.pending.clear();
        self.bells.ring_all();
    }

    /// Takes over the new messages and events, and wakes the tasks that they concern.
    pub(super) fn distribute(&mut self) {
        while let Some((envelope, body)) = self.tagged.state.unexpected.take(Filter::ANY) {
            self.bells.ring_for(envelope);
            self.inbox.push(envelope, body);
        }
        while let Some(event) = self.tagged.state.events.pop() {
            match event {
                Event::Sent(Sent { token, result, local }) => self.finish(token, result, local),
                Event::Received(Received { token, result, local }) => {
                    self.finish(token, result.map(drop), local);
                }
                Event::Connected(ep) | Event::Writable(ep) => self.bells.ring_line(ep),
                Event::Closed(ep) => self.bells.end(ep, Ok(())),
                Event::Failed(ep, error) => self.bells.end(ep, Err(error)),
            }
        }
    }
}

pub(super) async fn outcome(finished: &mut Finished) -> Result<Local, Refused> {
    // The memory stays with the iface of a runtime that has shut down.
    finished.await.unwrap_or_else(|_| Err(Refused { error: NO_RUNTIME, local: no_memory() }))
}

pub(super) fn no_memory() -> Local {
    Buffer::from(Vec::new()).into()
}
