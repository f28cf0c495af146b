//! What the driving task and the handles share: the iface, and the books that its events go into.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;

use super::inbox::Inbox;
use super::wakeups::{NO_RUNTIME, Wakeups};
use crate::{Completion, Ep, Error, Event, Iface, Local, Result, Token, Tx};

/// Calls of `progress` in one turn of the driving task.
const ROUNDS: usize = 8;

pub(super) struct Shared<I> {
    state: Mutex<State<I>>,
    pub(super) wakeups: Arc<Wakeups>,
    driver: OnceLock<AbortHandle>,
}

pub(super) struct State<I> {
    pub(super) iface: I,
    pub(super) books: Books,
}

#[derive(Default)]
pub(super) struct Books {
    pub(super) peers: HashMap<Ep, Peer>,
    /// Operations that await completion. The transport bounds their number.
    pub(super) pending: HashMap<Token, Pending>,
    /// Endpoints that are up and have had no handle, by the ticket of their arrival.
    pub(super) unclaimed: BTreeMap<u64, Ep>,
    /// The tickets of the accepts under way. Any endpoint that arrived after one began may be its.
    pub(super) accepts: BTreeSet<u64>,
    /// Rung when `incoming` should look again.
    pub(super) arrivals: Arc<Notify>,
    pub(super) stopped: bool,
    tickets: u64,
}

/// What is known of one endpoint. It outlives the endpoint for as long as it is held.
#[derive(Default)]
pub(super) struct Peer {
    pub(super) bells: Arc<Bells>,
    pub(super) inbox: Inbox,
    /// Handles, and futures that are about to become one.
    pub(super) holds: usize,
    /// It has had a handle. Until then it is paused, and its messages wait in the transport.
    pub(super) claimed: bool,
    pub(super) paused: bool,
    /// Its ticket, once it is up.
    pub(super) arrival: Option<u64>,
    pub(super) end: Option<Result<()>>,
    /// What a flush found, kept here in case its future was dropped.
    pub(super) flush_failure: Option<Error>,
}

#[derive(Default)]
pub(super) struct Bells {
    /// A message came, or the endpoint ended.
    pub(super) readable: Notify,
    /// The endpoint came up, has room, or ended.
    pub(super) writable: Notify,
}

pub(super) struct Pending {
    pub(super) waiter: oneshot::Sender<Finished>,
    pub(super) flushes: Option<Ep>,
}

/// A [`Completion`] that can leave the handler.
pub(super) struct Finished {
    pub(super) result: Result<()>,
    pub(super) local: Option<Local>,
    pub(super) value: Option<u64>,
}

impl<I: Iface> Shared<I> {
    /// Spawns the driving task. It has only a weak reference, so that the last handle drops the iface at once.
    pub(super) fn start(iface: I) -> Result<Arc<Self>> {
        let wakeups = Arc::new(Wakeups::new(&iface)?);
        let state = Mutex::new(State { iface, books: Books::default() });
        let shared = Arc::new(Self { state, wakeups: wakeups.clone(), driver: OnceLock::new() });
        let driver = Driver(Arc::downgrade(&shared));
        let task = tokio::spawn(async move { wakeups.drive(|| driver.step()).await });
        shared.driver.get_or_init(|| task.abort_handle());
        Ok(shared)
    }
}

impl<I> Shared<I> {
    /// Whoever calls the iface through it must nudge the driving task.
    pub(super) fn lock(&self) -> MutexGuard<'_, State<I>> {
        // An iface stays usable after a panic.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `call`, which may use the iface.
    pub(super) fn with<T>(&self, call: impl FnOnce(&mut I, &mut Books) -> Result<T>) -> Result<T> {
        let State { iface, books } = &mut *self.lock();
        if books.stopped {
            return Err(NO_RUNTIME);
        }
        self.wakeups.nudge();
        call(iface, books)
    }
}

impl<I> Drop for Shared<I> {
    fn drop(&mut self) {
        self.driver.get().inspect(|task| task.abort());
    }
}

struct Driver<I>(Weak<Shared<I>>);

impl<I: Iface> Driver<I> {
    /// Returns whether the task may sleep.
    fn step(&self) -> bool {
        let Some(shared) = self.0.upgrade() else { return true };
        let State { iface, books } = &mut *shared.lock();
        (0..ROUNDS).any(|_| iface.progress(|tx, event| books.record(tx, event)) == 0) && iface.arm()
    }
}

/// Tasks of other runtimes must not wait for one that is gone.
impl<I> Drop for Driver<I> {
    fn drop(&mut self) {
        let Some(shared) = self.0.upgrade() else { return };
        let books = &mut shared.lock().books;
        books.stopped = true;
        books.pending.clear();
        books.peers.values_mut().for_each(|peer| peer.finish(Err(NO_RUNTIME)));
        books.arrivals.notify_waiters();
    }
}

impl Books {
    /// A number above all that came before.
    pub(super) fn ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    /// The entry of an endpoint that the caller holds.
    pub(super) fn peer(&mut self, ep: Ep) -> &mut Peer {
        self.peers.get_mut(&ep).expect("an entry stays for as long as it is held")
    }

    /// The oldest endpoint that nothing else is about to claim.
    pub(super) fn next_incoming(&self) -> Option<Ep> {
        let before = self.accepts.first().copied().unwrap_or(u64::MAX);
        self.unclaimed.range(..before).map(|(_, &ep)| ep).find(|ep| self.peers[ep].holds == 0)
    }

    /// Forgets `ep` if it has ended and no task can learn any more from it.
    pub(super) fn tidy(&mut self, ep: Ep) {
        let peer = self.peer(ep);
        if peer.holds == 0 && peer.end.is_some() && peer.inbox.is_empty() {
            peer.arrival.and_then(|ticket| self.unclaimed.remove(&ticket));
            self.peers.remove(&ep);
        }
    }

    fn record(&mut self, tx: &mut impl Tx, event: Event<'_>) {
        match event {
            Event::Message(message) => {
                let peer = self.peers.entry(message.ep).or_default();
                let is_abandoned = peer.claimed && peer.holds == 0;
                if !is_abandoned {
                    peer.inbox.push(message);
                    peer.paused |= peer.inbox.is_full() && tx.pause(message.ep).is_ok();
                    peer.bells.readable.notify_waiters();
                }
            }
            Event::Completed(done) => self.complete(done),
            Event::Connected(ep) => self.arrive(tx, ep),
            Event::Writable(ep) => {
                _ = self.peers.get(&ep).inspect(|peer| peer.bells.writable.notify_waiters())
            }
            Event::Closed(ep) => self.end(ep, Ok(())),
            Event::Failed(ep, error) => self.end(ep, Err(error)),
            _ => {}
        }
    }

    fn arrive(&mut self, tx: &mut impl Tx, ep: Ep) {
        let ticket = self.ticket();
        let peer = self.peers.entry(ep).or_default();
        peer.arrival = Some(ticket);
        peer.bells.writable.notify_waiters();
        if !peer.claimed {
            peer.paused = tx.pause(ep).is_ok();
            self.unclaimed.insert(ticket, ep);
            self.arrivals.notify_waiters();
        }
    }

    fn complete(&mut self, Completion { token, result, local, value, .. }: Completion<'_>) {
        let Some(Pending { waiter, flushes }) = self.pending.remove(&token) else { return };
        if let Some(peer) = flushes.and_then(|ep| self.peers.get_mut(&ep)) {
            peer.flush_failure = peer.flush_failure.or(result.err());
        }
        let _ = waiter.send(Finished { result, local, value });
    }

    fn end(&mut self, ep: Ep, outcome: Result<()>) {
        self.peers.entry(ep).or_default().finish(outcome);
        self.tidy(ep);
    }
}

impl Peer {
    fn finish(&mut self, outcome: Result<()>) {
        self.end.get_or_insert(outcome);
        self.bells.readable.notify_waiters();
        self.bells.writable.notify_waiters();
    }

    /// Gives the reason if it has ended.
    pub(super) fn check_open(&self) -> Result<()> {
        self.end.map_or(Ok(()), |end| end.and(Err(Error::Closed)))
    }
}
