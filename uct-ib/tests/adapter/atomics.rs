//! Atomics on a device that is not atomic with the CPU.

use uct_conformance::case;
use uct_core::{AtomicOp, Features, Rights, Tx};

use crate::double::sys::{IBV_ACCESS_REMOTE_ATOMIC, IBV_ATOMIC_GLOB};
use crate::double::{self, Model};
use crate::group::Group;
use crate::rc;

const BOTH: Features = Features::CPU_ATOMICS.union(Features::DEVICE_ATOMICS);

/// The owner adds while a peer's add is under way. Returns the sum, and whether the device may do atomics.
fn add_from_both_sides(mut group: Group) -> (u64, bool, Features) {
    let (spoke, region) = (group.spoke(), group.hub().domain().region(8, Rights::ReadWrite).unwrap());
    let rkey = group.import(spoke, &region.key());
    assert_eq!(group.ifaces[1].atomic_fetch(rkey, 0, AtomicOp::Add(1_u64), 1), Ok(None));
    region.atomic(0, AtomicOp::Add(2_u64)).unwrap();
    group.until(|group| group.logs[1].completions.remove(&1)).result.unwrap();
    let by_device = double::reachable_through(spoke.hub_qp)[0].1 & IBV_ACCESS_REMOTE_ATOMIC != 0;
    (region.atomic(0, AtomicOp::Add(0_u64)).unwrap(), by_device, group.hub().attributes().features & BOTH)
}

#[test]
fn no_add_is_lost_between_the_cpu_and_a_peer() {
    case!(rc(), |_| {
        assert_eq!(add_from_both_sides(Group::on(Model::default(), &[])), (3, false, Features::CPU_ATOMICS));
    });
}

#[test]
fn a_device_that_is_atomic_with_the_cpu_does_them() {
    case!(rc(), |_| {
        let group = Group::on(Model { atomics: IBV_ATOMIC_GLOB, ..Model::default() }, &[]);
        assert_eq!(add_from_both_sides(group), (3, true, BOTH));
    });
}

#[test]
fn an_owner_that_asks_for_the_devices_atomics_gives_up_the_cpus() {
    case!(rc(), |_| {
        let group = Group::on(Model::default(), &[("UCT_IB_DEVICE_ATOMICS", "yes")]);
        assert_eq!(add_from_both_sides(group), (1, true, Features::DEVICE_ATOMICS));
    });
}
