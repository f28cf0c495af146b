//! Buffers, regions and lent slices.

use std::fs;

use uct_conformance::case;
use uct_core::{Buffer, Event, Iface, IfaceExt, Posted, Region, Rights, Settings, Transport, Tx};
use uct_ib::Rc;
use uct_ib::settings::IB_MEMORY_WINDOWS;

use crate::initiator::Initiator;
use crate::mapping::Mapping;
use crate::{KIB, rc};

const LEN: usize = 128 * KIB;

/// What the kernel says that this process has pinned.
fn pinned_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

/// Puts `buffer`, checks what arrives, and returns it.
fn put_buffer(initiator: &mut Initiator, mut buffer: Buffer, value: u8) -> Buffer {
    buffer.fill(value);
    let posted = initiator.iface.put_zcopy(initiator.rkey, 0, buffer.into(), 0).unwrap();
    assert!(matches!(posted, Posted::Pending));
    let mut returned = None;
    while returned.is_none() {
        initiator.iface.progress(|_, event| {
            if let Event::Completed(done) = event {
                returned = done.result.map(|()| done.local).unwrap();
            }
        });
    }
    assert_eq!(initiator.arrived(LEN), [value]);
    returned.unwrap().into_buffer().unwrap()
}

#[test]
fn a_buffer_is_registered_once_and_a_freed_one_is_reused_as_zeros() {
    case!(rc(), |t| {
        let mut initiator = Initiator::start(t, LEN);
        let (before, idle) = (initiator.iface.cache_stats(), pinned_kib());
        for value in 1..4 {
            let buffer = initiator.iface.domain().buffer(LEN).unwrap();
            assert!(buffer.iter().all(|&byte| byte == 0));
            put_buffer(&mut initiator, buffer, value);
        }
        let after = initiator.iface.cache_stats();
        assert_eq!((after.misses - before.misses, after.recycled), (1, 2));
        assert_eq!(pinned_kib(), idle + LEN / KIB);
        initiator.iface.flush_cache().unwrap();
        assert_eq!(pinned_kib(), idle);

        let moved_in = put_buffer(&mut initiator, vec![0; LEN].into(), 4);
        let moved_in = put_buffer(&mut initiator, moved_in, 5);
        assert_eq!(initiator.iface.cache_stats().misses - after.misses, 1);
        drop(moved_in);
        initiator.iface.flush_cache().unwrap();
        assert_eq!(pinned_kib(), idle);
    });
}

#[test]
fn a_read_only_mapping_registers_for_reading() {
    case!(rc(), |t| {
        let (mut initiator, mut mapping) = (Initiator::start(t, LEN), Mapping::new(2 * LEN));
        mapping.fill(1);
        mapping.while_read_only(|bytes| {
            assert_eq!(initiator.put(&bytes[..LEN]), [1]);
            let (idle, Initiator { iface, target, .. }) = (pinned_kib(), &mut initiator);
            iface
                .scope(
                    |iface, scope| {
                        let key = scope.expose(bytes).unwrap();
                        assert_eq!(target.read(iface, &key), [1]);
                        Ok::<_, uct_core::Error>(())
                    },
                    |_, _| {},
                )
                .unwrap();
            let stats = iface.cache_stats();
            assert_eq!((pinned_kib(), stats.peak_pinned_bytes), (idle, stats.pinned_bytes + 2 * LEN as u64));
        });
    });
}

#[test]
fn a_vec_is_pinned_once_however_often_it_is_exposed() {
    case!(rc(), |t| {
        if !Rc::devices(&Settings::default())[0].details.contains(&("memory windows", "yes".to_owned())) {
            t.skip("the device has no memory windows that work");
        }
        let (mut iface, mut bytes) = (Rc::open(None, &Settings::default()).unwrap(), vec![0; LEN]);
        let before = iface.cache_stats().misses;
        for _ in 0..2 {
            iface
                .scope(|_, scope| Ok::<_, uct_core::Error>(scope.expose_mut(&mut bytes).unwrap()), |_, _| {})
                .unwrap();
            iface
                .scope(|_, scope| Ok::<_, uct_core::Error>(scope.expose(&bytes).unwrap()), |_, _| {})
                .unwrap();
        }
        assert_eq!(iface.cache_stats().misses - before, 1);
    });
}

#[test]
fn the_device_reaches_a_region_without_memory_windows_too() {
    case!(rc().settings(Settings::default().with(&IB_MEMORY_WINDOWS, false).unwrap()), |t| {
        let mut initiator = Initiator::start(t, LEN);
        initiator.check_put(&mut vec![0; LEN], 1);
        initiator.check_get(&mut vec![0; LEN], 2);
    });
}

#[test]
fn memory_that_outlives_its_ifaces_is_unpinned_and_still_usable() {
    case!(rc(), |_| {
        let ifaces = [(); 2].map(|()| Rc::open(None, &Settings::default()).unwrap());
        let (idle, region) = (pinned_kib(), Region::new(vec![1; LEN], Rights::ReadWrite));
        let register_with_all = || ifaces.iter().for_each(|iface| iface.domain().register(&region).unwrap());
        register_with_all();
        let registered = pinned_kib();
        assert!(registered >= idle + 2 * LEN / KIB);
        register_with_all();
        assert_eq!(pinned_kib(), registered);

        let mut buffer = ifaces[0].domain().buffer(LEN).unwrap();
        drop(ifaces);
        assert_eq!(pinned_kib(), 0);
        region.read(0, &mut buffer).unwrap();
        assert!(buffer.iter().all(|&byte| byte == 1));
    });
}
