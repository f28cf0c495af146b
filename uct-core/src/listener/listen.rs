//! Takes calls, and hears their requests.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{self, SocketFlags};
use ucs::os::PrivateFd;

use super::wire::{self, Kind, Reader};
use super::{Request, place};
use crate::encryption::{Cipher, Encrypt, Handshake, Need, Secret};
use crate::network::bind::listen_at_all;
use crate::settings::{CONNECT_TIMEOUT, ENCRYPT, LISTEN_SECRET};
use crate::switchboard::watch::{TIMER, Watch};
use crate::switchboard::{HANDSHAKE_TIME, SHORT_REST};
use crate::{Error, Settings, SetupError};

/// The most fds that strangers can take. A real caller that is pushed out calls again.
const MAX_CALLERS: usize = 64;
/// How long callers stay in the backlog when the system cannot hand one over.
const REST: Duration = Duration::from_millis(100);

/// Listens at `host:port` for [`Call`](super::Call)s. Its fd is readable when [`poll`](Self::poll) has work.
#[doc(alias = "uct_listener_h")]
pub struct Listener {
    watch: Watch,
    /// Each is watched under its index.
    sockets: Vec<PrivateFd>,
    local_addr: SocketAddr,
    timeout: Duration,
    encrypt: Encrypt,
    secret: Secret,
    /// Those who have not yet made their request. Keys grow, so the first is the oldest.
    callers: BTreeMap<u64, Caller>,
    next_key: u64,
    resting_until: Option<Instant>,
}

struct Caller {
    socket: PrivateFd,
    address: SocketAddr,
    reader: Reader,
    cipher: Option<Cipher>,
    deadline: Instant,
}

impl Listener {
    /// Listens at every address of this host that `place` names: `node7:4000`, `192.0.2.1:4000` or
    /// `[::1]:4000`, or at all of them for `:4000`, `*:4000` or `4000`. Port 0 is any free one.
    ///
    /// # Errors
    /// If `place` is malformed or names no address of this host, or the system refuses.
    pub fn bind(place: &str, settings: &Settings) -> Result<Self, SetupError> {
        let addresses = place::resolve(place)?;
        let failed = |error| {
            let failure = SetupError::new(format!("listen at {place:?}"), error);
            match error {
                Error::Os { errno, .. } => match Errno::from_raw_os_error(errno) {
                    Errno::ADDRINUSE | Errno::ACCESS => failure.with_remedy("choose a free port above 1023"),
                    Errno::ADDRNOTAVAIL => failure.with_remedy("name this host, or only the port"),
                    _ => failure,
                },
                _ => failure,
            }
        };
        let bound =
            listen_at_all(&addresses, usize::MAX).map_err(|errno| failed(Error::os("bind", errno)))?;
        let (local_addr, sockets) = (bound[0].1, Vec::from_iter(bound.into_iter().map(|(socket, _)| socket)));
        let watch = Watch::new().map_err(failed)?;
        (0_u64..)
            .zip(&sockets)
            .try_for_each(|(key, fd)| watch.add(fd, key, EventFlags::IN))
            .map_err(failed)?;
        Ok(Self {
            watch,
            next_key: sockets.len() as u64,
            sockets,
            local_addr,
            timeout: settings.get(&CONNECT_TIMEOUT),
            encrypt: settings.get(&ENCRYPT),
            secret: settings.get(&LISTEN_SECRET),
            callers: BTreeMap::new(),
            resting_until: None,
        })
    }

    /// The first address that it listens at. Any others have the same port.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Does the work that is due, and returns the next request if one is whole.
    pub fn poll(&mut self) -> Option<Request> {
        let now = Instant::now();
        let request = self.expire_callers(now).or_else(|| {
            self.watch.ready().filter(|&key| key != TIMER).find_map(|key| {
                let key = if key < self.sockets.len() as u64 { self.admit(key as usize)? } else { key };
                self.hear(key)
            })
        });
        if self.resting_until.take_if(|until| *until <= now).is_some() {
            self.watch_sockets(EventFlags::IN);
        }
        let next_deadline = self.callers.values().next().map(|caller| caller.deadline);
        self.watch.wake_at(next_deadline.into_iter().chain(self.resting_until).min());
        request
    }

    /// Each gets a last hearing, since it may be this process that is late.
    fn expire_callers(&mut self, now: Instant) -> Option<Request> {
        while let Some(key) = self.oldest().filter(|key| self.callers[key].deadline <= now) {
            if let Some(request) = self.hear(key) {
                return Some(request);
            }
            self.take_caller(key);
        }
        None
    }

    /// Takes one caller from the backlog of a socket, and returns its key.
    fn admit(&mut self, index: usize) -> Option<u64> {
        let spared_from = Instant::now() + self.timeout.saturating_sub(HANDSHAKE_TIME);
        let is_spared = |caller: &Caller| caller.cipher.is_some() && caller.deadline >= spared_from;
        if self.callers.len() == MAX_CALLERS && self.callers.values().next().is_some_and(is_spared) {
            self.rest(SHORT_REST);
            return None;
        }
        let mut address = None;
        let accepted = PrivateFd::open(|| {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            net::acceptfrom_with(&self.sockets[index], flags).map(|(socket, from)| {
                address = from.and_then(|from| SocketAddr::try_from(from).ok());
                socket
            })
        });
        let socket = accepted.inspect_err(|&errno| self.cope_with(errno)).ok()?;
        if self.callers.len() == MAX_CALLERS {
            self.push_out_oldest();
        }
        let (key, mut address) = (self.next_key, address?);
        address.set_ip(address.ip().to_canonical());
        self.watch.add(&socket, key, EventFlags::IN).ok()?;
        let deadline = Instant::now() + self.timeout;
        self.callers
            .insert(key, Caller { socket, address, reader: Reader::default(), cipher: None, deadline });
        self.next_key += 1;
        Some(key)
    }

    fn cope_with(&mut self, errno: Errno) {
        match errno {
            Errno::AGAIN | Errno::INTR | Errno::CONNABORTED => {}
            Errno::MFILE | Errno::NFILE if !self.callers.is_empty() => self.push_out_oldest(),
            _ => {
                tracing::debug!(error = %Error::os("accept", errno), "a listener lets callers wait");
                self.rest(REST);
            }
        }
    }

    /// A caller that stays in the backlog keeps the socket readable, which would prevent all sleep.
    fn rest(&mut self, pause: Duration) {
        self.watch_sockets(EventFlags::empty());
        self.resting_until = Some(Instant::now() + pause);
    }

    fn hear(&mut self, key: u64) -> Option<Request> {
        let caller = self.callers.get_mut(&key)?;
        let heard = caller.reader.read(&caller.socket).transpose()?;
        let heard = heard.and_then(|frame| wire::open(frame, caller.cipher.as_ref()));
        let must_encrypt = !self.secret.is_empty() || self.encrypt.need_on(&caller.socket) > Need::Nothing;
        let goes_on = match &heard {
            _ if caller.cipher.is_some() => false,
            Ok(frame) if frame.kind == Kind::Handshake => {
                caller.shake_hands(&frame.data, &self.secret).is_some()
            }
            Ok(frame) if frame.kind == Kind::Request && must_encrypt => {
                wire::say(&caller.socket, Kind::Handshake, &[], &[]).is_ok()
            }
            _ => false,
        };
        if goes_on {
            return None;
        }
        let Caller { socket, address, cipher, .. } = self.take_caller(key)?;
        match heard {
            Ok(frame) if frame.kind == Kind::Request && (cipher.is_some() || !must_encrypt) => {
                return Some(Request::new((socket, cipher), address, frame.data, self.timeout));
            }
            Ok(frame) if frame.kind == Kind::Handshake => _ = wire::say(&socket, Kind::OtherSecret, &[], &[]),
            // Any frame tells it our version.
            Err(error) if error == wire::OTHER_VERSION => _ = wire::say(&socket, Kind::Reject, &[], &[]),
            _ => tracing::debug!(%address, "a listener dropped a stranger"),
        }
        None
    }

    fn oldest(&self) -> Option<u64> {
        self.callers.keys().next().copied()
    }

    fn push_out_oldest(&mut self) {
        self.oldest().and_then(|key| self.take_caller(key));
    }

    fn take_caller(&mut self, key: u64) -> Option<Caller> {
        self.callers.remove(&key).inspect(|caller| self.watch.remove(&caller.socket))
    }

    fn watch_sockets(&self, flags: EventFlags) {
        (0_u64..).zip(&self.sockets).for_each(|(key, socket)| self.watch.change(socket, key, flags));
    }
}

impl Caller {
    /// Answers the first message of a handshake, unless that was made with another secret.
    fn shake_hands(&mut self, first: &[u8], secret: &Secret) -> Option<()> {
        let mut handshake = Handshake::with_a_listener(secret, false)?;
        let second = handshake.read(first).and_then(|_| handshake.write(&[]))?;
        self.cipher = Some(handshake.finish()?);
        wire::say(&self.socket, Kind::Handshake, &second, &[]).ok()
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watch.as_fd()
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("local_addr", &self.local_addr).finish_non_exhaustive()
    }
}
