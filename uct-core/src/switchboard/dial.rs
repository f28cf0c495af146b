//! The side that calls.
//!
//! No deadline runs while the peer's kernel holds the call: a peer that is stopped or busy is not dead. Over TCP,
//! that kernel must keep answering.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{SocketAddrAny, connect, getpeername, sockopt};
use ucs::os::PrivateFd;

use super::bonding::Proposal;
use super::exchange::Asking;
use super::greeting::{Greeting, MAGIC, Unheard, VERSION, Verdict};
use super::routes::{Route, Target, ranks};
use super::source::Source;
use super::watch::Watch;
use super::{Line, Notice, Switchboard};
use crate::encryption::Identity;
use crate::engine::endpoint::Endpoints;
use crate::error::warn_aloud;
use crate::network::Network;
use crate::network::bind::stream_socket;
use crate::{Ep, Error, Reason, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// How long a route is tried alone, and then how often the others are looked at.
const HEAD_START: Duration = Duration::from_millis(250);

const NOBODY: Error = Error::Unreachable(
    "nothing listens at its address: it has ended, or is on another host or network namespace",
);
const NO_WAY: Error = Error::Unreachable("there is no route to its host, or a firewall rejects the call");
const SOMETHING_ELSE: Error = Error::Unreachable("something else now listens at its address");
const NOTHING_IN_COMMON: Error =
    Error::Unreachable("it has no transport in common with this iface; check UCT_TLS on both sides");

pub(super) struct Dial {
    pub(super) peer: Identity,
    /// The one in use is last.
    routes: Vec<Route>,
    /// What to report if no way works.
    failure: Option<Error>,
    socket: Option<Arc<PrivateFd>>,
    /// Present once the greeting has been sent.
    answer: Option<Asking>,
    /// The peer is in another network namespace, also if a forwarder on loopback leads to it.
    pub(super) is_elsewhere: bool,
    pub(super) proposal: Proposal,
    /// When the socket began to connect.
    since: Instant,
    /// The IP addresses that have failed.
    tried: Vec<SocketAddr>,
    /// Until then the peer may call instead.
    earliest_failure: Instant,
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
    pub(super) fn new(
        peer: Identity,
        mut routes: Vec<Route>,
        failure: Option<Error>,
        earliest_failure: Instant,
    ) -> Self {
        routes.reverse();
        Self {
            peer,
            routes,
            failure,
            socket: None,
            answer: None,
            is_elsewhere: false,
            proposal: Proposal::Bond { links: Vec::new(), offer: None },
            since: Instant::now(),
            tried: Vec::new(),
            earliest_failure,
            deadline: None,
            pause: FIRST_PAUSE,
            first_hang_up: None,
        }
    }

    pub(super) fn hang_up(&mut self, watch: &Watch) {
        self.socket.take().inspect(|socket| watch.remove(socket));
        (self.answer, self.deadline) = (None, None);
    }

    /// Whether the callee has been sent a greeting, which it may yet accept.
    pub(super) fn has_got_through(&self) -> bool {
        self.answer.as_ref().is_some_and(|asking| !asking.exchange.is_shaking_hands())
    }

    /// For a socket that is slow to connect: has the other routes connect beside it, and changes to the best that has.
    fn race(&mut self, network: Option<&Network>, timeout: Duration, now: Instant) -> Step {
        let Some((current, others)) = self.routes.split_last_mut() else { return Step::Waiting };
        for route in others.iter_mut().filter(|route| route.early.is_none()) {
            if let Target::Address(address) = &route.target {
                route.early = begin_to_connect(address, network).ok().map(|socket| (socket, now));
            }
        }
        let give_up_at = self.since + current.patience.min(timeout);
        let is_connected =
            |route: &Route| route.early.as_ref().is_some_and(|(socket, _)| getpeername(socket).is_ok());
        match others.iter().rposition(is_connected) {
            Some(winner) => {
                current.early = self.socket.clone().map(|socket| (socket, self.since));
                self.routes[winner..].rotate_left(1);
                Step::CallAgain
            }
            None if now >= give_up_at => Step::TryNextRoute(Error::TimedOut),
            None => {
                self.deadline = Some(give_up_at.min(now + HEAD_START));
                Step::Waiting
            }
        }
    }

    /// What to report, now that no way is left.
    fn explain(&self) -> Error {
        let error = self.failure.unwrap_or(NOTHING_IN_COMMON);
        if self.tried.is_empty() {
            return error;
        }
        let tried = self.tried.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(", ");
        match (error, &self.proposal) {
            // That error has no room for a text.
            (Error::TimedOut, Proposal::Bond { .. }) => {
                warn_aloud(format_args!("no answer came from a peer; tried {tried}"))
            }
            _ => tracing::info!(%error, tried, "a peer cannot be reached"),
        }
        error.with_detail(format_args!("tried {tried}"))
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
    lines.get_mut(index)?.as_mut().filter(|line| !line.is_connected())?.dial.as_deref_mut()
}

fn begin_to_connect(address: &SocketAddrAny, network: Option<&Network>) -> Result<Arc<PrivateFd>, Step> {
    let socket = stream_socket(address.address_family())
        .map_err(|errno| Step::TryNextRoute(Error::os("socket", errno)))?;
    if let (Ok(to), Some(network)) = (SocketAddr::try_from(address.clone()), network) {
        network.steer_to(&socket, to.ip());
    }
    match connect(&socket, address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(errno) => Err(connect_failed(errno)),
    }
}

fn connect_failed(errno: Errno) -> Step {
    match errno {
        // A Unix socket's backlog is full.
        Errno::AGAIN | Errno::INTR => Step::CallAgain,
        Errno::CONNREFUSED | Errno::NOENT => Step::TryNextRoute(NOBODY),
        Errno::HOSTUNREACH | Errno::NETUNREACH => Step::TryNextRoute(NO_WAY),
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
        (line.connection, line.is_bond, line.abandoned_calls) = (None, false, None);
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
        let now = Instant::now();
        let Some(route) = dial.routes.last_mut() else {
            dial.deadline = Some(dial.earliest_failure).filter(|&time| time > now);
            return Ok(dial.deadline.map_or_else(|| Step::Fail(dial.explain()), |_| Step::Waiting));
        };
        let (socket, since) = match (&route.target, route.early.take()) {
            (Target::Connected(socket), _) => (socket.clone(), now),
            (_, Some(early)) => early,
            (Target::Address(address), None) => match begin_to_connect(address, self.network.as_ref()) {
                Ok(socket) => (socket, now),
                Err(step) => return Ok(step),
            },
        };
        self.watch.add(&socket, Source::Dial(index), EventFlags::OUT)?;
        let is_connected = matches!(route.target, Target::Connected(_)) || getpeername(&socket).is_ok();
        (dial.since, dial.deadline) =
            (since, Some((since + route.patience.min(self.timeout)).min(now + HEAD_START)));
        dial.socket = Some(socket);
        self.hurry();
        Ok(if is_connected { self.greet(index) } else { Step::Waiting })
    }

    fn greet(&mut self, index: usize) -> Step {
        self.calls_made += 1;
        let mut hello = self.greeting(0);
        hello.invitation = self.lines[index].as_ref().map_or(0, |line| line.invitation).into();
        let Some(Dial {
            peer, routes, socket: Some(socket), answer, deadline, is_elsewhere, proposal, ..
        }) = dial_at(&mut self.lines, index)
        else {
            return Step::Waiting;
        };
        let Some(route) = routes.last() else { return Step::Waiting };
        let mut names: Vec<_> = ranks(route.transports).map(|rank| self.transports[rank].0).collect();
        if let Target::Connected(_) = route.target {
            names.reverse();
        }
        hello.secret = peer.secret;
        if let Some(network) = &self.network {
            proposal.make(&mut hello, (socket, &route.target), network, &self.carriers);
        }
        let (hello, need) =
            (hello.with_transports(names.into_iter()), self.encrypt.need_towards(&*socket, *is_elsewhere));
        *answer = Some(Asking::start(socket.as_fd(), hello, *peer, &self.keys, need));
        self.watch.change(&*socket, Source::Dial(index), EventFlags::IN);
        // A Unix socket refuses, and has no need of it.
        let probed = self.network.as_ref().filter(|network| network.tune(&*socket).is_ok());
        *deadline = probed.map(|network| Instant::now() + network.check_interval());
        Step::Waiting
    }

    pub(super) fn hear_callee(&mut self, endpoints: &mut Endpoints, index: usize, notices: &mut Vec<Notice>) {
        let Some(dial) = dial_at(&mut self.lines, index) else { return };
        let Some(socket) = &dial.socket else { return };
        let step = match dial
            .answer
            .as_mut()
            .map(|answer| answer.hear_answer(socket.as_fd(), dial.peer, &self.keys))
        {
            None => sockopt::socket_error(socket)
                .and_then(|error| error)
                .map_or_else(connect_failed, |()| self.greet(index)),
            Some(Err(Unheard::NotYet)) => return,
            Some(Err(Unheard::HungUp)) => dial.call_again_within(self.timeout),
            Some(Ok(answer)) => match self.read_answer(index, &answer) {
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
                let exchange = dial.answer.take().map(|asking| asking.exchange);
                let (cipher, proof) = exchange.map_or((None, None), |it| (it.cipher_after(answer), it.proof));
                dial.deadline = None;
                let bonding = dial.bonding(answer, transport, &self.carriers);
                line.strike(lacked, &Reason::PeerLacksIt);
                return Ok(socket.map(|socket| {
                    self.open(ep, (socket, cipher), transport, (answer, proof), true, bonding)
                }));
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
                dial.tried.extend(dial.routes.last().and_then(|route| route.target.ip_address()));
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
                    if network.is_lost(socket) { Step::Fail(Network::LOST) } else { Step::Waiting }
                }
                (Some(_), network) => dial.race(network.as_ref(), self.timeout, now),
            };
            self.take_step(endpoints, index, step);
        }
    }
}
