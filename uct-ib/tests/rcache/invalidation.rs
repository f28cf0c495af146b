//! Owners and callers as vouchers, lost notices, and `fork`.

use std::sync::Arc;

use rustix::param::page_size;
use uct_core::Error;
use uct_ib::rcache::{Access, Budget, Cache, invalidate};

use crate::lookups::only;
use crate::support::*;

#[test]
fn memory_without_a_voucher_is_never_cached() {
    let (_turn, pages, cache) = (turn(), Pages::new(1), cache_of([Pinner], ""));
    for byte in 1..4 {
        pages.replace();
        pages.fill(byte);
        assert_eq!(Pinner::transfer(&cache, pages.plain(0..1).persistent()), byte);
    }
    assert!(!cache.preregister(pages.plain(0..1)).unwrap());
    assert_eq!((cache.stats().hits, cache.stats().entries), (0, 0));
}

#[test]
fn a_caller_who_vouches_must_invalidate() {
    let (_turn, pages, cache) = (turn(), Pages::new(1), cache_of([Pinner], ""));
    pages.fill(1);
    assert_eq!(Pinner::transfer(&cache, pages.vouched(0..1)), 1);
    pages.replace();
    pages.fill(2);
    assert_eq!(Pinner::transfer(&cache, pages.vouched(0..1)), 1, "the mock must show a stale entry");
    invalidate(pages.bytes(0..1));
    assert_eq!(Pinner::transfer(&cache, pages.vouched(0..1)), 2);
}

#[test]
fn another_buffer_id_invalidates() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(2), mock_cache(""));
    // SAFETY: the pages are not replaced.
    let checked = |id| unsafe { pages.plain(0..2).checked(id) };
    let old = cache.get(checked(1)).unwrap();
    assert_eq!(cache.get(checked(1)).unwrap().key(0), old.key(0));
    assert_ne!(cache.get(pages.plain(0..2)).unwrap().key(0), old.key(0));
    assert_ne!(cache.get(checked(2)).unwrap().key(0), old.key(0));
    assert!(!old.is_valid());
    drop(old);
    assert_eq!((mock.live().len(), cache.stats().hits), (1, 1));
}

#[test]
fn owned_memory_is_cached_for_as_long_as_its_guard_lives() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(1), mock_cache(""));
    let part = |from, to| request(pages.0.start + from..pages.0.start + to, Access::empty());
    // SAFETY: the pages outlive the guards.
    let own = || cache.get(unsafe { part(100, 200).owned() }).unwrap();
    drop(own());
    assert_eq!(mock.live(), []);

    let owner = own();
    let user = cache.get(part(150, 200)).unwrap();
    assert_eq!(user.key(0), owner.key(0));
    assert!(cache.find(part(150, 201)).is_none(), "the owner does not vouch for its neighbours");
    drop(owner);
    assert!(cache.find(part(150, 200)).is_none());
    drop(user);
    assert_eq!(mock.live(), []);
}

#[test]
fn an_entry_in_use_is_hidden_at_once_and_deregistered_last() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(4), mock_cache(""));
    let merged = cache.get(pages.vouched(0..1)).unwrap();
    let [first, second] = [(); 2].map(|()| cache.get(pages.vouched(0..2)).unwrap());
    let neighbour = cache.get(pages.vouched(2..3)).unwrap();
    cache.preregister(pages.vouched(3..4).persistent()).unwrap();
    invalidate(pages.bytes(0..2));
    invalidate(pages.bytes(3..4));
    assert_eq!(mock.live().len(), 4, "a notice deregisters nothing");
    assert_eq!([&merged, &first, &neighbour].map(|guard| guard.is_valid()), [false, false, true]);
    assert!(cache.find(pages.plain(1..2)).is_none());
    drop((merged, first));
    assert_eq!(mock.live(), [pages.at(0..2), pages.at(2..3)]);
    drop(second);
    assert_eq!((mock.live(), cache.stats().invalidations), (only(pages.at(2..3)).to_vec(), 3));
}

#[test]
fn a_notice_during_registration_is_not_missed() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(3), mock_cache(""));
    let cache = Arc::new(cache);
    let _neighbour = cache.get(pages.vouched(0..2)).unwrap();
    let (gone, reader) = (pages.at(0..1), Arc::downgrade(&cache));
    mock.state().hook = Some(Arc::new(move || {
        invalidate(raw(gone.clone()));
        // As another thread's lookup would, this takes the notice before the entry is complete.
        reader.upgrade().inspect(|cache| drop(cache.dump()));
    }));
    let guard = cache.get(pages.vouched(1..3)).unwrap();
    assert!(guard.is_cached());
    assert_eq!(mock.state().live[&guard.key(0).unwrap()].0, pages.at(1..3));
}

#[test]
fn one_notice_covers_ten_thousand_entries() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(10_000), mock_cache(""));
    let mut guards: Vec<_> =
        (0..10_000).map(|page| cache.get(pages.vouched(page..page + 1)).unwrap()).collect();
    guards.truncate(100);
    invalidate(pages.bytes(0..10_000));
    assert_eq!((cache.stats().invalidations, mock.live().len()), (10_000, 100));
    assert!(guards.into_iter().all(|guard| !guard.is_valid()));
    assert_eq!(mock.live(), []);
}

#[test]
fn an_overflow_invalidates_all_that_relies_on_notices() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(4), mock_cache(""));
    cache.preregister(pages.vouched(0..1)).unwrap();
    let held = cache.get(pages.vouched(1..2).persistent()).unwrap();
    let buffer = cache.allocate(1, Access::empty()).unwrap();
    (0..4096).for_each(|_| invalidate(pages.bytes(3..4)));
    assert_eq!((cache.stats().overflows, mock.live().len()), (0, 3));

    invalidate(pages.bytes(0..1));
    (0..4096).for_each(|_| invalidate(pages.bytes(3..4)));
    assert!(cache.find(pages.plain(0..1)).is_none());
    assert!(!held.is_valid() && buffer.guard().is_valid());
    assert_eq!((cache.stats().overflows, mock.live().len()), (1, 2));
    drop(held);
    assert_eq!(mock.live().len(), 1);
}

#[test]
fn a_forked_child_leaves_the_parents_registrations_alone() {
    let (_turn, pages, mock) = (turn(), Pages::new(1), Mock::default());
    let (settings, budget) = (settings(""), Budget::new(&settings("")));
    let cache = Cache::new([mock.clone()], &budget, &settings).unwrap();
    let guards = [pages.vouched(0..1), pages.plain(0..1).bypass()].map(|request| cache.get(request).unwrap());
    let buffer = cache.allocate(1 << 20, Access::empty()).unwrap();
    let mut inherited = Some((cache, guards, buffer));
    in_child(|| {
        let (cache, guards, buffer) = inherited.take().unwrap();
        assert_eq!(cache.get(pages.vouched(0..1)).unwrap_err(), Error::Forked);
        assert_eq!([cache.flush(), cache.suspend(), cache.resume()], [Err(Error::Forked); 3]);
        assert!(guards.iter().all(|guard| guard.key(0).is_none() && !guard.is_valid()));
        assert_eq!(Cache::new([mock.clone()], &budget, &settings).unwrap_err(), Error::Forked);
        drop((guards, buffer, cache));
        assert_eq!(mock.live().len(), 3);
        assert!(mock_cache("").0.preregister(pages.vouched(0..1)).unwrap());
    });
    let (cache, guards, _buffer) = inherited.unwrap();
    assert_eq!(cache.get(pages.plain(0..1)).unwrap().key(0), guards[0].key(0));
    assert_eq!(budget.bytes(), (1 << 20) + 2 * page_size());
}
