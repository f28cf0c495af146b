//! The choice among workers of one host.

use uct::{AtomicOp, Error, Event, Features, Iface, Reason, Rights, Status, Tx};

use crate::{Group, reason};

#[test]
fn each_peer_gets_the_best_transport_in_common() {
    let mut group = Group::on_loopback(["all", "all", "tcp"]);
    let [own, _] = group.talk(0, 0);
    assert_eq!((own.transport(), reason(&own, "posix")), (Some("self"), &Reason::Outranked));

    let [near, answered] = group.talk(0, 1);
    assert_eq!([near.transport(), answered.transport()], [Some("posix"); 2]);
    assert_eq!([reason(&near, "self"), reason(&near, "tcp")], [&Reason::OnlyItself, &Reason::Outranked]);
    assert_eq!(reason(&answered, "tcp"), &Reason::PeerChose);

    let [far, answered] = group.talk(0, 2);
    assert_eq!(reason(&far, "posix"), &Reason::PeerLacksIt);
    let text = answered.to_string();
    assert!(text.starts_with("tcp on lo\n") && text.contains("not posix: not open: UCT_TLS"), "{text}");
}

#[test]
fn with_nothing_in_common_the_endpoint_fails() {
    let mut group = Group::on_loopback(["self,sm", "tcp"]);
    let ep = group.connect(0, 1);
    let why = group.until(|logs| logs[0].ended.remove(&ep)).unwrap_err();
    assert!(matches!(why, Error::Unreachable(_)) && why.to_string().contains("UCT_TLS"), "{why}");
    assert_eq!(group.workers[0].choice(ep), Err(Error::StaleEp));
}

#[test]
fn an_endpoint_has_the_attributes_of_its_transport() {
    let mut group = Group::on_loopback(["all", "all", "tcp"]);
    let eps = [1, 2].map(|to| group.connect(0, to));
    assert_eq!(group.workers[0].attributes_of(eps[0]).transport, "auto", "it is still connecting");
    group.until(|logs| (logs[0].connected.len() == 2).then_some(()));

    let [mut worker, ..] = group.workers;
    let is_one_sided = |ep| worker.attributes_of(ep).features.contains(Features::ONE_SIDED_RMA);
    assert_eq!(eps.map(is_one_sided), [true, false]);
    assert!(!worker.attributes().features.contains(Features::ONE_SIDED_RMA));
    assert_eq!(eps.map(|ep| worker.attributes_of(ep).transport), ["posix", "tcp"]);
    assert_eq!(worker.batch(|tx| eps.map(|ep| tx.attributes_of(ep).transport)), ["posix", "tcp"]);
}

#[test]
fn a_handler_sends_on_any_transport_and_one_flush_covers_all() {
    let mut group = Group::on_loopback(["all", "all", "tcp"]);
    let eps = [0, 1, 2].map(|to| group.connect(0, to));
    group.until(|logs| (eps.iter().all(|ep| logs[0].connected.contains(ep))).then_some(()));
    group.workers[0].am_short(eps[0], 1, b"go").unwrap();
    let mut flush = None;
    group.workers[0].progress(|tx, event| {
        if let Event::Message(_) = event {
            eps[1..].iter().for_each(|&ep| tx.am_short(ep, 2, b"relayed").unwrap());
            flush = Some(tx.flush_all(7));
        }
    });
    assert_eq!(flush, Some(Ok(Status::Pending)));
    assert_eq!(group.until(|logs| logs[0].completions.remove(&7)).result, Ok(()));
    for peer in [1, 2] {
        assert_eq!(group.until(|logs| logs[peer].messages.pop_front()).bytes, b"relayed");
    }
    assert!(group.logs[0].completions.is_empty());
}

#[test]
fn one_region_is_mapped_by_a_near_peer_and_served_to_a_far_one() {
    let mut group = Group::on_loopback(["all", "all", "tcp"]);
    let region = group.workers[0].domain().region(8, Rights::ReadWrite).unwrap();
    let [near, far] = [1, 2].map(|from| {
        group.talk(from, 0);
        let ep = group.connect(from, 0);
        loop {
            match group.workers[from].import(ep, &region.key()) {
                Err(Error::WouldBlock) => group.until(|logs| logs[from].writable.take(&ep)),
                rkey => break rkey.unwrap(),
            };
        }
    });
    group.workers[1].atomic(near, 0, AtomicOp::Add(1_u64)).unwrap();
    assert_eq!(region.atomic(0, AtomicOp::Or(0_u64)), Ok(1), "the owner did not have to progress");
    group.workers[2].atomic(far, 0, AtomicOp::Add(2_u64)).unwrap();
    group.until(|_| (region.atomic(0, AtomicOp::Or(0_u64)) == Ok(3)).then_some(()));
}
