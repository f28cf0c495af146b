//! The client's side.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{connect, sockopt};
use ucs::os::PrivateFd;

use super::place;
use super::wire::{self, Frame, Kind, Reader};
use crate::encryption::{Cipher, Encrypt, Handshake, Need, Secret};
use crate::network::bind::socket_for;
use crate::settings::{CONNECT_TIMEOUT, ENCRYPT, LISTEN_SECRET};
use crate::switchboard::CallState;
use crate::switchboard::watch::TIMER;
use crate::transport::Core;
use crate::{Ep, Error, Iface, Result, Settings, SetupError};

/// Between calls to a listener that had no room for this one.
const PAUSE: Duration = Duration::from_millis(50);
/// How long a call goes on after the server has hung up.
const LAST_WORDS: Duration = Duration::from_millis(500);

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

impl<E> Answer<E> {
    /// The same answer, with another handle for its endpoint.
    pub fn map<T>(self, change: impl FnOnce(E) -> T) -> Answer<T> {
        match self {
            Self::Accepted { ep, reply } => Answer::Accepted { ep: change(ep), reply },
            Self::Rejected { reply } => Answer::Rejected { reply },
        }
    }
}

/// A client's request to a [`Listener`](super::Listener), from its start to the answer.
///
/// [`poll`](Self::poll) it when its fd is readable, and keep progressing the iface.
#[must_use = "a call does nothing unless it is polled"]
pub struct Call {
    state: Arc<CallState>,
    request: Vec<u8>,
    /// The one in use is last.
    routes: Vec<SocketAddr>,
    socket: Option<Arc<PrivateFd>>,
    reader: Reader,
    encrypt: Encrypt,
    secret: Secret,
    handshake: Option<Handshake>,
    cipher: Option<Cipher>,
    stage: Stage,
    deadline: Instant,
    has_hung_up: bool,
    reply: Vec<u8>,
    outcome: Option<Result<Answer>>,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Resting { until: Instant },
    Dialing { until: Instant },
    Asking,
    Connecting(Ep),
}

impl Call {
    /// What [`poll`](Self::poll) gives if the host refuses the call. A server that is still starting is worth another.
    pub const NOTHING_LISTENS: Error = Error::Unreachable("nothing listens at its port");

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
        let (state, now) = (CallState::new().map_err(failed)?, Instant::now());
        Ok(Self {
            state,
            request,
            routes,
            socket: None,
            reader: Reader::default(),
            encrypt: settings.get(&ENCRYPT),
            secret: settings.get(&LISTEN_SECRET),
            handshake: None,
            cipher: None,
            stage: Stage::Resting { until: now },
            deadline: now + settings.get(&CONNECT_TIMEOUT),
            has_hung_up: false,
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
        let core = &mut iface.engine().core;
        while self.outcome.is_none() {
            match self.step(core) {
                Ok(()) => {}
                Err(Error::WouldBlock) if Instant::now() >= self.deadline => {
                    self.fail(core, if self.has_hung_up { wire::HUNG_UP } else { Error::TimedOut })
                }
                Err(Error::WouldBlock) => {
                    self.state.watch.wake_at(Some(match self.stage {
                        Stage::Resting { until } | Stage::Dialing { until } => until.min(self.deadline),
                        _ => self.deadline,
                    }));
                    break;
                }
                Err(error) => self.fail(core, error),
            }
        }
        self.outcome.clone().transpose()
    }

    /// The endpoint to the server, from the moment that it accepts. Its events can come before the answer. It
    /// fails if the call does, and goes on connecting if the call is dropped.
    pub fn ep(&self) -> Option<Ep> {
        match self.stage {
            Stage::Connecting(ep) => Some(ep),
            _ => None,
        }
    }

    /// Moves on by one stage, or gives [`Error::WouldBlock`].
    fn step(&mut self, core: &mut Core) -> Result<()> {
        let now = Instant::now();
        match self.stage {
            Stage::Resting { until } if now < until => Err(Error::WouldBlock),
            Stage::Resting { .. } => self.dial(now).or_else(|error| self.try_next_route(error)),
            Stage::Dialing { .. } if self.is_socket_ready() => match self.ask() {
                Err(error) if error == wire::HUNG_UP => self.call_again(),
                asked => asked.or_else(|error| self.try_next_route(error)),
            },
            Stage::Dialing { until } if now < until => Err(Error::WouldBlock),
            Stage::Dialing { .. } => self.try_next_route(Error::TimedOut),
            Stage::Asking => match self.hear() {
                Ok(Frame { kind: Kind::OtherSecret, .. }) => Err(wire::OTHER_SECRET),
                Ok(Frame { kind: Kind::Accept, data, address }) => {
                    (self.stage, self.reply) = (Stage::Connecting(self.follow(core, &address)?), data);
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
            Stage::Connecting(ep) => {
                if self.is_socket_ready() {
                    // The server may have spoken before it hung up, which the iface has a moment to hear.
                    self.hang_up();
                    self.has_hung_up = true;
                    self.deadline = self.deadline.min(now + LAST_WORDS);
                }
                self.conclude(ep)
            }
        }
    }

    fn follow(&mut self, core: &mut Core, accept: &[u8]) -> Result<Ep> {
        core.check_process()?;
        let (&invitation, address) =
            accept.split_first_chunk().ok_or(Error::BadAddress(crate::Malformed::Truncated))?;
        let socket = self.socket.clone().ok_or(wire::HUNG_UP)?;
        // From here on the bytes are the iface's.
        self.state.watch.change(&socket, 0_u64, EventFlags::RDHUP);
        let client = (u64::from_le_bytes(invitation), socket);
        core.switchboard.follow_invitation(&mut core.endpoints, client, &self.state, address)
    }

    fn conclude(&mut self, ep: Ep) -> Result<()> {
        // A server that gives up on the accept hangs up just as one that dies.
        if !self
            .state
            .has_come_up()
            .map_err(|error| if error == Error::PeerDied { wire::HUNG_UP } else { error })?
        {
            return Err(Error::WouldBlock);
        }
        let reply = std::mem::take(&mut self.reply);
        self.finish(Ok(Answer::Accepted { ep, reply }));
        Ok(())
    }

    fn is_socket_ready(&self) -> bool {
        self.state.watch.ready().any(|key| key != TIMER)
    }

    fn dial(&mut self, now: Instant) -> Result<()> {
        let route = *self.routes.last().ok_or(Error::TimedOut)?;
        let socket = socket_for(route).map_err(|errno| Error::os("socket", errno))?;
        match connect(&socket, &route) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno) => return Err(connect_failed(errno)),
        }
        self.state.watch.add(&socket, 0_u64, EventFlags::OUT)?;
        let share = self.deadline.saturating_duration_since(now) / self.routes.len() as u32;
        (self.socket, self.stage) = (Some(socket.into()), Stage::Dialing { until: now + share });
        Ok(())
    }

    fn ask(&mut self) -> Result<()> {
        let socket = self.socket()?;
        sockopt::socket_error(socket).and_then(|error| error).map_err(connect_failed)?;
        self.state.watch.change(socket, 0_u64, EventFlags::IN);
        if self.secret.is_empty() && self.encrypt.need_on(socket) == Need::Nothing {
            wire::write(socket, &self.request)?;
        } else {
            self.start_handshake()?;
        }
        self.stage = Stage::Asking;
        Ok(())
    }

    fn start_handshake(&mut self) -> Result<()> {
        self.handshake = Handshake::with_a_listener(&self.secret, true);
        let first = self.handshake.as_mut().and_then(|handshake| handshake.write(&[]));
        wire::say(
            self.socket()?,
            Kind::Handshake,
            &first.ok_or_else(|| Error::os("getrandom", Errno::IO))?,
            &[],
        )
    }

    /// The server's answer, after any handshake.
    fn hear(&mut self) -> Result<Frame> {
        let frame = self.reader.read(self.socket.as_ref().ok_or(wire::HUNG_UP)?)?.ok_or(Error::WouldBlock)?;
        match (frame.kind, self.handshake.take()) {
            (Kind::Handshake, None) if self.cipher.is_none() => self.start_handshake()?,
            (_, None) => return wire::open(frame, self.cipher.as_ref()),
            (Kind::Handshake, Some(mut handshake)) => {
                self.cipher = Some(
                    handshake.read(&frame.data).and_then(|_| handshake.finish()).ok_or(wire::OTHER_SECRET)?,
                );
                wire::write(self.socket()?, &wire::seal(&self.request, self.cipher.as_ref())?)?;
            }
            (Kind::OtherSecret, Some(_)) => return Ok(frame),
            (_, Some(_)) => return Err(wire::OUT_OF_TURN),
        }
        Err(Error::WouldBlock)
    }

    fn socket(&self) -> Result<&PrivateFd> {
        self.socket.as_deref().ok_or(wire::HUNG_UP)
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

    fn fail(&mut self, core: &mut Core, error: Error) {
        // The endpoint may have ended by itself.
        let _ = self.ep().map(|ep| core.abort(ep, error));
        self.finish(Err(error));
    }

    fn finish(&mut self, outcome: Result<Answer>) {
        self.hang_up();
        self.state.watch.wake_at(None);
        self.outcome = Some(outcome);
    }

    fn hang_up(&mut self) {
        self.socket.take().inspect(|socket| self.state.watch.remove(socket));
        (self.reader, self.handshake, self.cipher) = (Reader::default(), None, None);
    }
}

fn connect_failed(errno: Errno) -> Error {
    match errno {
        Errno::CONNREFUSED => Call::NOTHING_LISTENS,
        Errno::CONNRESET | Errno::PIPE => wire::HUNG_UP,
        _ => Error::os("connect", errno),
    }
}

impl AsFd for Call {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.state.as_fd()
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
