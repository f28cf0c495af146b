//! The frames that a listener reads are just those that encode to the bytes that came.

#[path = "../../../uct-core/src/listener/wire.rs"]
#[allow(dead_code)]
mod wire;

use std::io::Write;

use uct::listener::MAX_PRIVATE_DATA;
use wire::{Kind, Reader, encode};

pub fn seeds() -> Vec<Vec<u8>> {
    let kinds = [Kind::Request, Kind::Reject, Kind::Accept];
    kinds.map(|kind| [vec![5], encode(kind, b"data", b"address").unwrap()].concat()).into()
}

pub fn play(input: &[u8]) {
    let ((socket, mut peer), mut reader, mut heard) = (uct_fuzz::socket_pair(), Reader::default(), vec![]);
    for piece in crate::pieces(input) {
        peer.write_all(piece).unwrap();
        while let Some(frame) = reader.read(&socket).transpose() {
            let Ok(frame) = frame else { return };
            heard.extend(encode(frame.kind, &frame.data, &frame.address).unwrap());
            assert!(input[1..].starts_with(&heard));
        }
    }
}
