//! What the cache of released imports saves, and what it gives up at a limit.

use std::fs;

use uct::{Iface, Rights, Status, Tx};
use uct_conformance::Test;

use crate::os::{self, Hoard};
use crate::{Shared, on_each_transport};

on_each_transport! {
    a_repeated_import_put_and_release_makes_no_system_call
    the_cache_gives_way_when_mappings_run_out
}

fn needs_mapped_imports<T: Shared>(t: &Test) {
    if !T::MAPS_IMPORTS {
        t.skip("it maps no imports");
    }
}

fn a_repeated_import_put_and_release_makes_no_system_call<T: Shared>(t: &Test) {
    needs_mapped_imports::<T>(t);
    if !os::succeeds_in_child(os::trace_me) {
        t.skip("it needs the privilege to trace a child");
    }
    let count = |rounds| {
        os::count_system_calls(|mark| {
            let mut node = t.node();
            let (address, region) =
                (node.address().to_vec(), node.domain().region(8, Rights::ReadWrite).unwrap());
            let (ep, key) = (node.dial(&address).unwrap(), region.key());
            let mut round = || {
                let rkey = node.imported(ep, &key).unwrap();
                node.put_short(rkey, 0, b"again").unwrap();
                node.release(rkey).unwrap();
            };
            round();
            mark();
            (0..rounds).for_each(|_| round());
            mark();
        })
    };
    // The marks make some of their own.
    assert_eq!(count(1000), count(0));
}

fn the_cache_gives_way_when_mappings_run_out<T: Shared>(t: &Test) {
    needs_mapped_imports::<T>(t);
    let limit: usize = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    if limit > 1 << 18 {
        t.skip("vm.max_map_count is too high to reach quickly");
    }
    t.pair(|side, ep| {
        let regions = [(); 5].map(|()| side.domain().region(8, Rights::ReadWrite).unwrap());
        let [last, others @ ..] = regions.each_ref().map(|region| side.exchange(&region.key()));
        for key in others {
            let rkey = side.imported(ep, &key).unwrap();
            side.release(rkey).unwrap();
        }
        let hoard = side.first.then(|| Hoard::new(limit));
        let rkey = side.imported(ep, &last).unwrap();
        assert_eq!(side.get_short(rkey, 0, &mut [0], 0), Ok(Status::Done), "it went through the queue");
        drop(hoard);
        side.barrier();
    });
}
