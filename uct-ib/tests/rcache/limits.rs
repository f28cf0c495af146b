//! Budgets and eviction.

use rustix::param::page_size;
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use uct_core::Settings;
use uct_ib::rcache::{Budget, Cache, invalidate};

use crate::lookups::only;
use crate::support::*;

#[test]
fn the_least_recently_released_goes_first() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(8), mock_cache("MAX_ENTRIES=3"));
    let held = cache.get(pages.vouched(0..1)).unwrap();
    for page in [1, 2, 1] {
        cache.preregister(pages.vouched(page..page + 1)).unwrap();
    }
    cache.preregister(pages.vouched(3..4)).unwrap();
    assert_eq!(mock.live(), [pages.at(0..1), pages.at(1..2), pages.at(3..4)]);
    drop(held);
    for (page, left) in [(4, [0, 3, 4]), (5, [0, 4, 5]), (6, [4, 5, 6])] {
        cache.preregister(pages.vouched(page..page + 1)).unwrap();
        assert_eq!(mock.live(), left.map(|page| pages.at(page..page + 1)));
    }
    assert_eq!(cache.stats().evictions, 4);
}

#[test]
fn a_limit_that_eviction_cannot_meet_is_named() {
    let (_turn, pages) = (turn(), Pages::new(4));
    let two_pages = 2 * page_size();
    for (var, value) in [("MAX_BYTES", two_pages), ("MAX_ENTRIES", 2)] {
        let (cache, mock) = mock_cache(&format!("{var}={value}"));
        cache.preregister(pages.vouched(0..1).persistent()).unwrap();
        let held = cache.get(pages.plain(1..2)).unwrap();
        let error = cache.get(pages.vouched(2..3)).unwrap_err().to_string();
        assert!(
            error.contains(&format!("limit of {value} ")) && error.contains(&format!("UCT_RCACHE_{var}"))
        );
        drop(held);
        cache.preregister(pages.vouched(2..3)).unwrap();
        cache.preregister(pages.vouched(3..4)).unwrap();
        assert_eq!(mock.live(), [pages.at(0..1), pages.at(3..4)]);
        assert_eq!(cache.stats().peak_pinned_bytes, two_pages as u64);
    }
}

#[test]
fn neither_a_hopeless_request_nor_a_long_merge_empties_the_cache() {
    let (_turn, pages) = (turn(), Pages::new(8));
    let (cache, mock) = mock_cache(&format!("MAX_BYTES={}", 4 * page_size()));
    cache.preregister(pages.vouched(0..3)).unwrap();
    cache.get(pages.vouched(3..8)).unwrap_err();
    assert_eq!(mock.live(), only(pages.at(0..3)));
    assert!(cache.preregister(pages.vouched(2..5)).unwrap());
    assert_eq!(mock.live(), only(pages.at(2..5)));
}

#[test]
fn caches_that_share_a_budget_evict_for_each_other() {
    let (_turn, pages, mocks) = (turn(), Pages::new(4), [Mock::default(), Mock::default()]);
    let settings = settings("MAX_ENTRIES=2");
    let budget = Budget::new(&settings);
    let caches = mocks.clone().map(|mock| Cache::new([mock], &budget, &settings).unwrap());
    for (cache, page) in [(0, 0), (1, 1), (0, 0), (0, 2)] {
        caches[cache].preregister(pages.vouched(page..page + 1)).unwrap();
    }
    assert_eq!((mocks[0].live().len(), mocks[1].live().len()), (2, 0));
    caches[1].preregister(pages.vouched(3..4)).unwrap();
    assert_eq!(mocks[0].live(), only(pages.at(2..3)));

    // The first cache has not heard of this yet, and must still give up the room.
    let _held = caches[1].get(pages.vouched(3..4)).unwrap();
    invalidate(pages.bytes(2..3));
    caches[1].preregister(pages.vouched(0..1)).unwrap();
    drop(caches);
    assert_eq!(budget.bytes(), page_size());
}

#[test]
fn a_device_that_is_out_of_memory_makes_the_cache_evict() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(4), mock_cache(""));
    mock.state().capacity = Some(2);
    for page in 0..3 {
        cache.preregister(pages.vouched(page..page + 1)).unwrap();
    }
    assert_eq!(mock.live(), [pages.at(1..2), pages.at(2..3)]);
    let _held = cache.get_all(&[pages.vouched(1..2), pages.vouched(2..3)]).unwrap();
    cache.get(pages.vouched(3..4)).unwrap_err();
    assert_eq!(cache.stats().entries, 2);
}

#[test]
fn the_default_limits_follow_rlimit_memlock() {
    let (_turn, pages) = (turn(), Pages::new(17));
    assert!(Budget::new(&Settings::default()).max_bytes() < usize::MAX);
    in_child(|| {
        const LIMIT: usize = 64 << 10;
        let mut sets = capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, sets).unwrap();
        setrlimit(Resource::Memlock, Rlimit { current: Some(LIMIT as u64), maximum: Some(LIMIT as u64) })
            .unwrap();
        let budget = Budget::new(&Settings::default());
        assert_eq!((budget.max_bytes(), budget.max_entries()), (LIMIT, LIMIT / page_size()));

        let mock = Mock::default();
        let cache = Cache::new([mock.clone()], &budget, &Settings::default()).unwrap();
        mock.state().capacity = Some(0);
        for part in [0..17, 0..1] {
            let error = cache.get(pages.vouched(part)).unwrap_err().to_string();
            assert!(error.contains("65536") && error.contains("RLIMIT_MEMLOCK"), "{error}");
        }
    });
}

#[test]
fn a_failed_deregistration_is_reported_and_stays_on_the_budget() {
    let (_turn, pages, mock) = (turn(), Pages::new(3), Mock::default());
    let settings = settings(&format!("MAX_BYTES={}", 2 * page_size()));
    let budget = Budget::new(&settings);
    let cache = Cache::new([mock.clone()], &budget, &settings).unwrap();
    mock.state().cannot_deregister = true;
    assert_eq!(cache.get(pages.plain(0..1)).unwrap().release(), Err(BROKEN));
    cache.preregister(pages.vouched(1..2)).unwrap();
    assert_eq!(cache.flush(), Err(BROKEN));
    let stats = cache.stats();
    assert_eq!((stats.failed_deregistrations, stats.entries), (2, 0));
    assert_eq!((stats.pinned_bytes as usize, budget.bytes()), (2 * page_size(), 2 * page_size()));
    cache.get(pages.vouched(2..3)).unwrap_err();
}
