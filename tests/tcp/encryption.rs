//! What somebody on the way sees of a connection, and can do to it. A relay of the test's own stands there.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use uct::settings::{ENCRYPT, Entry, LISTEN_SECRET};
use uct::threads::{Endpoint, SharedIface};
use uct::{Error, Iface, Settings, Tcp, Transport};
use uct_conformance::{Test, case};

use crate::checks::assert_says;
use crate::mock::{answer_to, locate};
use crate::netns::{Host, IPS};
use crate::{on_every_interface, on_loopback};

const PAYLOAD: &[u8] = b"words that only the peer should read";

/// Passes one connection on to a server, and records what the client and the server say.
struct Relay {
    place: SocketAddr,
    heard: [Arc<Mutex<Vec<u8>>>; 2],
    changes_next: Arc<AtomicBool>,
}

impl Relay {
    fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind((server.ip(), 0)).unwrap();
        let relay = Self {
            place: listener.local_addr().unwrap(),
            heard: Default::default(),
            changes_next: Arc::default(),
        };
        let (heard, changes_next) = (relay.heard.clone(), relay.changes_next.clone());
        thread::spawn(move || {
            let ends = [listener.accept().unwrap().0, TcpStream::connect(server).unwrap()];
            for (from, heard) in heard.into_iter().enumerate() {
                let [mut source, mut sink] = [from, 1 - from].map(|end| ends[end].try_clone().unwrap());
                let (changes_next, mut bytes) = (changes_next.clone(), vec![0; 1 << 16]);
                thread::spawn(move || {
                    while let Ok(len @ 1..) = source.read(&mut bytes) {
                        heard.lock().unwrap().extend(&bytes[..len]);
                        bytes[len / 2] ^= u8::from(from == 0 && changes_next.swap(false, SeqCst));
                        let _ = sink.write_all(&bytes[..len]);
                    }
                    sink.shutdown(Shutdown::Write)
                });
            }
        });
        relay
    }

    fn has_seen(&self, bytes: &[u8]) -> bool {
        self.heard.iter().any(|heard| heard.lock().unwrap().windows(bytes.len()).any(|part| part == bytes))
    }
}

fn open(encrypt: &str, secret: &str) -> SharedIface<Tcp> {
    let settings = LISTEN_SECRET.apply(ENCRYPT.apply(Settings::default(), encrypt).unwrap(), secret).unwrap();
    SharedIface::new(Tcp::open(Some("lo"), &settings).unwrap()).unwrap()
}

/// A client and a server with these values of `UCT_ENCRYPT`, after they have talked through a relay.
fn talk(t: &Test, [client, server]: [&str; 2], is_remote: bool) -> (Relay, [Endpoint<Tcp>; 2]) {
    let [here, there] = Host::pair().unwrap_or_else(|why| t.skip(&why));
    there.enter();
    let server = open(server, "");
    let relay = Relay::to(server.listen(&format!("{}:0", IPS[1])).unwrap());
    if is_remote {
        here.enter();
    }
    let ends = [open(client, "").dial(&relay.place.to_string()).unwrap(), server.incoming().unwrap()];
    for (from, bytes) in [(0, PAYLOAD.to_vec()), (1, PAYLOAD.repeat(100_000))] {
        thread::scope(|threads| {
            threads.spawn(|| ends[from].send_tagged(0, &bytes).unwrap());
            assert!(ends[1 - from].recv_tagged_vec::<u8>(0).unwrap() == bytes);
        });
    }
    (relay, ends)
}

#[test]
fn a_capture_holds_the_payload_only_if_both_sides_allow_it_and_the_secret_never_leaves_the_host() {
    case!(on_every_interface(), |t| for (settings, is_remote, is_clear) in [
        (["yes", "yes"], true, false),
        (["yes", "no"], true, false),
        (["no", "always"], true, false),
        (["no", "no"], true, true),
        (["yes", "yes"], false, true),
        (["always", "no"], false, false),
        (["yes", "always"], false, false),
    ] {
        let (relay, [_client, server]) = talk(t, settings, is_remote);
        assert_eq!(relay.has_seen(PAYLOAD), is_clear, "{settings:?}");
        let is_secret_seen = relay.has_seen(&locate(server.iface().address()).0);
        assert_eq!(is_secret_seen, !is_remote && settings[0] != "always", "{settings:?}");
    });
}

#[test]
fn a_changed_byte_fails_the_endpoint() {
    case!(on_every_interface(), |t| {
        let (relay, [client, server]) = talk(t, ["yes", "yes"], true);
        relay.changes_next.store(true, SeqCst);
        client.send_tagged(1, PAYLOAD).unwrap();
        assert_says(server.ended().unwrap_err(), "changed on the way");
        assert_eq!(server.recv_tagged_vec::<u8>(1), Err(Error::StaleEp));
    });
}

/// The address of `iface`, with the port of `place` and the checksum that goes with that.
fn moved(iface: &SharedIface<Tcp>, place: SocketAddr) -> Vec<u8> {
    const PORT_AT: usize = 40;
    let [low, high] = place.port().to_le_bytes();
    uct_conformance::edited(&uct_conformance::edited(iface.address(), PORT_AT, low), PORT_AT + 1, high)
}

#[test]
fn a_recorded_handshake_gets_no_endpoint() {
    case!(on_loopback(), |_| {
        let server = open("always", "");
        let place = locate(server.address()).1;
        let relay = Relay::to(place);
        open("always", "").connect(&moved(&server, relay.place)).unwrap().send_tagged(0, PAYLOAD).unwrap();
        assert_eq!(server.incoming().unwrap().recv_tagged_vec::<u8>(0).unwrap(), PAYLOAD);
        let recording = relay.heard[0].lock().unwrap().clone();
        answer_to(place, &recording);
        assert_eq!(server.incoming_timeout(Duration::from_millis(100)).unwrap_err(), Error::TimedOut);
    });
}

#[test]
fn a_listener_with_a_secret_talks_only_to_those_who_have_it() {
    case!(on_loopback(), |_| for (ours, theirs) in
        [("open sesame", ""), ("open sesame", "open barley"), ("", "open sesame")]
    {
        let server = open("no", ours);
        let place = server.listen("127.0.0.1:0").unwrap().to_string();
        assert_says(open("no", theirs).dial(&place).unwrap_err(), "UCT_LISTEN_SECRET");
        assert_eq!(server.incoming_timeout(Duration::from_millis(50)).unwrap_err(), Error::TimedOut);
        open("no", &format!(" {ours}\n")).dial(&place).unwrap();
    });
}

#[test]
fn a_burst_of_callers_gets_in_without_a_second_call() {
    case!(on_every_interface(), |t| {
        let [host] = Host::several().unwrap_or_else(|why| t.skip(&why));
        host.ip("link set dev lo up");
        host.enter();
        let settings = ENCRYPT.apply(Settings::default(), "always").unwrap();
        let mut nodes: Vec<_> = (0..=130).map(|_| Tcp::open(None, &settings).unwrap()).collect();
        let (server, clients) = nodes.split_first_mut().unwrap();
        let eps: Vec<_> =
            clients.iter_mut().map(|client| client.connect(server.address()).unwrap()).collect();
        while clients.iter().zip(&eps).any(|(client, &ep)| !client.is_connected(ep).unwrap()) {
            clients.iter_mut().for_each(|client| _ = client.progress(|_, _| {}));
            (0..4).for_each(|_| _ = server.progress(|_, _| {}));
        }
        let counters = std::fs::read_to_string("/proc/thread-self/net/snmp").unwrap();
        let mut rows = counters.lines().filter(|row| row.starts_with("Tcp:")).map(str::split_whitespace);
        let mut tcp = rows.next().unwrap().zip(rows.next().unwrap());
        assert_eq!(tcp.find(|(name, _)| *name == "ActiveOpens"), Some(("ActiveOpens", "130")));
    });
}
