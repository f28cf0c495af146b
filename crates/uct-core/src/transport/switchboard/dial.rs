//! The side that calls.
//!
//! No deadline runs while the peer's kernel holds the call: a peer that is stopped or busy is not dead. Over TCP,
//! that kernel must keep answering.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{SocketAddrAny, SocketFlags, SocketType, connect, socket_with, sockopt};
use ucs::os::PrivateFd;

use super::greeting::{Heard, MAGIC, Partial, VERSION, Verdict};
use super::poller::Source;
use super::{Identity, Line, Signal, State, Switchboard};
use crate::transport::{Core, Link};
use crate::{Ep, Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

const NOBODY: Error = Error::Unreachable(
    "nothing listens at its address: it has ended, or is on another host or network namespace",
);
const LOST: Error = Error::Unreachable("its host has stopped answering");

pub(super) struct Dial {
    peer: Identity,
    /// The one in use is last.
    routes: Vec<SocketAddrAny>,
    pub(super) socket: Option<PrivateFd>,
    /// Present once the greeting has been sent.
    answer: Option<Partial>,
    /// When to call again, to give up on a socket that is still connecting, or to check on a call that is held.
    deadline: Option<Instant>,
    pause: Duration,
    first_hang_up: Option<Instant>,
}

/// What became of one step.
enum Step {
    Waiting,
    CallAgain,
    TryNextRoute(Error),
    Fail(Error),
}

impl Dial {
    pub(super) fn new(peer: Identity, mut routes: Vec<SocketAddrAny>) -> Self {
        routes.reverse();
        Self {
            peer,
            routes,
            socket: None,
            answer: None,
            deadline: None,
            pause: FIRST_PAUSE,
            first_hang_up: None,
        }
    }
}

fn dial_at(lines: &mut [Option<Line>], index: usize) -> Option<(Ep, &mut Dial)> {
    match lines.get_mut(index)? {
        Some(Line { ep, state: State::Dialing(dial), .. }) => Some((*ep, dial)),
        _ => None,
    }
}

fn connect_failed(errno: Errno) -> Step {
    match errno {
        // A Unix socket's backlog is full.
        Errno::AGAIN | Errno::INTR => Step::CallAgain,
        Errno::CONNREFUSED | Errno::NOENT => Step::TryNextRoute(NOBODY),
        _ => Step::TryNextRoute(Error::os("connect", errno)),
    }
}

impl Switchboard {
    pub(super) fn dial<L: Link>(&mut self, core: &mut Core<L>, index: usize) {
        let step = self.start_call(index).unwrap_or_else(Step::TryNextRoute);
        self.take_step(core, index, step);
    }

    fn start_call(&mut self, index: usize) -> Result<Step> {
        let (_, dial) = dial_at(&mut self.lines, index).ok_or(NOBODY)?;
        let route = dial.routes.last().ok_or(NOBODY)?;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = PrivateFd::open(|| socket_with(route.address_family(), SocketType::STREAM, flags, None));
        let socket = socket.map_err(|errno| Error::os("socket", errno))?;
        let connected = match connect(&socket, route) {
            Ok(()) => true,
            Err(Errno::INPROGRESS) => false,
            Err(errno) => return Ok(connect_failed(errno)),
        };
        self.poller.add(&socket, Source::Dial(index), EventFlags::OUT)?;
        dial.socket = Some(socket);
        dial.deadline = Some(Instant::now() + self.timeout / dial.routes.len() as u32);
        self.hurry();
        Ok(if connected { self.greet(index) } else { Step::Waiting })
    }

    fn greet(&mut self, index: usize) -> Step {
        self.calls_made += 1;
        let mut hello = self.greeting(0, [0; 16]);
        let Some((_, Dial { peer, socket: Some(socket), answer, deadline, .. })) =
            dial_at(&mut self.lines, index)
        else {
            return Step::Waiting;
        };
        hello.secret = peer.secret;
        hello.send(socket.as_fd());
        self.poller.change(&*socket, Source::Dial(index), EventFlags::IN);
        // A Unix socket refuses, and has no need of it.
        let is_probed = self.keepalive.start(socket.as_fd()).is_ok();
        *deadline = is_probed.then(|| Instant::now() + self.keepalive.check_interval());
        *answer = Some(Partial::default());
        Step::Waiting
    }

    pub(super) fn hear_callee<L: Link>(
        &mut self,
        core: &mut Core<L>,
        index: usize,
        signals: &mut Vec<Signal>,
    ) {
        let Some((ep, dial)) = dial_at(&mut self.lines, index) else { return };
        let Some(socket) = &dial.socket else { return };
        let step = match dial.answer.as_mut().map(|answer| answer.read(socket.as_fd())) {
            None => sockopt::socket_error(socket)
                .and_then(|error| error)
                .map_or_else(connect_failed, |()| self.greet(index)),
            Some(Heard::NotYet) => return,
            Some(Heard::HungUp)
                if dial.first_hang_up.get_or_insert_with(Instant::now).elapsed() < self.timeout =>
            {
                Step::CallAgain
            }
            Some(Heard::HungUp) => Step::TryNextRoute(Error::TimedOut),
            Some(Heard::Whole(answer)) => {
                let refused = |why| Step::Fail(Error::Unreachable(why));
                let verdict = match answer.version.get() {
                    VERSION => Verdict::decode(answer.verdict.get()),
                    _ => Some(Verdict::WrongVersion),
                };
                match verdict.filter(|_| answer.magic == MAGIC) {
                    Some(Verdict::Welcome) if answer.iface == dial.peer.iface => {
                        let Some(socket) = dial.socket.take() else { return };
                        return signals.push(self.open(ep, socket, &answer, answer.calls.get()));
                    }
                    Some(Verdict::Crossed) => Step::CallAgain,
                    Some(Verdict::WrongVersion) => refused("it speaks another version of the handshake"),
                    Some(Verdict::TooManyEndpoints) => refused("it has reached its UCT_MAX_ENDPOINTS"),
                    Some(Verdict::TooManyFiles) => refused("it has reached its RLIMIT_NOFILE (ulimit -n)"),
                    _ => Step::TryNextRoute(Error::Unreachable("something else now listens at its address")),
                }
            }
        };
        self.take_step(core, index, step);
    }

    fn take_step<L: Link>(&mut self, core: &mut Core<L>, index: usize, step: Step) {
        let Some((ep, dial)) = dial_at(&mut self.lines, index) else { return };
        if !matches!(step, Step::Waiting) {
            dial.socket.take().into_iter().for_each(|socket| self.poller.remove(socket));
            (dial.answer, dial.deadline) = (None, None);
        }
        match step {
            Step::Waiting => {}
            Step::CallAgain => {
                dial.deadline = Some(Instant::now() + dial.pause);
                dial.pause = (dial.pause * 2).min(LONGEST_PAUSE);
            }
            Step::TryNextRoute(_) if dial.routes.len() > 1 => {
                dial.routes.pop();
                dial.first_hang_up = None;
                return self.dial(core, index);
            }
            Step::TryNextRoute(error) | Step::Fail(error) => core.end(ep, Err(error)),
        }
        if let Some(deadline) = dial.deadline {
            self.note_deadline(deadline);
        }
    }

    pub(super) fn expire_dials<L: Link>(&mut self, core: &mut Core<L>) {
        let now = Instant::now();
        for index in 0..self.lines.len() {
            let Some((_, dial)) = dial_at(&mut self.lines, index) else { continue };
            let Some(deadline) = dial.deadline else { continue };
            let step = match &dial.socket {
                _ if deadline > now => Step::Waiting,
                None => self.start_call(index).unwrap_or_else(Step::TryNextRoute),
                Some(_) if dial.answer.is_none() => Step::TryNextRoute(Error::TimedOut),
                Some(socket) if self.keepalive.is_lost(socket.as_fd()) => Step::Fail(LOST),
                Some(_) => {
                    dial.deadline = Some(now + self.keepalive.check_interval());
                    Step::Waiting
                }
            };
            self.take_step(core, index, step);
        }
    }
}
