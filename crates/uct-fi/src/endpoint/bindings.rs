//! The queues, counters and address vector of an endpoint, and which of them learns of each completion.

use crate::address_vector::AddressVector;
use crate::completion::{Completion, Failure};
use crate::domain::{Resource, Resources};
use crate::errno::{Errno, Result, check_flags, ensure};
use crate::sys::*;

/// The kinds of operation that a counter can count. A completion has one of these flags, unless a peer has caused it.
const COUNTED: [u64; 4] = [FI_READ, FI_WRITE, FI_RECV, FI_SEND];
const INBOUND: u64 = FI_RECV | FI_REMOTE_WRITE;

#[derive(Default)]
pub(super) struct Bindings {
    address_vector: Option<usize>,
    transmit: Side,
    receive: Side,
    counters: [Option<usize>; COUNTED.len()],
    /// The flags of the operations that have a counter.
    counted: u64,
}

#[derive(Default)]
struct Side {
    queue: Option<usize>,
    /// `FI_COMPLETION`, unless operations must ask for that.
    implied_flags: u64,
}

fn bind_once(slot: &mut Option<usize>, id: usize) -> Result<()> {
    ensure(*slot.get_or_insert(id) == id, Errno::INVAL)
}

impl Bindings {
    pub(super) fn add(&mut self, resource: Resource, flags: u64) -> Result<()> {
        match resource {
            Resource::AddressVector(id) => bind_once(&mut self.address_vector, id)?,
            Resource::Queue(id) => {
                check_flags(flags, FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION)?;
                for (flag, side) in [(FI_SEND, &mut self.transmit), (FI_RECV, &mut self.receive)] {
                    if flags & flag != 0 {
                        bind_once(&mut side.queue, id)?;
                        side.implied_flags =
                            if flags & FI_SELECTIVE_COMPLETION == 0 { FI_COMPLETION } else { 0 };
                    }
                }
            }
            Resource::Counter(id) => {
                check_flags(flags, COUNTED.iter().sum())?;
                for (flag, counter) in
                    COUNTED.into_iter().zip(&mut self.counters).filter(|it| flags & it.0 != 0)
                {
                    bind_once(counter, id)?;
                    self.counted |= flag;
                }
            }
        }
        Ok(())
    }

    pub(super) fn contains(&self, resource: Resource) -> bool {
        match resource {
            Resource::AddressVector(id) => self.address_vector == Some(id),
            Resource::Queue(id) => [self.transmit.queue, self.receive.queue].contains(&Some(id)),
            Resource::Counter(id) => self.counters.contains(&Some(id)),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure(self.address_vector.is_some(), Errno::NOAV)?;
        ensure(self.transmit.queue.or(self.receive.queue).is_some() || self.counted != 0, Errno::NOCQ)
    }

    pub(super) fn address_vector<'a>(&self, resources: &'a Resources) -> &'a AddressVector {
        &resources.address_vectors[self.address_vector.expect("an endpoint that is enabled has one")]
    }

    #[inline(always)]
    fn side(&self, kind: u64) -> &Side {
        if kind & INBOUND == 0 { &self.transmit } else { &self.receive }
    }

    /// Whether the success of an operation of this `kind` is to be queued. It is refused if the queue is full.
    #[inline(always)]
    pub(super) fn admit(&self, kind: u64, call_flags: u64, resources: &Resources) -> Result<bool> {
        let side = self.side(kind);
        let Some(queue) = side.queue else { return Ok(false) };
        ensure(!resources.queues[queue].is_full(), Errno::AGAIN)?;
        Ok((call_flags | side.implied_flags) & FI_COMPLETION != 0)
    }

    #[inline(always)]
    pub(super) fn count(&self, kind: u64, resources: &mut Resources) {
        if let Some(counter) = self.counter(kind) {
            resources.counters[counter].add(1, 0);
        }
    }

    #[inline(always)]
    fn counter(&self, kind: u64) -> Option<usize> {
        if kind & self.counted == 0 {
            None
        } else {
            self.counters[COUNTED.iter().position(|flag| kind & flag != 0)?]
        }
    }

    /// Queues the completion of an operation of this `kind`, and does not count it.
    #[inline(always)]
    pub(super) fn queue(&self, kind: u64, completion: Completion, resources: &mut Resources) {
        if let Some(queue) = self.side(kind).queue {
            resources.queues[queue].push(completion);
        }
    }

    #[cold]
    pub(super) fn fail(&self, completion: Completion, failure: Failure, resources: &mut Resources) {
        let kind = completion.entry.flags;
        // A peek that misses is no failure of a receive.
        if let Some(counter) = self.counter(kind).filter(|_| failure.errno != Errno::NOMSG) {
            resources.counters[counter].add(0, 1);
        }
        if let Some(queue) = self.side(kind).queue {
            resources.queues[queue].push_failure(completion, failure);
        }
    }
}
