//! Queue pairs that count as locked memory.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use uct_conformance::{Test, case};
use uct_core::{Error, Iface, Tx};

use crate::double::{self, Model};
use crate::group::Group;
use crate::{KIB, MIB, rc};

/// Makes the process one that `RLIMIT_MEMLOCK` binds. The double decides what fits.
fn limited_hub(t: &Test) -> Group {
    let maximum = getrlimit(Resource::Memlock).maximum;
    if setrlimit(Resource::Memlock, Rlimit { current: Some(8 * MIB as u64), maximum }).is_err() {
        t.skip("the hard limit on locked memory is under 8 MiB");
    }
    let mut sets = capabilities(None).unwrap();
    sets.effective -= CapabilitySet::IPC_LOCK;
    set_capabilities(None, sets).unwrap();
    Group::on(Model::default(), &[])
}

fn allow_only(more: usize) {
    let pinned = double::pinned_bytes();
    double::change(|model| model.memlock = pinned + more);
}

#[test]
fn making_a_queue_pair_evicts_what_is_cached() {
    case!(rc(), |t| {
        let mut group = limited_hub(t);
        let index = group.open(&[]);
        drop(group.hub().domain().buffer(MIB).unwrap());
        allow_only(16 * KIB);
        let spoke = group.dial(index).unwrap();
        assert_eq!(group.hub().cache_stats().evictions, 1);
        group.talk(spoke);
    });
}

/// How connecting ends once `allow_one` queue pair: for the side that cannot make its own, and for its peer.
fn refusals(group: &mut Group, allow_one: fn()) -> [Error; 2] {
    group.open(&[]);
    allow_one();
    // Only a side that has called hears of a failure.
    let eps = [0, 1].map(|index| {
        let address = group.ifaces[1 - index].address().to_vec();
        group.ifaces[index].connect(&address).unwrap()
    });
    let mut errors = [0, 1].map(|index| group.end_of(index, eps[index]).unwrap_err());
    errors.sort_by_key(|error| matches!(error, Error::Unreachable(_)));
    errors
}

#[test]
fn with_nothing_to_evict_both_sides_name_the_limit() {
    case!(rc(), |t| {
        let [own, peers] = refusals(&mut limited_hub(t), || allow_only(32 * KIB));
        assert!(matches!(own, Error::Limit { .. }) && own.to_string().contains("RLIMIT_MEMLOCK"), "{own}");
        assert!(matches!(peers, Error::Unreachable(why) if why.contains("RLIMIT_MEMLOCK")), "{peers}");
    });
}

#[test]
fn a_device_that_is_out_of_queue_pairs_is_not_taken_for_the_limit() {
    case!(rc(), |t| {
        let allow = || double::change(|model| model.max_qps = 1);
        let [own, peers] = refusals(&mut limited_hub(t), allow);
        assert_eq!(own, Error::Os { call: "ibv_create_qp", errno: libc::ENOMEM });
        assert!(matches!(peers, Error::Unreachable(why) if !why.contains("RLIMIT_MEMLOCK")), "{peers}");
    });
}
