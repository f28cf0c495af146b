//! What `rc` does on real adapters, which a double stands in for. These need no device.

mod atomics;
mod connecting;
#[path = "../double/mod.rs"]
mod double;
mod exposure;
mod faults;
mod group;
mod leaving;
mod locked_memory;
mod receiving;

use uct_conformance::Subject;
use uct_ib::Rc;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Each case has a process, and so a double, of its own.
fn rc() -> Subject {
    Subject::of::<Rc>()
}
