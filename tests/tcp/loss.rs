//! Networks that fail. Each scenario waits for seconds, so all run at once, each on its own two hosts.

use std::thread;
use std::time::{Duration, Instant};

use uct::settings::{CONNECT_TIMEOUT, KEEPALIVE_TIMEOUT};
use uct::transport::Engine;
use uct::{Ep, Error, Iface, Settings, Tcp, Tx};
use uct_conformance::{Node, Peer, Role, case, scaled};

use crate::netns::Host;
use crate::on_every_interface;

const DEADLINE: Duration = Duration::from_secs(5);
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
/// Long enough for the iface to look at its connections again.
const A_CHECK: Duration = Duration::from_secs(1);

fn node() -> Node {
    let settings = Settings::default().with(&KEEPALIVE_TIMEOUT, DEADLINE).unwrap();
    let settings = settings.with(&CONNECT_TIMEOUT, CONNECT_DEADLINE).unwrap();
    Node::new(uct::transport::Setup::open::<Tcp, Engine>(None, &settings).unwrap())
}

/// An endpoint to a peer that has sent one message, and takes messages only when it is told how many.
struct Scene {
    node: Node,
    ep: Ep,
    peer: Peer,
    address: Vec<u8>,
    hosts: [Host; 2],
}

impl Scene {
    fn new(peer: Role, hosts: [Host; 2]) -> Self {
        hosts[0].enter();
        let mut node = node();
        let peer = peer.spawn_with(|command| hosts[1].adopt(command));
        let ep = node.invite(&peer);
        Self { node, ep, address: peer.recv(), peer, hosts }
    }

    fn drop_packets(&self) {
        self.hosts.iter().for_each(Host::drop_packets);
    }

    #[track_caller]
    fn fails_in_time(&mut self) {
        let start = Instant::now();
        let end = self.node.end_of(self.ep);
        assert!(matches!(end, Err(Error::Unreachable(_))), "{end:?}");
        assert!(start.elapsed() <= scaled(DEADLINE), "it took {:?}", start.elapsed());
    }
}

fn packets_are_dropped_while_idle(mut scene: Scene) {
    scene.node.linger(A_CHECK);
    scene.drop_packets();
    scene.fails_in_time();
}

fn packets_are_dropped_while_data_is_unacknowledged(mut scene: Scene) {
    scene.drop_packets();
    scene.node.send_numbered(scene.ep, 0..3);
    scene.node.flush(scene.ep, 1).map(drop).unwrap();
    scene.fails_in_time();
    assert!(scene.node.completion(1).result.is_err());
}

/// The last write is then the transport's own, after the peer has acknowledged all before it.
fn packets_are_dropped_after_a_full_socket_has_drained(mut scene: Scene) {
    let sent = scene.node.fill(scene.ep);
    scene.peer.send_number(sent);
    thread::sleep(A_CHECK);
    scene.drop_packets();
    scene.fails_in_time();
}

fn our_link_goes_down(mut scene: Scene) {
    scene.hosts[0].take_link_down();
    scene.node.send_numbered(scene.ep, 0..3);
    scene.fails_in_time();
}

fn their_link_goes_down(mut scene: Scene) {
    scene.hosts[1].take_link_down();
    scene.fails_in_time();
}

fn a_loss_that_ends_during_a_pause_does_no_harm(mut scene: Scene) {
    let Scene { node, ep, peer, hosts, .. } = &mut scene;
    node.pause(*ep).unwrap();
    hosts.iter().for_each(Host::drop_packets);
    node.send_numbered(*ep, 0..3);
    node.linger(DEADLINE);
    hosts.iter().for_each(Host::pass_packets);
    peer.send_number(3);
    node.hear(peer);
    node.linger(A_CHECK);
    node.resume(*ep).unwrap();
    node.expect_numbered(*ep, 0..1);
    node.linger(A_CHECK / 10);
    assert_eq!(node.log.ended.get(ep), None);
}

fn a_call_into_the_void_ends_at_the_connect_deadline(scene: Scene) {
    scene.drop_packets();
    let (mut caller, start) = (node(), Instant::now());
    assert_eq!(caller.dial(&scene.address), Err(Error::TimedOut));
    let took = start.elapsed();
    assert!((CONNECT_DEADLINE..scaled(2 * CONNECT_DEADLINE)).contains(&took), "it took {took:?}");
}

fn packets_are_dropped_while_a_busy_peer_holds_the_call(mut scene: Scene) {
    scene.node = node();
    scene.ep = scene.node.connect(&scene.address).unwrap();
    scene.node.linger(A_CHECK);
    scene.drop_packets();
    scene.fails_in_time();
}

fn a_busy_peer_may_hold_a_call_past_both_deadlines(mut scene: Scene) {
    let mut caller = node();
    let ep = caller.connect(&scene.address).unwrap();
    caller.linger(DEADLINE + A_CHECK);
    // The peer progresses until it has that message.
    scene.peer.send_number(1);
    caller.until(|log| (log.connected.contains(&ep) || !log.ended.is_empty()).then_some(()));
    assert_eq!(caller.log.ended.get(&ep), None);
    scene.node.send_numbered(scene.ep, 0..1);
    scene.node.hear(&scene.peer);
}

#[test]
fn a_network_that_fails_is_reported_within_the_deadline() {
    case!(on_every_interface(), |t| {
        let peer = t.role(|parent| {
            let mut node = t.node();
            let ep = node.join(parent);
            node.send_numbered(ep, 0..1);
            parent.send(node.address());
            node.expect_numbered(ep, 0..parent.recv_number());
            parent.signal();
            parent.recv();
        });
        macro_rules! named {
            ($($scenario:ident)*) => { [$((stringify!($scenario), $scenario as fn(Scene))),*] };
        }
        let scenarios = named! {
            packets_are_dropped_while_idle
            packets_are_dropped_while_data_is_unacknowledged
            packets_are_dropped_after_a_full_socket_has_drained
            our_link_goes_down
            their_link_goes_down
            a_loss_that_ends_during_a_pause_does_no_harm
            a_call_into_the_void_ends_at_the_connect_deadline
            packets_are_dropped_while_a_busy_peer_holds_the_call
            a_busy_peer_may_hold_a_call_past_both_deadlines
        };
        thread::scope(|scope| {
            for (name, scenario) in scenarios {
                let hosts = Host::pair().unwrap_or_else(|why| t.skip(&why));
                let play = move || scenario(Scene::new(peer, hosts));
                thread::Builder::new().name(name.into()).spawn_scoped(scope, play).unwrap();
            }
        });
    });
}
