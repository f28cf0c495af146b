//! The life of each endpoint, and of the iface's hold on the device.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use uct_core::transport::{Core, Driver, Engine, Handler, Host, Link, Network, Signal, Switchboard};
use uct_core::{Attributes, Ep, Error, Features, Result, Settings, SetupError};

use super::inbox::{Inbox, Inlet};
use super::outbox::Outbox;
use super::pairing::Pairing;
use super::side_channel::{Frame, Refusal, SideChannel};
use super::slots::SLOT_LEN;
use crate::domain::VerbsDomain;
use crate::settings::{RC_MAX_RECEIVE_BUFFERS, RC_RECEIVE_BUFFERS, RC_SEND_BUFFERS};
use crate::verbs::{Atomics, Failure};

/// The most work that the device holds for all endpoints together.
const MAX_WORK: usize = 4096;

#[derive(Debug)]
struct Peer {
    ep: Ep,
    pairing: Pairing,
    /// Until the endpoint is established.
    process: Option<u64>,
    /// The key of its entry in [`Inbox::by_qp`].
    qp_number: Option<u32>,
}

/// The [`Driver`] of `rc`.
#[derive(Debug)]
pub struct Adapter {
    inbox: Inbox,
    peers: HashMap<usize, Peer>,
    /// Those that every `progress` looks at: they drain, catch up, or are about to end.
    busy: BTreeSet<usize>,
    /// Those whose side channel was in use. The kernel's keepalive covers only an idle one, so these need a look.
    suspects: BTreeSet<usize>,
    board: Switchboard,
    signals: Vec<Signal>,
    network: Network,
    next_check: Instant,
    address: Vec<u8>,
    max_work: usize,
    suspending: bool,
    /// Why the device or its queues are of no use until they are made again.
    failure: Option<Error>,
    pub(super) domain: Arc<VerbsDomain>,
}

impl Adapter {
    pub(super) fn open(device: Option<&str>, settings: &Settings) -> Result<Engine<Self>, SetupError> {
        let domain = VerbsDomain::open(device, settings)?;
        let port = domain.port();
        let failed = |error| SetupError::new(format!("open rc on {}", port.name), error);
        let most = (port.max_srq_wr / 2).min(port.max_cqe / 4);
        let buffers = settings.get(&RC_RECEIVE_BUFFERS).0.min(most);
        // Queue pairs and the user's memory must be pinned too.
        let max_buffers =
            settings.get(&RC_MAX_RECEIVE_BUFFERS).0.min(most).min(domain.max_pinned() / 2 / SLOT_LEN);
        let max_work = MAX_WORK.min(port.max_cqe / 2);
        let inbox = Inbox::new(&domain, buffers, max_buffers).map_err(failed)?;
        let outbox =
            Outbox::new(domain.clone(), max_work, settings.get(&RC_SEND_BUFFERS).0).map_err(failed)?;
        let (network, listeners) = Network::listen(None, settings)?;
        let board = Switchboard::new(listeners, settings).map_err(failed)?;

        let features = Features::INTER_PROCESS | Features::INTER_HOST | Features::ONE_SIDED_RMA;
        let atomics = match port.atomics {
            _ if !port.serves_atomics => Features::CPU_ATOMICS,
            Atomics::Global => Features::DEVICE_ATOMICS | Features::CPU_ATOMICS,
            _ => Features::DEVICE_ATOMICS,
        };
        let mut attributes =
            Attributes::new(Outbox::NAME, &*port.name, features | atomics, Outbox::MAX_MESSAGE);
        attributes.failure_deadline = network.failure_deadline();
        let mut adapter = Self {
            inbox,
            peers: HashMap::new(),
            busy: BTreeSet::new(),
            suspects: BTreeSet::new(),
            address: network.address(Outbox::NAME, board.identity()),
            board,
            signals: Vec::new(),
            next_check: Instant::now() + network.check_interval(),
            network,
            max_work,
            suspending: false,
            failure: None,
            domain: domain.clone(),
        };
        adapter.start().map_err(failed)?;
        Ok(Engine::new(outbox, adapter, attributes, domain, settings))
    }

    fn start(&mut self) -> Result<()> {
        self.inbox.start(&self.domain, self.max_work)?;
        let mut fds = self.inbox.device.iter().flat_map(|device| [device.cq.as_fd(), device.pd.as_fd()]);
        fds.try_for_each(|fd| self.board.watch(fd))
    }

    pub(super) fn suspend(&mut self, core: &mut Core<Outbox>) -> Result<()> {
        if !std::mem::replace(&mut self.suspending, true) {
            self.advance_all(core);
        }
        if core.link.outlets.iter().any(|outlet| outlet.queue.qp.is_some()) {
            return Err(Error::WouldBlock);
        }
        self.release(&mut core.link)
    }

    fn release(&mut self, outbox: &mut Outbox) -> Result<()> {
        let fds = self.inbox.device.iter().flat_map(|device| [device.cq.as_fd(), device.pd.as_fd()]);
        fds.for_each(|fd| self.board.unwatch(fd));
        self.inbox.stop();
        outbox.slots.unpin();
        outbox.spare_windows.clear();
        self.failure = None;
        if self.domain.pd().is_some() { self.domain.suspend() } else { Ok(()) }
    }

    pub(super) fn restore(&mut self, core: &mut Core<Outbox>) -> Result<()> {
        if self.inbox.device.is_none() {
            let outbox = &mut core.link;
            let restored = self.domain.resume().and_then(|()| {
                outbox.slots.pin(&self.domain)?;
                self.inbox.pin(&self.domain)?;
                self.start()
            });
            restored.inspect_err(|_| _ = self.release(outbox))?;
        }
        self.suspending = false;
        self.advance_all(core);
        Ok(())
    }

    fn advance_all(&mut self, core: &mut Core<Outbox>) {
        for index in self.peers.keys().copied().collect::<Vec<_>>() {
            self.advance(core, index);
        }
    }

    fn advance(&mut self, core: &mut Core<Outbox>, index: usize) {
        // The last records of one with a fault are in the completion queue by the time that it is ended.
        if !matches!(self.inbox.inlets.get(index), Some(Some(Inlet { fault: None, .. }))) {
            return;
        }
        let is_usable = self.failure.map_or_else(|| self.give_credits(&mut core.link, index), Err);
        let (Some(peer), Some(inlet)) = (self.peers.get_mut(&index), &mut self.inbox.inlets[index]) else {
            return;
        };
        let device = self.inbox.device.as_ref().filter(|_| !self.suspending);
        if let Err(error) =
            is_usable.and_then(|()| peer.pairing.advance(&mut core.link, index, device, inlet.received))
        {
            tracing::warn!(%error, "an rc connection could not be set up");
            peer.pairing.side.say(Frame::Refusal(Refusal::of(error)));
            core.end(peer.ep, Err(error));
            // So that the step which failed is not taken again.
            inlet.fault = Some(error);
        }
        inlet.is_probing = peer.pairing.is_probing();
        let qp_number = core.link.outlets[index].queue.qp.as_ref().map(|qp| qp.number());
        if let Some(old) = std::mem::replace(&mut peer.qp_number, qp_number) {
            self.inbox.by_qp.remove(&old);
        }
        self.inbox.by_qp.extend(qp_number.map(|number| (number, index)));
        self.board.want(peer.ep, true, !peer.pairing.side.flush());
        self.suspects.insert(index);
        if peer.pairing.awaits_completions() {
            self.busy.insert(index);
        }
        if let Some(process) = peer.process.take_if(|_| peer.pairing.has_been_up()) {
            core.establish(peer.ep, process, index);
        }
    }

    /// Makes room for the records of a new peer, unless the iface is suspending.
    fn give_credits(&mut self, outbox: &mut Outbox, index: usize) -> Result<()> {
        if outbox.outlets[index].their_credits == 0 && !self.suspending {
            outbox.outlets[index].their_credits = self.inbox.promise(&self.domain)?;
        }
        Ok(())
    }

    fn read_events(&mut self) {
        self.inbox.device.iter().for_each(|device| device.pd.read_events());
        self.act_on_events();
    }

    /// Destroying a queue pair reads events too, and leaves them for this.
    fn act_on_events(&mut self) {
        for failure in self.inbox.device.as_ref().map(|device| device.pd.take_failures()).unwrap_or_default()
        {
            match failure {
                Failure::QueuePair { number, error } => {
                    let index = self.inbox.by_qp.get(&number).copied();
                    index.into_iter().for_each(|index| self.inbox.note_cause(index, error));
                }
                Failure::Device(error) => {
                    self.failure = Some(error);
                    self.peers.keys().for_each(|&index| self.inbox.note_cause(index, error));
                }
            }
        }
    }

    /// All that takes a system call.
    #[inline(never)]
    fn tend(&mut self, core: &mut Core<Outbox>) -> usize {
        let mut signals = std::mem::take(&mut self.signals);
        let mut work = self.board.poll(core, &mut signals);
        for signal in signals.drain(..) {
            match signal {
                Signal::Opened { ep, socket, peer_process, .. } => {
                    self.network.tune(&*socket).unwrap_or_else(|error| core.end(ep, Err(error)));
                    self.add(core, ep, SideChannel::new(socket), peer_process);
                }
                Signal::Readable(ep) => self.hear(core, ep),
                Signal::Died(ep) => self.mourn(ep),
                Signal::Device => {
                    self.inbox.device.iter().for_each(|device| device.cq.clear_events());
                    self.inbox.device.iter().for_each(|device| device.pd.read_events());
                    work -= 1;
                }
                _ => {}
            }
        }
        self.signals = signals;
        self.act_on_events();
        if Instant::now() >= self.next_check {
            self.check_suspects();
        }
        work
    }

    fn check_suspects(&mut self) {
        self.next_check = Instant::now() + self.network.check_interval();
        let mut lost = Vec::new();
        self.suspects.retain(|index| {
            let Some(Peer { ep, pairing, .. }) = self.peers.get(index) else { return false };
            lost.extend(self.network.is_lost(&pairing.side).then_some(*ep));
            // The last frame of set-up can still be on its way when the queue pair is up.
            !pairing.is_up() || Network::has_unacknowledged(&pairing.side)
        });
        lost.into_iter().for_each(|ep| self.mourn(ep));
    }

    fn add(&mut self, core: &mut Core<Outbox>, ep: Ep, side: SideChannel, process: u64) {
        let (index, pairing) = (ep.index(), Pairing::new(side));
        core.link.add(index);
        if self.inbox.inlets.len() <= index {
            self.inbox.inlets.resize_with(index + 1, || None);
        }
        self.inbox.inlets[index] =
            Some(Inlet { ep, received: 0, backlog: [].into(), held: true, is_probing: false, fault: None });
        self.peers.insert(index, Peer { ep, pairing, process: Some(process), qp_number: None });
        self.advance(core, index);
    }

    fn hear(&mut self, core: &mut Core<Outbox>, ep: Ep) {
        let index = ep.index();
        let Some(peer) = self.peers.get_mut(&index) else { return };
        match peer.pairing.listen(&mut core.link.outlets[index].new_keys) {
            Ok(is_there) => {
                self.advance(core, index);
                self.board.hurry();
                if !is_there {
                    self.mourn(ep);
                }
            }
            Err(error) => core.end(ep, Err(error)),
        }
    }

    fn mourn(&mut self, ep: Ep) {
        self.board.mute(ep);
        if self.peers.contains_key(&ep.index()) {
            self.inbox.note_fault(ep.index(), Error::PeerDied);
        }
    }

    /// Looks at each busy endpoint. One with a fault ends only if the completion queue `was_emptied` since.
    #[inline(never)]
    fn serve_busy(&mut self, host: &mut Host<'_, Outbox, impl Handler<Outbox>>, was_emptied: bool) -> usize {
        let (mut work, mut from) = (0, 0);
        while let Some(&index) = self.busy.range(from..).next() {
            from = index + 1;
            work += self.inbox.inlets[index].as_mut().map_or(0, |inlet| inlet.catch_up(host));
            self.busy.remove(&index);
            self.advance(host.core, index);
            if matches!(self.inbox.inlets[index], Some(Inlet { fault: Some(Error::PeerDied), .. })) {
                // Flushed work and a hang-up also follow when our own device has ended the connection.
                self.read_events();
            }
            let (Some(inlet), Some(peer)) = (&self.inbox.inlets[index], self.peers.get_mut(&index)) else {
                continue;
            };
            match inlet.fault {
                Some(_) if !was_emptied || self.inbox.troubled.contains(&index) => {
                    _ = self.busy.insert(index)
                }
                Some(fault) if !inlet.held || peer.process.is_some() => {
                    let _ = peer.pairing.listen(&mut host.core.link.outlets[index].new_keys);
                    match fault {
                        _ if peer.pairing.goodbye == Some(inlet.received) => host.core.end(inlet.ep, Ok(())),
                        Error::PeerDied => host.core.hang_up(inlet.ep),
                        fault => {
                            if peer.pairing.is_probing() {
                                peer.pairing.side.say(Frame::Refusal(Refusal::of(fault)));
                                peer.pairing.side.flush();
                            }
                            host.core.end(inlet.ep, Err(fault));
                        }
                    }
                    work += 1;
                }
                _ => {}
            }
        }
        work
    }
}

impl Driver for Adapter {
    type Link = Outbox;

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn connect(&mut self, core: &mut Core<Outbox>, address: &[u8]) -> Result<Ep> {
        let (peer, routes) = self.network.routes(Outbox::NAME, address)?;
        self.board.connect(core, peer, routes)
    }

    fn poll(&mut self, host: &mut Host<'_, Outbox, impl Handler<Outbox>>) -> usize {
        let mut work = if self.board.is_due() { self.tend(host.core) } else { 0 };
        while let Some(index) = host.core.link.failed.pop() {
            host.core.link.outlets[index].failure.into_iter().for_each(|it| self.inbox.note_fault(index, it));
        }
        self.busy.extend(self.inbox.troubled.drain(..));
        let (completions, was_emptied) = self.inbox.poll(host).unwrap_or_else(|error| {
            self.peers.values().for_each(|peer| host.core.end(peer.ep, Err(error)));
            (0, false)
        });
        work += completions;
        if self.busy.is_empty() { work } else { work + self.serve_busy(host, was_emptied) }
    }

    fn resume(&mut self, ep: Ep) {
        if let Some(Some(inlet)) = self.inbox.inlets.get_mut(ep.index()) {
            inlet.held = false;
            if !inlet.backlog.is_empty() || inlet.fault.is_some() {
                self.busy.insert(ep.index());
            }
        }
    }

    /// It counts work that the peer's device has not acknowledged, and then the bytes of the goodbye.
    fn undelivered(&mut self, outbox: &mut Outbox, ep: Ep) -> usize {
        let index = ep.index();
        let Some(Peer { pairing: Pairing { side, .. }, .. }) = self.peers.get_mut(&index) else { return 0 };
        outbox.outlets[index].is_leaving = true;
        if !outbox.drain(index) {
            return outbox.outlets[index].queue.len();
        }
        if std::mem::take(&mut outbox.outlets[index].says_goodbye) {
            side.say(Frame::Goodbye { sends: outbox.outlets[index].sends });
        }
        side.flush();
        side.unsent()
    }

    fn peer_name(&self, ep: Ep) -> Option<String> {
        self.board.peer_name(ep)
    }

    fn detach(&mut self, outbox: &mut Outbox, ep: Ep, _conn: Option<usize>) {
        let index = ep.index();
        if let Some(peer) = self.peers.remove(&index) {
            if let credits @ 1.. = outbox.outlets[index].their_credits {
                self.inbox.promised.remove(credits);
            }
            outbox.remove(index);
            peer.qp_number.and_then(|number| self.inbox.by_qp.remove(&number));
            self.inbox.inlets[index] = None;
            self.busy.remove(&index);
            self.suspects.remove(&index);
        }
        self.board.forget(ep);
    }

    fn arm(&mut self, core: &mut Core<Outbox>) -> bool {
        self.act_on_events();
        let has_work = |&index: &usize| {
            let inlet = self.inbox.inlets[index].as_ref();
            inlet.is_some_and(|inlet| inlet.fault.is_some() || (!inlet.held && !inlet.backlog.is_empty()))
        };
        if self.busy.iter().any(has_work) || !self.inbox.troubled.is_empty() || !core.link.failed.is_empty() {
            return false;
        }
        let armed = self.inbox.device.as_ref().is_none_or(|device| device.cq.arm().is_ok());
        if !armed || self.inbox.refill(&mut core.link) != Ok(false) {
            return false;
        }
        self.board.arm((!self.suspects.is_empty()).then_some(self.next_check));
        true
    }
}

impl AsFd for Adapter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.board.as_fd()
    }
}
