//! The client's side.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{connect, sockopt};
use ucs::os::PrivateFd;

use super::place;
use super::watch::Watch;
use super::wire::{self, Frame, Kind, Reader};
use crate::settings::CONNECT_TIMEOUT;
use crate::{Ep, Error, Iface, Result, Settings, SetupError};

/// Between calls to a listener that had no room for this one.
const PAUSE: Duration = Duration::from_millis(50);
const NO_ENDPOINT: Error =
    Error::Unreachable("it accepted the call, but the endpoint to its iface has ended");

/// What a server said to a [`Call`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer<E = Ep> {
    /// It accepted.
    #[non_exhaustive]
    Accepted {
        /// The endpoint to the server, which has come up.
        ep: E,
        /// The server's private data.
        reply: Vec<u8>,
    },
    /// It did not.
    #[non_exhaustive]
    Rejected {
        /// The server's private data.
        reply: Vec<u8>,
    },
}

/// A client's request to a [`Listener`](super::Listener), from its start to the answer.
///
/// [`poll`](Self::poll) it when its fd is readable, and after the iface has progressed.
#[must_use = "a call does nothing unless it is polled"]
pub struct Call {
    watch: Watch,
    request: Vec<u8>,
    /// The one in use is last.
    routes: Vec<SocketAddr>,
    socket: Option<PrivateFd>,
    reader: Reader,
    stage: Stage,
    deadline: Instant,
    reply: Vec<u8>,
    outcome: Option<Result<Answer>>,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Resting { until: Instant },
    Dialing { until: Instant },
    Asking,
    Connecting(Ep),
    Confirming(Ep),
}

impl Call {
    /// Starts to call the listener at `place`, at each of its addresses in turn, with private `data`.
    /// It blocks only to look up a host's name.
    ///
    /// # Errors
    /// If `place` is malformed or unknown, `data` is above [`MAX_PRIVATE_DATA`](super::MAX_PRIVATE_DATA), or
    /// the system has no fds to give.
    pub fn start(place: &str, data: &[u8], settings: &Settings) -> Result<Self, SetupError> {
        let failed = |error| SetupError::new(format!("call {place:?}"), error);
        let request = wire::encode(Kind::Request, data, &[]).map_err(failed)?;
        let mut routes = place::resolve(place)?;
        routes.reverse();
        let (mut watch, now) = (Watch::new().map_err(failed)?, Instant::now());
        watch.wake_at(Some(now));
        Ok(Self {
            watch,
            request,
            routes,
            socket: None,
            reader: Reader::default(),
            stage: Stage::Resting { until: now },
            deadline: now + settings.get(&CONNECT_TIMEOUT),
            reply: Vec::new(),
            outcome: None,
        })
    }

    /// Does the work that is due, and returns the answer once there is one. Give it the same `iface` each time.
    ///
    /// # Errors
    /// [`Error::TimedOut`] once [`CONNECT_TIMEOUT`] has passed since the start; [`Error::Unreachable`] if nothing
    /// listens, or the server or its iface cannot be reached; [`Error::Protocol`]; those of [`Iface::connect`].
    pub fn poll(&mut self, iface: &mut impl Iface) -> Result<Option<Answer>> {
        while self.outcome.is_none() {
            match self.step(iface) {
                Ok(()) => {}
                Err(Error::WouldBlock) if Instant::now() >= self.deadline => {
                    self.finish(Err(Error::TimedOut))
                }
                Err(Error::WouldBlock) => {
                    self.watch.wake_at(Some(match self.stage {
                        Stage::Resting { until } | Stage::Dialing { until } => until.min(self.deadline),
                        _ => self.deadline,
                    }));
                    break;
                }
                Err(error) => self.finish(Err(error)),
            }
        }
        self.outcome.clone().transpose()
    }

    /// The endpoint to the server, from the moment that it accepts. Its events can come before the answer, and
    /// it stays open if the call then fails or is dropped.
    pub fn ep(&self) -> Option<Ep> {
        match self.stage {
            Stage::Connecting(ep) | Stage::Confirming(ep) => Some(ep),
            _ => None,
        }
    }

    /// Moves on by one stage, or gives [`Error::WouldBlock`].
    fn step(&mut self, iface: &mut impl Iface) -> Result<()> {
        let now = Instant::now();
        match self.stage {
            Stage::Resting { until } if now < until => Err(Error::WouldBlock),
            Stage::Resting { .. } => self.dial(now).or_else(|error| self.try_next_route(error)),
            Stage::Dialing { .. } if !self.watch.ready().is_empty() => match self.ask() {
                Err(error) if error == wire::HUNG_UP => self.call_again(),
                asked => asked.or_else(|error| self.try_next_route(error)),
            },
            Stage::Dialing { until } if now < until => Err(Error::WouldBlock),
            Stage::Dialing { .. } => self.try_next_route(Error::TimedOut),
            Stage::Asking => match self.hear() {
                Ok(Frame { kind: Kind::Accept, data, address }) => {
                    (self.stage, self.reply) = (Stage::Connecting(iface.connect(&address)?), data);
                    Ok(())
                }
                Ok(Frame { kind: Kind::Reject, data, .. }) => {
                    self.finish(Ok(Answer::Rejected { reply: data }));
                    Ok(())
                }
                Ok(_) => Err(wire::OUT_OF_TURN),
                Err(error) if error == wire::HUNG_UP => self.call_again(),
                Err(error) => Err(error),
            },
            // The server is silent at this stage, unless it hangs up.
            Stage::Connecting(ep) if !is_up(iface, ep)? => self.hear().and(Err(wire::OUT_OF_TURN)),
            Stage::Connecting(ep) => {
                self.stage = Stage::Confirming(ep);
                wire::say(self.socket()?, Kind::Connected, &[], iface.address())
            }
            Stage::Confirming(ep) => {
                if self.hear()?.kind != Kind::Done {
                    return Err(wire::OUT_OF_TURN);
                }
                let reply = std::mem::take(&mut self.reply);
                self.finish(Ok(Answer::Accepted { ep, reply }));
                Ok(())
            }
        }
    }

    fn dial(&mut self, now: Instant) -> Result<()> {
        let route = *self.routes.last().ok_or(Error::TimedOut)?;
        let socket = place::socket_for(route).map_err(|errno| Error::os("socket", errno))?;
        match connect(&socket, &route) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno) => return Err(connect_failed(errno)),
        }
        self.watch.add(&socket, 0, EventFlags::OUT)?;
        let share = self.deadline.saturating_duration_since(now) / self.routes.len() as u32;
        (self.socket, self.stage) = (Some(socket), Stage::Dialing { until: now + share });
        Ok(())
    }

    fn ask(&mut self) -> Result<()> {
        let socket = self.socket()?;
        sockopt::socket_error(socket).and_then(|error| error).map_err(connect_failed)?;
        wire::write(socket, &self.request)?;
        self.watch.change(socket, 0, EventFlags::IN);
        self.stage = Stage::Asking;
        Ok(())
    }

    fn hear(&mut self) -> Result<Frame> {
        self.reader.read(self.socket.as_ref().ok_or(wire::HUNG_UP)?)?.ok_or(Error::WouldBlock)
    }

    fn socket(&self) -> Result<&PrivateFd> {
        self.socket.as_ref().ok_or(wire::HUNG_UP)
    }

    /// A crowded listener hangs up on callers that it has not yet heard.
    fn call_again(&mut self) -> Result<()> {
        self.hang_up();
        self.stage = Stage::Resting { until: Instant::now() + PAUSE };
        Ok(())
    }

    fn try_next_route(&mut self, error: Error) -> Result<()> {
        self.hang_up();
        self.routes.pop();
        self.stage = Stage::Resting { until: Instant::now() };
        if self.routes.is_empty() { Err(error) } else { Ok(()) }
    }

    fn finish(&mut self, outcome: Result<Answer>) {
        self.hang_up();
        self.watch.wake_at(None);
        self.outcome = Some(outcome);
    }

    fn hang_up(&mut self) {
        self.socket.take().inspect(|socket| self.watch.remove(socket));
        self.reader = Reader::default();
    }
}

fn connect_failed(errno: Errno) -> Error {
    match errno {
        Errno::CONNREFUSED => Error::Unreachable("nothing listens at its port"),
        Errno::CONNRESET | Errno::PIPE => wire::HUNG_UP,
        _ => Error::os("connect", errno),
    }
}

fn is_up(iface: &impl Iface, ep: Ep) -> Result<bool> {
    match iface.is_connected(ep) {
        Err(Error::StaleEp | Error::Closed) => Err(NO_ENDPOINT),
        answer => answer,
    }
}

impl AsFd for Call {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watch.as_fd()
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("routes", &self.routes)
            .field("stage", &self.stage)
            .finish_non_exhaustive()
    }
}
