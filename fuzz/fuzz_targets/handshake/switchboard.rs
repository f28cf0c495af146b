//! An iface sets an endpoint up only for the right secret, and only to the iface that it called.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::LazyLock;

use siphasher::sip::SipHasher;
use uct::{Iface, Posix, Settings, Transport};

const LEN: usize = 208;
const START: &[u8] = b"UCTSWB\x05\0";
/// It has this place in an address too.
const SECRET: std::ops::Range<usize> = 16..32;
const IFACE: std::ops::Range<usize> = 32..40;

static SETTINGS: LazyLock<Settings> =
    LazyLock::new(|| uct_fuzz::settings(&[("UCT_MAX_ENDPOINTS", "2"), ("UCT_LINGER", "0s")]));
/// The id of the iface that is called.
static CALLEE: LazyLock<[u8; 8]> = LazyLock::new(ucs::os::random);

/// A real greeting, as from a caller who knows the secret and as a welcome.
pub fn seeds() -> Vec<Vec<u8>> {
    let (_iface, _socket, mut hello) = call();
    hello[SECRET].fill(0);
    hello[IFACE].fill(0);
    [0, 1].map(|verdict| [&[9], &hello[..8], &[verdict], &hello[9..]].concat()).into()
}

/// Each greeting comes from a caller of its own. Its secret is random, so zeros stand for it.
pub fn answer(input: &[u8]) {
    let (mut iface, mut callers) = (Posix::open(None, &SETTINGS).unwrap(), Vec::new());
    for call in input.chunks(1 + LEN).take(4) {
        let mut call = call.to_vec();
        let knows_secret = fill_in(call[1..].get_mut(SECRET), &iface.address()[SECRET]);
        let mut socket = UnixStream::connect_addr(&place(&iface.address()[8..16])).unwrap();
        let has_sent_its_ring = converse(&mut iface, &mut socket, &call) > LEN;
        assert!(!has_sent_its_ring || (knows_secret && call[1..].starts_with(START)));
        callers.push(socket);
    }
}

/// Zeros stand for the id of the callee.
pub fn dial(input: &[u8]) {
    let ((mut iface, mut socket, _), mut input) = (call(), input.to_vec());
    let is_callee = fill_in(input.get_mut(1..).and_then(|answer| answer.get_mut(IFACE)), &*CALLEE);
    let has_sent_its_ring = converse(&mut iface, &mut socket, &input) > 0;
    assert!(!has_sent_its_ring || (is_callee && input[1..].starts_with(START)));
}

fn fill_in(field: Option<&mut [u8]>, value: &[u8]) -> bool {
    field
        .filter(|field| field.iter().all(|&byte| byte == 0))
        .map(|field| field.copy_from_slice(value))
        .is_some()
}

/// Returns how many bytes the iface says to `input`.
fn converse(iface: &mut Posix, socket: &mut UnixStream, input: &[u8]) -> usize {
    socket.set_nonblocking(true).unwrap();
    for piece in crate::pieces(input) {
        _ = socket.write_all(piece);
        look(iface);
    }
    let mut said = Vec::new();
    _ = socket.read_to_end(&mut said);
    said.len()
}

/// Arming makes the next `progress` look at the sockets.
fn look(iface: &mut Posix) {
    iface.arm();
    iface.progress(|_, _| {});
}

fn place(iface: &[u8]) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("uct-{:016x}", SipHasher::new().hash(iface))).unwrap()
}

/// An iface that has called us, our end of its call, and its greeting.
fn call() -> (Posix, UnixStream, [u8; LEN]) {
    let (mut iface, listener) =
        (Posix::open(None, &SETTINGS).unwrap(), UnixListener::bind_addr(&place(&*CALLEE)).unwrap());
    let own = iface.address();
    iface.connect(&uct_fuzz::seal_address(&[&*CALLEE, &own[16..own.len() - 4]].concat())).unwrap();
    let (mut socket, mut hello) = (listener.accept().unwrap().0, [0; LEN]);
    look(&mut iface);
    socket.read_exact(&mut hello).unwrap();
    (iface, socket, hello)
}
