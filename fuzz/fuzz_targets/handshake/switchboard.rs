//! A switchboard opens a line only for the right secret, and only to the iface that it called.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::LazyLock;

use rustix::net::SocketAddrUnix;
use uct::Settings;
use uct_core::transport::{Identity, Signal, Switchboard, open_address, seal_address};
use uct_fuzz::scripted::Scripted;

const LEN: usize = 56;
const SECRET: std::ops::Range<usize> = 16..32;
const IFACE: std::ops::Range<usize> = 32..40;
/// The id and secret of the iface that is called.
const CALLEE: [u8; 24] = [1; 24];

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| uct_fuzz::settings(&[("UCT_MAX_ENDPOINTS", "2")]));

/// A real greeting, as from a caller who knows the secret and as a welcome.
pub fn seeds() -> Vec<Vec<u8>> {
    let (_board, _iface, mut socket) = call();
    let mut hello = [0; LEN];
    socket.read_exact(&mut hello).unwrap();
    hello[SECRET].fill(0);
    hello[IFACE].copy_from_slice(&CALLEE[..8]);
    [0, 1].map(|verdict| [&[9], &hello[..8], &[verdict], &hello[9..]].concat()).into()
}

/// Each greeting comes from a caller of its own. Its secret is random, so zeros stand for it.
pub fn answer(input: &[u8]) {
    let ((mut iface, _), (listener, name)) = (Scripted::open(&SETTINGS), listen());
    let mut board = Switchboard::new(vec![uct_fuzz::private(listener)], &SETTINGS).unwrap();
    let (secret, mut callers) = (board.identity().to_bytes().split_off(8), Vec::new());
    for call in input.chunks(1 + LEN).take(4) {
        let (mut call, mut signals) = (call.to_vec(), Vec::new());
        let said = call[1..].get_mut(SECRET).filter(|said| **said == [0; 16]);
        let knows_secret = said.map(|said| said.copy_from_slice(&secret)).is_some();
        let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        for piece in crate::pieces(&call) {
            _ = socket.write_all(piece);
            board.poll(iface.core(), &mut signals);
        }
        assert!(!has_opened(&signals) || (knows_secret && call[1..].starts_with(b"UCTSWB\x02\0")));
        callers.push(socket);
    }
}

pub fn dial(input: &[u8]) {
    let ((mut board, mut iface, mut socket), mut signals) = (call(), Vec::new());
    for piece in crate::pieces(input) {
        _ = socket.write_all(piece);
        board.poll(iface.core(), &mut signals);
    }
    assert!(
        !has_opened(&signals)
            || (input[1..].starts_with(b"UCTSWB\x02\0") && input[1..][IFACE] == CALLEE[..8])
    );
}

fn has_opened(signals: &[Signal]) -> bool {
    signals.iter().any(|signal| matches!(signal, Signal::Opened { .. }))
}

fn listen() -> (UnixListener, String) {
    let name = format!("uct-fuzz-{:x}", ucs::os::random_id());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    listener.set_nonblocking(true).unwrap();
    (listener, name)
}

/// A switchboard that has called us, and our end of its call.
fn call() -> (Switchboard, Scripted, UnixStream) {
    let ((mut iface, _), (listener, name)) = (Scripted::open(&SETTINGS), listen());
    let mut board = Switchboard::new(Vec::new(), &SETTINGS).unwrap();
    let callee = Identity::read(&mut open_address("", &seal_address("", &CALLEE)).unwrap()).unwrap();
    let route = SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap();
    board.connect(iface.core(), callee, vec![route.into()]).unwrap();
    (board, iface, listener.accept().unwrap().0)
}
