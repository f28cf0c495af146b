//! Gets, finds, merges and the kinds of entry.

use std::io::Write;
use std::ops::Range;

use rustix::param::page_size;
use tracing::{Event, Level, Metadata, Subscriber, span};
use uct_core::Error;
use uct_ib::rcache::Access;

use crate::support::*;

/// For comparing with [`Mock::live`].
pub(crate) fn only(range: Range<usize>) -> [Range<usize>; 1] {
    [range]
}

#[test]
fn a_released_entry_serves_any_part_of_its_pages() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(4), mock_cache(""));
    let unaligned = pages.0.start + 100..pages.at(0..3).end + 1;
    let key = cache.get(vouch(request(unaligned, Access::empty()))).unwrap().key(0);
    assert_eq!(mock.live(), only(pages.at(0..4)));
    for part in [0..4, 0..1, 2..3, 2..4, 2..3] {
        assert_eq!(cache.get(pages.plain(part)).unwrap().key(0), key);
    }
    let stats = cache.stats();
    assert_eq!((stats.misses, stats.hits, stats.entries, stats.in_use), (1, 5, 1, 0));
    assert_eq!(stats.pinned_bytes, 4 * page_size() as u64);
}

#[test]
fn without_leave_pinned_an_entry_ends_with_its_last_user() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(1), mock_cache("LEAVE_PINNED=no"));
    let [first, second] = [(); 2].map(|()| cache.get(pages.vouched(0..1)).unwrap());
    drop(first);
    assert_eq!((cache.stats().misses, mock.live().len()), (1, 1));
    drop(second);
    assert!(!cache.preregister(pages.vouched(0..1)).unwrap());
    drop(cache.allocate(1 << 20, Access::empty()).unwrap());
    assert_eq!(mock.live(), []);
}

#[test]
fn overlapping_requests_merge_and_the_old_entry_waits_for_its_user() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(9), mock_cache(""));
    let held = cache.get(pages.vouched(0..2)).unwrap();
    for part in [4..6, 6..8, 1..5] {
        cache.preregister(pages.vouched(part)).unwrap();
    }
    assert_eq!(mock.live(), [pages.at(0..2), pages.at(6..8), pages.at(0..6)]);
    assert!(held.is_valid() && !held.is_cached());
    assert_ne!(cache.get(pages.plain(0..2)).unwrap().key(0), held.key(0));
    drop(held);
    assert_eq!(mock.live(), [pages.at(6..8), pages.at(0..6)]);
    assert_eq!(cache.stats().merges, 2);
}

#[test]
fn more_rights_widen_an_entry() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(4), mock_cache(""));
    cache.preregister(pages.vouched(0..4)).unwrap();
    let key = cache.get(vouch(request(pages.at(0..1), Access::LOCAL_WRITE))).unwrap().key(0).unwrap();
    assert_eq!(mock.state().live[&key], (pages.at(0..4), Access::LOCAL_WRITE));
    assert_eq!(mock.live().len(), 1);
}

/// As when the neighbour is a read-only mapping and the request writes.
#[test]
fn a_merge_that_the_device_refuses_falls_back_to_the_request() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(4), mock_cache(""));
    cache.preregister(pages.vouched(0..2)).unwrap();
    mock.state().bad_address = Some(pages.0.start);
    assert!(cache.preregister(pages.vouched(1..4)).unwrap());
    assert_eq!(mock.live(), only(pages.at(1..4)));
}

#[test]
fn remote_access_is_exact_and_never_cached() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(2), mock_cache(""));
    cache.preregister(pages.vouched(0..2)).unwrap();
    let exact = pages.0.start + 10..pages.0.start + 20;
    let remote = [Access::all(), Access::REMOTE_READ].map(|access| request(exact.clone(), access));
    // SAFETY: the pages outlive the guard.
    let kinds = |request| [vouch(request), vouch(request).persistent(), unsafe { request.owned() }];
    for request in remote.into_iter().flat_map(kinds) {
        let guard = cache.get(request).unwrap();
        assert_eq!(mock.live(), [pages.at(0..2), exact.clone()]);
        assert!(cache.find(request).is_none() && !guard.is_cached());
        drop(guard);
        assert_eq!(mock.live(), only(pages.at(0..2)));
    }
    assert_eq!(mock.state().live[&1].1, Access::empty());
}

#[test]
fn find_never_registers_and_prefers_persistent_then_tight() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(8), mock_cache(""));
    assert!(cache.find(pages.vouched(2..3)).is_none());
    assert_eq!(mock.state().made, 0);
    let wide = cache.get(pages.vouched(0..6)).unwrap();
    // SAFETY: the pages outlive the guard.
    let tight = cache.get(unsafe { pages.plain(2..4).owned() }).unwrap();
    assert_eq!(cache.find(pages.plain(2..3)).unwrap().key(0), tight.key(0));
    assert_eq!(cache.find(pages.plain(1..3)).unwrap().key(0), wide.key(0));
    let persistent = cache.get(pages.vouched(0..8).persistent()).unwrap();
    assert_eq!(cache.find(pages.plain(2..3)).unwrap().key(0), persistent.key(0));
    let stats = cache.stats();
    assert_eq!((stats.found, stats.not_found, stats.hits), (3, 1, 0));

    let dump = cache.dump();
    let line = dump.lines().find(|line| line.contains("persistent")).unwrap();
    assert!(line.starts_with(&format!("{:#x}..{:#x}", pages.0.start, pages.0.end)), "{dump}");
    assert_eq!(dump.lines().count(), 3);
}

#[test]
fn a_bypass_neither_uses_nor_fills_the_cache() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(2), mock_cache(""));
    cache.preregister(pages.vouched(0..1)).unwrap();
    let guards = [0..1, 0..2].map(|part| cache.get(pages.vouched(part).bypass()).unwrap());
    assert_eq!(mock.live().len(), 3);
    assert!(cache.find(pages.plain(1..2)).is_none());
    drop(guards);
    assert_eq!(mock.live(), only(pages.at(0..1)));
}

#[test]
fn flush_drops_all_that_is_unused() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(3), mock_cache(""));
    cache.preregister(pages.vouched(0..1)).unwrap();
    cache.preregister(pages.vouched(1..2).persistent()).unwrap();
    let held = cache.get(pages.vouched(2..3)).unwrap();
    drop(cache.allocate(1 << 20, Access::empty()).unwrap());
    cache.flush().unwrap();
    assert_eq!(mock.live(), [pages.at(1..2), pages.at(2..3)]);
    drop(held);
    assert!(cache.find(pages.plain(2..3)).is_some());
}

#[test]
fn a_list_registers_all_or_nothing() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(4), mock_cache(""));
    cache.preregister(pages.vouched(0..1)).unwrap();
    let list =
        [pages.vouched(0..1), pages.vouched(1..2), pages.vouched(2..3).persistent(), pages.vouched(3..4)];
    mock.state().bad_address = Some(pages.at(3..4).start);
    assert_eq!(cache.get_all(&list).unwrap_err(), BROKEN);
    assert_eq!((mock.live(), cache.stats().in_use), (only(pages.at(0..1)).to_vec(), 0));

    mock.state().bad_address = None;
    let guards = cache.get_all(&list).unwrap();
    let ranges: Vec<_> =
        guards.iter().map(|guard| mock.state().live[&guard.key(0).unwrap()].0.clone()).collect();
    assert_eq!(ranges, [0..1, 1..2, 2..3, 3..4].map(|part| pages.at(part)));
}

#[test]
fn a_failure_on_one_device_rolls_back_the_others() {
    let (_turn, pages, mocks) = (turn(), Pages::new(2), [(); 3].map(|()| Mock::default()));
    let cache = cache_of(mocks.clone(), "");
    mocks[1].state().made = 100;
    let guard = cache.get(pages.vouched(0..1)).unwrap();
    assert_eq!([0, 1, 2, 3].map(|device| guard.key(device)), [Some(1), Some(101), Some(1), None]);

    mocks[2].state().bad_address = Some(pages.at(1..2).start);
    assert_eq!(cache.get(pages.vouched(1..2)).unwrap_err(), BROKEN);
    assert!(mocks.iter().all(|mock| mock.live() == only(pages.at(0..1))));
    assert_eq!((cache.stats().pinned_bytes, cache.stats().entries), (3 * page_size() as u64, 1));
}

#[test]
fn impossible_ranges_are_errors() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(1), mock_cache(""));
    cache.preregister(pages.vouched(0..1)).unwrap();
    for (range, expected) in [(pages.at(0..0), libc::EINVAL), (1..2, libc::EFAULT), (!9..!0, libc::EFAULT)] {
        let error = cache.get(request(range, Access::empty())).unwrap_err();
        assert!(matches!(error, Error::Os { errno, .. } if errno == expected), "{error}");
    }
    assert_eq!(mock.state().made, 1);
}

#[test]
fn a_guard_outlives_its_cache() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(2), mock_cache(""));
    cache.preregister(pages.vouched(0..1).persistent()).unwrap();
    let guard = cache.get(pages.vouched(1..2)).unwrap();
    drop(cache);
    assert_eq!((mock.live(), guard.key(0)), (only(pages.at(1..2)).to_vec(), Some(2)));

    let witness = std::sync::Arc::new(());
    let kept = witness.clone();
    mock.state().hook = Some(std::sync::Arc::new(move || drop(kept.clone())));
    std::thread::spawn(|| drop(guard)).join().unwrap();
    assert_eq!(mock.live(), []);
    drop(mock);
    assert_eq!(std::sync::Arc::strong_count(&witness), 1, "the cache's device was not dropped");
}

#[test]
fn drop_prints_the_statistics_and_what_is_in_use_if_asked() {
    let (_turn, pages) = (turn(), Pages::new(1));
    let [quiet, printed] = ["", "STATS=yes"].map(|vars| {
        in_child(|| {
            let (cache, _) = mock_cache(vars);
            let _guard = cache.get(pages.vouched(0..1)).unwrap();
            drop(cache);
        })
    });
    assert_eq!(quiet, "");
    for part in ["misses: 1", "in_use: 1", &format!("{:#x}", pages.0.start)] {
        assert!(printed.contains(part), "{printed}");
    }
}

/// Prints warnings and errors to stderr.
struct Warnings;

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        _ = writeln!(std::io::stderr(), "{event:?}");
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn drop_warns_only_of_entries_in_use() {
    let (_turn, pages) = (turn(), Pages::new(1));
    let [idle, used] = [false, true].map(|is_held| {
        in_child(|| {
            let (_logging, (cache, _)) = (tracing::subscriber::set_default(Warnings), mock_cache(""));
            let _guard = Some(cache.get(pages.vouched(0..1)).unwrap()).filter(|_| is_held);
            drop(cache);
        })
    });
    assert_eq!(idle, "");
    assert!(used.contains("in use") && used.contains(&format!("{:#x}", pages.0.start)), "{used}");
}
