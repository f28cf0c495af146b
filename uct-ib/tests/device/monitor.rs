//! Slices that only the userfaultfd monitor can vouch for.

use std::sync::mpsc;
use std::{slice, thread};

use rustix::param::page_size;
use uct_conformance::{Test, case};
use uct_core::{Region, Rights, Settings, Tx};
use uct_ib::rcache::probe_monitor;
use uct_ib::settings::RCACHE_MONITOR;

use crate::initiator::{Initiator, Target, target};
use crate::mapping::{Mapping, WAYS_TO_REPLACE};
use crate::{KIB, MIB, rc};

const LEN: usize = 64 * KIB;

fn monitored(t: &Test) -> Initiator {
    if let Err(why) = probe_monitor() {
        t.skip(&why.to_string());
    }
    let settings = Settings::default().with(&RCACHE_MONITOR, true).unwrap();
    let initiator = Initiator::connect(Target(target(t, LEN).spawn()), None, &settings);
    assert!(initiator.iface.is_monitored());
    initiator
}

/// Puts `bytes` twice, and returns how many registrations that made.
fn registrations_of_two_puts(initiator: &mut Initiator, bytes: &mut [u8], value: u8) -> u64 {
    let before = initiator.iface.cache_stats().misses;
    initiator.check_put(bytes, value);
    initiator.check_put(bytes, !value);
    initiator.iface.cache_stats().misses - before
}

#[test]
fn without_it_a_slice_that_the_user_mapped_is_never_cached() {
    case!(rc(), |t| {
        let (mut initiator, mut mapping) = (Initiator::start(t, LEN), Mapping::new(LEN));
        let before = initiator.iface.cache_stats();
        assert_eq!(initiator.iface.preregister(&mut mapping), Ok(false));
        for (value, (way, replace)) in (1..).zip(WAYS_TO_REPLACE) {
            assert_eq!(registrations_of_two_puts(&mut initiator, &mut mapping, value), 2, "before {way}");
            replace(&mut mapping);
        }
        initiator.check_get(&mut mapping, 9);
        let after = initiator.iface.cache_stats();
        assert_eq!((after.hits, after.pinned_bytes), (before.hits, before.pinned_bytes));
    });
}

#[test]
fn a_mapping_is_cached_until_its_pages_are_replaced() {
    case!(rc(), |t| {
        let (mut initiator, mut mapping) = (monitored(t), Mapping::new(LEN));
        for (value, (way, replace)) in (1..).zip(WAYS_TO_REPLACE) {
            initiator.check_get(&mut mapping, 9);
            replace(&mut mapping);
            assert_eq!(registrations_of_two_puts(&mut initiator, &mut mapping, value), 1, "after {way}");
        }
    });
}

#[test]
fn the_heap_is_cached_until_brk_takes_it_away() {
    case!(rc(), |t| {
        let mut initiator = monitored(t);
        // SAFETY: the first calls give `malloc` so much spare heap that it leaves the break alone afterwards.
        let start = unsafe {
            libc::mallopt(libc::M_TOP_PAD, 16 * MIB as i32);
            libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
            (0..64).for_each(|_| _ = std::hint::black_box(libc::malloc(LEN)));
            libc::sbrk(libc::sbrk(0).cast::<u8>().align_offset(page_size()) as isize);
            libc::sbrk(0)
        };
        for value in [1, 2] {
            // SAFETY: the pages up to the new break are ours, until it moves back after their last use.
            unsafe {
                assert_eq!(libc::sbrk(LEN as isize), start);
                let bytes = slice::from_raw_parts_mut(start.cast(), LEN);
                assert_eq!(registrations_of_two_puts(&mut initiator, bytes, value), 1);
                assert_eq!(libc::sbrk(0), start.add(LEN));
                libc::sbrk(-(LEN as isize));
            }
        }
    });
}

#[test]
fn one_unmap_ends_ten_thousand_entries_and_the_one_in_use_at_its_release() {
    case!(rc(), |t| {
        let (mut initiator, page) = (monitored(t), page_size());
        let mut mapping = Mapping::new(20_000 * page);
        let before = initiator.iface.cache_stats();
        for pair in mapping.chunks_mut(2 * page) {
            assert_eq!(initiator.iface.preregister(&mut pair[..page]), Ok(true));
        }
        let first_page = std::ptr::NonNull::slice_from_raw_parts(mapping.raw().cast(), page);
        // SAFETY: the address stays mapped, and no slice of it is in use, while the region lives.
        let in_use = unsafe { Region::from_raw(first_page, true, Rights::Read) };
        initiator.iface.domain().register(&in_use).unwrap();
        let cached = initiator.iface.cache_stats().pinned_bytes - before.pinned_bytes;
        if cached < (10_000 * page) as u64 {
            t.skip("the limit on locked memory is too low for 10,000 pages");
        }

        mapping.map_over();
        initiator.check_put(&mut mapping[2 * page..3 * page], 1);
        let after = initiator.iface.cache_stats();
        assert_eq!(after.invalidations - before.invalidations, 10_000);
        assert_eq!(
            after.pinned_bytes - before.pinned_bytes,
            2 * page as u64,
            "the new page and the one in use"
        );
        drop(in_use);
        assert_eq!(initiator.iface.cache_stats().pinned_bytes - before.pinned_bytes, page as u64);
    });
}

#[test]
fn other_threads_free_registered_memory_while_this_one_registers() {
    case!(rc(), |t| {
        let mut initiator = monitored(t);
        let (to_free, freed) = mpsc::sync_channel::<Vec<u8>>(4);
        thread::scope(|threads| {
            threads.spawn(|| freed.into_iter().for_each(|_vec| Mapping::new(LEN).fill(0)));
            for value in 0..200 {
                let mut vec = vec![0; LEN];
                initiator.check_put(&mut vec, value);
                to_free.send(vec).unwrap();
                initiator.check_put(&mut Mapping::new(LEN), !value);
            }
            drop(to_free);
        });
        assert!(initiator.iface.cache_stats().invalidations >= 200);
    });
}
