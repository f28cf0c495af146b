//! Addresses and ports, in network namespaces where no other test takes any.

use std::fs;

use uct::settings::{Entry, TCP_PORT_RANGE};
use uct::{Ep, Error, Iface, Local, Rights, Settings, Tcp, Transport, Tx};
use uct_conformance::{Channel, Node, Test, case, pattern};

use crate::checks::{Bystander, assert_says, assert_sleeps};
use crate::mock::locate;
use crate::netns::{CABLE, Host};
use crate::on_every_interface;

/// Sends messages, and puts and gets several bulk frames. The other process must do the same.
fn exercise(node: &mut Node, ep: Ep, channel: &Channel) {
    const LEN: usize = (3 << 20) + 5;
    node.send_numbered(ep, 0..1000);
    node.expect_numbered(ep, 0..1000);

    let region = node.domain().region(LEN, Rights::ReadWrite).unwrap();
    channel.send(&region.key());
    let key = node.hear(channel);
    let rkey = node.imported(ep, &key).unwrap();
    let [mut source, sink] = [(); 2].map(|()| node.domain().buffer(LEN).unwrap());
    source.copy_from_slice(&pattern(1, LEN));
    let put = node.post_local(ep, source.into(), |tx, local| tx.put_zcopy(rkey, 0, local, 1)).unwrap();
    node.finish(1, put).unwrap();
    let get = node.post_local(ep, sink.into(), |tx, local| tx.get_zcopy(rkey, 0, local, 2)).unwrap();
    let Ok(Local::Buffer(sink)) = node.finish(2, get) else { panic!("the get failed") };
    assert!(sink[..] == pattern(1, LEN));
    channel.signal();
    node.hear(channel);
}

fn cross(t: &Test, addresses: [&str; 2]) {
    let guest = t.role(|parent| {
        let mut node = t.node();
        let ep = node.join(parent);
        exercise(&mut node, ep, parent);
    });
    let [here, there] = Host::several().unwrap_or_else(|why| t.skip(&why));
    here.join(&there, CABLE, addresses);
    here.enter();
    let (mut node, guest) = (t.node(), guest.spawn_with(|command| there.adopt(command)));
    assert_eq!(node.attributes().device, CABLE);
    let ep = node.invite(&guest);
    exercise(&mut node, ep, &guest);
    assert_eq!(node.end_of(ep), Ok(()));
    guest.join();
}

#[test]
fn traffic_crosses_ipv4() {
    case!(on_every_interface(), |t| cross(t, ["10.0.0.1/24", "10.0.0.2/24"]));
}

#[test]
fn traffic_crosses_ipv6() {
    case!(on_every_interface(), |t| cross(t, ["fd00::1/64", "fd00::2/64"]));
}

fn enter_lone_host(t: &Test) {
    let [host] = Host::several().unwrap_or_else(|why| t.skip(&why));
    host.ip("link set dev lo up");
    host.enter();
}

/// The connections within this thread's namespace, where the kernel lists both ends of each.
fn connections() -> usize {
    const ESTABLISHED: &str = "01";
    let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/thread-self/net/{table}")));
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    rows.filter(|row| row.split_whitespace().nth(3) == Some(ESTABLISHED)).count() / 2
}

#[test]
fn two_ifaces_share_one_connection_that_is_made_on_demand() {
    case!(on_every_interface(), |t| {
        let other = t.role(|parent| {
            let mut node = t.node();
            parent.send(node.address());
            let ep = node.connect(&parent.recv()).unwrap();
            parent.signal();
            parent.recv();
            exercise(&mut node, ep, parent);
            node.hear(parent);
        });
        enter_lone_host(t);
        let (mut node, other) = (t.node(), other.spawn());
        let address = other.recv();
        assert_eq!(connections(), 0);
        // Both call before either answers.
        other.send(node.address());
        other.recv();
        let ep = node.connect(&address).unwrap();
        other.signal();
        exercise(&mut node, ep, &other);
        assert_eq!(node.connect(&address), Ok(ep));
        assert_sleeps(&mut node);
        assert_eq!(connections(), 1);
    });
}

fn on_ports(range: &str) -> Settings {
    TCP_PORT_RANGE.apply(Settings::default(), range).unwrap()
}

#[test]
fn each_iface_takes_a_port_of_the_range_until_none_is_left() {
    case!(on_every_interface(), |t| {
        let bystander = Bystander::role(t);
        enter_lone_host(t);
        let settings = on_ports("7000-7002");
        let mut nodes = [(); 3].map(|()| t.node_with(&settings));
        let mut ports = nodes.each_ref().map(|node| locate(node.address()).1.port());
        ports.sort_unstable();
        assert_eq!(ports, [7000, 7001, 7002]);
        assert_says(Tcp::open(None, &settings).unwrap_err(), "UCT_TCP_PORT_RANGE");
        nodes.iter_mut().for_each(|node| Bystander::start(bystander, node).survives(node, |_| {}));
    });
}

#[test]
fn an_old_address_does_not_reach_a_restart_on_the_same_port() {
    case!(on_every_interface(), |t| {
        let server = t.role(|parent| {
            let mut node = t.node_with(&on_ports("7000"));
            parent.send(node.address());
            node.hear(parent);
            parent.send_number(node.log.connected.len() as u64);
            parent.recv();
        });
        enter_lone_host(t);
        let (mut node, mut first) = (t.node(), server.spawn());
        let old = first.recv();
        let ep = node.dial(&old).unwrap();
        first.kill();
        assert_eq!(node.end_of(ep), Err(Error::PeerDied));
        assert_says(node.dial(&old).unwrap_err(), "nothing listens");

        let second = server.spawn();
        let new = second.recv();
        assert_eq!(locate(&new).1, locate(&old).1);
        assert!(matches!(node.dial(&old), Err(Error::Unreachable(_))));
        let ep = node.dial(&new).unwrap();
        node.send_numbered(ep, 0..1);
        node.flushed(ep).unwrap();
        second.signal();
        assert_eq!(second.recv_number(), 1);
    });
}
