//! The system's limits, each reached by one process and changed for no other.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use uct::{Error, Iface, Rights, Tx};
use uct_conformance::Test;

use crate::os::{Hoard, become_nobody, succeeds_in_child};
use crate::{
    Shared, assert_says, assert_sleeps, exchange_longest, exercise, mock, on_each_transport, play_guest,
};

on_each_transport! {
    too_many_mappings_are_named_and_endpoints_keep_working
    a_limit_on_file_size_is_named_on_both_sides_and_raises_no_signal
    too_many_files_in_flight_only_delay_a_connection
    a_caller_that_cannot_be_accepted_keeps_nobody_awake_and_is_answered_later
    a_small_limit_on_locked_memory_changes_nothing
}

/// Returns the old value.
fn set_limit(resource: Resource, current: Option<u64>) -> Option<u64> {
    let old = getrlimit(resource);
    setrlimit(resource, Rlimit { current, ..old }).unwrap();
    old.current
}

/// Some limits do not hold for root.
fn needs_to_leave_root(t: &Test) {
    if !t.is_peer() && !succeeds_in_child(become_nobody) {
        t.skip("it needs the privilege to become another user than root");
    }
}

fn a_small_limit_on_locked_memory_changes_nothing<T: Shared>(t: &Test) {
    needs_to_leave_root(t);
    let restricted = || {
        assert!(become_nobody());
        set_limit(Resource::Memlock, Some(64 << 10));
        t.node()
    };
    let guest = t.role(|parent| play_guest(restricted(), parent)).spawn();
    let mut node = restricted();
    let ep = node.invite(&guest);
    exercise(&mut node, ep, &guest);
    guest.join();
}

fn too_many_mappings_are_named_and_endpoints_keep_working<T: Shared>(t: &Test) {
    let limit: usize = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    if limit > 1 << 18 {
        t.skip("vm.max_map_count is too high to reach quickly");
    }
    t.pair(|side, ep| {
        let region = side.domain().region(4096, Rights::ReadWrite).unwrap();
        let (key, mut other) = (side.exchange(&region.key()), t.node());
        let address = side.exchange(other.address());
        let hoard = side.first.then(|| Hoard::new(limit));
        side.barrier();
        // Both rings have to grow for this.
        exchange_longest(side, ep);
        if side.first {
            match side.imported(ep, &key) {
                Ok(_) => assert!(!T::MAPS_IMPORTS),
                Err(error) => assert_says(error, "vm.max_map_count"),
            }
            // A private region may still come from the heap.
            if let Err(error) = side.domain().region(1, Rights::Read) {
                assert_says(error, "vm.max_map_count");
            }
            assert_says(T::open(None, &T::test_settings()).err().unwrap(), "vm.max_map_count");
        }
        side.barrier();
        if side.first {
            assert_says(side.dial(&address).unwrap_err(), "vm.max_map_count");
            side.channel().signal();
        } else {
            other.hear(side.channel());
        }
        side.send_numbered(ep, 0..500);
        side.expect_numbered(ep, 0..500);
        drop(hoard);
        side.imported(ep, &key).unwrap();
        side.barrier();
    });
}

fn a_limit_on_file_size_is_named_on_both_sides_and_raises_no_signal<T: Shared>(t: &Test) {
    t.pair(|side, ep| {
        let old = side.first.then(|| set_limit(Resource::Fsize, Some(64 << 10)));
        let address = side.other_address();
        if side.first && !T::REGIONS_ARE_FILES {
            side.domain().region(1 << 20, Rights::Read).unwrap();
        } else if side.first {
            let error = side.domain().region(1 << 20, Rights::Read).unwrap_err().to_string();
            assert_says(&error, "65536 bytes in a file; raise RLIMIT_FSIZE");
            assert_eq!(error.matches("allocate").count(), 1, "{error}");
            side.domain().region(64 << 10, Rights::Read).unwrap();
        } else {
            assert_says(t.node().dial(&address).unwrap_err(), "RLIMIT_FSIZE");
        }
        side.barrier();
        exchange_longest(side, ep);
        old.map(|old| set_limit(Resource::Fsize, old));
    });
}

fn too_many_files_in_flight_only_delay_a_connection<T: Shared>(t: &Test) {
    needs_to_leave_root(t);
    let guest = t.role(|parent| {
        assert!(become_nobody());
        // The clog must do without the files of other tests, which count too and may go at any moment.
        let (clog, file) = (UnixStream::pair().unwrap(), File::open("/dev/null").unwrap());
        (0..65).try_for_each(|_| mock::send_file(&clog.0, &file)).unwrap();
        set_limit(Resource::Nofile, Some(64));
        assert_eq!(mock::send_file(&clog.0, &file).err(), Some(Errno::TOOMANYREFS));

        let mut node = t.node();
        let ep = node.connect(&parent.recv()).unwrap();
        node.hear(parent);
        node.linger(Duration::from_millis(50));
        assert_eq!(node.am_short(ep, 0, b"early"), Err(Error::WouldBlock));
        // The count is the whole user's, so other processes could keep it above a limit this low.
        set_limit(Resource::Nofile, getrlimit(Resource::Nofile).maximum);
        drop(clog);
        exercise(&mut node, ep, parent);
    });
    let guest = guest.spawn();
    assert!(become_nobody());
    let mut node = t.node();
    guest.send(node.address());
    assert!(node.wait(None).unwrap());
    node.linger(Duration::from_millis(20));
    assert_eq!(node.log.connected, []);
    guest.signal();
    let ep = node.until(|log| log.connected.pop_front());
    exercise(&mut node, ep, &guest);
    guest.join();
}

fn a_caller_that_cannot_be_accepted_keeps_nobody_awake_and_is_answered_later<T: Shared>(t: &Test) {
    let guest = t.role(|parent| play_guest(t.node(), parent));
    let (mut node, guest) = (t.node(), guest.spawn());
    // Below every fd of the iface, so that closing one makes no room.
    let old = set_limit(Resource::Nofile, Some(3));
    guest.send(node.address());
    assert!(node.wait(None).unwrap());
    assert_sleeps(&mut node);
    set_limit(Resource::Nofile, old);
    let ep = node.until(|log| log.connected.pop_front());
    node.hear(&guest);
    guest.signal();
    guest.recv();
    exercise(&mut node, ep, &guest);
    guest.join();
}
