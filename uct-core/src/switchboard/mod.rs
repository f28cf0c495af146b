//! Finds peers, and gives each endpoint one stream socket and one transport, whichever side calls.
//!
//! An iface listens on one Unix socket and one TCP port. A caller offers the transports that suit the socket, and the
//! callee picks one. If its lane cannot set the endpoint up, the caller calls again with those that are left.

pub(crate) mod address;
mod answer;
mod bonding;
mod dial;
mod exchange;
mod greeting;
mod invitation;
mod line;
mod pace;
mod routes;
mod source;
#[cfg(test)]
mod tests;
mod unix;
pub(crate) mod watch;

use std::collections::HashMap;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use address::Address;
use answer::Caller;
pub(crate) use answer::{HANDSHAKE_TIME, SHORT_REST};
pub(crate) use bonding::{BondTerms, Bonding, Carriers};
use greeting::{Greeting, MAX_NAMES};
pub(crate) use invitation::CallState;
use line::Line;
use pace::Pace;
pub(crate) use routes::Connect;
use rustix::event::epoll::EventFlags;
use slab::Slab;
use source::Source;
use ucs::os::{PrivateFd, Process};
use unix::UnixSockets;
use watch::Watch;

use crate::encryption::{Cipher, Encrypt, Identity, Keys};
use crate::engine::endpoint::Endpoints;
use crate::network::{Location, Network};
use crate::settings::{CONNECT_TIMEOUT, ENCRYPT, MAX_RAILS};
use crate::{Attributes, Ep, Features, Result, Settings, SetupError};

/// What has happened to a socket, for a [`Driver`](crate::transport::Driver) to act on.
#[derive(Debug)]
#[non_exhaustive]
pub enum Signal {
    /// The endpoint has its socket, and both sides know each other and the transport.
    #[non_exhaustive]
    Opened {
        /// The endpoint, which is not yet established.
        ep: Ep,
        /// The socket, which does not block. What follows the greeting on it is the lane's.
        socket: Arc<PrivateFd>,
        /// If there is one, all that is sent on the socket must be sealed with it, and all that comes is sealed.
        cipher: Option<Cipher>,
        /// The name of the transport.
        transport: &'static str,
        /// It is one of several ways to its peer, and so should fail soon when its link does.
        is_rail: bool,
    },
    /// The endpoint's socket has bytes, has hung up, or has the room that was [asked for](Switchboard::want).
    Readable(Ep),
    /// The peer's process has ended, although something else may hold its socket open.
    Died(Ep),
    /// An fd that some lane gave to [`Switchboard::watch`] is readable.
    Device,
}

/// What a look at the sockets has found for the lanes.
pub(crate) enum Notice {
    Opened {
        ep: Ep,
        socket: Arc<PrivateFd>,
        cipher: Option<Cipher>,
        transport: usize,
        peer_process: u64,
        bonding: Option<Bonding>,
    },
    Socket(Ep, Signal),
    Device,
}

/// Whom a transport reaches, and so which kind of socket it is offered on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Extent {
    Itself,
    Host,
    Network,
}

/// The sockets of one iface, and its one fd.
pub struct Switchboard {
    watch: Watch,
    /// When the timer goes off, if it is set.
    alarm: Option<Instant>,
    pub(crate) pace: Pace,
    identity: Identity,
    keys: Keys,
    encrypt: Encrypt,
    address: Vec<u8>,
    timeout: Duration,
    /// By rank.
    transports: Vec<(&'static str, Extent)>,
    pub(crate) carriers: Carriers,
    unix: Option<UnixSockets>,
    network: Option<Network>,
    listeners: Vec<(PrivateFd, Extent)>,
    /// Given up for a moment when there are no others, to tell a caller so.
    spare_fd: Option<PrivateFd>,
    /// A listener is not watched until the next deadline.
    resting: bool,
    has_lacked_fds: bool,
    pub(crate) takes_callers: bool,
    /// Those who have called and not yet said who they are.
    callers: Slab<Caller>,
    /// By the index of the endpoint.
    lines: Vec<Option<Line>>,
    /// The newest endpoint to each peer iface, and those that wait for a listener's client.
    peers: HashMap<u64, Ep>,
    invitations: HashMap<u64, Ep>,
    calls_made: u64,
    /// The earliest deadline of a caller, a dial or a rest.
    next_deadline: Option<Instant>,
}

impl Switchboard {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let (keys, identity) = Keys::generate()?;
        Ok(Self {
            watch: Watch::new()?,
            alarm: None,
            pace: Pace::new(Instant::now()),
            identity,
            keys,
            encrypt: settings.get(&ENCRYPT),
            address: Vec::new(),
            timeout: settings.get(&CONNECT_TIMEOUT),
            transports: Vec::new(),
            carriers: Carriers::new(settings.get(&MAX_RAILS).0),
            unix: None,
            network: None,
            listeners: Vec::new(),
            spare_fd: None,
            resting: false,
            has_lacked_fds: false,
            takes_callers: true,
            callers: Slab::new(),
            lines: Vec::new(),
            peers: HashMap::new(),
            invitations: HashMap::new(),
            calls_made: 0,
            next_deadline: None,
        })
    }

    /// Adds a transport, and listens for its kind of socket unless it does already.
    pub(crate) fn offer(&mut self, attributes: &Attributes, settings: &Settings) -> Result<(), SetupError> {
        let name = attributes.transport;
        let taken: usize = self.transports.iter().map(|(other, _)| other.len() + 1).sum();
        if taken + name.len() >= MAX_NAMES || name.is_empty() || name.contains(' ') {
            let rule = format!("a name is one word, and all together may take {} bytes", MAX_NAMES - 1);
            return Err(SetupError::new(format!("add the transport {name:?}"), rule));
        }
        let extent = if attributes.features.contains(Features::INTER_HOST) {
            self.listen_on_network(None, settings)?;
            Extent::Network
        } else if attributes.features.contains(Features::INTER_PROCESS) {
            if self.unix.is_none() {
                let (unix, listeners) = UnixSockets::listen(self.identity.iface, settings)?;
                self.add_listeners(listeners, Extent::Host)?;
                self.unix = Some(unix);
            }
            Extent::Host
        } else {
            Extent::Itself
        };
        self.transports.push((name, extent));
        Ok(())
    }

    pub(crate) fn listen_on_network(
        &mut self,
        device: Option<&str>,
        settings: &Settings,
    ) -> Result<Network, SetupError> {
        if let Some(network) = &self.network {
            return Ok(network.clone());
        }
        let (network, listeners) = Network::listen(device, settings)?;
        self.add_listeners(listeners, Extent::Network)?;
        Ok(self.network.insert(network).clone())
    }

    fn add_listeners(&mut self, listeners: Vec<PrivateFd>, extent: Extent) -> Result<(), SetupError> {
        let failed = |error| SetupError::new("listen for peers", error);
        self.spare_fd = Some(self.spare_fd.take().map_or_else(answer::spare_fd, Ok).map_err(failed)?);
        for listener in listeners {
            self.watch
                .add(&listener, Source::Listener(self.listeners.len()), EventFlags::IN)
                .map_err(failed)?;
            self.listeners.push((listener, extent));
        }
        Ok(())
    }

    /// Fixes the address, once all transports are known.
    pub(crate) fn publish(&mut self) {
        if self.of_extent(Extent::Network) == 0 {
            self.network = None;
            for (listener, _) in self.listeners.extract_if(.., |(_, extent)| *extent == Extent::Network) {
                self.watch.remove(listener);
            }
            self.watch_listeners();
        }
        self.address = self.own_address().encode();
    }

    /// For an iface that is being dropped.
    pub(crate) fn stop_listening(&mut self) {
        self.listeners.drain(..).for_each(|(listener, _)| self.watch.remove(listener));
        self.callers.drain().for_each(|caller| self.watch.remove(caller.socket));
    }

    fn own_address(&self) -> Address {
        Address {
            identity: self.identity,
            has_unix_socket: self.unix.is_some(),
            directory: self.unix.as_ref().and_then(|unix| unix.directory.clone()),
            location: self
                .network
                .as_ref()
                .map_or_else(Location::default, |network| network.location.clone()),
        }
    }

    pub(crate) fn address(&self) -> &[u8] {
        &self.address
    }

    pub(crate) fn short_address(&self) -> [u8; address::SHORT] {
        self.own_address().encode_short()
    }

    /// Moves handshakes on, and appends what lanes must know to `notices`. Returns how much it did.
    pub(crate) fn poll(&mut self, endpoints: &mut Endpoints, notices: &mut Vec<Notice>) -> usize {
        let (ready, mut work) = (self.watch.ready(), 0);
        if ready.len() == watch::MAX_EVENTS {
            self.pace.look_next_time();
        }
        for source in ready.map(Source::from) {
            work += usize::from(!matches!(source, Source::Timer | Source::Device));
            let ep_at = |index: usize| Some(self.lines.get(index)?.as_ref()?.ep);
            match source {
                Source::Timer => {
                    self.alarm = None;
                    self.watch.wake_at(None);
                }
                Source::Device => notices.push(Notice::Device),
                Source::Listener(index) => self.accept(endpoints, index, notices),
                Source::Caller(index) => self.hear_caller(endpoints, index, notices),
                Source::Dial(index) => self.hear_callee(endpoints, index, notices),
                Source::Socket(index) => {
                    notices.extend(ep_at(index).map(|ep| Notice::Socket(ep, Signal::Readable(ep))))
                }
                Source::Process(index) => {
                    notices.extend(ep_at(index).map(|ep| Notice::Socket(ep, Signal::Died(ep))))
                }
            }
        }
        if self.next_deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            self.end_rest();
            self.expire_callers(endpoints);
            self.expire_dials(endpoints);
        }
        work
    }

    /// Has every `progress` look at the sockets for a while, as a step of a handshake is expected.
    pub fn hurry(&mut self) {
        self.pace.hurry();
    }

    /// Has the next `progress` look at the sockets.
    pub fn look_next_time(&mut self) {
        self.pace.look_next_time();
    }

    /// Whether a lane may spend a system call on each `progress`, since shared memory is not much busier.
    pub fn favours_network(&self) -> bool {
        self.pace.favours_network
    }

    /// Has the fd wake at `time` or sooner. A lane calls it as it is [armed](crate::transport::Driver::arm).
    pub fn wake_at(&mut self, time: Instant) {
        if self.alarm.is_none_or(|alarm| time < alarm) {
            self.alarm = Some(time);
            self.watch.wake_at(self.alarm);
        }
    }

    pub(crate) fn alarm(&self) -> watch::Alarm {
        self.watch.alarm()
    }

    pub(crate) fn arm(&mut self, will_sleep: bool) {
        self.pace.look_next_time();
        if let Some(deadline) = self.next_deadline.filter(|_| will_sleep) {
            self.wake_at(deadline);
        }
    }

    /// Has `fd` wake the iface's own.
    ///
    /// # Errors
    /// If the system refuses.
    pub fn watch(&mut self, fd: impl AsFd) -> Result<()> {
        self.watch.add(fd, Source::Device, EventFlags::IN)
    }

    /// Undoes [`watch`](Self::watch).
    pub fn unwatch(&mut self, fd: impl AsFd) {
        self.watch.remove(fd);
    }

    /// A bit for each transport of this extent that a first call can offer, by rank.
    fn of_extent(&self, extent: Extent) -> u64 {
        let ranks = self.transports.iter().enumerate().filter(|(_, it)| it.1 == extent);
        ranks.map(|(rank, _)| 1 << rank).sum::<u64>() & !self.carriers.only_for_rails()
    }

    fn greeting(&self, verdict: u64) -> Greeting {
        let mut greeting = Greeting::anonymous(verdict);
        greeting.iface = self.identity.iface.into();
        (greeting.process, greeting.calls) = (Process::current().id().into(), self.calls_made.into());
        greeting
    }

    fn note_deadline(&mut self, deadline: Instant) {
        self.next_deadline = Some(self.next_deadline.map_or(deadline, |next| next.min(deadline)));
    }
}

impl AsFd for Switchboard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watch.as_fd()
    }
}

impl fmt::Debug for Switchboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Switchboard").field("identity", &self.identity).finish_non_exhaustive()
    }
}
