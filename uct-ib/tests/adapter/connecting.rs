//! Partitions, and peers that no packet reaches.

use uct_conformance::case;
use uct_core::{Error, Transport};
use uct_ib::Rc;

use crate::double::{self, Model};
use crate::group::{Group, settings};
use crate::rc;

#[track_caller]
fn assert_unreachable(group: &mut Group, index: usize, reason: &str) {
    let end = group.dial(index).err();
    assert!(matches!(end, Some(Error::Unreachable(why)) if why.contains(reason)), "{end:?}");
    group.until(|_| double::queue_pairs().is_empty().then_some(()));
    assert!(group.logs[0].connected.is_empty() && group.logs[0].ended.is_empty());
}

#[test]
fn a_peer_that_no_packet_reaches_is_never_connected() {
    case!(rc(), |_| {
        let mut group = Group::on(Model { loses_packets: true, ..Model::default() }, &[]);
        let index = group.open(&[]);
        assert_unreachable(&mut group, index, "no RDMA packet");
        double::change(|model| model.loses_packets = false);
        let spoke = group.dial(index).unwrap();
        group.talk(spoke);
    });
}

#[test]
fn the_first_partition_with_full_membership_is_taken() {
    case!(rc(), |_| {
        let mut group =
            Group::on(Model { pkeys: vec![0x7fff, 0, 0x8000, 0x8012, 0x8013], ..Model::default() }, &[]);
        let spoke = group.spoke();
        assert_eq!(double::pkey(spoke.hub_qp), 0x8012);
        group.talk(spoke);
    });
}

#[test]
fn a_setting_chooses_the_partition_and_a_limited_member_reaches_a_full_one() {
    case!(rc(), |_| {
        let mut group =
            Group::on(Model { pkeys: vec![0xffff, 0x8013], ..Model::default() }, &[("UCT_IB_PKEY", "0x13")]);
        double::change(|model| model.pkeys = vec![0, 0x0013]);
        let spoke = group.spoke();
        assert_eq!(double::pkey(spoke.hub_qp), 0x8013);
        group.talk(spoke);
        let error = Rc::open(None, &settings(&[("UCT_IB_PKEY", "0x8014")])).unwrap_err().to_string();
        assert!(error.contains("0x14") && error.contains("one of: 0x13"), "{error}");
    });
}

#[test]
fn ends_that_share_no_partition_say_so() {
    case!(rc(), |_| {
        let mut group = Group::on(Model { pkeys: vec![0x0012], ..Model::default() }, &[]);
        for pkey in [0x8013, 0x0012] {
            double::change(|model| model.pkeys = vec![pkey]);
            let index = group.open(&[]);
            assert_unreachable(&mut group, index, "UCT_IB_PKEY");
        }
    });
}
