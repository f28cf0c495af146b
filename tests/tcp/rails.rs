//! Hosts that share two links. The scenarios wait for seconds, so all run at once, each on its own two hosts.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use uct::settings::{Count, MAX_RAILS};
use uct::tag::{Filter, Tagged};
use uct::tokio::Endpoint;
use uct::transport::{Engine, Setup};
use uct::{AnyIface, AtomicOp, Ep, Error, Region, Rights, Settings, Status, Tcp, Tx};
use uct_conformance::{Channel, Node, Peer, Role, case, pattern, scaled};

use crate::netns::{Host, IPS, LINKS};
use crate::on_every_interface;

const FAILOVER: Duration = Duration::from_secs(2);
/// Long enough to be spread over the links.
const LONG: usize = 32 << 10;

/// What a message asks of the peer, by its id.
const ECHO: u8 = 1;
const SEND_KEY: u8 = 2;
const LEAVE: u8 = 3;
const SEE_US_LEAVE: u8 = 4;

fn node(settings: &Settings) -> Node {
    Node::new(Setup::open::<Tcp, Engine>(None, settings).unwrap())
}

fn serve(parent: &Channel) {
    let (mut node, region) = (node(&Settings::default()), Region::new(vec![0; 2 * LONG], Rights::ReadWrite));
    let ep = node.join(parent);
    loop {
        let message = node.receive();
        let reply = match message.id {
            SEND_KEY => region.key().to_vec(),
            LEAVE => {
                parent.signal();
                parent.recv();
                return leave(node, ep);
            }
            SEE_US_LEAVE => {
                parent.signal();
                return see_the_other_leave(&mut node, ep);
            }
            _ => message.bytes,
        };
        let _ = node.post(ep, |tx| tx.am_short(ep, ECHO, &reply));
    }
}

fn last_words() -> [Vec<u8>; 4] {
    [8, LONG, LONG, 100].map(|len| pattern(len as u64, len))
}

/// It never progresses, so all that a failover takes is left to the drop.
fn leave(mut node: Node, ep: Ep) {
    last_words().iter().for_each(|words| node.am_short(ep, ECHO, words).unwrap());
}

fn see_the_other_leave(node: &mut Node, ep: Ep) {
    assert_eq!(node.end_of(ep), Ok(()));
    assert!(node.log.messages.iter().map(|message| &message.bytes).eq(&last_words()));
}

fn cut(hosts: &[Host; 2], link: &str) {
    hosts.iter().for_each(|host| host.drop_packets_on(link));
}

#[track_caller]
fn assert_in_time(took: Duration) {
    assert!(took < scaled(FAILOVER), "it took {took:?}");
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
            self.node.post(ep, |tx| tx.am_short(ep, ECHO, &message(number))).unwrap();
        }
        numbers.for_each(|number| assert!(self.node.receive().bytes == message(number), "number {number}"));
        self.sent += count;
        start.elapsed()
    }

    #[track_caller]
    fn fails_over(&mut self, to: &str) {
        assert_in_time(self.exchange(20));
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
    for (lost, other) in [(0, 1), (1, 0)] {
        cut(&scene.hosts, LINKS[lost]);
        while scene.devices() != LINKS[other] {
            assert_in_time(scene.exchange(20));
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
    let (ep, long) = (scene.ep, [0; LONG]);
    while scene.node.am_short(ep, ECHO, &long).is_ok() {}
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
    cut(&scene.hosts, "eth1");
    a_death_is_reported(scene);
}

fn an_outage_of_all_links_that_ends_in_time_does_no_harm(mut scene: Scene) {
    LINKS.iter().for_each(|link| scene.hosts[1].drop_packets_on(link));
    scene.node.am_short(scene.ep, ECHO, b"during").unwrap();
    scene.node.linger(Duration::from_secs(3));
    scene.hosts[1].pass_packets();
    assert_eq!(scene.node.receive().bytes, b"during");
}

fn a_close_gets_past_a_cut(mut scene: Scene) {
    cut(&scene.hosts, "eth0");
    scene.node.close(scene.ep).unwrap();
    assert_eq!(scene.node.end_of(scene.ep), Ok(()));
}

fn the_callee_is_dropped_right_after_a_cut(mut scene: Scene) {
    scene.node.am_short(scene.ep, SEE_US_LEAVE, &[]).unwrap();
    scene.node.hear(&scene.peer);
    cut(&scene.hosts, "eth0");
    leave(scene.node, scene.ep);
    scene.peer.join();
}

fn the_caller_is_dropped_right_after_a_cut(mut scene: Scene) {
    scene.node.am_short(scene.ep, LEAVE, &[]).unwrap();
    scene.node.hear(&scene.peer);
    cut(&scene.hosts, "eth0");
    scene.peer.signal();
    see_the_other_leave(&mut scene.node, scene.ep);
    scene.peer.join();
}

/// The first word of the peer's region is a counter, and each put overwrites the one before.
fn access_memory_while_a_host_is_deaf(mut scene: Scene, deaf: usize) {
    const ROUNDS: u64 = 20;
    let (node, ep) = (&mut scene.node, scene.ep);
    node.am_short(ep, SEND_KEY, &[]).unwrap();
    let key = node.receive().bytes;
    let rkey = node.imported(ep, &key).unwrap();
    assert_eq!(node.fetched(rkey, 0, AtomicOp::Add(0_u64)), Ok(0));
    let get = |node: &mut Node| {
        let token = node.token();
        assert_eq!(node.post(ep, |tx| tx.get_short(rkey, 0, &mut [0; 8 + LONG], token)), Ok(Status::Pending));
        token
    };

    scene.hosts[deaf].drop_packets_on("eth0");
    let mut gets = Vec::new();
    for round in 0..ROUNDS {
        node.post(ep, |tx| tx.put_short(rkey, 8, &pattern(round, LONG))).unwrap();
        node.post(ep, |tx| tx.atomic(rkey, 0, AtomicOp::Add(1_u64))).unwrap();
        node.post(ep, |tx| tx.fence(ep)).unwrap();
        gets.push(get(node));
        node.post(ep, |tx| tx.fence(ep)).unwrap();
    }
    let after = |round: u64| [&(round + 1).to_ne_bytes()[..], &pattern(round, LONG)].concat();
    for (round, token) in (0..).zip(gets) {
        assert!(node.completion(token).payload == Some(after(round)), "the get of round {round}");
    }
    scene.await_devices("eth1");

    // Whatever the old connection still holds can now get through.
    scene.hosts[deaf].pass_packets();
    scene.await_devices("eth0,eth1");
    scene.node.linger(Duration::from_secs(1));
    let token = get(&mut scene.node);
    assert!(scene.node.completion(token).payload == Some(after(ROUNDS - 1)), "the region has changed since");
}

fn puts_gets_and_atomics_that_were_lost_are_applied_in_order(scene: Scene) {
    access_memory_while_a_host_is_deaf(scene, 1);
}

fn puts_gets_and_atomics_that_were_not_acknowledged_are_applied_once(scene: Scene) {
    access_memory_while_a_host_is_deaf(scene, 0);
}

/// Only its own timer can wake the sender, and only the sender can wake the peer.
fn sides_that_sleep_fail_over_without_spinning(mut scene: Scene) {
    scene.node.linger(Duration::from_millis(500));
    cut(&scene.hosts, "eth0");
    let (start, mut sleeps) = (Instant::now(), 0);
    scene.node.am_short(scene.ep, ECHO, b"wake up").unwrap();
    while scene.node.log.messages.is_empty() {
        if scene.node.poll() == 0 {
            scene.node.sleep();
            sleeps += 1;
        }
    }
    assert_in_time(start.elapsed());
    assert!(sleeps < 200, "it woke {sleeps} times");
    assert_eq!((scene.node.receive().bytes.as_slice(), scene.devices()), (&b"wake up"[..], "eth1"));
}

fn block_on<T>(task: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(task)
}

async fn round_trip(ep: &Endpoint<AnyIface>, bytes: &[u8]) {
    ep.send(ECHO, bytes).await.unwrap();
    assert!(ep.recv().await.unwrap().unwrap().payload == bytes);
}

fn tasks_fail_over(hosts: [Host; 2]) {
    let (tell, told) = mpsc::channel();
    let server = async || {
        let iface = uct::tokio::open("tcp").unwrap();
        tell.send(iface.address().to_vec()).unwrap();
        let ep = iface.incoming().await.unwrap();
        while let Some(message) = ep.recv().await.unwrap() {
            ep.send(ECHO, &message.payload).await.unwrap();
        }
    };
    let client = async || {
        let iface = uct::tokio::open("tcp").unwrap();
        let ep = iface.connect(&told.recv().unwrap()).await.unwrap();
        tokio::time::sleep(scaled(Duration::from_secs(1))).await;
        // Short messages keep to one link, which this finds.
        for _ in 0..20 {
            round_trip(&ep, &[0; 4096]).await;
        }
        cut(&hosts, LINKS.into_iter().max_by_key(|link| hosts[1].sent_by(link)).unwrap());
        let start = Instant::now();
        round_trip(&ep, b"wake up").await;
        assert_in_time(start.elapsed());
        ep.close().await.unwrap();
    };
    side_by_side(&hosts, || block_on(server()), || block_on(client()));
}

fn a_dialled_endpoint_gets_rails(hosts: [Host; 2], transport: &str) {
    let (tell, told) = mpsc::channel();
    let open = || Tagged::new(uct::open(transport).unwrap(), &Settings::default());
    let server = || {
        let mut server = open();
        tell.send(server.listen(&format!("{}:0", IPS[0])).unwrap()).unwrap();
        let mut sink = [0; 8];
        for _ in 0..3 {
            let ep = server.recv_blocking(Filter::tag(0), &mut sink).unwrap().from;
            server.send_blocking(ep, 1, &sink).unwrap();
        }
    };
    let round_trip = |client: &mut Tagged<AnyIface>, ep| {
        let mut sink = [0; 8];
        client.send_blocking(ep, 0, b"and back").unwrap();
        client.recv_blocking(Filter::tag(1), &mut sink).unwrap();
        assert_eq!(&sink, b"and back");
    };
    let client = || {
        let mut client = open();
        let (ep, start) = (client.dial(&told.recv().unwrap().to_string()).unwrap(), Instant::now());
        while client.attributes_of(ep).device != "eth0,eth1" {
            assert!(start.elapsed() < scaled(Duration::from_secs(10)), "it has one link");
            client.progress();
            thread::sleep(Duration::from_millis(10));
        }
        round_trip(&mut client, ep);
        cut(&hosts, "eth0");
        round_trip(&mut client, ep);
        assert_eq!(client.attributes_of(ep).device, "eth1");
        // The server leaves after this one.
        round_trip(&mut client, ep);
    };
    side_by_side(&hosts, server, client);
}

/// Does `first` on the first host, and `second` on the second.
fn side_by_side(hosts: &[Host; 2], first: impl FnOnce() + Send, second: impl FnOnce()) {
    thread::scope(|threads| {
        threads.spawn(|| hosts[0].run(first));
        hosts[1].enter();
        second();
    });
}

/// Those that open both ifaces themselves.
const OWN_SETUPS: &[fn([Host; 2])] = &[
    tasks_fail_over,
    |hosts| a_dialled_endpoint_gets_rails(hosts, "tcp"),
    |hosts| a_dialled_endpoint_gets_rails(hosts, "auto"),
];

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
    the_callee_is_dropped_right_after_a_cut,
    the_caller_is_dropped_right_after_a_cut,
    puts_gets_and_atomics_that_were_lost_are_applied_in_order,
    puts_gets_and_atomics_that_were_not_acknowledged_are_applied_once,
    sides_that_sleep_fail_over_without_spinning,
];

#[test]
fn an_endpoint_uses_both_links_and_outlives_either() {
    case!(on_every_interface(), |t| {
        let peer = t.role(serve);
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
            for (index, scenario) in OWN_SETUPS.iter().enumerate() {
                let hosts = Host::pair_with_two_links().unwrap_or_else(|why| t.skip(&why));
                let play = move || scenario(hosts);
                thread::Builder::new()
                    .name(format!("own setup {index}"))
                    .spawn_scoped(threads, play)
                    .unwrap();
            }
        });
    });
}

#[test]
fn either_side_can_keep_to_one_link() {
    case!(on_every_interface(), |t| {
        let peer = t.role(serve);
        let hosts = Host::pair_with_two_links().unwrap_or_else(|why| t.skip(&why));
        let mut scene = Scene::new(peer, hosts, &Settings::default().with(&MAX_RAILS, Count(1)).unwrap());
        scene.exchange(200);
        assert!(scene.devices() == "eth0" && scene.hosts.iter().all(|host| host.sent_by("eth1") < 10_000));
    });
}
