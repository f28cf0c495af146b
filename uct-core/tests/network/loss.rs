//! Peers that cannot be reached, and peers that only seem so.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::host::{Host, Node, hosts, skip};

struct Connection {
    hosts: [Host; 2],
    node: Node,
    ours: TcpStream,
    theirs: TcpStream,
}

impl Connection {
    fn new() -> Option<Self> {
        let [a, b] = hosts()?;
        a.join(&b, "eth0", ["10.0.0.1/24", "10.0.0.2/24"]);
        let [node, peer] =
            [&a, &b].map(|host| host.listen(None, &[("UCT_KEEPALIVE_TIMEOUT", "5s")]).unwrap());
        let [ours, theirs] = a.call(&node, &peer);
        [&ours, &theirs].iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        Some(Self { hosts: [a, b], node, ours, theirs })
    }

    /// The peer's kernel now ignores every packet.
    fn drop_packets(&self) {
        self.hosts[1].ip("address flush dev eth0");
    }

    /// Asks as a transport would, for so many deadlines. The last question is the first that is not early.
    fn is_lost_within(&self, deadlines: u32) -> bool {
        let (network, start) = (&self.node.network, Instant::now());
        while start.elapsed() < network.failure_deadline() * deadlines {
            if network.is_lost(&self.ours) {
                return true;
            }
            sleep(network.check_interval());
        }
        network.is_lost(&self.ours)
    }
}

/// Writes until the buffers of both ends are full, and returns how much that took.
fn fill(mut socket: &TcpStream) -> u64 {
    let mut total = 0;
    for _ in 0..10_000 {
        match socket.write(&[7; 1 << 16]) {
            Ok(len) => total += len as u64,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return total,
            Err(error) => panic!("{error}"),
        }
    }
    panic!("the buffers never filled");
}

#[test]
fn dropped_packets_show_while_idle() {
    let Some(connection) = Connection::new() else { return };
    connection.drop_packets();
    assert!(connection.is_lost_within(1));
}

#[test]
fn dropped_packets_show_while_data_is_unacknowledged() {
    let Some(connection) = Connection::new() else { return };
    connection.drop_packets();
    fill(&connection.ours);
    assert!(connection.is_lost_within(1));
}

#[test]
fn a_link_that_goes_down_shows() {
    let Some(connection) = Connection::new() else { return };
    connection.hosts[0].ip("link set eth0 down");
    fill(&connection.ours);
    assert!(connection.is_lost_within(1));
}

#[test]
fn an_idle_peer_is_not_lost() {
    let Some(connection) = Connection::new() else { return };
    assert!(!connection.is_lost_within(2));
}

#[test]
fn a_peer_with_full_buffers_is_not_lost() {
    let Some(connection) = Connection::new() else { return };
    let sent = fill(&connection.ours);
    fill(&connection.theirs);
    assert!(!connection.is_lost_within(3));
    connection.theirs.set_nonblocking(false).unwrap();
    connection.theirs.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    assert_eq!(connection.theirs.take(sent).read_to_end(&mut Vec::new()).unwrap() as u64, sent);
}

#[test]
fn dropped_packets_show_behind_full_buffers() {
    let Some(connection) = Connection::new() else { return };
    if !std::fs::exists("/proc/sys/net/ipv4/tcp_rto_max_ms").unwrap() {
        return skip("a kernel before 6.15 probes a full window too rarely");
    }
    fill(&connection.ours);
    assert!(!connection.is_lost_within(2));
    connection.drop_packets();
    assert!(connection.is_lost_within(1));
}
