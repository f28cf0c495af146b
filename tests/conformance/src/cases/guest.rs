//! The library is a guest in its process: across `fork` and `exec`, and in what it starts and leaves.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use uct_core::{AtomicOp, Error, Iface, Region, Rights, Tx};

use super::{GLANCE, contents, open_fds};
use crate::harness::fork;
use crate::node::{Memory, Way};
use crate::{Test, pattern, repeats};

pub(super) fn inherited_handles_are_inert_and_the_parent_is_unharmed(t: &Test) {
    t.pair(|side, ep| {
        let address = side.other_address();
        let shared = Memory::ALL.map(|memory| side.share_new(ep, memory, &pattern(1, 4096)));
        side.send_numbered(ep, 0..15);
        side.barrier_without_progress();
        let mut shared = Some(shared);
        let child = fork(|| {
            assert_eq!(
                [side.am_short(ep, 0, b"x"), side.fence_all(), side.close(ep)],
                [Err(Error::Forked); 3]
            );
            assert_eq!((side.connect(&address), side.flush_all(0)), (Err(Error::Forked), Err(Error::Forked)));
            for (region, rkey) in shared.take().unwrap() {
                assert_eq!(side.put_short(rkey, 0, b"x"), Err(Error::Forked));
                assert_eq!(side.get_short(rkey, 0, &mut [0], 0), Err(Error::Forked));
                assert_eq!(side.atomic(rkey, 0, AtomicOp::Add(1_u64)), Err(Error::Forked));
                assert_eq!(region.write(0, b"x"), Err(Error::Forked));
            }
            assert_eq!(side.poll(), 0);
            // This drops the inherited iface, and shows that the child can open its own.
            side.node = t.node();
            let address = side.address().to_vec();
            let ep = side.dial(&address).unwrap();
            side.send(Way::Short, ep, 0, b"the child's").unwrap();
            assert_eq!(side.receive().bytes, b"the child's");
        });
        child.join();
        side.barrier();
        side.linger(GLANCE);
        side.send_numbered(ep, 15..5000);
        side.expect_numbered(ep, 0..5000);
        for (region, rkey) in shared.iter().flatten() {
            side.put(Way::Span, *rkey, 4000, &pattern(2, 96)).unwrap();
            side.barrier();
            assert_eq!(contents(region), [pattern(1, 4000), pattern(2, 96)].concat());
        }
        assert!(side.log.ended.is_empty(), "{:?}", side.log.ended);
    });
}

pub(super) fn a_child_can_make_regions_whatever_the_parents_threads_did(t: &Test) {
    let (is_done, make_region) = (AtomicBool::new(false), || drop(Region::new(vec![0; 8], Rights::Read)));
    let _node = t.node();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                make_region();
            }
        });
        (0..repeats(100)).for_each(|_| fork(make_region).join());
        is_done.store(true, Relaxed);
    });
}

pub(super) fn it_starts_no_thread_and_every_fd_closes_on_exec(t: &Test) {
    let threads = || fs::read_dir("/proc/self/task").unwrap().count();
    let (inherited, threads_before) = (open_fds(), threads());
    t.pair(|side, ep| {
        let _shared = Memory::ALL.map(|memory| side.share_new(ep, memory, &[0; 4096]));
        side.send_numbered(ep, 0..5000);
        side.expect_numbered(ep, 0..5000);
        for fd in open_fds().difference(&inherited) {
            let info = fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap();
            let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
            let flags = i32::from_str_radix(flags.trim(), 8).unwrap();
            assert!(flags & libc::O_CLOEXEC != 0, "{:?}", fs::read_link(format!("/proc/self/fd/{fd}")));
        }
        assert_eq!(threads(), threads_before);
    });
}

pub(super) fn a_dropped_iface_leaves_no_fd_or_shared_mapping(t: &Test) {
    let use_and_count = || {
        let mut node = t.node();
        let address = node.address().to_vec();
        let ep = node.dial(&address).unwrap();
        let region = Memory::Domain.region(&**node.domain(), 4096, Rights::ReadWrite);
        let rkey = node.imported(ep, &region.key()).unwrap();
        node.put(Way::Buffer, rkey, 0, &[1; 4096]).unwrap();
        node.send_numbered(ep, 0..1000);
        drop((node, region));
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let shared =
            maps.lines().filter(|line| line.split(' ').nth(1).is_some_and(|mode| mode.ends_with('s')));
        (open_fds().len(), shared.count())
    };
    // The first use may set up what the whole process shares.
    let first = use_and_count();
    assert_eq!([(); 3].map(|()| use_and_count()), [first; 3]);
}
