//! System V's own limits, permissions and huge pages.

use std::fs;

use libc::CLONE_NEWIPC;
use rustix::param::page_size;
use rustix::process::{Resource, Rlimit, getrlimit, getuid, setrlimit};
use uct::{Ep, Error, Iface, Region, Rights, Settings, Sysv, Transport, Tx};
use uct_conformance::{Node, Side, Test, case, pattern};

use crate::os::{Namespaces, become_nobody, segments, succeeds_in_child};
use crate::{Bystander, Shared, assert_says};

/// Runs `body` in a new IPC namespace whose `limit` is `value`, while an endpoint is in use.
fn with_limit(t: &Test, limit: &str, value: usize, body: impl FnOnce(&mut Node)) {
    let namespaces = Namespaces::or_skip(t, CLONE_NEWIPC);
    if !t.is_peer() && !namespaces.succeeds(|| namespaces.set_ipc_limit(limit, value).is_ok()) {
        t.skip("it needs the privilege to set the limits of a new IPC namespace");
    }
    let bystander = Bystander::role(t);
    namespaces.run(|| {
        let mut node = t.node();
        let mut bystander = Bystander::start(bystander, &mut node);
        namespaces.set_ipc_limit(limit, value).unwrap();
        bystander.survives(&mut node, body);
    });
}

#[test]
fn shmmax_is_named() {
    case!(Sysv::subject(), |t| with_limit(t, "shmmax", 1 << 20, |node| {
        for len in [1 << 20, 8 << 20] {
            let error = node.domain().region(len, Rights::Read).unwrap_err();
            assert_says(error, "1048576 bytes in a System V segment; raise the sysctl kernel.shmmax");
        }
        node.domain().region((1 << 20) - page_size(), Rights::Read).unwrap();
        node.domain().buffer(8 << 20).unwrap();
    }));
}

#[test]
fn shmmni_is_named() {
    // Each of the two ifaces has a segment.
    case!(Sysv::subject(), |t| with_limit(t, "shmmni", 3, |node| {
        let last = node.domain().region(1, Rights::Read).unwrap();
        let words = "3 System V segments; raise the sysctl kernel.shmmni";
        assert_says(node.domain().region(1, Rights::Read).unwrap_err(), words);
        assert_says(Sysv::open(None, &Settings::default()).unwrap_err(), words);
        drop(last);
        node.domain().region(1, Rights::Read).unwrap();
    }));
}

#[test]
fn shmall_is_named() {
    case!(Sysv::subject(), |t| with_limit(t, "shmall", 12, |node| {
        let first = node.domain().region(6 * page_size(), Rights::Read).unwrap();
        let error = node.domain().region(6 * page_size(), Rights::Read).unwrap_err();
        assert_says(error, "12 pages in all System V segments; raise the sysctl kernel.shmall");
        drop(first);
        node.domain().region(6 * page_size(), Rights::Read).unwrap();
    }));
}

#[test]
fn a_segment_that_cannot_be_attached_is_removed() {
    case!(Sysv::subject(), |t| Namespaces::or_skip(t, CLONE_NEWIPC).run(|| {
        let node = t.node();
        let room = kib(&fs::read_to_string("/proc/self/status").unwrap(), "VmSize:") + (16 << 20);
        setrlimit(Resource::As, Rlimit { current: Some(room as u64), ..getrlimit(Resource::As) }).unwrap();
        assert_says(node.domain().region(64 << 20, Rights::Read).unwrap_err(), "shmat");
        assert_eq!(segments(), 1);
    }));
}

fn need_another_user(t: &Test) {
    let can_change_user = || getuid().is_root() && succeeds_in_child(become_nobody);
    if !t.is_peer() && !can_change_user() {
        t.skip("it needs the privilege to become another user");
    }
}

#[test]
fn another_user_is_found_at_connect() {
    case!(Sysv::subject(), |t| {
        need_another_user(t);
        let stranger = t.role(|parent| {
            assert!(become_nobody());
            let mut node = t.node();
            assert_says(node.dial(&parent.recv()).unwrap_err(), "another user");
            parent.signal();
        });
        let (mut node, stranger) = (t.node(), stranger.spawn());
        stranger.send(node.address());
        node.hear(&stranger);
        assert_eq!(node.log.connected, []);
        stranger.join();
    });
}

#[test]
fn another_user_is_named_although_it_has_ended() {
    case!(Sysv::subject(), |t| {
        need_another_user(t);
        let stranger = t.role(|parent| {
            assert!(become_nobody());
            let mut node = t.node();
            parent.send(node.address());
            parent.recv();
            while node.poll() == 0 {}
            parent.signal();
            parent.recv();
        });
        let (mut node, mut stranger) = (t.node(), stranger.spawn());
        let ep = node.connect(&stranger.recv()).unwrap();
        stranger.signal();
        stranger.recv();
        stranger.kill();
        assert_says(node.end_of(ep).unwrap_err(), "another user");
    });
}

#[test]
fn a_read_only_region_is_attached_read_only() {
    case!(Sysv::subject(), |t| t.pair(|side, ep| {
        let region = side.domain().region(4096, Rights::Read).unwrap();
        let rkey = side.share(ep, &region);
        assert!(rkey.is_direct());
        assert_eq!(side.put_short(rkey, 0, b"no"), Err(Error::Denied));
        region.write(0, b"its owner can").unwrap();

        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let read_only: Vec<_> =
            maps.lines().filter(|it| it.contains("SYSV") && it.contains(" r--s ")).collect();
        assert_eq!(read_only.len(), 1, "{maps}");
        // A mapping's inode is its segment's id.
        let id = read_only[0].split_whitespace().nth(4);
        let all = fs::read_to_string("/proc/sysvipc/shm").unwrap();
        let segment = all.lines().find(|line| line.split_whitespace().nth(1) == id).unwrap();
        assert_eq!(segment.split_whitespace().nth(2), Some("1400"), "marked for removal, and read-only");
        side.barrier();
    }));
}

/// The number after the first `field` in `text`.
fn number(text: &str, field: &str) -> usize {
    text.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

fn kib(text: &str, field: &str) -> usize {
    number(text, field) << 10
}

/// What the kernel says of the mapping of `region`, and of those after it.
fn smaps(region: &Region) -> String {
    let all = fs::read_to_string("/proc/self/smaps").unwrap();
    all[all.find(&format!("{:x}-", region.as_ptr().addr())).unwrap()..].to_owned()
}

/// Has the first side allocate a region, which the second writes to. Returns it on the first.
fn written_by_the_peer(side: &mut Side<'_>, ep: Ep, len: usize) -> Option<Region> {
    let region = side.domain().region(if side.first { len } else { 1 }, Rights::ReadWrite).unwrap();
    let (rkey, mut last) = (side.share(ep, &region), [0; 64]);
    assert!(rkey.is_direct());
    if side.second {
        side.put_short(rkey, len as u64 - 64, &pattern(1, 64)).unwrap();
        side.flushed(ep).unwrap();
    }
    side.barrier();
    side.first.then(|| {
        region.read(len - 64, &mut last).unwrap();
        assert_eq!(last[..], pattern(1, 64));
        region
    })
}

#[test]
fn a_large_region_gets_huge_pages() {
    case!(Sysv::subject(), |t| {
        let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
        let huge_page = kib(&meminfo, "Hugepagesize:");
        if !t.is_peer() && number(&meminfo, "HugePages_Free:") < number(&meminfo, "HugePages_Rsvd:") + 3 {
            t.skip("too few huge pages are free (see vm.nr_hugepages)");
        }
        if !t.is_peer() && !getuid().is_root() {
            t.skip("it needs root, to be sure of the right to huge pages");
        }
        t.pair(|side, ep| {
            for (len, page) in
                [(huge_page / 2, page_size()), (huge_page / 2 + 1, huge_page), (huge_page, huge_page)]
            {
                if let Some(region) = written_by_the_peer(side, ep, len) {
                    assert_eq!(kib(&smaps(&region), "KernelPageSize:"), page, "for {len} bytes");
                }
            }
        });
    });
}

#[test]
fn with_too_few_huge_pages_a_region_gets_ordinary_ones_that_are_all_there() {
    case!(Sysv::subject(), |t| {
        let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
        let len = ((number(&meminfo, "HugePages_Total:") + 1) * kib(&meminfo, "Hugepagesize:")).max(2 << 20);
        let surplus = fs::read_to_string("/proc/sys/vm/nr_overcommit_hugepages").unwrap_or_default();
        if len > 256 << 20 || number(&surplus, "") > 0 {
            t.skip("this system's huge pages cannot be used up cheaply");
        }
        t.pair(|side, ep| {
            if let Some(region) = written_by_the_peer(side, ep, len) {
                assert_eq!(kib(&smaps(&region), "KernelPageSize:"), page_size());
                assert!(kib(&smaps(&region), "Rss:") >= len);
            }
        });
    });
}
