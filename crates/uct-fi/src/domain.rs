//! The objects of one domain. Reading any of its queues or counters progresses all of its endpoints.

use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;
use uct::settings::LINGER;
use uct::{Ep, Settings};

use crate::address_vector::AddressVector;
use crate::completion::{CompletionQueue, Counter};
use crate::endpoint::Endpoint;
use crate::errno::{Errno, Result, ensure};
use crate::wakeup::Wakeup;

/// How long an inject waits for a new connection, and how long none does after such a wait was in vain.
const CONNECT_PATIENCE: Duration = Duration::from_millis(50);
const IMPATIENT_FOR: Duration = Duration::from_secs(1);
/// After this long a closing endpoint says whom it waits for, and gives up on those of its own process, which may be
/// waiting for this very thread.
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);
const CLOSE_NAP: Duration = Duration::from_micros(200);

pub(crate) struct Domain {
    pub(crate) endpoints: Slab<Box<Endpoint>>,
    pub(crate) resources: Resources,
    pub(crate) settings: Settings,
    /// The wait objects on which a thread may be asleep.
    armed: Vec<Arc<Wakeup>>,
    patient_from: Instant,
}

/// What endpoints are bound to.
#[derive(Default)]
pub(crate) struct Resources {
    pub(crate) address_vectors: Slab<AddressVector>,
    pub(crate) queues: Slab<CompletionQueue>,
    pub(crate) counters: Slab<Counter>,
}

/// One of the [`Resources`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resource {
    AddressVector(usize),
    Queue(usize),
    Counter(usize),
}

impl Domain {
    pub(crate) fn new(settings: Settings) -> Self {
        let (endpoints, resources) = (Slab::new(), Resources::default());
        Self { endpoints, resources, settings, armed: Vec::new(), patient_from: Instant::now() }
    }

    /// Returns zero if there was nothing to do.
    #[inline(always)]
    pub(crate) fn progress(&mut self) -> usize {
        let mut work = 0;
        for (_, endpoint) in &mut self.endpoints {
            work += endpoint.progress(&mut self.resources);
        }
        work
    }

    /// The same, and has those who sleep look at what it has done.
    pub(crate) fn progress_for_sleepers(&mut self) -> usize {
        let work = self.progress();
        if work > 0 {
            self.wake_sleepers();
        }
        work
    }

    /// Returns whether there is nothing to do until `wakeup` wakes.
    pub(crate) fn arm(&mut self, wakeup: &Arc<Wakeup>) -> Result<bool> {
        wakeup.clear();
        for (_, endpoint) in &mut self.endpoints {
            if !endpoint.arm(wakeup)? {
                return Ok(false);
            }
        }
        if !self.armed.iter().any(|known| Arc::ptr_eq(known, wakeup)) {
            self.armed.push(wakeup.clone());
        }
        Ok(true)
    }

    /// Has those who sleep look again, since any call may give them a completion or undo the arming of a worker.
    #[inline(always)]
    pub(crate) fn wake_sleepers(&mut self) {
        if !self.armed.is_empty() {
            self.wake_armed();
        }
    }

    #[cold]
    fn wake_armed(&mut self) {
        self.armed.drain(..).for_each(|wakeup| wakeup.wake());
    }

    /// Gives a peer that is progressing the time to answer. The caller of an inject waits for nothing, and so might otherwise
    /// compute for long before its message leaves.
    pub(crate) fn await_connection(&mut self, endpoint: usize, ep: Ep) {
        let start = Instant::now();
        while start >= self.patient_from && self.endpoints[endpoint].is_connecting(ep) {
            if self.progress() == 0 {
                std::thread::yield_now();
            }
            if start.elapsed() >= CONNECT_PATIENCE {
                self.patient_from = Instant::now() + IMPATIENT_FOR;
            }
        }
    }

    pub(crate) fn remove_address(&mut self, vector: usize, address: u64) -> Result<()> {
        let id = self.resources.address_vectors[vector].remove(address)?;
        for (_, endpoint) in &mut self.endpoints {
            if endpoint.is_bound_to(Resource::AddressVector(vector)) {
                endpoint.forget_address(address, id, &self.resources);
            }
        }
        Ok(())
    }

    pub(crate) fn close(&mut self, resource: Resource) -> Result<()> {
        ensure(!self.endpoints.iter().any(|(_, endpoint)| endpoint.is_bound_to(resource)), Errno::BUSY)?;
        match resource {
            Resource::AddressVector(id) => drop(self.resources.address_vectors.remove(id)),
            Resource::Queue(id) => drop(self.resources.queues.remove(id)),
            Resource::Counter(id) => _ = self.resources.counters.remove(id),
        }
        Ok(())
    }

    /// Injects count as finished, so they are seen to their peers first, as a dropped iface does with its sends.
    pub(crate) fn close_endpoint(&mut self, id: usize) {
        let (start, linger, mut has_warned) = (Instant::now(), self.settings.get(&LINGER), false);
        while start.elapsed() < linger {
            let is_late = start.elapsed() >= CLOSE_PATIENCE;
            let Some(peer) = self.endpoints[id].awaited_peer(is_late) else { break };
            if is_late && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "a closing endpoint waits for peer {peer} to take what was injected; UCT_LINGER bounds this wait"
                );
            }
            if self.progress() == 0 {
                std::thread::sleep(CLOSE_NAP);
            }
        }
        self.endpoints.remove(id);
    }
}
