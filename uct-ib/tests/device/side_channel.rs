//! Faults of the TCP connection beside a queue pair, through which `rc` learns that a peer has gone.

use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use uct_conformance::{case, pattern, scaled};
use uct_core::settings::{Entry, KEEPALIVE_TIMEOUT, NET_DEVICES};
use uct_core::{Error, Settings};

use crate::rc;

const DEADLINE: Duration = Duration::from_secs(5);

fn settings() -> Settings {
    let settings = NET_DEVICES.apply(Settings::default(), "lo").unwrap();
    settings.with(&KEEPALIVE_TIMEOUT, DEADLINE).unwrap()
}

/// A second handle on the one TCP connection of this process.
fn side_channel() -> TcpStream {
    let connection = |entry: fs::DirEntry| {
        // SAFETY: the fd is listed, and no other thread closes any.
        let fd = unsafe { BorrowedFd::borrow_raw(entry.file_name().to_str()?.parse().ok()?) };
        SocketAddr::try_from(rustix::net::getpeername(fd).ok()??).ok()?;
        fd.try_clone_to_owned().ok()
    };
    fs::read_dir("/proc/self/fd").unwrap().flatten().find_map(connection).expect("a connection").into()
}

/// The kernel then answers nothing on it, as if the packets had been lost on their way.
fn drop_packets(socket: &TcpStream) {
    let mut keep_nothing = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: 0 };
    let filter = libc::sock_fprog { len: 1, filter: &mut keep_nothing };
    let (value, len) = ((&raw const filter).cast(), size_of_val(&filter) as libc::socklen_t);
    // SAFETY: the filter and its program are valid for the call.
    let status =
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, len) };
    assert_eq!(status, 0);
}

#[test]
fn dropped_packets_fail_an_idle_endpoint_within_the_deadline() {
    case!(rc().settings(settings()), |t| {
        let peer = t.role(|parent| {
            let mut node = t.node();
            node.join(parent);
            node.hear(parent);
            drop_packets(&side_channel());
            parent.signal();
            parent.recv();
        });
        let (mut node, peer) = (t.node(), peer.spawn());
        let ep = node.invite(&peer);
        peer.signal();
        node.hear(&peer);
        drop_packets(&side_channel());
        let (start, end) = (Instant::now(), node.end_of(ep));
        assert_eq!(end, Err(Error::PeerDied));
        assert!(start.elapsed() <= scaled(DEADLINE), "it took {:?}", start.elapsed());
    });
}

#[test]
fn random_bytes_fail_only_their_endpoint() {
    case!(rc().settings(settings()), |t| {
        let babbler = t.role(|parent| {
            let mut node = t.node();
            node.join(parent);
            let seed = node.hear_number(parent);
            side_channel().write_all(&pattern(seed, 64 << seed)).unwrap();
            parent.recv();
        });
        let bystander = t.role(|parent| {
            let mut node = t.node();
            let ep = node.join(parent);
            node.expect_numbered(ep, 0..8);
            parent.signal();
            node.hear(parent);
        });
        let (mut node, bystander) = (t.node(), bystander.spawn());
        let bystander_ep = node.invite(&bystander);
        for seed in 0..8 {
            let babbler = babbler.spawn();
            let ep = node.invite(&babbler);
            babbler.send_number(seed);
            let end = node.end_of(ep);
            assert!(matches!(end, Err(Error::Protocol(_))), "{end:?}");
            node.send_numbered(bystander_ep, seed..seed + 1);
        }
        node.hear(&bystander);
    });
}
