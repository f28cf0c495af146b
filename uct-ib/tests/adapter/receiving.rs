//! The shared receive queue.

use uct_conformance::case;
use uct_core::{Error, Tx};

use crate::double::sys::IBV_WC_REM_OP_ERR;
use crate::double::{self, Model};
use crate::group::{Group, Spoke};
use crate::rc;

/// Sends until the endpoint is full, and returns how many messages that was.
fn fill(group: &mut Group, spoke: Spoke) -> usize {
    let send = |_: &usize| group.ifaces[spoke.index].am_short(spoke.ep, 0, b"full") != Err(Error::WouldBlock);
    (0..).take_while(send).count()
}

#[test]
fn an_endpoint_that_fails_gives_back_every_receive_buffer() {
    case!(rc(), |_| {
        let mut group = Group::on(Model::default(), &[]);
        let index = group.open(&[]);
        let before = double::receive_buffers();
        for _ in 0..8 {
            let spoke = group.dial(index).unwrap();
            // It breaks the protocol, which ends it before the records behind that one have been polled.
            (0..80).for_each(|_| double::receive(spoke.hub_qp, None, b"no record"));
            group.end_of(0, spoke.hub_ep).unwrap_err();
            group.end_of(index, spoke.ep).unwrap_err();
            group.settle();
            assert_eq!(double::receive_buffers(), before);
        }
    });
}

#[test]
fn a_buffer_that_held_half_a_message_comes_back_too() {
    case!(rc(), |_| {
        let mut group = Group::on(Model::default(), &[]);
        let spoke = group.spoke();
        let before = double::receive_buffers();
        double::begin_message(spoke.hub_qp);
        group.ifaces[1].close(spoke.ep).unwrap();
        assert_eq!([group.end_of(0, spoke.hub_ep), group.end_of(1, spoke.ep)], [Ok(()); 2]);
        group.settle();
        assert_eq!(double::receive_buffers(), before);
    });
}

#[test]
fn the_end_of_one_endpoint_keeps_the_messages_of_another() {
    case!(rc(), |_| {
        let mut group = Group::on(Model { reports_last_wqe: false, ..Model::default() }, &[]);
        let [failing, other] = [group.spoke(), group.spoke()];
        double::fail_next(failing.hub_qp, IBV_WC_REM_OP_ERR);
        group.hub().am_short(failing.hub_ep, 0, b"lost").unwrap();
        (0..40).for_each(|_| double::receive(failing.hub_qp, None, b"no record"));
        let sent = fill(&mut group, other);
        group.end_of(0, failing.hub_ep).unwrap_err();
        group.settle();
        assert_eq!(group.logs[0].messages.len(), sent);
    });
}

/// Has `peers` fill their endpoints while the hub does not progress. Returns how many messages each sent.
fn flood(group: &mut Group, peers: usize) -> Vec<usize> {
    let spokes: Vec<_> = (0..peers).map(|_| group.spoke()).collect();
    let sent: Vec<_> = spokes.iter().map(|&spoke| fill(group, spoke)).collect();
    group.until(|group| (group.logs[0].messages.len() == sent.iter().sum()).then_some(()));
    group.logs[0].messages.clear();
    spokes.into_iter().for_each(|spoke| (0..40).for_each(|_| group.talk(spoke)));
    sent
}

const ROOMY: (&str, &str) = ("UCT_RCACHE_MAX_BYTES", "1G");

#[test]
fn every_credit_of_every_peer_has_a_buffer() {
    case!(rc(), |_| {
        let sent = flood(&mut Group::on(Model::default(), &[ROOMY]), 24);
        assert_eq!((sent, double::rnr_retries()), (vec![32; 24], 0));
    });
}

#[test]
fn as_the_buffers_run_out_later_peers_get_fewer_credits() {
    case!(rc(), |_| {
        let sent =
            flood(&mut Group::on(Model::default(), &[ROOMY, ("UCT_RC_MAX_RECEIVE_BUFFERS", "512")]), 24);
        assert_eq!((sent[0], sent[23], double::rnr_retries()), (32, 4, 0));
    });
}

#[test]
fn peers_beyond_the_most_buffers_share_them_and_lose_nothing() {
    case!(rc(), |_| {
        let vars = [ROOMY, ("UCT_RC_RECEIVE_BUFFERS", "64"), ("UCT_RC_MAX_RECEIVE_BUFFERS", "64")];
        let sent = flood(&mut Group::on(Model::default(), &vars), 24);
        assert!(sent.iter().sum::<usize>() > 64 && double::rnr_retries() > 0, "{sent:?}");
    });
}
