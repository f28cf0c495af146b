//! What the driving task and the handles share: the iface, and the registry of endpoints that its events go into.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Instant;

use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::inbox::Inbox;
use super::spin::Spin;
use super::wakeups::{NO_RUNTIME, Wakeups};
use crate::tag::Tagged;
use crate::{Ep, Error, Event, Iface, Result, Tx};

/// Calls of `progress` in one turn of the driving task.
const ROUNDS: usize = 8;

pub(super) struct Shared<I> {
    state: Mutex<State<I>>,
    pub(super) wakeups: Arc<Wakeups>,
    driver: OnceLock<AbortHandle>,
}

pub(super) struct State<I> {
    pub(super) iface: Tagged<I>,
    pub(super) registry: Registry,
}

#[derive(Default)]
pub(super) struct Registry {
    pub(super) peers: HashMap<Ep, Peer>,
    /// Endpoints that are up and have had no handle, by the ticket of their arrival.
    pub(super) unclaimed: BTreeMap<u64, Ep>,
    /// Tagged messages come without a handle, so an endpoint that has none must not be paused.
    pub(super) serves_tags: bool,
    /// Notified when `incoming` should look again.
    pub(super) arrivals: Arc<Notify>,
    pub(super) stopped: bool,
    tickets: u64,
}

/// What is known of one endpoint. It outlives the endpoint for as long as it is held.
#[derive(Default)]
pub(super) struct Peer {
    pub(super) notifiers: Arc<Notifiers>,
    pub(super) inbox: Inbox,
    /// Handles, and futures that are about to become one.
    pub(super) holds: usize,
    /// It has had a handle. Until then it is paused, and its messages wait in the transport.
    pub(super) claimed: bool,
    pub(super) paused: bool,
    /// Its ticket, once it is up.
    pub(super) arrival: Option<u64>,
    pub(super) end: Option<Result<()>>,
}

#[derive(Default)]
pub(super) struct Notifiers {
    /// A message came, or the endpoint ended.
    pub(super) readable: Notify,
    /// The endpoint came up, has room, or ended.
    pub(super) writable: Notify,
    /// Senders that found no room queue here, so that room wakes one of them and not all.
    pub(super) turn: tokio::sync::Mutex<()>,
}

impl<I: Iface> Shared<I> {
    /// Spawns the driving task. It has only a weak reference, so that the last handle drops the iface at once.
    pub(super) fn start(iface: Tagged<I>, serves_tags: bool) -> Result<Arc<Self>> {
        let wakeups = Arc::new(Wakeups::new(&iface)?);
        let state = Mutex::new(State { iface, registry: Registry { serves_tags, ..Registry::default() } });
        let shared = Arc::new(Self { state, wakeups: wakeups.clone(), driver: OnceLock::new() });
        let (driver, mut spin) = (Driver(Arc::downgrade(&shared)), Spin::default());
        let task = tokio::spawn(async move { wakeups.drive(|| driver.step(&mut spin)).await });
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
    pub(super) fn with<T>(&self, call: impl FnOnce(&mut Tagged<I>, &mut Registry) -> Result<T>) -> Result<T> {
        let State { iface, registry } = &mut *self.lock();
        if registry.stopped {
            return Err(NO_RUNTIME);
        }
        self.wakeups.nudge();
        call(iface, registry)
    }
}

impl<I> Drop for Shared<I> {
    fn drop(&mut self) {
        self.driver.get().inspect(|task| task.abort());
    }
}

struct Driver<I: Iface>(Weak<Shared<I>>);

impl<I: Iface> Driver<I> {
    /// Returns whether the task may sleep.
    fn step(&self, spin: &mut Spin) -> bool {
        let Some(shared) = self.0.upgrade() else { return true };
        let State { iface, registry } = &mut *shared.lock();
        for _ in 0..ROUNDS {
            if iface.iface_mut().progress(|tx, event| registry.record(tx, event)) == 0 {
                return !spin.goes_on(Instant::now()) && iface.arm();
            }
            spin.note_work();
        }
        false
    }
}

/// Tasks of other runtimes must not wait for one that is gone.
impl<I: Iface> Drop for Driver<I> {
    fn drop(&mut self) {
        let Some(shared) = self.0.upgrade() else { return };
        let State { iface, registry } = &mut *shared.lock();
        registry.stopped = true;
        iface.wake_all();
        registry.peers.values_mut().for_each(|peer| peer.finish(Err(NO_RUNTIME)));
        registry.arrivals.notify_waiters();
    }
}

impl Registry {
    /// The entry of an endpoint that the caller holds.
    pub(super) fn peer(&mut self, ep: Ep) -> &mut Peer {
        self.peers.get_mut(&ep).expect("an entry stays for as long as it is held")
    }

    /// The oldest endpoint that nothing else is about to claim.
    pub(super) fn next_incoming(&self) -> Option<Ep> {
        self.unclaimed.values().copied().find(|ep| self.peers[ep].holds == 0)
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
                    peer.notifiers.readable.notify_waiters();
                }
            }
            Event::Connected(ep) => self.arrive(tx, ep),
            Event::Writable(ep) => {
                _ = self.peers.get(&ep).inspect(|peer| peer.notifiers.writable.notify_waiters())
            }
            Event::Closed(ep) => self.end(ep, Ok(())),
            Event::Failed(ep, error) => self.end(ep, Err(error)),
            _ => {}
        }
    }

    fn arrive(&mut self, tx: &mut impl Tx, ep: Ep) {
        self.tickets += 1;
        let ticket = self.tickets;
        let peer = self.peers.entry(ep).or_default();
        peer.arrival = Some(ticket);
        peer.notifiers.writable.notify_waiters();
        if !peer.claimed {
            peer.paused = !self.serves_tags && tx.pause(ep).is_ok();
            self.unclaimed.insert(ticket, ep);
            self.arrivals.notify_waiters();
        }
    }

    fn end(&mut self, ep: Ep, outcome: Result<()>) {
        self.peers.entry(ep).or_default().finish(outcome);
        self.tidy(ep);
    }
}

impl Peer {
    fn finish(&mut self, outcome: Result<()>) {
        self.end.get_or_insert(outcome);
        self.notifiers.readable.notify_waiters();
        self.notifiers.writable.notify_waiters();
    }

    /// Gives the reason if it has ended.
    pub(super) fn check_open(&self) -> Result<()> {
        self.end.map_or(Ok(()), |end| end.and(Err(Error::Closed)))
    }
}
