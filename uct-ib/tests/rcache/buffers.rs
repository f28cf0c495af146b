//! Recycled pinned buffers.

use uct_ib::rcache::{Access, Request, invalidate};

use crate::support::*;

const LEN: usize = 256 << 10;
const READ: Access = Access::empty();

#[test]
fn a_freed_buffer_is_reused_while_it_is_registered() {
    let (_turn, (cache, mock)) = (turn(), mock_cache(""));
    let mut buffer = cache.allocate(LEN, READ).unwrap();
    buffer[7] = 7;
    assert_eq!(cache.get(Request::slice(&buffer[5..9])).unwrap().key(0), Some(1));
    drop(buffer);

    let unfit = [(LEN + 1, READ), (LEN / 4, READ), (LEN, Access::LOCAL_WRITE)];
    let _others = unfit.map(|(len, access)| cache.allocate(len, access).unwrap());
    assert_eq!(cache.stats().recycled, 0);
    let [again, new] = [LEN - 5000, LEN].map(|len| cache.allocate(len, READ).unwrap());
    assert_eq!((again.guard().key(0), again[7], again.len(), new[7]), (Some(1), 7, LEN, 0));
    assert_eq!((cache.stats().recycled, mock.state().made), (1, 5));
}

#[test]
fn spares_are_bounded_and_evicted_but_buffers_in_use_are_not() {
    let (_turn, (cache, mock)) = (turn(), mock_cache("SPARE_BYTES=512k MAX_ENTRIES=3"));
    drop([LEN; 3].map(|len| cache.allocate(len, READ).unwrap()));
    assert!(mock.state().live.keys().eq(&[2, 3]));
    let reused = cache.allocate(LEN, READ).unwrap();
    let small = [1; 2].map(|len| cache.allocate(len, READ).unwrap());
    assert!(cache.allocate(1, READ).unwrap_err().to_string().contains("UCT_RCACHE_MAX_ENTRIES"));
    drop(small);
    assert!(mock.state().live.keys().eq(&reused.guard().key(0)));
}

#[test]
fn an_invalidated_buffer_is_not_reused() {
    let (_turn, (cache, mock)) = (turn(), mock_cache(""));
    let [held, freed] = [LEN; 2].map(|len| cache.allocate(len, READ).unwrap());
    let freed_bytes: *const [u8] = &*freed;
    drop(freed);
    invalidate(freed_bytes);
    invalidate(&*held);
    drop(held);
    assert_eq!(mock.live(), []);
    assert_eq!(cache.allocate(LEN, READ).unwrap().guard().key(0), Some(3));
}

#[test]
fn a_buffer_outlives_its_cache_and_refuses_remote_writes() {
    let (_turn, (cache, mock)) = (turn(), mock_cache(""));
    cache.allocate(LEN, Access::REMOTE_WRITE).unwrap_err();
    cache.allocate(0, READ).unwrap_err();
    let mut buffer = cache.allocate(LEN, READ).unwrap();
    drop(cache);
    buffer.fill(1);
    drop(buffer);
    assert_eq!(mock.live(), []);
}
