//! Races and deadlocks.

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use uct_core::Error;
use uct_ib::rcache::{Access, Cache, Request, invalidate};

use crate::support::*;

#[test]
fn a_device_may_allocate_free_and_use_the_cache_while_other_threads_free() {
    let (_turn, (cache, mock)) = (turn(), mock_cache("MAX_ENTRIES=16"));
    let (cache, leftovers) = (Arc::new(cache), Arc::new(Mutex::new(Vec::<Vec<u8>>::new())));
    let (inner, to_free) = (Arc::downgrade(&cache), leftovers.clone());
    mock.state().hook = Some(Arc::new(move || {
        let registered = to_free.lock().unwrap().pop();
        drop(registered);
        let scratch = black_box(vec![0; 64 << 10]);
        inner.upgrade().inspect(|cache| assert!(cache.find(Request::slice(&scratch)).is_none()));
    }));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for round in 0..1000 {
                    let block = vec![0; 32 << 10];
                    assert!(cache.get(Request::slice(&block)).unwrap().is_valid());
                    if round % 2 == 0 {
                        leftovers.lock().unwrap().push(block);
                    }
                }
            });
        }
    });
    cache.flush().unwrap();
    assert_eq!((cache.stats().misses, mock.live().len()), (4000, 0));
}

#[test]
fn a_guard_is_always_registered_and_covers_its_request() {
    const ROUNDS: u64 = 50_000;
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(68), mock_cache("MAX_ENTRIES=24"));
    let work = |mut random: u64| {
        for _ in 0..ROUNDS {
            random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let (first, count, choice) =
                ((random >> 58) as usize, 1 + (random >> 50) as usize % 16 / 14, random >> 32);
            let wanted = pages.at(first..first + count);
            let guard = cache.get(pages.vouched(first..first + count)).unwrap();
            match choice % 512 {
                0 => cache.flush().unwrap(),
                1..16 => {
                    invalidate(raw(wanted.clone()));
                    assert!(!guard.is_valid());
                }
                _ => {}
            }
            let (range, _) = mock.state().live[&guard.key(0).unwrap()].clone();
            assert!(range.start <= wanted.start && wanted.end <= range.end);
        }
    };
    thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || work(seed)))));
    let stats = cache.stats();
    assert_eq!((stats.hits + stats.misses, stats.in_use), (4 * ROUNDS, 0));
    assert!(stats.evictions > 0 && stats.merges > 0, "{stats:?}");
    assert_eq!(stats.pinned_bytes, mock.live().iter().map(|range| range.len() as u64).sum());
    drop(cache);
    assert_eq!(mock.live(), []);
}

#[test]
fn suspend_and_remote_write_both_end_before_they_return() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(2), mock_cache(""));
    mock.state().hook = Some(Arc::new(thread::yield_now));
    let written = AtomicU64::new(0);
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            while written.load(SeqCst) < 2000 {
                let writing = request(pages.at(0..1), Access::REMOTE_WRITE);
                match cache.get_all(&[writing, pages.vouched(1..2)]) {
                    Ok(_guards) => _ = written.fetch_add(1, SeqCst),
                    Err(error) => assert!(matches!(error, Error::Os { errno: libc::EAGAIN, .. })),
                }
                assert!(!mock.live().contains(&pages.at(0..1)));
            }
        });
        while !writer.is_finished() {
            cache.suspend().unwrap();
            assert_eq!(mock.live(), []);
            cache.resume().unwrap();
            let before = written.load(SeqCst);
            while written.load(SeqCst) == before && !writer.is_finished() {
                thread::yield_now();
            }
        }
    });
}

#[test]
fn a_device_that_panics_leaves_the_cache_usable() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(1), mock_cache("MAX_ENTRIES=1"));
    mock.state().hook = Some(Arc::new(|| panic!("on purpose")));
    catch_unwind(AssertUnwindSafe(|| cache.get(pages.vouched(0..1)))).unwrap_err();
    mock.state().hook = None;
    assert!(cache.preregister(pages.vouched(0..1)).unwrap());
    cache.suspend().unwrap();
    assert_eq!(cache.stats().entries, 0);
}

#[test]
fn last_releases_race_with_gets_and_with_the_drop_of_the_cache() {
    let (_turn, pages) = (turn(), Pages::new(1));
    for _ in 0..50 {
        let (cache, mock) = mock_cache("LEAVE_PINNED=no");
        let work = |cache: Arc<Cache<Mock>>| {
            for _ in 0..1000 {
                let guard = cache.get(pages.vouched(0..1)).unwrap();
                assert!(mock.state().live.contains_key(&guard.key(0).unwrap()));
            }
            let _last = cache.get(pages.vouched(0..1)).unwrap();
            drop(cache);
        };
        let caches = std::iter::repeat_n(Arc::new(cache), 3);
        thread::scope(|scope| caches.for_each(|cache| drop(scope.spawn(|| work(cache)))));
        assert_eq!(mock.live(), []);
    }
}
