//! What a peer reaches if it tries every key.

use std::ops::Range;
use std::ptr::NonNull;

use uct_conformance::{case, pattern};
use uct_core::transport::{InFlight, Piece};
use uct_core::{Buffer, Error, Region, Rights, Tx};
use uct_ib::Rc;

use crate::double::sys::{IBV_ACCESS_REMOTE_READ as READ, IBV_ACCESS_REMOTE_WRITE as WRITE, IBV_ATOMIC_GLOB};
use crate::double::{self, Model, Windows, reachable_through};
use crate::group::{Group, Spoke};
use crate::{KIB, rc};

const LEN: usize = 20_000;

fn addresses(region: &Region) -> Range<usize> {
    region.as_ptr().addr()..region.as_ptr().addr() + region.len()
}

/// Lends a part of `buffer`, whose registration is cached, as a tagged send or receive does.
#[allow(unsafe_code)]
fn lend(group: &mut Group, buffer: &mut Buffer, rights: Rights) -> Region {
    buffer[100..][..LEN].copy_from_slice(&pattern(1, LEN));
    // SAFETY: callers leave the buffer alone until the region is idle.
    let region =
        unsafe { Region::from_raw(NonNull::from(&mut buffer[100..][..LEN]), rights != Rights::Read, rights) };
    group.hub().domain().register(&region).unwrap();
    region
}

/// Checks that `spoke` reaches exactly `region`, and only while it has imported it. Returns what `bystander` reached.
#[track_caller]
fn check_loan(group: &mut Group, [spoke, bystander]: [Spoke; 2], region: Region) -> Vec<(Range<usize>, u32)> {
    assert_eq!(reachable_through(spoke.hub_qp), [], "before the import");
    let rkey = group.import(spoke, &region.key());
    let rights = if region.rights() == Rights::Read { READ } else { READ | WRITE };
    assert_eq!(reachable_through(spoke.hub_qp), [(addresses(&region), rights)]);
    assert_eq!(group.get_one_sided(spoke, rkey, LEN), pattern(1, LEN));
    let guessed = reachable_through(bystander.hub_qp);
    group.ifaces[spoke.index].release(rkey).unwrap();
    let retired = region.retire();
    group.until(|_| retired.is_idle().then_some(()));
    assert_eq!(reachable_through(spoke.hub_qp), [], "after the end");
    guessed
}

fn check_loans(model: Model, vars: &[(&str, &str)], has_windows: bool) {
    let mut group = Group::on(model, vars);
    let (spokes, mut buffer) =
        ([group.spoke(), group.spoke()], group.hub().domain().buffer(64 * KIB).unwrap());
    for rights in [Rights::Read, Rights::ReadWrite] {
        let owned = group.hub().domain().region(LEN, rights).unwrap();
        owned.write(0, &pattern(1, LEN)).unwrap();
        for region in [lend(&mut group, &mut buffer, rights), owned] {
            let guessed = check_loan(&mut group, spokes, region);
            assert_eq!(guessed.is_empty(), has_windows, "another peer reaches {guessed:x?}");
        }
    }
}

#[test]
fn a_peer_reaches_exactly_what_it_imported_and_no_other_peer_does() {
    case!(rc(), |_| check_loans(Model::default(), &[], true));
}

#[test]
fn without_windows_the_exact_bytes_are_registered_for_the_grant() {
    case!(rc(), |_| {
        for windows in [Windows::Missing, Windows::Broken] {
            check_loans(Model { windows, ..Model::default() }, &[], false);
        }
        check_loans(Model::default(), &[("UCT_IB_MEMORY_WINDOWS", "no")], false);
    });
}

#[test]
fn read_only_memory_which_takes_no_window_is_registered_exactly() {
    case!(rc(), |_| {
        let (mut group, mut buffer) = (Group::on(Model::default(), &[]), Buffer::from(vec![0; 64 * KIB]));
        let spokes = [group.spoke(), group.spoke()];
        double::change(|model| {
            model.read_only = buffer.as_ptr().addr() + 8 * KIB..buffer.as_ptr().addr() + 9 * KIB
        });
        let region = lend(&mut group, &mut buffer, Rights::Read);
        check_loan(&mut group, spokes, region);
    });
}

#[test]
fn a_region_too_long_for_a_window_is_registered_exactly() {
    case!(rc(), |_| {
        let mut group = Group::on(Model::default(), &[("UCT_RCACHE_MAX_BYTES", "8G")]);
        let spokes = [group.spoke(), group.spoke()];
        // The double touches only the pages that are moved.
        let region = Region::new(vec![0; (1 << 31) + 1], Rights::Read);
        region.write(0, &pattern(1, LEN)).unwrap();
        group.hub().domain().register(&region).unwrap();
        check_loan(&mut group, spokes, region);
    });
}

#[test]
fn a_region_for_writing_cannot_be_read() {
    case!(rc(), |_| {
        for windows in [Windows::Work, Windows::Missing] {
            let mut group = Group::on(Model { windows, atomics: IBV_ATOMIC_GLOB, ..Model::default() }, &[]);
            let (spoke, region) = (group.spoke(), group.hub().domain().region(LEN, Rights::Write).unwrap());
            let rkey = group.import(spoke, &region.key());
            assert_eq!(reachable_through(spoke.hub_qp), [(addresses(&region), WRITE)]);
            group.ifaces[1].put_short(rkey, LEN as u64 - 1, &[7]).unwrap();
            let mut last = [0];
            assert_eq!((region.read(LEN - 1, &mut last), last), (Ok(()), [7]));
        }
    });
}

#[test]
fn expecting_loans_opens_nothing() {
    case!(rc(), |_| {
        let mut group = Group::on(Model::default(), &[]);
        let (spoke, region) = (group.spoke(), Region::new(vec![1; 64 * KIB], Rights::None));
        let mut span = InFlight::new(region.span(0, LEN).unwrap().into(), false, 1).unwrap();
        let before = double::pinned_bytes();
        let domain = group.hub().domain();
        let expect = |piece: &Piece<'_>| {
            piece.owner.as_ref().map(|all| domain.expect_loans(all, true)).ok_or(Error::Denied)
        };
        span.pieces(expect).unwrap();
        assert!(double::pinned_bytes() >= before + region.len());
        assert_eq!(reachable_through(spoke.hub_qp), []);
    });
}

#[test]
fn loans_of_one_buffer_need_no_new_registration_or_window() {
    case!(rc(), |_| {
        let mut group = Group::on(Model::default(), &[]);
        let (spokes, mut buffer) =
            ([group.spoke(), group.spoke()], group.hub().domain().buffer(64 * KIB).unwrap());
        let before = (group.hub().cache_stats().misses, double::windows_made() + 1);
        // More than the keys that a window has.
        for _ in 0..300 {
            let region = lend(&mut group, &mut buffer, Rights::Read);
            check_loan(&mut group, spokes, region);
        }
        assert_eq!((group.hub().cache_stats().misses, double::windows_made()), before);
    });
}

#[test]
fn a_grant_outlasts_a_suspension_of_either_side_and_ends_with_its_endpoint() {
    case!(rc(), |_| {
        for windows in [Windows::Work, Windows::Missing] {
            let mut group = Group::on(Model { windows, ..Model::default() }, &[]);
            let (spoke, mut buffer) = (group.spoke(), group.hub().domain().buffer(64 * KIB).unwrap());
            let region = lend(&mut group, &mut buffer, Rights::Read);
            let rkey = group.import(spoke, &region.key());
            for sleeper in [0, 1, 0] {
                group.retry(sleeper, Rc::suspend);
                group.ifaces[sleeper].restore().unwrap();
                group.talk(spoke);
                assert_eq!(group.get_one_sided(spoke, rkey, LEN), pattern(1, LEN));
                let reached: Vec<_> = double::queue_pairs().into_iter().flat_map(reachable_through).collect();
                assert_eq!(reached, [(addresses(&region), READ)]);
            }
            let retired = region.retire();
            group.ifaces.pop();
            group.until(|_| retired.is_idle().then_some(()));
            drop((group, buffer));
            assert!(double::is_unused());
        }
    });
}
