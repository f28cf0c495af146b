//! Decides which sockets to read and write, and when a peer is lost.

use std::sync::Arc;
use std::time::Instant;

use uct_core::transport::{Core, Driver, Host, MAX_HEADER, Network, PrivateDomain, Setup, Signal};
use uct_core::{Attributes, Ep, Features, SetupError, Transport};

use crate::framing::MAX_RECORD;
use crate::link::TcpLink;
use crate::receive::{RecvBuffer, RecvStream};

/// While one peer does all the talking, its socket is read without asking `epoll` first, this many times in a row.
const DIRECT_READS: u32 = 15;

/// The [`Driver`] of `tcp`.
#[derive(Debug)]
pub(crate) struct TcpDriver {
    buffer: RecvBuffer,
    /// By the index of the endpoint.
    streams: Vec<Option<RecvStream>>,
    /// Those to read next, and the one whose bytes are in the buffer if a handler panics.
    ready: Vec<usize>,
    reading: Option<usize>,
    last_ready: Option<usize>,
    /// The one that was found ready twice in a row, and how many more times to try it first.
    favourite: Option<usize>,
    direct_reads: u32,
    network: Network,
    next_check: Instant,
}

impl TcpDriver {
    pub(crate) fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        let network = setup.listen(device)?;
        let features = Features::INTER_PROCESS | Features::INTER_HOST | Features::CPU_ATOMICS;
        let mut attributes =
            Attributes::new(crate::Tcp::NAME, network.device(), features, MAX_RECORD - MAX_HEADER);
        attributes.failure_deadline = network.failure_deadline();
        let driver = Self {
            buffer: RecvBuffer::new(),
            streams: Vec::new(),
            ready: Vec::new(),
            reading: None,
            last_ready: None,
            favourite: None,
            direct_reads: 0,
            next_check: Instant::now(),
            network,
        };
        setup.add_lane(TcpLink::default(), driver);
        setup.add_transport::<TcpLink>(attributes, Arc::new(PrivateDomain::new(&setup.settings)))?;
        setup.carry_rails_on_sockets();
        Ok(())
    }

    /// Has the socket signal for what can be acted on.
    fn watch(&self, core: &mut Core, index: usize) {
        let (link, switchboard) = core.link_and_switchboard::<TcpLink>();
        if let (Some(Some(incoming)), Some(outgoing)) = (self.streams.get(index), link.stream(index)) {
            switchboard.want(incoming.ep, !incoming.is_held, outgoing.is_full);
        }
    }

    fn watch_filled(&self, core: &mut Core) {
        while let Some(index) = core.link::<TcpLink>().filled.pop() {
            self.watch(core, index);
        }
    }

    /// An idle connection has the kernel's keepalive. One with bytes on their way needs a look.
    #[cold]
    fn check_suspects(&mut self, link: &mut TcpLink) {
        self.next_check = Instant::now() + self.network.check_interval();
        link.suspects.sort_unstable();
        link.suspects.dedup();
        link.suspects.retain(|&index| {
            let (Some(incoming), Some(outgoing)) = (&mut self.streams[index], &mut link.streams[index])
            else {
                return false;
            };
            incoming.is_lost = self.network.is_lost(&outgoing.socket);
            if incoming.is_lost {
                self.ready.push(index);
            }
            // A lost one is asked again, as a pause may put off its end until the network is back.
            outgoing.is_suspect = incoming.is_lost || Network::has_unacknowledged(&outgoing.socket);
            outgoing.is_suspect
        });
    }

    /// Makes the buffer free, after a handler has panicked.
    fn put_aside(&mut self) {
        if let Some(index) = self.reading.take() {
            match &mut self.streams[index] {
                Some(stream) => self.buffer.put_aside(stream),
                None => self.buffer.discard(),
            }
            self.ready.push(index);
        }
    }
}

impl Driver for TcpDriver {
    fn signal(&mut self, core: &mut Core, signal: Signal) {
        match signal {
            Signal::Opened { ep, socket, cipher, .. } => {
                self.streams.resize_with(self.streams.len().max(ep.index() + 1), || None);
                self.streams[ep.index()] = Some(RecvStream::new(ep, socket.clone(), cipher.clone()));
                core.link::<TcpLink>().add(ep.index(), socket, cipher);
                core.establish(ep);
            }
            Signal::Readable(ep) => {
                let index = ep.index();
                core.link::<TcpLink>().write_if_full(index);
                self.watch(core, index);
                self.favourite = self.last_ready.replace(index).filter(|&last| last == index);
                self.ready.push(index);
            }
            _ => {}
        }
    }

    fn tick(&mut self, core: &mut Core, now: Instant) {
        self.direct_reads = self.favourite.map_or(0, |_| DIRECT_READS);
        if now >= self.next_check {
            self.check_suspects(core.link());
        }
    }

    fn poll(&mut self, host: &mut Host<'_>) -> usize {
        self.put_aside();
        self.watch_filled(host.core);
        if host.core.switchboard.favours_network() {
            match self.direct_reads.checked_sub(1) {
                Some(left) if self.ready.is_empty() => {
                    self.direct_reads = left;
                    self.ready.extend(self.favourite);
                }
                Some(_) => {}
                None => host.core.switchboard.look_next_time(),
            }
        }
        let mut work = 0;
        while let Some(index) = self.ready.pop() {
            let Some(stream) = self.streams[index].as_mut().filter(|stream| !stream.is_held) else {
                continue;
            };
            self.reading = Some(index);
            work += self.buffer.drain(stream, host);
            self.reading = None;
            if stream.is_held {
                self.watch(host.core, index);
            }
        }
        work
    }

    fn resume(&mut self, core: &mut Core, ep: Ep) {
        if let Some(Some(stream)) = self.streams.get_mut(ep.index()) {
            stream.is_held = false;
            self.ready.push(ep.index());
            self.watch(core, ep.index());
        }
    }

    fn undelivered(&mut self, core: &mut Core, ep: Ep) -> usize {
        core.link::<TcpLink>().undelivered(ep.index())
    }

    fn detach(&mut self, core: &mut Core, ep: Ep) {
        self.streams[ep.index()] = None;
        self.favourite.take_if(|favourite| *favourite == ep.index());
        core.link::<TcpLink>().streams[ep.index()] = None;
    }

    fn arm(&mut self, core: &mut Core) -> bool {
        self.watch_filled(core);
        if !core.link::<TcpLink>().suspects.is_empty() {
            core.switchboard.wake_at(self.next_check);
        }
        self.ready.is_empty() && self.reading.is_none()
    }
}
