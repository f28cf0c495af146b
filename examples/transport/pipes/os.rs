//! The system calls that set it all up. No call here waits, and a `PrivateFd` is not held open by a forked child.

use std::io::{self, IoSlice, IoSliceMut, PipeReader};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use uct::ucs::os::PrivateFd;
use uct::{Ep, Error, Result};

/// `PIPE_BUF`: a write of this much enters a pipe whole or not at all.
pub(super) const MAX_PACKET: usize = 4096;

/// All that is said on a socket: the version of this transport, with the pipe attached, and perhaps a goodbye.
const VERSION: u8 = 1;
const GOODBYE: u8 = 0xFF;

const AT_ONCE: Option<&Timespec> = Some(&Timespec { tv_sec: 0, tv_nsec: 0 });
const ONE_FD: usize = rustix::cmsg_space!(ScmRights(1));

fn failed<E: Into<io::Error>>(call: &'static str) -> impl Fn(E) -> Error {
    move |error| Error::os(call, error)
}

/// A pipe in packet mode: each read returns exactly one write.
pub(super) struct Pipe {
    pub(super) write_end: PrivateFd,
    /// Kept open, so that writing to a dead peer raises no `SIGPIPE`.
    read_end: PipeReader,
}

impl Pipe {
    pub(super) fn new() -> Result<Self> {
        let mut read_end = None;
        let write_end = PrivateFd::open(|| {
            let ends = io::pipe().map_err(failed("pipe"))?;
            read_end = Some(ends.0);
            Ok::<_, Error>(ends.1.into())
        })?;
        fcntl_setfl(&write_end, OFlags::NONBLOCK | OFlags::DIRECT).map_err(failed("fcntl"))?;
        Ok(Self { write_end, read_end: read_end.expect("it was opened with the write end") })
    }

    pub(super) fn has_room(&self) -> bool {
        retry_on_intr(|| poll(&mut [PollFd::new(&self.write_end, PollFlags::OUT)], AT_ONCE)) == Ok(1)
    }

    /// Passes the read end to the peer.
    pub(super) fn offer(&self, socket: &PrivateFd) -> Result<()> {
        let (fds, mut space) = ([self.read_end.as_fd()], [MaybeUninit::uninit(); ONE_FD]);
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&fds));
        match net::sendmsg(socket, &[IoSlice::new(&[VERSION])], &mut attached, SendFlags::NOSIGNAL) {
            // That the peer has gone shows when its own offer is read.
            Ok(_) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
            Err(errno) => Err(Error::os("sendmsg", errno)),
        }
    }
}

/// Takes what the peer has [offered](Pipe::offer), once the socket is readable.
pub(super) fn receive_pipe(socket: &PrivateFd) -> Result<PrivateFd> {
    let (mut version, mut space) = ([0], [MaybeUninit::uninit(); ONE_FD]);
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    match net::recvmsg(socket, &mut [IoSliceMut::new(&mut version)], &mut attached, RecvFlags::CMSG_CLOEXEC) {
        // The kernel drops an fd for which this process has no number left.
        Ok(got) if got.flags.contains(ReturnFlags::CTRUNC) => return Err(Error::os("recvmsg", Errno::MFILE)),
        Ok(got) if got.bytes > 0 => {}
        _ => return Err(Error::PeerDied),
    }
    let pipe = match attached.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut fds)) if version == [VERSION] => fds.next(),
        _ => None,
    };
    let pipe = PrivateFd::open(|| pipe.ok_or(Error::Protocol("it offered no pipe of this version")))?;
    fcntl_setfl(&pipe, OFlags::NONBLOCK).map_err(failed("fcntl"))?;
    Ok(pipe)
}

pub(super) fn say_goodbye(socket: &PrivateFd) {
    // It fails only if nobody is left to hear it.
    let _ = net::send(socket, &[GOODBYE], SendFlags::NOSIGNAL);
}

pub(super) fn heard_goodbye(socket: &PrivateFd) -> bool {
    let mut word = [0];
    net::recv(socket, &mut word, RecvFlags::empty()).is_ok() && word == [GOODBYE]
}

/// An fd that becomes readable when a watched one gains bytes or room, or ends. It rings once for each change,
/// so an endpoint that is paused or full keeps nobody awake.
pub(super) struct Alarm(PrivateFd);

impl Alarm {
    pub(super) fn new() -> Result<Self> {
        PrivateFd::open(|| epoll::create(CreateFlags::CLOEXEC)).map(Self).map_err(failed("epoll_create"))
    }

    pub(super) fn watch(&self, fd: &PrivateFd, ep: Ep) -> Result<()> {
        let changes = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(self, fd, EventData::new_u64(ep.index() as u64), changes).map_err(failed("epoll_ctl"))
    }

    pub(super) fn unwatch(&self, fd: &PrivateFd) {
        let _ = epoll::delete(self, fd);
    }

    /// Hands over the indexes of the endpoints that it rang for. If there are many, it keeps ringing for the rest.
    pub(super) fn silence(&self, mut rang_for: impl FnMut(usize)) {
        let mut events = [MaybeUninit::uninit(); 64];
        if let Ok((events, _)) = epoll::wait(self, &mut events, AT_ONCE) {
            events.iter().for_each(|event| rang_for({ event.data }.u64() as usize));
        }
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
