//! What is particular to XPMEM. Each case has processes of its own.

use std::ffi::c_int;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::time::Duration;

use rustix::param::page_size;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, WaitStatus, getuid, setrlimit, waitpid};
use uct_conformance::{Channel, Node, Peer, Role, Test, pattern};
use uct_core::transport::{Block, PrivateDomain};
use uct_core::{Domain, Error, Features, Iface, IfaceExt, Region, Rights, Rkey, Settings, Transport, Tx};

use super::double;
pub(super) use super::guard::{
    by_default_each_operation_on_a_dead_exporter_fails_and_no_other,
    guarded_copies_of_any_length_and_alignment_are_exact, the_guard_passes_other_faults_on,
};
use crate::settings::XPMEM_GROUP_ACCESS;
use crate::xpmem::segment::Permit;
use crate::xpmem::sys::{XPMEM_PERMIT_MODE, XPMEM_RDONLY, xpmem_addr};
use crate::xpmem::{Xpmem, grant_of, library};

pub(super) const LEN: usize = 64 << 10;

pub(super) fn in_child(body: impl FnOnce()) -> WaitStatus {
    // SAFETY: a case's process runs that case alone, so no other thread is at work on what the child inherits.
    let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        let failed = catch_unwind(AssertUnwindSafe(body)).is_err();
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(failed.into()) }
    };
    waitpid(Some(child), WaitOptions::empty()).unwrap().expect("the wait blocks").1
}

/// Offers a region, and then waits to be told of its death.
pub(super) fn exporter(t: &Test) -> Role {
    t.role(|parent| {
        let mut node = t.node();
        let ep = node.join(parent);
        let region = node.domain().region(LEN, Rights::ReadWrite).unwrap();
        parent.send(&region.key());
        node.hear(parent);
        double::tear_down();
        parent.signal();
        unreachable!("{ep:?} lived to hear {:?}", parent.recv());
    })
}

pub(super) fn import_from(node: &mut Node, exporter: Role) -> (Peer, Rkey) {
    let peer = exporter.spawn();
    let ep = node.invite(&peer);
    let rkey = node.imported(ep, &peer.recv()).unwrap();
    node.put_short(rkey, 0, b"alive").unwrap();
    (peer, rkey)
}

pub(super) fn kill(exporter: &mut Peer) {
    exporter.signal();
    exporter.recv();
    exporter.kill();
}

pub(super) fn any_address_and_length_can_be_exported(t: &Test) {
    let page = page_size();
    t.pair(|side, ep| {
        let mut iface = Xpmem::open(None, &Settings::default()).unwrap();
        let ranges =
            [(0, 1), (1, 1), (page - 1, 2), (page - 1, 1), (3, page), (page, page), (page + 8, 2 * page - 7)];
        for (start, len) in ranges {
            let mut pages = iface.domain().buffer(4 * page).unwrap();
            let mut model = pattern(1, 4 * page);
            pages.copy_from_slice(&model);
            // SAFETY: the buffer is left alone until the region is idle, and the peer keeps to the region.
            let region = unsafe {
                let region = Region::from_raw((&mut pages[start..][..len]).into(), true, Rights::ReadWrite);
                iface.export(&region).map(|()| region).unwrap()
            };
            let rkey = side.share(ep, &region);
            assert!(grant_of(Block::of(&region)).is_some());
            let is_direct = side.attributes().features.contains(Features::DIES_WITH_PEER);
            assert_eq!(side.direct_pointer(rkey).unwrap().map(|bytes| bytes.len()), is_direct.then_some(len));
            let mut got = vec![0; len];
            side.get_blocking(rkey, 0, &mut got, |_, _| {}).unwrap();
            assert!(got == model[start..][..len], "{len} bytes at {start}");
            model[start..][..len].copy_from_slice(&pattern(2, len));
            side.put_blocking(rkey, 0, &model[start..][..len], |_, _| {}).unwrap();
            assert!(matches!(side.put_short(rkey, len as u64, b"x"), Err(Error::OutOfBounds { .. })));
            side.release(rkey).unwrap();
            side.barrier();
            let retired = region.retire();
            while !retired.is_idle() {
                side.linger(Duration::from_millis(1));
            }
            assert!(pages[..] == model, "{len} bytes at {start}");
        }
    });
}

pub(super) fn only_whole_writable_pages_are_exported_safely(t: &Test) {
    let mut iface = Xpmem::open(None, &Settings::default()).unwrap();
    let foreign = PrivateDomain::new(&Settings::default()).region(100, Rights::ReadWrite).unwrap();
    let regions = [
        (t.node().domain().region(100, Rights::ReadWrite).unwrap(), true),
        (foreign, true),
        (iface.domain().region(100, Rights::Read).unwrap(), false),
        (iface.domain().region(100, Rights::None).unwrap(), false),
        (Region::new(vec![0; 100], Rights::ReadWrite), false),
    ];
    for (region, is_exported) in regions {
        iface.domain().register(&region).unwrap();
        assert_eq!(grant_of(Block::of(&region)).is_some(), is_exported, "{region:?}");
    }
    for region in [Region::new(vec![0; 100], Rights::Read), Region::new(vec![], Rights::ReadWrite)] {
        // SAFETY: no peer knows of it.
        unsafe { iface.export(&region) }.unwrap();
        assert_eq!(grant_of(Block::of(&region)), None);
    }
}

/// The reason why read-only regions go through the queue.
pub(super) fn a_read_only_permit_attaches_nothing(t: &Test) {
    let (library, region) =
        (library::open().unwrap(), t.node().domain().region(1, Rights::ReadWrite).unwrap());
    let [segment, _] = grant_of(Block::of(&region)).unwrap();
    // SAFETY: the calls take no memory, and the kernel would pick a free address.
    unsafe {
        let apid =
            (library.xpmem_get)(segment as _, XPMEM_RDONLY as _, XPMEM_PERMIT_MODE as _, ptr::null_mut());
        assert!(apid > 0);
        let start = (library.xpmem_attach)(xpmem_addr { apid, offset: 0 }, page_size(), ptr::null_mut());
        let errno = std::io::Error::last_os_error().raw_os_error();
        assert_eq!((start.addr(), errno), (usize::MAX, Some(libc::EACCES)));
    }
}

pub(super) fn a_failure_half_way_undoes_the_earlier_steps(t: &Test) {
    let (library, region) =
        (library::open().unwrap(), t.node().domain().region(1, Rights::ReadWrite).unwrap());
    let [segment, _] = grant_of(Block::of(&region)).unwrap();
    let attach = |offset, len| Permit::get(library, segment)?.attach(offset, len);
    for (offset, len) in
        [(0, 0), (0, page_size() + 1), (page_size() as u64, 1), (1, usize::MAX), (u64::MAX, 1)]
    {
        assert!(matches!(attach(offset, len), Err(Error::Protocol(_))), "{len} bytes at {offset}");
        assert_eq!(double::handles(), [1, 0, 0]);
    }
    let memory = attach(0, 1).unwrap();
    assert_eq!(double::handles(), [1, 1, 1]);
    drop((memory, region));
    assert_eq!(attach(0, 1).err(), Some(Error::PeerDied));
    assert_eq!(double::handles(), [0; 3]);
}

pub(super) fn an_export_outlives_its_region_and_iface_until_the_importer_lets_go(t: &Test) {
    let importer = t.role(|parent| {
        let mut node = t.node();
        let ep = node.join(parent);
        let rkey = node.imported(ep, &parent.recv()).unwrap();
        parent.signal();
        parent.recv();
        let mut got = vec![0; LEN];
        node.get_blocking(rkey, 0, &mut got, |_, _| {}).unwrap();
        assert!(got == pattern(1, LEN));
        assert_eq!(node.end_of(ep), Ok(()));
    });
    let (mut node, importer) = (t.node(), importer.spawn());
    node.invite(&importer);
    let region = node.domain().region(LEN, Rights::ReadWrite).unwrap();
    region.write(0, &pattern(1, LEN)).unwrap();
    importer.send(&region.key());
    node.hear(&importer);
    let retired = region.retire();
    node = t.node();
    node.linger(Duration::from_millis(20));
    assert!(!retired.is_idle());
    importer.signal();
    importer.join();
    while !retired.is_idle() {
        node.linger(Duration::from_millis(1));
    }
}

pub(super) fn without_the_guard_a_dead_exporter_takes_its_importer_down(t: &Test) {
    let exporter = exporter(t);
    assert!(t.attributes().features.contains(Features::DIES_WITH_PEER));
    let status = in_child(|| {
        let mut node = t.node();
        let (mut peer, rkey) = import_from(&mut node, exporter);
        kill(&mut peer);
        node.put_short(rkey, 0, b"dead").unwrap();
    });
    assert_eq!(status.terminating_signal(), Some(libc::SIGBUS));
}

pub(super) fn another_user_is_refused_unless_the_group_is_let_in(t: &Test) {
    if !t.is_peer() && !getuid().is_root() {
        t.skip("it needs the privilege to become other users");
    }
    let open_as = |user, parent: &Channel| {
        let settings = Settings::default().with(&XPMEM_GROUP_ACCESS, parent.recv_number() == 1).unwrap();
        // The driver notes the user at a process's first use of it, so this is a child's.
        // SAFETY: it takes no memory.
        assert_eq!(unsafe { libc::setuid(user) }, 0);
        t.node_with(&settings)
    };
    let play = |body: &dyn Fn()| assert_eq!(in_child(body).exit_status(), Some(0));
    let callee = t.role(|parent| {
        play(&|| {
            let mut node = open_as(65534, parent);
            parent.send(node.address());
            node.hear(parent);
        });
    });
    let caller = t.role(|parent| {
        play(&|| {
            let outcome = open_as(65533, parent).dial(&parent.recv());
            parent.send(outcome.map_or_else(|error| error.to_string(), |_| "connected".into()).as_bytes());
        });
    });
    for (group_access, words) in [(0, "the peer cannot be reached"), (1, "connected")] {
        let (callee, caller) = (callee.spawn(), caller.spawn());
        [&callee, &caller].iter().for_each(|peer| peer.send_number(group_access));
        caller.send(&callee.recv());
        let outcome = String::from_utf8(caller.recv()).unwrap();
        assert!(outcome.starts_with(words), "{outcome}");
        callee.signal();
        [callee, caller].into_iter().for_each(Peer::join);
    }
}

pub(super) fn a_forked_child_opens_the_device_close_on_exec(t: &Test) {
    let status = in_child(|| {
        let _node = t.node();
        let fds = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap());
        let devices = fds.filter(|fd| fs::read_link(fd.path()).is_ok_and(|path| path.ends_with("xpmem")));
        // SAFETY: it only reads a flag.
        let flags = |fd: c_int| unsafe { libc::fcntl(fd, libc::F_GETFD) };
        let flags: Vec<_> =
            devices.map(|fd| flags(fd.file_name().to_str().unwrap().parse().unwrap())).collect();
        assert_eq!(flags, [libc::FD_CLOEXEC; 2]);
    });
    assert_eq!(status.exit_status(), Some(0));
}
