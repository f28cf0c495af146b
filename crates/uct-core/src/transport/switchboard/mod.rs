//! Gives each pair of ifaces one stream socket, whichever of them calls, and watches it.

mod answer;
mod dial;
mod greeting;
mod pace;
mod poller;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use answer::Caller;
use dial::Dial;
pub use greeting::Identity;
use greeting::{Greeting, MAGIC, VERSION};
use pace::Pace;
use poller::{Poller, Source};
use rustix::event::epoll::EventFlags;
use rustix::net::{SocketAddrAny, getpeername};
use slab::Slab;
use ucs::os::{PrivateFd, Process};

use super::network::Keepalive;
use super::{Core, Link};
use crate::settings::CONNECT_TIMEOUT;
use crate::{Ep, Result, Settings};

/// What a [`Switchboard`] has found.
#[derive(Debug)]
#[non_exhaustive]
pub enum Signal {
    /// The endpoint has its socket, and both sides know each other.
    #[non_exhaustive]
    Opened {
        /// The endpoint, which is admitted and not yet established.
        ep: Ep,
        /// The socket, which does not block.
        socket: Arc<PrivateFd>,
        /// For [`Core::establish`].
        peer_process: u64,
    },
    /// The endpoint's socket has bytes, has hung up, or has the room that was [asked for](Switchboard::want).
    Readable(Ep),
    /// The peer's process has ended, although something else may hold its socket open.
    Died(Ep),
    /// An fd given to [`Switchboard::watch`] is readable.
    Device,
}

/// The sockets of one iface, and its one fd. It knows nothing of what is said after the greeting.
pub struct Switchboard {
    poller: Poller,
    identity: Identity,
    timeout: Duration,
    keepalive: Keepalive,
    listeners: Vec<PrivateFd>,
    /// Given up for a moment when there are no others, to tell a caller so.
    spare_fd: Option<PrivateFd>,
    /// A listener is not watched until the next deadline.
    resting: bool,
    /// Those who have called and not yet said who they are.
    callers: Slab<Caller>,
    /// By the index of the endpoint.
    lines: Vec<Option<Line>>,
    /// The newest endpoint to each peer iface.
    peers: HashMap<u64, Ep>,
    calls_made: u64,
    /// The earliest deadline of a caller, a dial or a rest.
    next_deadline: Option<Instant>,
    pace: Pace,
}

struct Line {
    ep: Ep,
    peer: u64,
    state: State,
}

enum State {
    Dialing(Box<Dial>),
    Open {
        socket: Arc<PrivateFd>,
        wanted: EventFlags,
        process: Option<PrivateFd>,
        /// The peer's calls up to this number are ones that it gave up for this line.
        abandoned_calls: u64,
    },
}

impl Switchboard {
    /// A switchboard that answers on `listeners`, which do not block.
    ///
    /// # Errors
    /// If the system has no fds to give.
    pub fn new(listeners: Vec<PrivateFd>, settings: &Settings) -> Result<Self> {
        let poller = Poller::new()?;
        for (index, listener) in listeners.iter().enumerate() {
            poller.add(listener, Source::Listener(index), EventFlags::IN)?;
        }
        Ok(Self {
            poller,
            identity: Identity::random(),
            timeout: settings.get(&CONNECT_TIMEOUT),
            keepalive: Keepalive::new(settings),
            listeners,
            spare_fd: Some(answer::spare_fd()?),
            resting: false,
            callers: Slab::new(),
            lines: Vec::new(),
            peers: HashMap::new(),
            calls_made: 0,
            next_deadline: None,
            pace: Pace::default(),
        })
    }

    /// What peers need in this iface's address, beside the place of its sockets.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Returns the open endpoint to `peer`, or makes one and calls it at each of `routes` in turn.
    ///
    /// # Errors
    /// [`Error::Limit`](crate::Error::Limit).
    pub fn connect<L: Link>(
        &mut self,
        core: &mut Core<L>,
        peer: Identity,
        routes: Vec<SocketAddrAny>,
    ) -> Result<Ep> {
        if let Some(&ep) = self.peers.get(&peer.iface).filter(|&&ep| core.is_open(ep)) {
            core.claim(ep);
            return Ok(ep);
        }
        let ep = core.admit()?;
        core.claim(ep);
        self.peers.insert(peer.iface, ep);
        self.set_line(ep, peer.iface, State::Dialing(Box::new(Dial::new(peer, routes))));
        self.dial(core, ep.index());
        Ok(ep)
    }

    /// Whether [`poll`](Self::poll) is due: once per tick of the kernel's clock, after sleep, and during handshakes.
    #[inline(always)]
    pub fn is_due(&mut self) -> bool {
        self.pace.is_due()
    }

    /// Moves handshakes on, and appends what the transport must know to `signals`. Returns how much it did.
    pub fn poll<L: Link>(&mut self, core: &mut Core<L>, signals: &mut Vec<Signal>) -> usize {
        let mut work = 0;
        for source in self.poller.ready() {
            work += 1;
            match source {
                Source::Timer => work -= 1,
                Source::Device => signals.push(Signal::Device),
                Source::Listener(index) => self.accept(core, index, signals),
                Source::Caller(index) => self.hear_caller(core, index, signals),
                Source::Dial(index) => self.hear_callee(core, index, signals),
                Source::Socket(index) => signals.extend(self.ep_at(index).map(Signal::Readable)),
                Source::Process(index) => signals.extend(self.ep_at(index).map(Signal::Died)),
            }
        }
        if work + 1 >= poller::MAX_EVENTS {
            self.pace.poll_next_time();
        } else {
            self.pace.polled();
        }
        if self.next_deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            self.end_rest();
            self.expire_callers();
            self.expire_dials(core);
        }
        work
    }

    /// Has every `progress` poll for a while, as a step of a handshake is expected.
    pub fn hurry(&mut self) {
        self.pace.hurry();
    }

    /// Prepares to sleep, until `time` at the latest.
    pub fn arm(&mut self, time: Option<Instant>) {
        self.pace.poll_next_time();
        if let Some(time) = time.into_iter().chain(self.next_deadline).min() {
            self.poller.wake_at(time);
        }
    }

    /// Has `fd` wake the iface's own.
    ///
    /// # Errors
    /// If the system refuses.
    pub fn watch(&mut self, fd: impl AsFd) -> Result<()> {
        self.poller.add(fd, Source::Device, EventFlags::IN)
    }

    /// Undoes [`watch`](Self::watch).
    pub fn unwatch(&mut self, fd: impl AsFd) {
        self.poller.remove(fd);
    }

    /// Has the socket of `ep` signal while it has `bytes`, and while it has `room`. With neither, even a hang-up
    /// goes unseen.
    pub fn want(&mut self, ep: Ep, bytes: bool, room: bool) {
        let Some(Some(Line { state: State::Open { socket, wanted, .. }, .. })) =
            self.lines.get_mut(ep.index())
        else {
            return;
        };
        let mut flags = EventFlags::empty();
        flags.set(EventFlags::IN, bytes);
        flags.set(EventFlags::OUT, room);
        match std::mem::replace(wanted, flags) {
            was if was == flags => {}
            _ if flags.is_empty() => self.poller.remove(socket),
            // If the kernel has no memory for it, the next call tries again.
            was if was.is_empty()
                && self.poller.add(&*socket, Source::Socket(ep.index()), flags).is_err() =>
            {
                *wanted = was
            }
            _ => self.poller.change(socket, Source::Socket(ep.index()), flags),
        }
    }

    /// Gives no more signals for `ep`, whose peer is gone.
    pub fn mute(&mut self, ep: Ep) {
        match self.lines.get(ep.index()).and_then(Option::as_ref).map(|line| &line.state) {
            Some(State::Open { socket, process, .. }) => {
                process.iter().chain([&**socket]).for_each(|fd| self.poller.remove(fd));
            }
            Some(State::Dialing(dial)) => dial.socket.iter().for_each(|fd| self.poller.remove(fd)),
            None => {}
        }
    }

    /// Lets go of the socket of `ep`.
    pub fn forget(&mut self, ep: Ep) {
        self.mute(ep);
        if let Some(line) = self.lines.get_mut(ep.index()).and_then(Option::take)
            && self.peers.get(&line.peer) == Some(&ep)
        {
            self.peers.remove(&line.peer);
        }
    }

    /// The IP address and port at the other end of the socket of `ep`.
    pub fn peer_name(&self, ep: Ep) -> Option<String> {
        let State::Open { socket, .. } = &self.lines.get(ep.index())?.as_ref()?.state else { return None };
        Some(SocketAddr::try_from(getpeername(socket).ok()??).ok()?.to_string())
    }

    fn ep_at(&self, index: usize) -> Option<Ep> {
        Some(self.lines.get(index)?.as_ref()?.ep)
    }

    fn set_line(&mut self, ep: Ep, peer: u64, state: State) {
        if self.lines.len() <= ep.index() {
            self.lines.resize_with(ep.index() + 1, || None);
        }
        self.lines[ep.index()] = Some(Line { ep, peer, state });
    }

    /// Makes `socket`, which the poller already watches, the line of `ep`.
    fn open(&mut self, ep: Ep, socket: PrivateFd, heard: &Greeting, abandoned_calls: u64) -> Signal {
        let socket = Arc::new(socket);
        self.poller.change(&socket, Source::Socket(ep.index()), EventFlags::IN);
        let process = ucs::os::peer_pidfd(socket.as_fd())
            .filter(|pidfd| self.poller.add(pidfd, Source::Process(ep.index()), EventFlags::IN).is_ok());
        self.set_line(
            ep,
            heard.iface.get(),
            State::Open { socket: socket.clone(), wanted: EventFlags::IN, process, abandoned_calls },
        );
        self.hurry();
        Signal::Opened { ep, socket, peer_process: heard.process.get() }
    }

    fn greeting(&self, verdict: u64, secret: [u8; 16]) -> Greeting {
        Greeting {
            magic: MAGIC,
            version: VERSION.into(),
            verdict: verdict.into(),
            secret,
            iface: self.identity.iface.into(),
            process: Process::current().id().into(),
            calls: self.calls_made.into(),
        }
    }

    fn note_deadline(&mut self, deadline: Instant) {
        self.next_deadline = Some(self.next_deadline.map_or(deadline, |next| next.min(deadline)));
    }
}

impl AsFd for Switchboard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl fmt::Debug for Switchboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Switchboard").field("identity", &self.identity).finish_non_exhaustive()
    }
}
