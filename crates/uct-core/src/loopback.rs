//! The `self` transport.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};
use ucs::os::Process;
use ucs::racy::RacyMut;

use crate::transport::{self, Core, Driver, Engine, Handler, Host, Link, PrivateDomain};
use crate::{Attributes, Ep, Error, Features, Result, Settings, SetupError, Transport};

/// The most bytes that wait to be delivered.
const CAPACITY: usize = 256 << 10;
const HEADER: usize = 8;

crate::engine_iface! {
    /// The `self` transport: one endpoint, whose peer is the iface itself.
    ///
    /// ```
    /// use uct_core::{Event, Iface, Loopback, Settings, Transport, Tx};
    ///
    /// let mut iface = Loopback::open(None, &Settings::default())?;
    /// let ep = iface.connect(&iface.address().to_vec())?;
    /// iface.progress(|_, event| assert!(matches!(event, Event::Connected(_))));
    /// iface.am_short(ep, 7, b"ping")?;
    /// let handled = iface.progress(|_, event| assert!(matches!(event, Event::Message(m) if m.id == 7)));
    /// assert_eq!(handled, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub struct Loopback(Mirror);
}

impl Transport for Loopback {
    const NAME: &'static str = Queue::NAME;

    fn open(device: Option<&str>, settings: &Settings) -> Result<Self, SetupError> {
        let device = transport::memory_device(Self::NAME, device)?;
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|errno| SetupError::new("open a self iface", Error::os("eventfd", errno)))?;
        let address = transport::seal_address(Self::NAME, &ucs::os::random::<16>());
        let mirror = Mirror { address, fd, ep: None, inbox: Queue::default(), read: 0, held: true };
        let attributes = Attributes::new(Self::NAME, device, Features::CPU_ATOMICS, Queue::MAX_MESSAGE);
        let domain = Arc::new(PrivateDomain::new(settings));
        Ok(Self(Engine::new(Queue::default(), mirror, attributes, domain, settings)))
    }
}

/// Records, each behind its length and tag.
#[derive(Debug, Default)]
pub struct Queue {
    bytes: Vec<u8>,
    len: usize,
}

impl Link for Queue {
    const NAME: &'static str = "self";
    const DELIVERS_ON_SEND: bool = true;
    type Conn = ();
    type Window = std::convert::Infallible;

    #[inline]
    fn send(
        &mut self,
        (): &mut (),
        tag: u16,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()> {
        self.bytes.resize(CAPACITY, 0);
        let record = self.bytes[self.len..].get_mut(..HEADER + max_len).ok_or(Error::WouldBlock)?;
        let (header, body) = record.split_at_mut(HEADER);
        let len = fill(body.into())?;
        header.copy_from_slice(&((len as u64) << 16 | u64::from(tag)).to_ne_bytes());
        self.len += HEADER + len;
        Ok(())
    }

    fn has_room(&mut self, (): &mut ()) -> bool {
        self.len <= CAPACITY / 2
    }
}

/// Hands back what was sent. It reads one queue while handlers fill the other.
#[derive(Debug)]
pub struct Mirror {
    address: Vec<u8>,
    /// Never readable: nothing can arrive while the only sender sleeps.
    fd: OwnedFd,
    ep: Option<Ep>,
    inbox: Queue,
    read: usize,
    held: bool,
}

impl Driver for Mirror {
    type Link = Queue;

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn connect(&mut self, core: &mut Core<Queue>, address: &[u8]) -> Result<Ep> {
        transport::open_address(Queue::NAME, address)?;
        if address != self.address {
            return Err(Error::BadAddress(crate::Malformed::Foreign));
        }
        match self.ep {
            Some(ep) if core.is_open(ep) => Ok(ep),
            Some(_) => Err(Error::Closed),
            None => {
                let ep = core.admit()?;
                core.claim(ep);
                core.establish(ep, Process::current().id(), ());
                Ok(*self.ep.insert(ep))
            }
        }
    }

    fn poll(&mut self, host: &mut Host<'_, Queue, impl Handler<Queue>>) -> usize {
        let Some(ep) = self.ep.filter(|_| !self.held) else { return 0 };
        if self.read == self.inbox.len {
            (self.read, self.inbox.len) = (0, 0);
            std::mem::swap(&mut self.inbox, &mut host.core.link);
        }
        let mut delivered = 0;
        while let Some((header, rest)) = self.inbox.bytes[self.read..self.inbox.len].split_first_chunk() {
            let header = u64::from_ne_bytes(*header);
            let (tag, len) = (header as u16, (header >> 16) as usize);
            self.held = !host.core.accepts(ep, tag);
            if self.held {
                break;
            }
            self.read += HEADER + len;
            host.deliver(ep, tag, rest[..len].into());
            delivered += 1;
        }
        delivered
    }

    fn resume(&mut self, _ep: Ep) {
        self.held = false;
    }

    fn detach(&mut self, queue: &mut Queue, _ep: Ep, _conn: Option<()>) {
        (self.ep, self.read, self.inbox.len, queue.len) = (None, 0, 0, 0);
    }

    fn arm(&mut self, core: &mut Core<Queue>) -> bool {
        self.held || (self.read == self.inbox.len && core.link.len == 0)
    }
}

impl AsFd for Mirror {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
