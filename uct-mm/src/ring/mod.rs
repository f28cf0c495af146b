//! A queue of records in shared memory, from one producer to one consumer that do not trust each other.
//!
//! The consumer polls the next header. The producer zeroes that word before it publishes the record in front
//! of it, so old bytes never look like a header. Neither side uses a locked instruction for a record.

mod consumer;
mod layout;
#[cfg(all(test, loom))]
mod loom_tests;
mod producer;
#[cfg(all(test, not(loom)))]
mod tests;

pub(crate) use consumer::{Consumer, Next};
pub(crate) use layout::{Attention, FIRST_PAGE, Introduction, LEASE_AT, MAX_SIZE};
#[cfg(all(test, loom))]
use loom::sync::atomic::fence;
#[cfg(all(test, loom))]
use loom_tests::Segment;
pub(crate) use producer::{Budget, Producer};
#[cfg(not(all(test, loom)))]
use {crate::shm::Mapping as Segment, std::sync::atomic::fence};
