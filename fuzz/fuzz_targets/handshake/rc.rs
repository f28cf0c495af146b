//! The frames of the side channel of `rc`, and the addresses of queue pairs in them.

#[path = "../../../uct-ib/src/rc/side_channel.rs"]
mod side_channel;

use std::io::{Read, Write};

use side_channel::{Frame, Heard, SideChannel};

use crate::verbs::QpAddress;

pub fn seeds() -> Vec<Vec<u8>> {
    let address = std::array::from_fn(|at| u8::from(at < 30 && ![19, 23].contains(&at)));
    let (round, sends, key) = (1, 2, Frame::Key { grant: [3, 4], key: 5 });
    let setup = [Frame::Address { round, address }, Frame::Ready { round }, Frame::Skip { round }, key];
    let ending = [Frame::Stop, Frame::Quiet { sends }, Frame::Goodbye { sends }, Frame::Refusal];
    let seed = |frames: [Frame; 4]| {
        let ((socket, mut peer), mut bytes) = (uct_fuzz::socket_pair(), vec![20]);
        let mut channel = SideChannel::new(socket.into());
        frames.into_iter().for_each(|frame| channel.say(frame));
        assert!(channel.flush());
        drop(channel);
        peer.read_to_end(&mut bytes).map(|_| bytes).unwrap()
    };
    [setup, ending].map(seed).into()
}

pub fn play(input: &[u8]) {
    let (socket, mut peer) = uct_fuzz::socket_pair();
    let mut channel = SideChannel::new(socket.into());
    for piece in crate::pieces(input) {
        peer.write_all(piece).unwrap();
        loop {
            match channel.hear() {
                Ok(Heard::Frame(Frame::Address { address, .. })) => {
                    assert!(QpAddress::from_bytes(&address).map_or(true, |it| it.to_bytes() == address));
                }
                Ok(Heard::Frame(_)) => {}
                Ok(Heard::Nothing) => break,
                Ok(Heard::HungUp) => panic!("the peer is still there"),
                Err(_) => return,
            }
        }
    }
}
