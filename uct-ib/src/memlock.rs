//! The kernel's limit on pinned memory.

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// How errors name it.
pub(crate) const NAME: &str = "RLIMIT_MEMLOCK (ulimit -l)";

/// `RLIMIT_MEMLOCK`, if it is finite and the process is not exempt.
pub(crate) fn binding() -> Option<usize> {
    let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)?.try_into().ok()
}
