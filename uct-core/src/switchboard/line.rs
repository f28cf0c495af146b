//! One endpoint's socket, from the call to the end.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::Instant;

use rustix::event::epoll::EventFlags;
use rustix::net::getpeername;
use ucs::os::PrivateFd;

use super::dial::Dial;
use super::greeting::Greeting;
use super::source::Source;
use super::{Bonding, CallState, Extent, Notice, Switchboard};
use crate::encryption::{Cipher, Proof};
use crate::network::{Network, Silence};
use crate::{Ep, Error, PeerId, Reason};

pub(super) struct Line {
    pub(super) ep: Ep,
    pub(super) peer: u64,
    pub(super) connection: Option<Connection>,
    /// Its connection has gone to its first rail.
    pub(super) is_bond: bool,
    /// This side's ways to the peer, until the endpoint is established. They rest while it has a connection.
    pub(super) dial: Option<Box<Dial>>,
    /// The number that a listener has given its client, or zero.
    pub(super) invitation: u64,
    /// That client's connection to the listener is still among the callers.
    pub(super) is_expected: bool,
    pub(super) call: Weak<CallState>,
    /// The ranks of the transports that this side has ruled out, and why.
    pub(super) passed_over: Vec<(usize, Reason)>,
    /// The connection is one that this side made.
    pub(super) has_called: bool,
    /// The peer's calls up to this number are ones that it gave up for that connection.
    pub(super) abandoned_calls: Option<u64>,
    /// What the peer has shown of itself, if the handshake was encrypted.
    pub(super) proof: Option<Proof>,
}

pub(super) struct Connection {
    socket: Arc<PrivateFd>,
    wanted: EventFlags,
    process: Option<PrivateFd>,
    silence: Silence,
}

impl Line {
    pub(super) fn is_connected(&self) -> bool {
        self.connection.is_some() || self.is_bond
    }
}

impl Switchboard {
    pub(super) fn line(&mut self, ep: Ep) -> Option<&mut Line> {
        self.lines.get_mut(ep.index())?.as_mut().filter(|line| line.ep == ep)
    }

    pub(super) fn add_line(&mut self, ep: Ep, peer: u64) -> &mut Line {
        if self.lines.len() <= ep.index() {
            self.lines.resize_with(ep.index() + 1, || None);
        }
        self.lines[ep.index()].insert(Line {
            ep,
            peer,
            connection: None,
            is_bond: false,
            dial: None,
            invitation: 0,
            is_expected: false,
            call: Weak::new(),
            passed_over: Vec::new(),
            has_called: false,
            abandoned_calls: None,
            proof: None,
        })
    }

    /// Makes `socket`, which is watched already, the connection of `ep`.
    pub(super) fn open(
        &mut self,
        ep: Ep,
        (socket, cipher): (Arc<PrivateFd>, Option<Cipher>),
        transport: usize,
        (heard, proof): (&Greeting, Option<Proof>),
        has_called: bool,
        bonding: Option<Bonding>,
    ) -> Notice {
        self.watch.change(&socket, Source::Socket(ep.index()), EventFlags::IN);
        let process = match (self.transports[transport].1, &self.network) {
            (Extent::Network, Some(network)) => {
                // It fails only for a socket that has ended, which its lane will find.
                let _ = network.tune(&socket);
                None
            }
            _ => ucs::os::peer_pidfd(socket.as_fd())
                .filter(|pidfd| self.watch.add(pidfd, Source::Process(ep.index()), EventFlags::IN).is_ok()),
        };
        if let Some(line) = self.line(ep) {
            line.abandoned_calls = Some(if has_called { heard.calls.get() } else { 0 });
            line.connection = Some(Connection {
                socket: socket.clone(),
                wanted: EventFlags::IN,
                process,
                silence: Silence::default(),
            });
            (line.peer, line.has_called, line.proof) = (heard.iface.get(), has_called, proof);
        }
        self.hurry();
        Notice::Opened { ep, socket, cipher, transport, peer_process: heard.process.get(), bonding }
    }

    /// Moves the connection of a new bond to its first rail.
    pub(crate) fn hand_over(&mut self, bond: Ep, rail: Ep) {
        let Some(line) = self.line(bond) else { return };
        let (peer, connection) = (line.peer, line.connection.take());
        line.is_bond = true;
        if let Some(Connection { socket, wanted, .. }) = &connection {
            self.watch.change(socket, Source::Socket(rail.index()), *wanted);
        }
        self.add_line(rail, peer).connection = connection;
    }

    pub(crate) fn established(&mut self, ep: Ep) {
        if let Some(line) = self.line(ep) {
            line.dial = None;
        }
    }

    /// Has the socket of `ep` signal while it has `bytes`, and while it has `room`. With neither, even a hang-up
    /// goes unseen.
    pub fn want(&mut self, ep: Ep, bytes: bool, room: bool) {
        let Some(Some(Line { connection: Some(Connection { socket, wanted, .. }), .. })) =
            self.lines.get_mut(ep.index())
        else {
            return;
        };
        let (mut flags, source) = (EventFlags::empty(), Source::Socket(ep.index()));
        flags.set(EventFlags::IN, bytes);
        flags.set(EventFlags::OUT, room);
        match std::mem::replace(wanted, flags) {
            was if was == flags => {}
            _ if flags.is_empty() => self.watch.remove(socket),
            // If the kernel has no memory for it, the next call tries again.
            was if was.is_empty() && self.watch.add(&*socket, source, flags).is_err() => *wanted = was,
            _ => self.watch.change(socket, source, flags),
        }
    }

    /// Gives no more signals for the socket of `ep`.
    pub fn mute(&mut self, ep: Ep) {
        let Some(Some(line)) = self.lines.get_mut(ep.index()) else { return };
        if let Some(Connection { socket, process, .. }) = &line.connection {
            process.iter().chain([&**socket]).for_each(|fd| self.watch.remove(fd));
        }
        if let Some(dial) = &mut line.dial {
            dial.hang_up(&self.watch);
        }
    }

    /// Lets go of the socket of `ep`, which has ended for this reason.
    pub(crate) fn forget(&mut self, ep: Ep, why: Error) {
        self.mute(ep);
        self.line(ep).and_then(|line| line.call.upgrade()).inspect(|call| call.conclude(Err(why)));
        let Some(line) = self.lines.get_mut(ep.index()).and_then(Option::take) else { return };
        for (table, key) in [(&mut self.peers, line.peer), (&mut self.invitations, line.invitation)] {
            if table.get(&key) == Some(&ep) {
                table.remove(&key);
            }
        }
    }

    /// Whether the peer's kernel has stopped acknowledging what was sent on `ep`, if any of that is unacknowledged.
    pub(crate) fn is_silent(&mut self, ep: Ep, now: Instant) -> Option<bool> {
        let Connection { socket, silence, .. } = self.line(ep)?.connection.as_mut()?;
        Network::has_unacknowledged(&**socket).then(|| silence.is_too_long(socket.as_fd(), now))
    }

    pub(crate) fn peer_id(&self, ep: Ep) -> Option<PeerId> {
        self.lines
            .get(ep.index())?
            .as_ref()
            .filter(|line| line.ep == ep && line.peer != 0)
            .map(|line| PeerId(line.peer))
    }

    /// The IP address and port at the other end of the socket of `ep`.
    pub(crate) fn peer_name(&self, ep: Ep) -> Option<String> {
        Some(SocketAddr::try_from(getpeername(self.socket_of(ep)?).ok()??).ok()?.to_string())
    }

    /// The one interface that carries `ep`, if its transport has all of the iface's as its `device`.
    pub(crate) fn device_of(&self, ep: Ep, device: &str) -> Option<&str> {
        let network = self.network.as_ref().filter(|network| network.device() == device)?;
        network.device_of(self.socket_of(ep)?).filter(|&own| own != device)
    }

    fn socket_of(&self, ep: Ep) -> Option<&PrivateFd> {
        Some(&self.lines.get(ep.index())?.as_ref()?.connection.as_ref()?.socket)
    }

    /// Why the transport of this rank does not carry `ep`, as far as that is known.
    pub(crate) fn reason_against(&self, ep: Ep, rank: usize, has_chosen: bool) -> Option<Reason> {
        let line = self
            .lines
            .get(ep.index())?
            .as_ref()
            .filter(|_| self.carriers.only_for_rails() >> rank & 1 == 0)?;
        if self.transports[rank].1 == Extent::Itself && line.peer != self.identity.iface {
            return Some(Reason::OnlyItself);
        }
        let noted = line.passed_over.iter().find(|it| it.0 == rank).map(|it| it.1.clone());
        noted.or(has_chosen.then_some(if line.has_called { Reason::Outranked } else { Reason::PeerChose }))
    }
}
