//! The side that calls.
//!
//! No deadline runs while the peer's kernel holds the call: a peer that is stopped or busy is not dead. Over TCP,
//! that kernel must keep answering.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{connect, sockopt};
use ucs::os::PrivateFd;

use super::greeting::{Greeting, Heard, Identity, MAGIC, Partial, VERSION, Verdict};
use super::routes::{Route, Target, ranks};
use super::source::Source;
use super::watch::Watch;
use super::{Line, Notice, Switchboard};
use crate::engine::endpoint::Endpoints;
use crate::network::bind::stream_socket;
use crate::{Ep, Error, Reason, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

const NOBODY: Error = Error::Unreachable(
    "nothing listens at its address: it has ended, or is on another host or network namespace",
);
const LOST: Error = Error::Unreachable("its host has stopped answering");
const SOMETHING_ELSE: Error = Error::Unreachable("something else now listens at its address");
const NOTHING_IN_COMMON: Error =
    Error::Unreachable("it has no transport in common with this iface; check UCT_TLS on both sides");

pub(super) struct Dial {
    peer: Identity,
    /// The one in use is last.
    routes: Vec<Route>,
    /// What to report if no way works.
    failure: Option<Error>,
    socket: Option<Arc<PrivateFd>>,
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
    /// The peer has none of these transports.
    Lacks(u64),
    Fail(Error),
}

impl Dial {
    pub(super) fn new(peer: Identity, mut routes: Vec<Route>, failure: Option<Error>) -> Self {
        routes.reverse();
        Self {
            peer,
            routes,
            failure,
            socket: None,
            answer: None,
            deadline: None,
            pause: FIRST_PAUSE,
            first_hang_up: None,
        }
    }

    pub(super) fn hang_up(&mut self, watch: &Watch) {
        self.socket.take().inspect(|socket| watch.remove(socket));
        (self.answer, self.deadline) = (None, None);
    }

    fn offered(&self) -> u64 {
        self.routes.iter().fold(0, |all, route| all | route.transports)
    }

    fn note_failure(&mut self, error: Error) {
        // The last way reaches furthest, so its failure says most, unless a limit stood in an earlier one.
        if !matches!(self.failure, Some(Error::Limit { .. })) {
            self.failure = Some(error);
        }
    }

    /// A peer that is crowded, or has yet to expect the call, is called again until `timeout`.
    fn call_again_within(&mut self, timeout: Duration) -> Step {
        let is_patient = self.first_hang_up.get_or_insert_with(Instant::now).elapsed() < timeout;
        match self.routes.last() {
            Some(Route { target: Target::Connected(_), .. }) => Step::TryNextRoute(crate::listener::HUNG_UP),
            _ if is_patient => Step::CallAgain,
            _ => Step::TryNextRoute(Error::TimedOut),
        }
    }
}

impl Line {
    /// Offers these transports no more.
    fn strike(&mut self, transports: u64, reason: &Reason) {
        let Some(dial) = &mut self.dial else { return };
        self.passed_over.extend(ranks(transports & dial.offered()).map(|rank| (rank, reason.clone())));
        dial.routes.retain_mut(|route| {
            route.transports &= !transports;
            route.transports != 0
        });
    }
}

fn dial_at(lines: &mut [Option<Line>], index: usize) -> Option<&mut Dial> {
    lines.get_mut(index)?.as_mut().filter(|line| line.connection.is_none())?.dial.as_deref_mut()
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
    pub(super) fn dial(&mut self, endpoints: &mut Endpoints, index: usize) {
        let step = self.start_call(index).unwrap_or_else(Step::TryNextRoute);
        self.take_step(endpoints, index, step);
    }

    /// Goes on with `ep`, whose lane could not set it up on `transport`.
    pub(crate) fn retry(
        &mut self,
        endpoints: &mut Endpoints,
        ep: Ep,
        transport: Option<usize>,
        error: Error,
    ) {
        tracing::debug!(transport = transport.map(|rank| self.transports[rank].0), ep = ep.index(), %error, "set-up failed");
        let Some(line) = self.line(ep) else { return };
        line.connection = None;
        line.strike(transport.map_or(u64::MAX, |rank| 1 << rank), &Reason::Failed(error));
        match &mut line.dial {
            Some(dial) => {
                dial.note_failure(error);
                self.dial(endpoints, ep.index());
            }
            None if line.is_expected => {}
            None => endpoints.update(ep, |endpoint| endpoint.end(Err(error))),
        }
    }

    fn start_call(&mut self, index: usize) -> Result<Step> {
        let dial = dial_at(&mut self.lines, index).ok_or(NOBODY)?;
        let Some(route) = dial.routes.last() else {
            return Ok(Step::Fail(dial.failure.unwrap_or(NOTHING_IN_COMMON)));
        };
        let (socket, is_connected) = match &route.target {
            Target::Connected(socket) => (socket.clone(), true),
            Target::Address(address) => {
                let socket = stream_socket(address.address_family());
                let socket = Arc::new(socket.map_err(|errno| Error::os("socket", errno))?);
                match connect(&socket, address) {
                    Ok(()) => (socket, true),
                    Err(Errno::INPROGRESS) => (socket, false),
                    Err(errno) => return Ok(connect_failed(errno)),
                }
            }
        };
        self.watch.add(&socket, Source::Dial(index), EventFlags::OUT)?;
        dial.deadline = Some(Instant::now() + route.patience.min(self.timeout / dial.routes.len() as u32));
        dial.socket = Some(socket);
        self.hurry();
        Ok(if is_connected { self.greet(index) } else { Step::Waiting })
    }

    fn greet(&mut self, index: usize) -> Step {
        self.calls_made += 1;
        let mut hello = self.greeting(0);
        hello.invitation = self.lines[index].as_ref().map_or(0, |line| line.invitation).into();
        let Some(Dial { peer, routes, socket: Some(socket), answer, deadline, .. }) =
            dial_at(&mut self.lines, index)
        else {
            return Step::Waiting;
        };
        let Some(route) = routes.last() else { return Step::Waiting };
        let mut names: Vec<_> = ranks(route.transports).map(|rank| self.transports[rank].0).collect();
        if let Target::Connected(_) = route.target {
            names.reverse();
        }
        hello.secret = peer.secret;
        hello.with_transports(names.into_iter()).send(socket.as_fd());
        self.watch.change(&*socket, Source::Dial(index), EventFlags::IN);
        // A Unix socket refuses, and has no need of it.
        let probed = self.network.as_ref().filter(|network| network.tune(&*socket).is_ok());
        *deadline = probed.map(|network| Instant::now() + network.check_interval());
        *answer = Some(Partial::default());
        Step::Waiting
    }

    pub(super) fn hear_callee(&mut self, endpoints: &mut Endpoints, index: usize, notices: &mut Vec<Notice>) {
        let Some(dial) = dial_at(&mut self.lines, index) else { return };
        let Some(socket) = &dial.socket else { return };
        let step = match dial.answer.as_mut().map(|answer| answer.read(socket.as_fd())) {
            None => sockopt::socket_error(socket)
                .and_then(|error| error)
                .map_or_else(connect_failed, |()| self.greet(index)),
            Some(Heard::NotYet) => return,
            Some(Heard::HungUp) => dial.call_again_within(self.timeout),
            Some(Heard::Whole(answer)) => match self.read_answer(index, &answer) {
                Ok(notice) => return notices.extend(notice),
                Err(step) => step,
            },
        };
        self.take_step(endpoints, index, step);
    }

    fn read_answer(&mut self, index: usize, answer: &Greeting) -> Result<Option<Notice>, Step> {
        let Some(line) = &mut self.lines[index] else { return Ok(None) };
        let Some(dial) = &mut line.dial else { return Ok(None) };
        let Some(route) = dial.routes.last() else { return Ok(None) };
        let refused = |why| Step::Fail(Error::Unreachable(why));
        let verdict = match answer.version.get() {
            VERSION => Verdict::decode(answer.verdict.get()),
            _ => Some(Verdict::WrongVersion),
        };
        Err(match verdict.filter(|_| answer.magic == MAGIC) {
            Some(Verdict::Welcome) if answer.iface == dial.peer.iface => {
                let is_chosen =
                    |&rank: &usize| answer.transports().next() == Some(self.transports[rank].0.as_bytes());
                let transport =
                    ranks(route.transports).find(is_chosen).ok_or(Step::TryNextRoute(SOMETHING_ELSE))?;
                let (ep, socket, better) = (line.ep, dial.socket.take(), (1 << transport) - 1);
                let lacked = route.transports
                    & if let Target::Connected(_) = route.target { !better << 1 } else { better };
                dial.routes.pop_if(|route| matches!(route.target, Target::Connected(_)));
                (dial.answer, dial.deadline) = (None, None);
                line.strike(lacked, &Reason::PeerLacksIt);
                return Ok(socket.map(|socket| self.open(ep, socket, transport, answer, true)));
            }
            Some(Verdict::Crossed) => Step::CallAgain,
            Some(Verdict::NotInvited) => dial.call_again_within(self.timeout),
            Some(Verdict::NoTransport) => Step::Lacks(route.transports),
            Some(Verdict::WrongVersion) => refused("it speaks another version of the handshake"),
            Some(Verdict::TooManyEndpoints) => refused("it has reached its UCT_MAX_ENDPOINTS"),
            Some(Verdict::TooManyFiles) => refused("it has reached its RLIMIT_NOFILE (ulimit -n)"),
            Some(Verdict::TooManyMessages) => {
                refused("the messages that its earlier peers left fill its UCT_TAG_BUDGET")
            }
            _ => Step::TryNextRoute(SOMETHING_ELSE),
        })
    }

    fn take_step(&mut self, endpoints: &mut Endpoints, index: usize, step: Step) {
        let Some(Some(line)) = self.lines.get_mut(index) else { return };
        let Some(dial) = &mut line.dial else { return };
        if !matches!(step, Step::Waiting) {
            dial.hang_up(&self.watch);
        }
        match step {
            Step::Waiting => {}
            Step::CallAgain => {
                dial.deadline = Some(Instant::now() + dial.pause);
                dial.pause = (dial.pause * 2).min(LONGEST_PAUSE);
            }
            Step::TryNextRoute(error) => {
                let ruled_out = dial.routes.pop().map_or(0, |route| route.transports & !dial.offered());
                line.passed_over.extend(ranks(ruled_out).map(|rank| (rank, Reason::Failed(error))));
                dial.note_failure(error);
                dial.first_hang_up = None;
                return self.dial(endpoints, index);
            }
            Step::Lacks(transports) => {
                line.strike(transports, &Reason::PeerLacksIt);
                return self.dial(endpoints, index);
            }
            Step::Fail(error) => endpoints.update(line.ep, |endpoint| endpoint.end(Err(error))),
        }
        if let Some(deadline) = dial.deadline {
            self.note_deadline(deadline);
        }
    }

    pub(super) fn expire_dials(&mut self, endpoints: &mut Endpoints) {
        let now = Instant::now();
        for index in 0..self.lines.len() {
            let Some(dial) = dial_at(&mut self.lines, index) else { continue };
            let Some(deadline) = dial.deadline else { continue };
            let step = match (&dial.socket, &self.network) {
                _ if deadline > now => Step::Waiting,
                (None, _) => self.start_call(index).unwrap_or_else(Step::TryNextRoute),
                (Some(socket), Some(network)) if dial.answer.is_some() => {
                    dial.deadline = Some(now + network.check_interval());
                    if network.is_lost(socket) { Step::Fail(LOST) } else { Step::Waiting }
                }
                (Some(_), _) => Step::TryNextRoute(Error::TimedOut),
            };
            self.take_step(endpoints, index, step);
        }
    }
}
