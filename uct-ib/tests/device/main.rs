//! Registrations and ports on a real verbs device. Where there is none, each test says that it was skipped.
#![allow(unsafe_code, reason = "the tests map, fork and allocate by hand")]

mod allocator;
mod fork;
mod initiator;
mod limits;
mod mapping;
mod memory;
mod monitor;
mod ports;
mod side_channel;

use uct_conformance::Subject;
use uct_ib::Rc;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn rc() -> Subject {
    Subject::of::<Rc>().optional(true)
}
