//! Decides which sockets to read and write, and when a peer is lost.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use uct_core::transport::{
    Core, Driver, Engine, Handler, Host, Link, Network, PrivateDomain, Signal, Switchboard,
};
use uct_core::{Attributes, Ep, Features, Result, Settings, SetupError};

use crate::inbox::{Inbox, Inlet};
use crate::outbox::Outbox;

/// While one peer does all the talking, its socket is read without asking `epoll` first, this many times in a row.
const DIRECT_READS: u32 = 15;

/// The [`Driver`] of `tcp`.
#[derive(Debug)]
pub struct Sockets {
    inbox: Inbox,
    /// By the index of the endpoint.
    inlets: Vec<Option<Inlet>>,
    /// Those to read next, and the one whose bytes are in the buffer if a handler panics.
    ready: Vec<usize>,
    reading: Option<usize>,
    last_ready: Option<usize>,
    /// The one that was found ready twice in a row, and how many more times to try it first.
    favourite: Option<usize>,
    direct_reads: u32,
    board: Switchboard,
    signals: Vec<Signal>,
    network: Network,
    next_check: Instant,
    address: Vec<u8>,
}

impl Sockets {
    pub(crate) fn open(device: Option<&str>, settings: &Settings) -> Result<Engine<Self>, SetupError> {
        let (network, listeners) = Network::listen(device, settings)?;
        let board = Switchboard::new(listeners, settings)
            .map_err(|error| SetupError::new("open a tcp iface", error))?;
        let features = Features::INTER_PROCESS | Features::INTER_HOST | Features::CPU_ATOMICS;
        let mut attributes = Attributes::new(Outbox::NAME, network.device(), features, Outbox::MAX_MESSAGE);
        attributes.failure_deadline = network.failure_deadline();
        let sockets = Self {
            inbox: Inbox::new(),
            inlets: Vec::new(),
            ready: Vec::new(),
            reading: None,
            last_ready: None,
            favourite: None,
            direct_reads: 0,
            address: network.address(Outbox::NAME, board.identity()),
            board,
            signals: Vec::new(),
            next_check: Instant::now(),
            network,
        };
        Ok(Engine::new(
            Outbox::default(),
            sockets,
            attributes,
            Arc::new(PrivateDomain::new(settings)),
            settings,
        ))
    }

    fn inlet(&mut self, index: usize) -> Option<&mut Inlet> {
        self.inlets.get_mut(index)?.as_mut()
    }

    /// Has the socket signal for what can be acted on.
    fn watch(&mut self, outbox: &mut Outbox, index: usize) {
        if let (Some(Some(inlet)), Some(outlet)) = (self.inlets.get(index), outbox.outlet(index)) {
            self.board.want(inlet.ep, !inlet.is_held, outlet.is_full);
        }
    }

    fn watch_filled(&mut self, outbox: &mut Outbox) {
        while let Some(index) = outbox.filled.pop() {
            self.watch(outbox, index);
        }
    }

    #[inline(never)]
    fn tend(&mut self, core: &mut Core<Outbox>) -> usize {
        self.watch_filled(&mut core.link);
        let mut signals = std::mem::take(&mut self.signals);
        let work = self.board.poll(core, &mut signals);
        for signal in signals.drain(..) {
            match signal {
                Signal::Opened { ep, socket, peer_process, .. } => {
                    self.network.tune(&*socket).unwrap_or_else(|error| core.end(ep, Err(error)));
                    if self.inlets.len() <= ep.index() {
                        self.inlets.resize_with(ep.index() + 1, || None);
                    }
                    self.inlets[ep.index()] = Some(Inlet::new(ep, socket.clone()));
                    core.link.add(ep.index(), socket);
                    core.establish(ep, peer_process, ep.index());
                }
                Signal::Readable(ep) => {
                    let index = ep.index();
                    core.link.write_if_full(index);
                    self.watch(&mut core.link, index);
                    self.favourite = self.last_ready.replace(index).filter(|&last| last == index);
                    self.ready.push(index);
                }
                _ => {}
            }
        }
        self.signals = signals;
        self.direct_reads = self.favourite.map_or(0, |_| DIRECT_READS);
        work
    }

    /// An idle connection has the kernel's keepalive. One with bytes on their way needs a look.
    #[cold]
    fn check_suspects(&mut self, outbox: &mut Outbox) {
        self.next_check = Instant::now() + self.network.check_interval();
        outbox.suspects.sort_unstable();
        outbox.suspects.dedup();
        outbox.suspects.retain(|&index| {
            let (Some(inlet), Some(outlet)) = (&mut self.inlets[index], &mut outbox.outlets[index]) else {
                return false;
            };
            inlet.is_lost = self.network.is_lost(&outlet.socket);
            if inlet.is_lost {
                self.ready.push(index);
            }
            // A lost one is asked again, as a pause may put off its end until the network is back.
            outlet.is_suspect = inlet.is_lost || Network::has_unacknowledged(&outlet.socket);
            outlet.is_suspect
        });
    }

    /// Makes the buffer free, after a handler has panicked.
    fn put_aside(&mut self) {
        if let Some(index) = self.reading.take() {
            match &mut self.inlets[index] {
                Some(inlet) => self.inbox.put_aside(inlet),
                None => self.inbox.discard(),
            }
            self.ready.push(index);
        }
    }
}

impl Driver for Sockets {
    type Link = Outbox;

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn connect(&mut self, core: &mut Core<Outbox>, address: &[u8]) -> Result<Ep> {
        let (peer, routes) = self.network.routes(Outbox::NAME, address)?;
        self.board.connect(core, peer, routes)
    }

    #[inline]
    fn poll(&mut self, host: &mut Host<'_, Outbox, impl Handler<Outbox>>) -> usize {
        self.put_aside();
        let (mut work, is_due) = (0, self.board.is_due());
        if is_due && !host.core.link.suspects.is_empty() && Instant::now() >= self.next_check {
            self.check_suspects(&mut host.core.link);
        }
        match self.direct_reads.checked_sub(1) {
            Some(left) if !is_due && host.core.link.filled.is_empty() => {
                self.direct_reads = left;
                self.ready.extend(self.favourite);
            }
            _ => work += self.tend(host.core),
        }
        while let Some(index) = self.ready.pop() {
            let Some(inlet) = self.inlets[index].as_mut().filter(|inlet| !inlet.is_held) else { continue };
            self.reading = Some(index);
            work += self.inbox.drain(inlet, host);
            self.reading = None;
            if inlet.is_held {
                self.watch(&mut host.core.link, index);
            }
        }
        work
    }

    fn resume(&mut self, ep: Ep) {
        if let Some(inlet) = self.inlet(ep.index()) {
            inlet.is_held = false;
            self.ready.push(ep.index());
            self.board.want(ep, true, true);
        }
    }

    fn undelivered(&mut self, outbox: &mut Outbox, ep: Ep) -> usize {
        outbox.undelivered(ep.index())
    }

    fn peer_name(&self, ep: Ep) -> Option<String> {
        self.board.peer_name(ep)
    }

    fn detach(&mut self, outbox: &mut Outbox, ep: Ep, conn: Option<usize>) {
        self.board.forget(ep);
        if let Some(index) = conn {
            self.inlets[index] = None;
            self.favourite.take_if(|favourite| *favourite == index);
            outbox.outlets[index] = None;
        }
    }

    fn arm(&mut self, core: &mut Core<Outbox>) -> bool {
        self.watch_filled(&mut core.link);
        self.board.arm((!core.link.suspects.is_empty()).then_some(self.next_check));
        self.ready.is_empty() && self.reading.is_none()
    }
}

impl AsFd for Sockets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.board.as_fd()
    }
}
