//! Put and get, in every way and on every kind of memory.

use std::mem::{replace, swap};

use uct_core::transport::Engine;
use uct_core::{AtomicOp, Error, Features, IfaceExt, Local, Posted, Region, Rights, Scope, Tx};

use super::{contents, lengths};
use crate::node::{Memory, Way};
use crate::pattern::assert_same;
use crate::{Side, Test, pattern};

/// Odd offsets for `lengths`, with bytes between them that nothing may touch, and the room that all take.
fn layout(max_message: usize) -> (Vec<(usize, usize)>, usize) {
    let mut end = 0;
    let places = lengths(max_message).chain([max_message * 2, (1 << 20) + 3]).map(|len| {
        end += len + 13;
        (end - len, len)
    });
    (places.collect(), end)
}

pub(super) fn every_put_writes_its_bytes_and_no_others(t: &Test) {
    t.pair(|side, ep| {
        let max = side.attributes().max_message;
        let (places, room) = layout(max);
        for memory in Memory::ALL {
            let mut model = pattern(0, room);
            let (region, rkey) = side.share_new(ep, memory, &model);
            // Both sides' regions are of one kind, and so change alike.
            for (seed, way) in (1..).zip(Way::ALL) {
                for &(at, len) in places.iter().filter(|place| way.takes(place.1, rkey, max)) {
                    model[at..][..len].copy_from_slice(&pattern(seed << 32 | at as u64, len));
                    side.put(way, rkey, at as u64, &model[at..][..len]).unwrap();
                }
                side.flushed(ep).unwrap();
                side.barrier();
                assert_same(&contents(&region), &model, (memory, way));
                side.barrier();
            }
        }
    });
}

pub(super) fn every_get_reads_the_right_bytes(t: &Test) {
    t.pair(|side, ep| {
        let max = side.attributes().max_message;
        let (places, room) = layout(max);
        let (ours, theirs) = (pattern(side.first.into(), room), pattern(side.second.into(), room));
        for memory in Memory::ALL {
            let (_region, rkey) = side.share_new(ep, memory, &ours);
            assert_eq!((rkey.ep(), rkey.region_len()), (ep, room as u64));
            for way in Way::ALL {
                for &(at, len) in places.iter().filter(|place| way.takes(place.1, rkey, max)) {
                    let got = side.get(way, rkey, at as u64, len).unwrap();
                    assert_same(&got, &theirs[at..][..len], (memory, way, len));
                }
            }
            side.barrier();
        }
    });
}

pub(super) fn a_list_may_have_as_many_spans_as_stated(t: &Test) {
    t.pair(|side, ep| {
        let max = side.attributes().max_spans;
        let bytes = pattern(1, max + 1);
        let backwards = |region: &Region, count: usize| {
            Local::Spans((0..count).rev().map(|at| region.span(at, 1).unwrap()).collect())
        };
        for memory in [Memory::Domain, Memory::Private] {
            let (_region, rkey) = side.share_new(ep, memory, &vec![0; max + 1]);
            for count in [0, 1, max - 1, max] {
                let source = Region::new(bytes.clone(), Rights::None);
                let (sink, token) = (Region::new(vec![0; max], Rights::None), side.token());
                let spans = backwards(&source, count);
                let put =
                    side.post_local(ep, spans, |tx, spans| tx.put_zcopy(rkey, 0, spans, token)).unwrap();
                side.finish(token, put).unwrap();
                let mut got = side.get(Way::Vector, rkey, 0, count).unwrap();
                got.reverse();
                assert_same(&got, &bytes[..count], (memory, "put", count));
                let spans = backwards(&sink, count);
                let get =
                    side.post_local(ep, spans, |tx, spans| tx.get_zcopy(rkey, 0, spans, token)).unwrap();
                side.finish(token, get).unwrap();
                assert_same(&contents(&sink)[..count], &bytes[..count], (memory, "get", count));
            }
            let spans = backwards(&Region::new(bytes.clone(), Rights::None), max + 1);
            let refused = side.put_zcopy(rkey, 0, spans, 0).unwrap_err();
            assert_eq!(refused.error, Error::TooLarge { size: max + 1, limit: max });
            assert!(matches!(refused.local, Local::Spans(spans) if spans.len() == max + 1));
            side.barrier();
        }
    });
}

/// Runs `body` in a scope of the side's iface. A spare takes turns with that, so that `body` gets the whole side.
fn in_scope<'env, R>(
    t: &Test,
    side: &mut Side<'_>,
    body: impl FnOnce(&mut Side<'_>, &Scope<'env>) -> R,
) -> R {
    let mut iface = replace(&mut side.iface, t.node().iface);
    let with_side = |iface: &mut Engine, scope: &Scope<'env>| {
        swap(iface, &mut side.iface);
        let result = body(side, scope);
        swap(iface, &mut side.iface);
        Ok::<_, Error>(result)
    };
    let result = iface.scope(with_side, |_, _| {});
    side.iface = iface;
    result.unwrap()
}

pub(super) fn a_scope_lends_plain_slices_until_it_ends(t: &Test) {
    const LEN: usize = 300_000;
    t.pair(|side, ep| {
        let (source, shown) = (pattern(1, LEN), pattern(2, LEN));
        let (mut sink, mut open) = (vec![0; LEN], vec![0; LEN]);
        let (late_key, late_span) = in_scope(t, side, |side, scope| {
            let keys = [scope.expose(&shown), scope.expose_mut(&mut open)].map(Result::unwrap);
            let [shown, open] =
                keys.map(|key| side.exchange(&key)).map(|key| side.imported(ep, &key).unwrap());
            let (source, sink) = (scope.source(&source), scope.sink(&mut sink));
            let put = side.post_local(ep, source.clone().into(), |tx, from| tx.put_zcopy(open, 0, from, 1));
            let get = side.post_local(ep, sink.into(), |tx, to| tx.get_zcopy(shown, 0, to, 2));
            side.finish(1, put.unwrap()).unwrap();
            side.finish(2, get.unwrap()).unwrap();
            assert_eq!(side.put(Way::Short, shown, 0, b"no"), Err(Error::Denied));
            let into_source = side.get_zcopy(shown, 0, source.clone().into(), 3);
            assert_eq!(into_source.unwrap_err().error, Error::Denied);
            side.barrier();
            (open, source)
        });
        side.barrier();
        assert_eq!(side.put_zcopy(late_key, 0, late_span.into(), 4).unwrap_err().error, Error::RegionGone);
        assert_eq!(side.put(Way::Vector, late_key, 0, b"too late"), Err(Error::RegionGone));
        side.barrier();
        assert_same(&sink, &shown, "the get");
        assert_same(&open, &source, "the put");
    });
}

pub(super) fn imports_are_counted_and_accepted_operations_outlive_them(t: &Test) {
    const LEN: usize = 1 << 20;
    t.pair(|side, ep| {
        for memory in Memory::ALL {
            let (region, rkey) = side.share_new(ep, memory, &pattern(1, LEN));
            let key = side.exchange(&region.key());
            assert_eq!(side.imported(ep, &key), Ok(rkey));
            side.release(rkey).unwrap();
            let (token, sink) = (side.token(), side.buffer(0, LEN));
            let get = side.post_local(ep, sink, |tx, sink| tx.get_zcopy(rkey, 0, sink, token)).unwrap();
            assert!(!rkey.is_direct() || matches!(get, Posted::Done(_)));
            side.release(rkey).unwrap();
            assert_same(&side.finish(token, get).unwrap().into_buffer().unwrap(), &pattern(1, LEN), memory);
            let again = side.imported(ep, &key).unwrap();
            assert_eq!([side.put_short(rkey, 0, b"x"), side.release(rkey)], [Err(Error::StaleRkey); 2]);
            assert_eq!(side.get(Way::Short, again, 0, 8), Ok(pattern(1, 8)));
            side.barrier();
        }
    });
}

pub(super) fn rights_hold(t: &Test) {
    t.pair(|side, ep| {
        for memory in Memory::ALL {
            let region = memory.region(&**side.domain(), 64, Rights::Read);
            region.write(0, &pattern(1, 64)).unwrap();
            let rkey = side.share(ep, &region);
            for way in Way::ALL {
                assert_eq!(side.put(way, rkey, 0, &[0; 8]), Err(Error::Denied), "{memory:?}, {way:?}");
                assert_eq!(side.get(way, rkey, 0, 64), Ok(pattern(1, 64)), "{memory:?}, {way:?}");
            }
            assert_eq!(side.atomic(rkey, 0, AtomicOp::Add(1_u64)), Err(Error::Denied));
            assert_eq!(side.fetched(rkey, 0, AtomicOp::Add(0_u32)), Err(Error::Denied));
            let closed = memory.region(&**side.domain(), 64, Rights::None);
            let key = side.exchange(&closed.key());
            assert_eq!(side.imported(ep, &key), Err(Error::Denied));
            side.barrier();
            assert_eq!(contents(&region), pattern(1, 64));
        }
    });
}

pub(super) fn one_sided_access_needs_no_progress_by_the_target(t: &Test) {
    t.needs(Features::INTER_PROCESS | Features::ONE_SIDED_RMA);
    t.pair(|side, ep| {
        let (_region, rkey) = side.share_new(ep, Memory::Domain, &[0; 4096]);
        if side.first {
            for (seed, way) in (0..).zip(Way::ALL) {
                side.put(way, rkey, 0, &pattern(seed, 1000)).unwrap();
                side.flushed(ep).unwrap();
                assert_eq!(side.get(way, rkey, 0, 1000), Ok(pattern(seed, 1000)), "{way:?}");
            }
        }
        side.barrier_without_progress();
    });
}
