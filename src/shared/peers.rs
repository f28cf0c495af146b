//! Tells who joins and who leaves.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use slab::Slab;

use super::registry::Notifier;
use super::state::{NO_RUNTIME, Shared};
use crate::{AnyIface, Ep, Error, Iface, Result};

/// With more events than this waiting, those of peers that came and went unseen are dropped.
const MAX_WAITING: usize = 1 << 16;

/// A change among the peers of an iface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerEvent {
    /// An endpoint has come up, whichever side has called.
    Joined(Ep),
    /// It has closed, or failed for this reason.
    Left(Ep, Result<()>),
}

/// One subscription to the [`PeerEvent`]s of an iface. It starts with a `Joined` for each endpoint that is up.
///
/// While more than 65,536 events wait, those of peers that came and went unseen are dropped.
pub struct Peers<I: Iface = AnyIface> {
    pub(crate) shared: Arc<Shared<I>>,
    news: Arc<Notifier>,
    key: usize,
}

#[derive(Default)]
pub(crate) struct Subscribers {
    queues: Slab<Queue>,
    pub(super) news: Arc<Notifier>,
}

#[derive(Default)]
struct Queue {
    events: BTreeMap<u64, PeerEvent>,
    /// The number of each `Joined` among them.
    joined: HashMap<Ep, u64>,
    last_number: u64,
}

impl Queue {
    fn push(&mut self, event: PeerEvent) {
        self.last_number += 1;
        match event {
            PeerEvent::Joined(ep) => _ = self.joined.insert(ep, self.last_number),
            PeerEvent::Left(ep, _) => {
                if let Some(number) = self.joined.remove(&ep).filter(|_| self.events.len() > MAX_WAITING) {
                    self.events.remove(&number);
                    return;
                }
            }
        }
        self.events.insert(self.last_number, event);
    }

    fn pop(&mut self) -> Option<PeerEvent> {
        let (_, event) = self.events.pop_first()?;
        if let PeerEvent::Joined(ep) = event {
            self.joined.remove(&ep);
        }
        Some(event)
    }
}

impl Subscribers {
    pub(super) fn tell(&mut self, event: PeerEvent) {
        self.queues.iter_mut().for_each(|(_, queue)| queue.push(event));
        self.news.notify_all();
    }
}

impl<I: Iface> Peers<I> {
    pub(super) fn subscribe(shared: &Arc<Shared<I>>) -> Self {
        let (registry, mut queue) = (&mut shared.lock().registry, Queue::default());
        let up = registry.peers.iter().filter(|(_, peer)| peer.end.is_none());
        let up: BTreeMap<_, _> = up.filter_map(|(&ep, peer)| Some((peer.arrival?, ep))).collect();
        up.into_values().for_each(|ep| queue.push(PeerEvent::Joined(ep)));
        let Subscribers { queues, news } = &mut registry.subscribers;
        Self { shared: shared.clone(), news: news.clone(), key: queues.insert(queue) }
    }

    /// Waits for the next event. If it is dropped before it returns, it has taken none.
    ///
    /// # Errors
    /// If the runtime that drove the iface has shut down.
    pub async fn next(&self) -> Result<PeerEvent> {
        let next = self.shared.until(&self.news, |state| {
            let registry = &mut state.registry;
            registry.subscribers.queues[self.key].pop().ok_or(if registry.stopped {
                NO_RUNTIME
            } else {
                Error::WouldBlock
            })
        });
        next.await
    }
}

impl<I: Iface> Drop for Peers<I> {
    fn drop(&mut self) {
        self.shared.lock().registry.subscribers.queues.remove(self.key);
    }
}

impl<I: Iface> fmt::Debug for Peers<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peers").finish_non_exhaustive()
    }
}
