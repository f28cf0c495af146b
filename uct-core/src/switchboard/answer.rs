//! The side that is called.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};
use rustix::process::{Resource, getrlimit};
use ucs::os::PrivateFd;

use super::dial::Dial;
use super::exchange::Exchange;
use super::greeting::{Greeting, MAGIC, Unheard, VERSION, Verdict};
use super::source::Source;
use super::{Extent, Notice, Switchboard};
use crate::encryption::Proof;
use crate::engine::bond::RailId;
use crate::engine::endpoint::Endpoints;
use crate::error::warn_aloud;
use crate::listener::HUNG_UP;
use crate::{Ep, Error, Result};

/// The most fds that strangers can take. A real caller that is pushed out calls again.
const MAX_CALLERS: usize = 64;
/// So many fds, or an eighth of a lower limit, are never given to callers.
const RESERVED_FDS: u64 = 32;
/// How long callers stay in the backlog when the system cannot hand one over.
const REST: Duration = Duration::from_millis(100);
/// For this long a caller in the middle of a handshake is not pushed out, and new ones wait in the backlog instead.
pub(crate) const HANDSHAKE_TIME: Duration = Duration::from_secs(1);
pub(crate) const SHORT_REST: Duration = Duration::from_millis(2);

pub(super) struct Caller {
    pub(super) socket: Arc<PrivateFd>,
    extent: Extent,
    exchange: Exchange,
    deadline: Instant,
    /// The endpoint that waits for it, if it is a listener's client.
    expected_by: Option<Ep>,
}

pub(super) fn spare_fd() -> Result<PrivateFd> {
    PrivateFd::open(|| eventfd(0, EventfdFlags::CLOEXEC)).map_err(|errno| Error::os("eventfd", errno))
}

/// Whether `socket` has one of the last fds, which are left to the program. The kernel always gives the lowest that is free.
fn is_in_reserve(socket: &PrivateFd) -> bool {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    socket.as_fd().as_raw_fd() as u64 >= limit - RESERVED_FDS.min(limit / 8)
}

impl Switchboard {
    pub(super) fn accept(&mut self, endpoints: &mut Endpoints, listener: usize, notices: &mut Vec<Notice>) {
        for _ in 0..MAX_CALLERS {
            let strangers = || self.callers.iter().filter(|(_, caller)| caller.expected_by.is_none());
            let is_crowded = strangers().count() >= MAX_CALLERS;
            let spared_from = Instant::now() + self.timeout.saturating_sub(HANDSHAKE_TIME);
            let pushable =
                strangers().filter(|(_, it)| !it.exchange.is_shaking_hands() || it.deadline < spared_from);
            let oldest = pushable.min_by_key(|(_, caller)| caller.deadline).map(|(index, _)| index);
            if is_crowded && oldest.is_none() {
                return self.rest(listener, SHORT_REST);
            }
            let socket = match self.next_caller(listener) {
                Ok(socket) => socket,
                Err(Errno::MFILE | Errno::NFILE) => return self.turn_away(listener),
                Err(errno) => return self.rest_after(errno, listener),
            };
            oldest
                .filter(|_| is_crowded)
                .into_iter()
                .for_each(|it| self.drop_caller(endpoints, it, Error::TimedOut));
            let (extent, deadline) = (self.listeners[listener].1, Instant::now() + self.timeout);
            if let Ok(index) = self.add_caller(socket.into(), extent, deadline, None) {
                self.hear_caller(endpoints, index, notices);
            }
        }
    }

    pub(super) fn add_caller(
        &mut self,
        socket: Arc<PrivateFd>,
        extent: Extent,
        deadline: Instant,
        expected_by: Option<Ep>,
    ) -> Result<usize> {
        self.watch.add(&socket, Source::Caller(self.callers.vacant_key()), EventFlags::IN)?;
        self.note_deadline(deadline);
        self.hurry();
        let exchange = Exchange::new(self.encrypt.need_on(&socket));
        Ok(self.callers.insert(Caller { socket, extent, exchange, deadline, expected_by }))
    }

    fn next_caller(&self, listener: usize) -> Result<PrivateFd, Errno> {
        PrivateFd::open(|| {
            accept_with(&self.listeners[listener].0, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)
        })
    }

    fn note_no_fds(&mut self) -> Verdict {
        if !std::mem::replace(&mut self.has_lacked_fds, true) {
            warn_aloud(format_args!(
                "callers are turned away, as this process is near its RLIMIT_NOFILE (ulimit -n)"
            ));
        }
        Verdict::TooManyFiles
    }

    fn turn_away(&mut self, listener: usize) {
        self.spare_fd = None;
        match self.next_caller(listener) {
            Ok(socket) => {
                Greeting::anonymous(self.note_no_fds() as u64).send(socket.as_fd());
            }
            Err(errno) => self.rest_after(errno, listener),
        }
        self.spare_fd = spare_fd().ok();
    }

    fn rest_after(&mut self, errno: Errno, listener: usize) {
        if !matches!(errno, Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) {
            self.rest(listener, REST);
        }
    }

    /// A caller that stays in the backlog keeps the listener readable, which would prevent all sleep.
    fn rest(&mut self, listener: usize, pause: Duration) {
        self.watch.change(&self.listeners[listener].0, Source::Listener(listener), EventFlags::empty());
        self.resting = true;
        self.note_deadline(Instant::now() + pause);
    }

    pub(super) fn end_rest(&mut self) {
        if std::mem::take(&mut self.resting) {
            self.spare_fd = self.spare_fd.take().or_else(|| spare_fd().ok());
            self.watch_listeners();
        }
    }

    pub(super) fn watch_listeners(&self) {
        for (index, (listener, _)) in self.listeners.iter().enumerate() {
            self.watch.change(listener, Source::Listener(index), EventFlags::IN);
        }
    }

    pub(super) fn hear_caller(&mut self, endpoints: &mut Endpoints, index: usize, notices: &mut Vec<Notice>) {
        let Some(caller) = self.callers.get_mut(index) else { return };
        let (extent, expected_by) = (caller.extent, caller.expected_by);
        let hello = match caller.exchange.hear_hello(caller.socket.as_fd(), self.identity, &self.keys) {
            Err(Unheard::NotYet) => return,
            Ok(hello) if hello.magic == MAGIC => hello,
            Ok(_) => {
                return self.drop_caller(
                    endpoints,
                    index,
                    Error::Protocol("it does not greet as an iface does"),
                );
            }
            Err(Unheard::HungUp) => return self.drop_caller(endpoints, index, HUNG_UP),
        };
        let proof = caller.exchange.proof;
        let room = if is_in_reserve(&caller.socket) { Err(self.note_no_fds()) } else { Ok(()) };
        match room.and_then(|()| self.judge(endpoints, &hello, proof, extent)) {
            Ok((ep, transport)) => {
                let Caller { socket, exchange, .. } = self.callers.remove(index);
                let mut welcome = self
                    .greeting(Verdict::Welcome as u64)
                    .with_transports([self.transports[transport].0].into_iter());
                let bonding = self.answer_proposal(&hello, transport, &mut welcome);
                let cipher = exchange.cipher_after(&exchange.answer(socket.as_fd(), welcome));
                self.mute(ep);
                // A lane that heard of the end of its old socket would mute the new one.
                notices.retain(|notice| !matches!(notice, Notice::Socket(of, _) if *of == ep));
                notices.push(self.open(ep, (socket, cipher), transport, (&hello, proof), false, bonding));
                if let Some(ep) = expected_by {
                    self.stop_expecting(endpoints, ep, HUNG_UP);
                }
            }
            Err(verdict) => {
                tracing::debug!(?verdict, "a caller was refused");
                let Caller { socket, exchange, .. } = &self.callers[index];
                exchange.answer(socket.as_fd(), Greeting::anonymous(verdict as u64));
                self.drop_caller(
                    endpoints,
                    index,
                    Error::Unreachable("its iface was refused, and has been told why"),
                );
            }
        }
    }

    /// Finds the endpoint for a caller, and the rank of its transport.
    fn judge(
        &mut self,
        endpoints: &mut Endpoints,
        hello: &Greeting,
        proof: Option<Proof>,
        extent: Extent,
    ) -> Result<(Ep, usize), Verdict> {
        if hello.version != VERSION {
            return Err(Verdict::WrongVersion);
        }
        if !self.identity.has_secret(hello.secret) {
            return Err(Verdict::WrongSecret);
        }
        let rank_of =
            |name: &[u8]| self.transports.iter().position(|it| it.0.as_bytes() == name && it.1 == extent);
        let transport = hello.transports().find_map(rank_of).ok_or(Verdict::NoTransport)?;
        let (peer, invitation) = (hello.iface.get(), hello.invitation.get());
        if hello.rail != 0 {
            let transport = self
                .carriers
                .for_call(transport, RailId::decode(hello.rail.get()))
                .ok_or(Verdict::NoTransport)?;
            return Ok((self.add_line(endpoints.admit_rail(), peer).ep, transport));
        }
        let is_connecting =
            |ep: &Ep| endpoints.get(*ep).is_some_and(|it| !it.is_established && it.check_open().is_ok());
        let waiting = match invitation {
            0 if peer == self.identity.iface => None,
            0 => self.waiting_for(peer, hello)?.filter(is_connecting),
            _ => Some(
                self.invitations
                    .get(&invitation)
                    .copied()
                    .filter(is_connecting)
                    .ok_or(Verdict::NotInvited)?,
            ),
        };
        let line = waiting.and_then(|ep| self.lines[ep.index()].as_ref());
        let own_call = line.and_then(|line| line.dial.as_deref());
        if own_call.zip(proof).is_some_and(|(dial, proof)| !dial.peer.is_proved_by(&proof)) {
            return Err(Verdict::WrongSecret);
        }
        if !self.takes_callers && own_call.is_none() {
            return Err(Verdict::TooManyMessages);
        }
        let ep = match waiting {
            // When the calls of two ifaces both get through, that of the lower id is used.
            Some(_) if own_call.is_some_and(Dial::has_got_through) && peer > self.identity.iface => {
                return Err(Verdict::Crossed);
            }
            Some(ep) => ep,
            None => {
                let ep = endpoints.admit(false).map_err(|_| Verdict::TooManyEndpoints)?;
                self.add_line(ep, peer);
                if peer != self.identity.iface {
                    self.peers.insert(peer, ep);
                }
                ep
            }
        };
        Ok((ep, transport))
    }

    /// The newest endpoint to `peer`, unless this call is one that it has given up since.
    fn waiting_for(&self, peer: u64, hello: &Greeting) -> Result<Option<Ep>, Verdict> {
        let Some(line) = self.peers.get(&peer).and_then(|ep| self.lines[ep.index()].as_ref()) else {
            return Ok(None);
        };
        match line.abandoned_calls {
            Some(abandoned) if hello.calls <= abandoned => Err(Verdict::Crossed),
            _ => Ok(Some(line.ep)),
        }
    }

    pub(super) fn expire_callers(&mut self, endpoints: &mut Endpoints) {
        let now = Instant::now();
        for index in 0..self.callers.capacity() {
            match self.callers.get(index).map(|caller| caller.deadline) {
                Some(deadline) if deadline <= now => self.drop_caller(endpoints, index, Error::TimedOut),
                Some(deadline) => self.note_deadline(deadline),
                None => {}
            }
        }
    }

    fn drop_caller(&mut self, endpoints: &mut Endpoints, index: usize, why: Error) {
        let caller = self.callers.remove(index);
        self.watch.remove(caller.socket);
        if let Some(ep) = caller.expected_by {
            self.stop_expecting(endpoints, ep, why);
        }
    }
}
