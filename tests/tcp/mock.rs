//! Plain sockets to an iface on loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use uct::Settings;
use uct_core::transport::{Identity, Network};

pub(crate) const GREETING_LEN: usize = 56;

/// Who is at `address`, and where.
pub(crate) fn locate(address: &[u8]) -> (Identity, SocketAddr) {
    let (network, _listeners) = Network::listen(Some("lo"), &Settings::default()).unwrap();
    let (identity, mut routes) = network.routes("tcp", address).unwrap();
    (identity, routes.remove(0).try_into().unwrap())
}

/// What the iface `caller` says first to `callee`.
pub(crate) fn greeting(callee: Identity, caller: u64) -> Vec<u8> {
    let (secret, one) = (&callee.to_bytes()[8..], 1_u64.to_le_bytes());
    [b"UCTSWB\x02\0", &[0; 8][..], secret, &caller.to_le_bytes(), &one, &one].concat()
}

/// Sends `bytes`, and returns all that is said before the hang-up, which may be a reset.
pub(crate) fn answer_to(place: SocketAddr, bytes: &[u8]) -> Vec<u8> {
    let (mut socket, mut answer) = (TcpStream::connect(place).unwrap(), Vec::new());
    let _ = socket.write_all(bytes);
    let _ = socket.read_to_end(&mut answer);
    answer
}
