//! Plain sockets to an iface on loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

pub(crate) const GREETING_LEN: usize = 208;

/// The secret of the iface at `address`, and its place.
pub(crate) fn locate(address: &[u8]) -> ([u8; 16], SocketAddr) {
    (
        address[16..32].try_into().unwrap(),
        ([127, 0, 0, 1], u16::from_le_bytes([address[40], address[41]])).into(),
    )
}

/// What the iface `caller` says first to the one that has `secret`.
pub(crate) fn greeting(secret: [u8; 16], caller: u64) -> Vec<u8> {
    let words = [caller, 1, 1, 0, 0].map(u64::to_le_bytes);
    let mut greeting = [b"UCTSWB\x05\0", &[0; 8][..], &secret, words.as_flattened(), b"tcp "].concat();
    greeting.resize(GREETING_LEN, 0);
    greeting
}

/// Sends `bytes`, and returns all that is said before the hang-up, which may be a reset.
pub(crate) fn answer_to(place: SocketAddr, bytes: &[u8]) -> Vec<u8> {
    let (mut socket, mut answer) = (TcpStream::connect(place).unwrap(), Vec::new());
    let _ = socket.write_all(bytes);
    let _ = socket.read_to_end(&mut answer);
    answer
}
