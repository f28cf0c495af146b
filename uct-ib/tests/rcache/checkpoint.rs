//! Suspending and resuming.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use uct_core::Error;
use uct_ib::rcache::{Access, invalidate};

use crate::support::*;

#[test]
fn what_was_live_comes_back_with_new_keys() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(6), mock_cache(""));
    cache.preregister(pages.vouched(0..1)).unwrap();
    cache.preregister(pages.vouched(1..2).persistent()).unwrap();
    let writing = request(pages.at(3..4), Access::REMOTE_WRITE);
    let [cached, written, released, gone] =
        [pages.vouched(2..3), writing, pages.vouched(4..5), pages.vouched(5..6)]
            .map(|it| cache.get(it).unwrap());
    drop(cache.allocate(1 << 20, Access::empty()).unwrap());
    let made = mock.state().made;

    for _ in 0..2 {
        cache.suspend().unwrap();
    }
    assert_eq!((mock.live().len(), cache.stats().pinned_bytes, cached.key(0)), (0, 0, None));
    for part in [0..1, 1..2, 2..3] {
        assert!(matches!(cache.get(pages.vouched(part)), Err(Error::Os { errno: libc::EAGAIN, .. })));
    }
    drop(released);
    invalidate(pages.bytes(5..6));

    for _ in 0..2 {
        cache.resume().unwrap();
    }
    assert_eq!(mock.live(), [pages.at(1..2), pages.at(2..3), pages.at(3..4)]);
    assert!(cached.key(0).unwrap() > made && gone.key(0).is_none());
    assert_eq!(mock.state().live[&written.key(0).unwrap()].1, Access::REMOTE_WRITE);
    assert_eq!(cache.get(pages.plain(2..3)).unwrap().key(0), cached.key(0));
}

#[test]
fn a_failed_resume_leaves_the_cache_suspended() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(2), mock_cache(""));
    let guards = cache.get_all(&[pages.vouched(0..1), pages.vouched(1..2)]).unwrap();
    cache.suspend().unwrap();
    mock.state().bad_address = Some(pages.at(1..2).start);
    assert_eq!(cache.resume(), Err(BROKEN));
    assert_eq!((mock.live().len(), guards[0].key(0)), (0, None));
    mock.state().bad_address = None;
    cache.resume().unwrap();
    assert!(guards.iter().all(|guard| guard.key(0).is_some()));
}

#[test]
fn the_end_of_remote_write_waits_for_a_suspend_that_has_its_handle() {
    let (_turn, pages, (cache, mock)) = (turn(), Pages::new(1), mock_cache(""));
    let guard = cache.get(request(pages.at(0..1), Access::REMOTE_WRITE)).unwrap();
    let (begin, begun) = mpsc::channel();
    mock.state().hook = Some(Arc::new(move || {
        begin.send(()).unwrap();
        thread::sleep(Duration::from_millis(200));
    }));
    thread::scope(|scope| {
        scope.spawn(|| cache.suspend().unwrap());
        begun.recv().unwrap();
        drop(guard);
        assert_eq!(mock.live(), []);
    });
}
