//! Where a network listens, and which of a peer's addresses it calls.

use uct_core::transport::Network;

use crate::host::{Host, Node, hosts, settings};

fn routes(from: &Node, to: &Node) -> Vec<String> {
    from.routes(to).iter().map(|route| route.ip().to_string()).collect()
}

/// Two hosts that share `eth1` and `eth2`, and have a dead `eth0` and the same address on `docker0`.
fn cluster() -> Option<[Host; 3]> {
    let [a, b, outside] = hosts()?;
    a.join(&b, "eth0", ["10.0.0.1/24", "10.0.0.2/24"]);
    a.ip("link set eth0 down");
    b.await_usable("eth0", false);
    a.join(&b, "docker0", ["172.17.0.1/16", "172.17.0.1/16"]);
    b.join(&outside, "virbr0", ["192.168.122.1/24", "192.168.122.2/24"]);
    b.join(&outside, "wan", ["192.0.2.1/24", "192.0.2.2/24"]);
    a.join(&b, "eth1", ["10.1.0.1/24", "10.1.0.2/24"]);
    a.join(&b, "eth2", ["10.2.0.1/24", "10.2.0.2/24"]);
    [&a, &b].iter().for_each(|host| host.ip("link set lo up"));
    Some([a, b, outside])
}

#[test]
fn loopback_alone_needs_no_privilege() {
    let [a, b] = [(); 2].map(|()| Node::listen(None, &[("UCT_NET_DEVICES", "lo")]).unwrap());
    assert_eq!(a.network.device(), "lo");
    assert!(a.routes(&b).iter().all(|route| route.ip().is_loopback()));
    assert!(a.call(&b).iter().all(|socket| socket.nodelay().unwrap() && !a.network.is_lost(socket)));
}

#[test]
fn a_reachable_interface_is_chosen_among_dead_ones_and_bridges() {
    let Some([a, b, _outside]) = &cluster() else { return };
    let [caller, callee, local] = [a, b, b].map(|host| host.listen(None, &[]).unwrap());
    assert_eq!(callee.network.device(), "lo,wan,eth1,eth2,docker0,virbr0");
    assert_eq!(routes(&caller, &callee), ["10.1.0.2", "10.2.0.2", "192.0.2.1", "192.168.122.1"]);
    a.call(&caller, &callee);
    assert!(local.routes(&callee).iter().all(|route| route.ip().is_loopback()));
    b.call(&local, &callee);
}

#[test]
fn the_choice_can_be_shown_and_overridden() {
    let Some([a, b, _outside]) = &cluster() else { return };
    let only = |list| [("UCT_NET_DEVICES", list)];
    let [open_a, open_b] = [a, b].map(|host| host.listen(None, &[]).unwrap());

    let narrow = b.listen(None, &only("mlx5_0:1,eth2")).unwrap();
    let bound: Vec<_> =
        narrow.listeners.iter().map(|one| one.local_addr().unwrap().ip().to_string()).collect();
    assert_eq!((narrow.network.device(), bound), ("eth2", vec!["10.2.0.2".to_owned()]));
    a.call(&open_a, &narrow);
    b.call(&open_b, &narrow);

    assert_eq!(routes(&a.listen(None, &only("^eth1")).unwrap(), &open_b)[0], "10.2.0.2");
    assert_eq!(b.listen(Some("eth1"), &only("eth2")).unwrap().network.device(), "eth1");
    assert_eq!(b.listen(None, &only("mlx5_0:1")).unwrap().network.device(), open_b.network.device());
    assert_eq!(open_a.routes(&b.listen(Some("lo"), &[]).unwrap()), []);

    for (list, reason) in [("eth0", "eth0: it is down"), ("eht1", "no network interface matches")] {
        let message = b.listen(None, &only(list)).unwrap_err().to_string();
        assert!(message.contains(reason) && message.contains("eth1, eth2"), "{message}");
    }
    let devices = a.run(|| Network::devices(&settings(&only("^eth1"))));
    let unusable =
        devices.iter().filter_map(|(name, why)| Some(format!("{name}: {}", why.as_ref().err()?.cause())));
    assert_eq!(
        unusable.collect::<Vec<_>>(),
        ["eth0: it is down", "eth1: the choice of devices is \"^eth1\""]
    );
}

#[test]
fn ipv6_alone_is_enough() {
    let Some([a, b]) = &hosts() else { return };
    a.join(b, "eth0", ["fd00::1/64", "fd00::2/64"]);
    let [caller, callee] = [a, b].map(|host| host.listen(None, &[]).unwrap());
    assert_eq!(routes(&caller, &callee), ["fd00::2"]);
    a.call(&caller, &callee);
}

#[test]
fn listeners_are_bounded_and_every_interface_gets_one() {
    let Some([a, b]) = &hosts() else { return };
    a.join(b, "eth0", ["10.0.0.1/24", "10.0.0.2/24"]);
    (10..30).for_each(|host| a.ip(&format!("address add 10.0.0.{host}/24 dev eth0")));
    a.join(b, "eth1", ["10.1.0.1/24", "10.1.0.2/24"]);
    let node = a.listen(None, &[]).unwrap();
    assert_eq!((node.listeners.len(), node.network.device()), (16, "eth0,eth1"));
}

#[test]
fn a_port_range_is_used_up_and_free_again_at_once() {
    let Some([host]) = &hosts() else { return };
    assert!(host.listen(None, &[]).unwrap_err().to_string().contains("lo: it is down"));
    host.ip("link set lo up");
    let listen = || host.listen(None, &[("UCT_TCP_PORT_RANGE", "7000-7001")]);
    let [first, second] = [(); 2].map(|()| listen().unwrap());
    let mut ports = [&first, &second].map(|node| node.listeners[0].local_addr().unwrap().port());
    ports.sort_unstable();
    assert_eq!(ports, [7000, 7001]);
    assert!(listen().unwrap_err().to_string().contains("UCT_TCP_PORT_RANGE"));

    let _lingering = host.call(&first, &second);
    // Closing would not do while another test's child, between fork and exec, holds the listeners.
    for listener in &second.listeners {
        rustix::net::shutdown(listener, rustix::net::Shutdown::Both).unwrap();
    }
    listen().unwrap();
}
