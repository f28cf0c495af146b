//! A peer that speaks the handshake by hand, and so can get any part of it wrong.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use rustix::cmsg_space;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use siphasher::sip::SipHasher;

pub(crate) const PAGE: usize = 4096;
/// Where the first header of a ring lies.
pub(crate) const FIRST_HEADER: u64 = 2048;
pub(crate) const GREETING_LEN: usize = 208;
pub(crate) const SEALED: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);

/// A connection that has been set up correctly.
pub(crate) struct Mock {
    pub(crate) socket: UnixStream,
    pub(crate) our_ring: File,
    pub(crate) their_ring: File,
    pub(crate) their_doorbell: File,
}

impl Mock {
    pub(crate) fn connect(address: &[u8]) -> Self {
        let (socket, our_ring) = (greet(address), ring(PAGE, SEALED));
        send_file(&socket, &our_ring).unwrap();
        send_file(&socket, memory_file(PAGE, SEALED)).unwrap();
        Self { our_ring, their_ring: receive_file(&socket), their_doorbell: receive_file(&socket), socket }
    }

    /// The other side may have hung up already.
    pub(crate) fn say(&self, bytes: &[u8]) {
        let _ = (&self.socket).write_all(bytes);
    }

    pub(crate) fn wake(&self) {
        self.say(b"W");
    }
}

/// Connects to the listener of `address`, and says nothing.
pub(crate) fn call(address: &[u8]) -> UnixStream {
    let name = SipHasher::new().hash(&address[8..16]);
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(format!("uct-{name:016x}")).unwrap()).unwrap()
}

pub(crate) fn greeting(address: &[u8]) -> Vec<u8> {
    let words = [ucs::os::random_id(), 1, 1, 0, 0].map(u64::to_le_bytes);
    let mut greeting = [b"UCTSWB\x05\0", &[0; 8], &address[16..32], words.as_flattened(), b"posix "].concat();
    greeting.resize(GREETING_LEN, 0);
    greeting
}

/// A socket that has been welcomed, and whose files are due.
pub(crate) fn greet(address: &[u8]) -> UnixStream {
    let (mut socket, mut answer) = (call(address), [0; GREETING_LEN]);
    socket.write_all(&greeting(address)).unwrap();
    socket.read_exact(&mut answer).unwrap();
    assert_eq!(answer[8], 1, "the mock was not welcome");
    socket
}

pub(crate) fn memory_file(len: usize, seals: SealFlags) -> File {
    let file = File::from(memfd_create("mock", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap());
    file.set_len(len as u64).unwrap();
    fcntl_add_seals(&file, seals).unwrap();
    file
}

pub(crate) fn ring(len: usize, seals: SealFlags) -> File {
    let file = memory_file(len, seals);
    file.write_all_at(&u64::from_le_bytes(*b"UCTRNG\x02\0").to_ne_bytes(), 0).unwrap();
    // It has `posix`, and reaches its peer by that.
    if len >= PAGE {
        file.write_all_at([1, 1].map(u64::to_ne_bytes).as_flattened(), 112).unwrap();
    }
    file
}

pub(crate) fn send_file(socket: impl AsFd, file: impl AsFd) -> rustix::io::Result<()> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let (mut control, fds) = (SendAncillaryBuffer::new(&mut space), [file.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    sendmsg(socket, &[IoSlice::new(b"F")], &mut control, SendFlags::NOSIGNAL).map(drop)
}

fn receive_file(socket: &UnixStream) -> File {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC).unwrap();
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut fds)) => fds.next().unwrap().into(),
        _ => panic!("no file came"),
    }
}
