//! The side that is called.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};
use ucs::os::PrivateFd;

use super::greeting::{Greeting, Heard, MAGIC, Partial, VERSION, Verdict};
use super::poller::Source;
use super::{Line, Signal, State, Switchboard};
use crate::transport::{Core, Link};
use crate::{Ep, Error, Result};

/// The most fds that strangers can take. A real caller that is pushed out calls again.
const MAX_CALLERS: usize = 64;
/// How long callers stay in the backlog when the system cannot hand one over.
const REST: Duration = Duration::from_millis(100);

pub(super) struct Caller {
    socket: PrivateFd,
    heard: Partial,
    deadline: Instant,
}

pub(super) fn spare_fd() -> Result<PrivateFd> {
    PrivateFd::open(|| eventfd(0, EventfdFlags::CLOEXEC)).map_err(|errno| Error::os("eventfd", errno))
}

impl Switchboard {
    pub(super) fn accept<L: Link>(&mut self, core: &mut Core<L>, listener: usize, signals: &mut Vec<Signal>) {
        for _ in 0..MAX_CALLERS {
            let socket = match self.next_caller(listener) {
                Ok(socket) => socket,
                Err(Errno::MFILE | Errno::NFILE) => return self.turn_away(listener),
                Err(errno) => return self.rest_after(errno, listener),
            };
            if self.callers.len() == MAX_CALLERS
                && let Some((oldest, _)) = self.callers.iter().min_by_key(|(_, caller)| caller.deadline)
            {
                self.drop_caller(oldest);
            }
            let (index, deadline) = (self.callers.vacant_key(), Instant::now() + self.timeout);
            if self.poller.add(&socket, Source::Caller(index), EventFlags::IN).is_ok() {
                self.callers.insert(Caller { socket, heard: Partial::default(), deadline });
                self.note_deadline(deadline);
                self.hear_caller(core, index, signals);
            }
        }
    }

    fn next_caller(&self, listener: usize) -> Result<PrivateFd, Errno> {
        PrivateFd::open(|| {
            accept_with(&self.listeners[listener], SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)
        })
    }

    fn turn_away(&mut self, listener: usize) {
        self.spare_fd = None;
        match self.next_caller(listener) {
            Ok(socket) => {
                tracing::warn!(error = %Error::os("accept", Errno::MFILE), "a caller was turned away");
                self.refusal(Verdict::TooManyFiles).send(socket.as_fd());
            }
            Err(errno) => self.rest_after(errno, listener),
        }
        self.spare_fd = spare_fd().ok();
    }

    /// A caller that stays in the backlog keeps the listener readable, which would prevent all sleep.
    fn rest_after(&mut self, errno: Errno, listener: usize) {
        if !matches!(errno, Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) {
            self.poller.change(&self.listeners[listener], Source::Listener(listener), EventFlags::empty());
            self.resting = true;
            self.note_deadline(Instant::now() + REST);
        }
    }

    pub(super) fn end_rest(&mut self) {
        if std::mem::take(&mut self.resting) {
            self.spare_fd = self.spare_fd.take().or_else(|| spare_fd().ok());
            for (index, listener) in self.listeners.iter().enumerate() {
                self.poller.change(listener, Source::Listener(index), EventFlags::IN);
            }
        }
    }

    pub(super) fn hear_caller<L: Link>(
        &mut self,
        core: &mut Core<L>,
        index: usize,
        signals: &mut Vec<Signal>,
    ) {
        let Some(caller) = self.callers.get_mut(index) else { return };
        let hello = match caller.heard.read(caller.socket.as_fd()) {
            Heard::NotYet => return,
            Heard::Whole(hello) if hello.magic == MAGIC => hello,
            _ => return self.drop_caller(index),
        };
        match self.judge(core, &hello) {
            Ok(ep) => {
                let socket = self.callers.remove(index).socket;
                self.greeting(Verdict::Welcome as u64, [0; 16]).send(socket.as_fd());
                self.mute(ep);
                signals.push(self.open(ep, socket, &hello, 0));
            }
            Err(verdict) => {
                tracing::debug!(?verdict, "a caller was refused");
                self.refusal(verdict).send(self.callers[index].socket.as_fd());
                self.drop_caller(index);
            }
        }
    }

    /// Finds the endpoint for a caller. When two ifaces call each other, the call of the lower id is used.
    fn judge<L: Link>(&mut self, core: &mut Core<L>, hello: &Greeting) -> Result<Ep, Verdict> {
        if hello.version != VERSION {
            return Err(Verdict::WrongVersion);
        }
        if !self.identity.has_secret(hello.secret) {
            return Err(Verdict::WrongSecret);
        }
        let peer = hello.iface.get();
        if peer == self.identity.iface {
            return core.admit().map_err(|_| Verdict::TooManyEndpoints);
        }
        match self.peers.get(&peer).and_then(|ep| self.lines[ep.index()].as_ref()) {
            Some(&Line { ep, state: State::Dialing(_), .. }) if core.is_open(ep) => {
                if peer < self.identity.iface { Ok(ep) } else { Err(Verdict::Crossed) }
            }
            Some(&Line { state: State::Open { abandoned_calls, .. }, .. })
                if hello.calls <= abandoned_calls =>
            {
                Err(Verdict::Crossed)
            }
            _ => {
                let ep = core.admit().map_err(|_| Verdict::TooManyEndpoints)?;
                self.peers.insert(peer, ep);
                Ok(ep)
            }
        }
    }

    /// A stranger learns nothing from it.
    pub(super) fn refusal(&self, verdict: Verdict) -> Greeting {
        Greeting {
            iface: 0.into(),
            process: 0.into(),
            calls: 0.into(),
            ..self.greeting(verdict as u64, [0; 16])
        }
    }

    pub(super) fn expire_callers(&mut self) {
        let now = Instant::now();
        for index in 0..self.callers.capacity() {
            match self.callers.get(index).map(|caller| caller.deadline) {
                Some(deadline) if deadline <= now => self.drop_caller(index),
                Some(deadline) => self.note_deadline(deadline),
                None => {}
            }
        }
    }

    fn drop_caller(&mut self, index: usize) {
        self.poller.remove(self.callers.remove(index).socket);
    }
}
