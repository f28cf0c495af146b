//! The `self` transport.

use std::sync::Arc;

use crate::transport::{self, Core, Driver, Fill, Host, Link, PrivateDomain, Setup, Signal};
use crate::{Attributes, Ep, Error, Features, Result, SetupError, Transport};

const MAX_MESSAGE: usize = 64 << 10;
/// The most bytes that wait to be delivered.
const CAPACITY: usize = 256 << 10;
const HEADER: usize = 8;

crate::iface! {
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
    pub struct Loopback;
}

impl Transport for Loopback {
    const NAME: &'static str = "self";

    fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        let device = transport::memory_device(Self::NAME, device)?;
        let attributes = Attributes::new(Self::NAME, device, Features::CPU_ATOMICS, MAX_MESSAGE);
        setup.add_lane(Queue::default(), Receiver::default());
        setup.add_transport::<Queue>(attributes, Arc::new(PrivateDomain::new(&setup.settings)))
    }
}

impl transport::InlineLane for Loopback {
    type Link = Queue;
    type Driver = Receiver;
}

/// Records, each behind its length and kind.
#[derive(Debug, Default)]
pub struct Queue {
    bytes: Vec<u8>,
    len: usize,
}

impl Link for Queue {
    fn send(&mut self, _: Ep, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        self.bytes.resize(CAPACITY, 0);
        let record = self.bytes[self.len..].get_mut(..HEADER + max_len).ok_or(Error::WouldBlock)?;
        let (header, body) = record.split_at_mut(HEADER);
        let len = fill(body.into())?;
        header.copy_from_slice(&((len as u64) << 16 | u64::from(kind)).to_ne_bytes());
        self.len += HEADER + len;
        Ok(())
    }

    fn has_room(&mut self, _: Ep) -> bool {
        self.len <= CAPACITY / 2
    }

    fn delivers_on_send(&self) -> bool {
        true
    }
}

/// Hands back what was sent. It reads one queue while handlers fill the other.
#[derive(Debug, Default)]
pub struct Receiver {
    /// The one endpoint, unless it is held.
    ep: Option<Ep>,
    queue: Queue,
    read: usize,
}

impl Driver for Receiver {
    /// The engine establishes the endpoint itself, as it has no socket.
    fn signal(&mut self, _: &mut Core, _: Signal) {}

    fn poll(&mut self, host: &mut Host<'_>) -> usize {
        let Some(ep) = self.ep else { return 0 };
        if self.read == self.queue.len {
            (self.read, self.queue.len) = (0, 0);
            std::mem::swap(&mut self.queue, host.core.link());
        }
        let mut delivered = 0;
        while let Some((header, rest)) = self.queue.bytes[self.read..self.queue.len].split_first_chunk() {
            let header = u64::from_ne_bytes(*header);
            let (kind, len) = (header as u16, (header >> 16) as usize);
            if !host.core.accepts(ep, kind) {
                self.ep = None;
                break;
            }
            (self.read, delivered) = (self.read + HEADER + len, delivered + 1);
            if !host.deliver(ep, kind, rest[..len].into()) {
                break;
            }
        }
        delivered
    }

    fn resume(&mut self, _: &mut Core, ep: Ep) {
        self.ep = Some(ep);
    }

    fn detach(&mut self, core: &mut Core, _: Ep) {
        (self.ep, self.read, self.queue.len, core.link::<Queue>().len) = (None, 0, 0, 0);
    }

    fn arm(&mut self, core: &mut Core) -> bool {
        self.ep.is_none() || (self.read == self.queue.len && core.link::<Queue>().len == 0)
    }
}
