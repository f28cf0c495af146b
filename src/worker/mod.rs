//! An iface that opens every usable transport, and gives each endpoint the best that reaches its peer.
#![cfg_attr(
    not(all(feature = "posix", feature = "tcp")),
    allow(unused, reason = "it depends on the features")
)]

mod address;
mod choice;
mod dial;
mod domain;
mod flushes;
mod handshake;
mod hello;
mod hub;
mod lanes;
mod open;
mod pace;
mod progress;
mod routes;
mod sender;
mod tls;

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};

pub use choice::{Choice, Reason};
pub use sender::WorkerSender;
pub use tls::{TLS, TransportList};
use ucs::os::{PrivateFd, Process};

use self::hub::Hub;
use self::lanes::{Lane, Seated, with_type};
use self::open::Opening;
use crate::settings::{Entry, MAX_ENDPOINTS};
use crate::{
    Atomic, Attributes, Device, Domain, Ep, Event, Iface, Local, Packer, Payload, Posted, Refused, Result,
    Rkey, Settings, SetupError, Status, Token, Transport, Tx,
};

/// The transport `auto`: every usable transport behind one address and one fd.
///
/// [`connect`](Iface::connect) tries `self`, shared memory, `rc` and `tcp` in turn, and the user sees one
/// endpoint throughout. [`TLS`] and [`NET_DEVICES`](crate::settings::NET_DEVICES) narrow the choice. Its device
/// is `all`, `memory` for no network, or a list in the form of `NET_DEVICES`.
///
/// Its [attributes](Tx::attributes) are those that hold for every endpoint. An endpoint has the limits of its
/// own transport, which may be higher and which [`attributes_of`](Tx::attributes_of) gives.
///
/// ```
/// # #[cfg(feature = "posix")] {
/// use uct::{Error, Iface, Settings, Transport, Tx, Worker};
///
/// let mut left = Worker::open(Some("memory"), &Settings::default())?;
/// let mut right = Worker::open(Some("memory"), &Settings::default())?;
/// let ep = left.connect(right.address())?;
/// while left.am_short(ep, 1, b"hello") == Err(Error::WouldBlock) {
///     left.progress(|_, _| {});
///     right.progress(|_, _| {});
/// }
/// assert_eq!(left.choice(ep)?.transport(), Some("posix"));
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "ucp_worker_h")]
pub struct Worker {
    hub: Hub,
    address: Vec<u8>,
    fd: PrivateFd,
}

impl Worker {
    /// The transport that carries `ep`, and why the others were passed over.
    ///
    /// # Errors
    /// [`Error::StaleEp`](crate::Error::StaleEp) or [`Error::Forked`](crate::Error::Forked).
    pub fn choice(&self, ep: Ep) -> Result<Choice> {
        self.hub.choice(ep)
    }

    /// The attributes of each transport that it has opened.
    pub fn transports(&self) -> impl Iterator<Item = &Attributes> {
        self.hub.opened.iter().map(|it| &it.attributes)
    }

    /// The name of each other transport, and why it is not open.
    pub fn left_out(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.hub.left_out.iter().map(|(lane, why)| (lane.name(), &**why))
    }
}

impl Transport for Worker {
    const NAME: &'static str = "auto";

    fn settings() -> &'static [&'static dyn Entry] {
        static ALL: LazyLock<Vec<&dyn Entry>> = LazyLock::new(|| {
            let mut all: Vec<&dyn Entry> = vec![&TLS];
            for lane in Lane::ALL {
                let own: &[&dyn Entry] = with_type!(lane, T => T::settings(), &[]);
                for &entry in own {
                    if all.iter().all(|known| known.variable() != entry.variable()) {
                        all.push(entry);
                    }
                }
            }
            all
        });
        &ALL
    }

    fn devices(settings: &Settings) -> Vec<Device> {
        vec![Device::probe::<Self>("all", settings)]
    }

    fn open(device: Option<&str>, settings: &Settings) -> Result<Self, SetupError> {
        let opening = Opening::new(device, settings)?;
        let attributes = opening.attributes(device.map_or("all", str::trim));
        let Opening { lanes, opened, left_out, fd } = opening;
        let hub = Hub {
            lanes,
            routes: routes::Routes::new(settings.get(&MAX_ENDPOINTS).0),
            pace: pace::Pace::new(opened.iter().map(|it| it.lane).collect()),
            flushes: flushes::Flushes::new(),
            handshakes: HashMap::new(),
            chores: VecDeque::new(),
            id: ucs::os::random_id(),
            process: Process::current(),
            domain: Arc::new(domain::Domains::new(&opened)),
            opened,
            left_out,
            attributes,
        };
        Ok(Self { address: address::seal(hub.id, hub.opened.iter().map(open::Opened::door)), hub, fd })
    }
}

impl Iface for Worker {
    type Sender<'a> = WorkerSender<'a>;

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        WorkerSender::new(&mut self.hub).connect(address)
    }

    fn is_connected(&self, ep: Ep) -> Result<bool> {
        self.hub.is_connected(ep)
    }

    #[inline(always)]
    fn progress(&mut self, on: impl FnMut(&mut WorkerSender<'_>, Event<'_>)) -> usize {
        self.hub.progress(on)
    }

    #[inline]
    fn batch<R>(&mut self, send: impl FnOnce(&mut WorkerSender<'_>) -> R) -> R {
        // Only the network transports gather sends.
        #[cfg(feature = "rc")]
        let send = |sender: &mut WorkerSender<'_>| sender.batch_of::<uct_ib::Rc, R>(send);
        #[cfg(feature = "tcp")]
        let send = |sender: &mut WorkerSender<'_>| sender.batch_of::<uct_tcp::Tcp, R>(send);
        send(&mut WorkerSender::new(&mut self.hub))
    }

    fn arm(&mut self) -> bool {
        let Hub { lanes, pace, chores, opened, process, .. } = &mut self.hub;
        if !chores.is_empty() && process.is_current() {
            return false;
        }
        for lane in opened.iter().map(|it| it.lane) {
            if !with_type!(lane, T => T::seat(lanes).as_mut().is_none_or(|iface| iface.arm()), true) {
                pace.touch(lane);
                return false;
            }
        }
        pace.sweep_next_time();
        true
    }
}

macro_rules! forward {
    ($($call:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $call(&mut self, $($argument: $type),*) -> $result {
            WorkerSender::new(&mut self.hub).$call($($argument),*)
        }
    )*};
}

impl Tx for Worker {
    #[inline]
    fn attributes(&self) -> &Attributes {
        &self.hub.attributes
    }

    #[inline]
    fn attributes_of(&self, ep: Ep) -> &Attributes {
        self.hub.attributes_of(ep)
    }

    fn domain(&self) -> &Arc<dyn Domain> {
        &self.hub.domain
    }

    forward! {
        am_short(ep: Ep, id: u8, payload: &[u8]) -> Result<()>;
        am_bcopy(ep: Ep, id: u8, max_len: usize, pack: impl FnOnce(&mut Packer<'_>)) -> Result<()>;
        am_zcopy(ep: Ep, id: u8, header: &[u8], body: Local, token: Token) -> Result<Posted, Refused>;
        import(ep: Ep, key: &[u8]) -> Result<Rkey>;
        release(rkey: Rkey) -> Result<()>;
        direct_pointer(rkey: Rkey) -> Result<Option<NonNull<[u8]>>>;
        put_short(rkey: Rkey, offset: u64, bytes: &[u8]) -> Result<()>;
        put_bcopy(rkey: Rkey, offset: u64, max_len: usize, pack: impl FnOnce(&mut Packer<'_>)) -> Result<()>;
        put_zcopy(rkey: Rkey, offset: u64, source: Local, token: Token) -> Result<Posted, Refused>;
        get_short(rkey: Rkey, offset: u64, sink: &mut [u8], token: Token) -> Result<Status>;
        get_bcopy(rkey: Rkey, offset: u64, len: usize, token: Token, unpack: impl FnOnce(Payload<'_>))
            -> Result<Status>;
        get_zcopy(rkey: Rkey, offset: u64, sink: Local, token: Token) -> Result<Posted, Refused>;
        atomic(rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<()>;
        atomic_fetch(rkey: Rkey, offset: u64, op: impl Into<Atomic>, token: Token) -> Result<Option<u64>>;
        flush(ep: Ep, token: Token) -> Result<Status>;
        flush_all(token: Token) -> Result<Status>;
        fence(ep: Ep) -> Result<()>;
        fence_all() -> Result<()>;
        pause(ep: Ep) -> Result<()>;
        resume(ep: Ep) -> Result<()>;
        close(ep: Ep) -> Result<()>;
        abort(ep: Ep) -> Result<()>;
    }
}

impl AsFd for Worker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.transports().map(|it| it.transport).collect();
        f.debug_struct("Worker")
            .field("transports", &names)
            .field("endpoints", &self.hub.routes.len())
            .finish()
    }
}
