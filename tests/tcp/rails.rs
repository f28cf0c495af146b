//! Hosts that share two links. The scenarios wait for seconds, so all run at once, each on its own two hosts.

use std::thread;
use std::time::{Duration, Instant};

use uct::settings::{Count, MAX_RAILS};
use uct::transport::{Engine, Setup};
use uct::{Ep, Error, Settings, Tcp, Tx};
use uct_conformance::{Channel, Node, Peer, Role, case, scaled};

use crate::netns::{Host, LINKS};
use crate::on_every_interface;

const FAILOVER: Duration = Duration::from_secs(2);

fn node(settings: &Settings) -> Node {
    Node::new(Setup::open::<Tcp, Engine>(None, settings).unwrap())
}

/// Sends each message back.
fn echo(parent: &Channel) {
    let mut node = node(&Settings::default());
    let ep = node.join(parent);
    loop {
        let message = node.receive();
        let _ = node.post(ep, |tx| tx.am_short(ep, message.id, &message.bytes));
    }
}

struct Scene {
    node: Node,
    ep: Ep,
    peer: Peer,
    hosts: [Host; 2],
    sent: u64,
}

impl Scene {
    fn new(peer: Role, hosts: [Host; 2], settings: &Settings) -> Self {
        hosts[0].enter();
        let (mut node, peer) = (node(settings), peer.spawn_with(|command| hosts[1].adopt(command)));
        let ep = node.invite(&peer);
        Self { node, ep, peer, hosts, sent: 0 }
    }

    fn devices(&self) -> &str {
        &self.node.attributes_of(self.ep).device
    }

    fn await_devices(&mut self, names: &str) {
        let start = Instant::now();
        while self.devices() != names {
            assert!(start.elapsed() < scaled(Duration::from_secs(10)), "it has {}", self.devices());
            self.node.linger(Duration::from_millis(20));
        }
    }

    /// Sends short and long messages, checks their echoes, and returns how long that took.
    fn exchange(&mut self, count: u64) -> Duration {
        let (start, ep, numbers) = (Instant::now(), self.ep, self.sent..self.sent + count);
        let message = |number: u64| number.to_le_bytes().repeat([1, 4096][number as usize % 2]);
        for number in numbers.clone() {
            self.node.post(ep, |tx| tx.am_short(ep, 1, &message(number))).unwrap();
        }
        numbers.for_each(|number| assert!(self.node.receive().bytes == message(number), "number {number}"));
        self.sent += count;
        start.elapsed()
    }

    #[track_caller]
    fn fails_over(&mut self, to: &str) {
        let took = self.exchange(20);
        assert!(took < scaled(FAILOVER), "it took {took:?}");
        self.await_devices(to);
    }
}

fn long_messages_take_both_links(mut scene: Scene) {
    scene.hosts.iter().for_each(|host| LINKS.iter().for_each(|link| host.shape(link, 40)));
    scene.exchange(200);
    for (host, link) in scene.hosts.iter().flat_map(|host| LINKS.map(|link| (host, link))) {
        assert!(host.sent_by(link) > 500_000, "{link} sent {}", host.sent_by(link));
    }
}

fn each_link_in_turn_drops_everything_and_comes_back(mut scene: Scene) {
    for (cut, other) in [(0, 1), (1, 0)] {
        scene.hosts.iter().for_each(|host| host.drop_packets_on(LINKS[cut]));
        while scene.devices() != LINKS[other] {
            let took = scene.exchange(20);
            assert!(took < scaled(FAILOVER), "it took {took:?}");
        }
        scene.hosts.iter().for_each(Host::pass_packets);
        scene.await_devices("eth0,eth1");
    }
}

fn packets_are_dropped_in_one_direction(mut scene: Scene) {
    scene.hosts[0].drop_packets_on("eth0");
    scene.fails_over("eth1");
}

fn our_link_goes_down_and_comes_back(mut scene: Scene) {
    scene.hosts[0].take_link_down();
    scene.fails_over("eth1");
    scene.hosts[0].ip("link set dev eth0 up");
    scene.await_devices("eth0,eth1");
}

fn their_link_goes_down(mut scene: Scene) {
    scene.hosts[1].take_link_down();
    scene.fails_over("eth1");
}

fn a_stopped_peer_with_full_windows_loses_no_link(mut scene: Scene) {
    scene.exchange(600);
    scene.peer.stop();
    let (ep, long) = (scene.ep, [0; 32 << 10]);
    while scene.node.am_short(ep, 1, &long).is_ok() {}
    for _ in 0..30 {
        scene.node.linger(Duration::from_millis(100));
        assert_eq!(scene.devices(), "eth0,eth1");
    }
    scene.peer.resume();
    scene.node.flushed(ep).unwrap();
}

fn a_death_is_reported(mut scene: Scene) {
    scene.peer.kill();
    assert_eq!(scene.node.end_of(scene.ep), Err(Error::PeerDied));
}

fn a_death_is_reported_although_a_link_is_cut(scene: Scene) {
    scene.hosts.iter().for_each(|host| host.drop_packets_on("eth1"));
    a_death_is_reported(scene);
}

fn an_outage_of_all_links_that_ends_in_time_does_no_harm(mut scene: Scene) {
    LINKS.iter().for_each(|link| scene.hosts[1].drop_packets_on(link));
    scene.node.am_short(scene.ep, 1, b"during").unwrap();
    scene.node.linger(Duration::from_secs(3));
    scene.hosts[1].pass_packets();
    assert_eq!(scene.node.receive().bytes, b"during");
}

fn a_close_gets_past_a_cut(mut scene: Scene) {
    scene.hosts.iter().for_each(|host| host.drop_packets_on("eth0"));
    scene.node.close(scene.ep).unwrap();
    assert_eq!(scene.node.end_of(scene.ep), Ok(()));
}

const SCENARIOS: &[fn(Scene)] = &[
    long_messages_take_both_links,
    each_link_in_turn_drops_everything_and_comes_back,
    packets_are_dropped_in_one_direction,
    our_link_goes_down_and_comes_back,
    their_link_goes_down,
    a_stopped_peer_with_full_windows_loses_no_link,
    a_death_is_reported,
    a_death_is_reported_although_a_link_is_cut,
    an_outage_of_all_links_that_ends_in_time_does_no_harm,
    a_close_gets_past_a_cut,
];

#[test]
fn an_endpoint_uses_both_links_and_outlives_either() {
    case!(on_every_interface(), |t| {
        let peer = t.role(echo);
        thread::scope(|threads| {
            for (index, scenario) in SCENARIOS.iter().enumerate() {
                let hosts = Host::pair_with_two_links().unwrap_or_else(|why| t.skip(&why));
                let play = move || {
                    let mut scene = Scene::new(peer, hosts, &Settings::default());
                    scene.await_devices("eth0,eth1");
                    // Both sides have then heard each other on the second link.
                    scene.node.linger(Duration::from_millis(100));
                    scenario(scene);
                };
                thread::Builder::new().name(format!("scenario {index}")).spawn_scoped(threads, play).unwrap();
            }
        });
    });
}

#[test]
fn either_side_can_keep_to_one_link() {
    case!(on_every_interface(), |t| {
        let peer = t.role(echo);
        let hosts = Host::pair_with_two_links().unwrap_or_else(|why| t.skip(&why));
        let mut scene = Scene::new(peer, hosts, &Settings::default().with(&MAX_RAILS, Count(1)).unwrap());
        scene.exchange(200);
        assert!(scene.devices() == "eth0" && scene.hosts.iter().all(|host| host.sent_by("eth1") < 10_000));
    });
}
