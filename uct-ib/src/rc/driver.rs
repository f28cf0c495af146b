//! The life of each endpoint, and of the iface's hold on the device.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use uct_core::transport::{Core, Driver, Host, Network, Setup, Signal, Switchboard};
use uct_core::{Attributes, Ep, Error, Features, Result, SetupError, Transport};

use super::link::{Lane, MAX_MESSAGE, RcLink};
use super::pairing::Pairing;
use super::receive::{Inbound, Receiver};
use super::side_channel::{Frame, Refusal, SideChannel};
use super::slots::SLOT_LEN;
use crate::domain::VerbsDomain;
use crate::settings::{IB_DEVICE_ATOMICS, RC_MAX_RECEIVE_BUFFERS, RC_RECEIVE_BUFFERS, RC_SEND_BUFFERS};
use crate::verbs::{Atomics, Failure, Patience};

/// The most work that the device holds for all endpoints together.
const MAX_WORK: usize = 4096;

#[derive(Debug)]
struct Peer {
    ep: Ep,
    pairing: Pairing,
    is_established: bool,
    /// The key of its entry in [`Receiver::by_qp`].
    qp_number: Option<u32>,
}

/// The [`Driver`] of `rc`.
#[derive(Debug)]
pub(super) struct RcDriver {
    lane: Lane,
    receiver: Receiver,
    peers: HashMap<usize, Peer>,
    /// Those that every `progress` looks at: they drain, catch up, or are about to end.
    busy: BTreeSet<usize>,
    /// Those whose side channel was in use. The kernel's keepalive covers only an idle one, so these need a look.
    suspects: BTreeSet<usize>,
    network: Network,
    next_check: Instant,
    max_work: usize,
    suspending: bool,
    /// Why the device or its queues are of no use until they are made again.
    failure: Option<Error>,
    pub(super) domain: Arc<VerbsDomain>,
}

impl RcDriver {
    pub(super) fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        let lane = Lane(setup.transports().filter(|it| it.transport == super::Rc::NAME).count());
        let settings = &setup.settings;
        let domain = VerbsDomain::open(device, settings)?;
        let port = domain.port();
        let failed = |error| SetupError::new(format!("open rc on {}", port.name), error);
        let most = (port.max_srq_wr / 2).min(port.max_cqe / 4);
        let buffers = settings.get(&RC_RECEIVE_BUFFERS).0.min(most);
        // Queue pairs and the user's memory must be pinned too.
        let max_buffers =
            settings.get(&RC_MAX_RECEIVE_BUFFERS).0.min(most).min(domain.max_pinned() / 2 / SLOT_LEN);
        let max_work = MAX_WORK.min(port.max_cqe / 2);
        let receiver = Receiver::new(lane, &domain, buffers, max_buffers).map_err(failed)?;
        let link = RcLink::new(domain.clone(), max_work, settings.get(&RC_SEND_BUFFERS).0).map_err(failed)?;
        let network = setup.listen(None)?;

        let features = Features::INTER_PROCESS | Features::INTER_HOST | Features::ONE_SIDED_RMA;
        let atomics = match port.atomics {
            _ if !port.serves_atomics => Features::CPU_ATOMICS,
            Atomics::Global => Features::DEVICE_ATOMICS | Features::CPU_ATOMICS,
            _ => Features::DEVICE_ATOMICS,
        };
        let mut attributes = Attributes::new(super::Rc::NAME, &*port.name, features | atomics, MAX_MESSAGE);
        attributes.failure_deadline = network.failure_deadline();
        let mut driver = Self {
            lane,
            receiver,
            peers: HashMap::new(),
            busy: BTreeSet::new(),
            suspects: BTreeSet::new(),
            next_check: Instant::now() + network.check_interval(),
            network,
            max_work,
            suspending: false,
            failure: None,
            domain: domain.clone(),
        };
        driver.start(&mut setup.core().switchboard).map_err(failed)?;
        setup.add_lane(link, driver);
        setup.add_transport::<RcLink>(attributes, domain.clone())?;
        // The CPU does the atomics of an endpoint with rails, and such a device is not atomic with it.
        if !setup.settings.get(&IB_DEVICE_ATOMICS) {
            setup.carry_rails_on_port(&port.interfaces);
        }
        Ok(())
    }

    fn start(&mut self, switchboard: &mut Switchboard) -> Result<()> {
        self.receiver.start(&self.domain, self.max_work)?;
        self.receiver.fds().try_for_each(|fd| switchboard.watch(fd))
    }

    pub(super) fn suspend(&mut self, core: &mut Core) -> Result<()> {
        if !std::mem::replace(&mut self.suspending, true) {
            self.advance_all(core);
        }
        if self.lane.link(core).outbound.iter().any(|outbound| outbound.queue.qp.is_some()) {
            return Err(Error::WouldBlock);
        }
        self.release(core)
    }

    fn release(&mut self, core: &mut Core) -> Result<()> {
        self.receiver.fds().for_each(|fd| core.switchboard.unwatch(fd));
        let link = self.lane.link(core);
        self.receiver.stop();
        link.slots.unpin();
        link.spare_windows.clear();
        self.failure = None;
        if self.domain.pd().is_some() { self.domain.suspend() } else { Ok(()) }
    }

    pub(super) fn restore(&mut self, core: &mut Core) -> Result<()> {
        if self.receiver.device.is_none() {
            let restored = self.domain.resume().and_then(|()| {
                self.lane.link(core).slots.pin(&self.domain)?;
                self.receiver.pin(&self.domain)?;
                self.start(&mut core.switchboard)
            });
            restored.inspect_err(|_| _ = self.release(core))?;
        }
        self.suspending = false;
        self.advance_all(core);
        Ok(())
    }

    fn advance_all(&mut self, core: &mut Core) {
        for index in self.peers.keys().copied().collect::<Vec<_>>() {
            self.advance(core, index);
        }
    }

    fn advance(&mut self, core: &mut Core, index: usize) {
        // The last records of one with a fault are in the completion queue by the time that it is ended.
        if !matches!(self.receiver.inbound.get(index), Some(Some(Inbound { fault: None, .. }))) {
            return;
        }
        let is_usable = self.failure.map_or_else(|| self.give_credits(self.lane.link(core), index), Err);
        let (Some(peer), Some(inbound)) = (self.peers.get_mut(&index), &mut self.receiver.inbound[index])
        else {
            return;
        };
        let device = self.receiver.device.as_ref().filter(|_| !self.suspending);
        if let Err(error) = is_usable
            .and_then(|()| peer.pairing.advance(self.lane.link(core), index, device, inbound.received))
        {
            tracing::warn!(%error, "an rc connection could not be set up");
            peer.pairing.side.say(Frame::Refusal(Refusal::of(error)));
            core.end(peer.ep, Err(error));
            // So that the step which failed is not taken again.
            inbound.fault = Some(error);
        }
        inbound.is_probing = peer.pairing.is_probing();
        let qp_number = self.lane.link(core).outbound[index].queue.qp.as_ref().map(|qp| qp.number());
        if let Some(old) = std::mem::replace(&mut peer.qp_number, qp_number) {
            self.receiver.by_qp.remove(&old);
        }
        self.receiver.by_qp.extend(qp_number.map(|number| (number, index)));
        core.switchboard.want(peer.ep, true, !peer.pairing.side.flush());
        self.suspects.insert(index);
        if peer.pairing.awaits_completions() {
            self.busy.insert(index);
        }
        if !peer.is_established && peer.pairing.has_been_up() {
            peer.is_established = true;
            core.establish(peer.ep);
        }
    }

    /// Makes room for the records of a new peer, unless the iface is suspending.
    fn give_credits(&mut self, link: &mut RcLink, index: usize) -> Result<()> {
        if link.outbound[index].their_credits == 0 && !self.suspending {
            link.outbound[index].their_credits = self.receiver.promise(&self.domain)?;
        }
        Ok(())
    }

    fn read_events(&mut self) {
        self.receiver.device.iter().for_each(|device| device.pd.read_events());
        self.act_on_events();
    }

    /// Destroying a queue pair reads events too, and leaves them for this.
    fn act_on_events(&mut self) {
        for failure in
            self.receiver.device.as_ref().map(|device| device.pd.take_failures()).unwrap_or_default()
        {
            match failure {
                Failure::QueuePair { number, error } => {
                    let index = self.receiver.by_qp.get(&number).copied();
                    index.into_iter().for_each(|index| self.receiver.note_cause(index, error));
                }
                Failure::Device(error) => {
                    self.failure = Some(error);
                    self.peers.keys().for_each(|&index| self.receiver.note_cause(index, error));
                }
            }
        }
    }

    fn check_suspects(&mut self, core: &mut Core) {
        self.next_check = Instant::now() + self.network.check_interval();
        let mut lost = Vec::new();
        self.suspects.retain(|index| {
            let Some(Peer { ep, pairing, .. }) = self.peers.get(index) else { return false };
            lost.extend(self.network.is_lost(&pairing.side).then_some(*ep));
            // The last frame of set-up can still be on its way when the queue pair is up.
            !pairing.is_up() || Network::has_unacknowledged(&pairing.side)
        });
        for ep in lost {
            if self.receiver.is_rail(ep.index()) {
                self.receiver.note_fault(ep.index(), Network::LOST);
            }
            self.note_death(core, ep);
        }
    }

    fn add(&mut self, core: &mut Core, ep: Ep, side: SideChannel, is_rail: bool) {
        let (index, pairing) =
            (ep.index(), Pairing::new(side, if is_rail { Patience::SHORT } else { Patience::LONG }));
        self.lane.link(core).add(index);
        if self.receiver.inbound.len() <= index {
            self.receiver.inbound.resize_with(index + 1, || None);
        }
        self.receiver.inbound[index] = Some(Inbound {
            ep,
            received: 0,
            backlog: [].into(),
            held: true,
            is_probing: false,
            is_rail,
            fault: None,
        });
        self.peers.insert(index, Peer { ep, pairing, is_established: false, qp_number: None });
        self.advance(core, index);
    }

    fn read_side_channel(&mut self, core: &mut Core, ep: Ep) {
        let index = ep.index();
        let Some(peer) = self.peers.get_mut(&index) else { return };
        match peer.pairing.listen(&mut self.lane.link(core).outbound[index].new_keys) {
            Ok(is_there) => {
                self.advance(core, index);
                core.switchboard.hurry();
                if !is_there {
                    self.note_death(core, ep);
                }
            }
            Err(error) => core.end(ep, Err(error)),
        }
    }

    /// A lane without endpoints is not polled.
    fn tidy_up(&mut self, link: &mut RcLink) {
        self.receiver.troubled.clear();
        link.failed.clear();
        self.failure = self.failure.or(self.receiver.discard(link).err());
    }

    fn note_death(&mut self, core: &mut Core, ep: Ep) {
        core.switchboard.mute(ep);
        if self.peers.contains_key(&ep.index()) {
            self.receiver.note_fault(ep.index(), Error::PeerDied);
        }
    }

    /// Looks at each busy endpoint. One with a fault ends only if the completion queue `was_emptied` since.
    #[inline(never)]
    fn serve_busy(&mut self, host: &mut Host<'_>, was_emptied: bool) -> usize {
        let (mut work, mut from) = (0, 0);
        while let Some(&index) = self.busy.range(from..).next() {
            from = index + 1;
            work +=
                self.receiver.inbound[index].as_mut().map_or(0, |inbound| inbound.catch_up(self.lane, host));
            self.busy.remove(&index);
            self.advance(host.core, index);
            if matches!(self.receiver.inbound[index], Some(Inbound { fault: Some(Error::PeerDied), .. })) {
                // Flushed work and a hang-up also follow when our own device has ended the connection.
                self.read_events();
            }
            let (Some(inbound), Some(peer)) = (&self.receiver.inbound[index], self.peers.get_mut(&index))
            else {
                continue;
            };
            match inbound.fault {
                Some(_) if !was_emptied || self.receiver.troubled.contains(&index) => {
                    _ = self.busy.insert(index)
                }
                Some(fault) if !inbound.held || !peer.is_established => {
                    let _ = peer.pairing.listen(&mut self.lane.link(host.core).outbound[index].new_keys);
                    match fault {
                        _ if peer.pairing.goodbye == Some(inbound.received) => {
                            host.core.end(inbound.ep, Ok(()))
                        }
                        Error::PeerDied => host.core.hang_up(inbound.ep),
                        fault => {
                            if peer.pairing.is_probing() {
                                peer.pairing.side.say(Frame::Refusal(Refusal::of(fault)));
                                peer.pairing.side.flush();
                            }
                            host.core.end(inbound.ep, Err(fault));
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

impl Driver for RcDriver {
    fn signal(&mut self, core: &mut Core, signal: Signal) {
        match signal {
            Signal::Opened { ep, socket, cipher, is_rail, .. } => {
                self.add(core, ep, SideChannel::new(socket, cipher), is_rail);
            }
            Signal::Readable(ep) => self.read_side_channel(core, ep),
            Signal::Died(ep) => self.note_death(core, ep),
            Signal::Device => {
                self.receiver.device.iter().for_each(|device| device.cq.clear_events());
                self.read_events();
            }
            _ => {}
        }
    }

    fn tick(&mut self, core: &mut Core, now: Instant) {
        self.act_on_events();
        if now >= self.next_check {
            self.check_suspects(core);
        }
    }

    fn poll(&mut self, host: &mut Host<'_>) -> usize {
        while let Some(index) = self.lane.link(host.core).failed.pop() {
            self.lane.link(host.core).outbound[index]
                .failure
                .into_iter()
                .for_each(|it| self.receiver.note_fault(index, it));
        }
        self.busy.extend(self.receiver.troubled.drain(..));
        let (work, was_emptied) = self.receiver.poll(host).unwrap_or_else(|error| {
            self.peers.values().for_each(|peer| host.core.end(peer.ep, Err(error)));
            (0, false)
        });
        if self.busy.is_empty() { work } else { work + self.serve_busy(host, was_emptied) }
    }

    fn resume(&mut self, _core: &mut Core, ep: Ep) {
        if let Some(Some(inbound)) = self.receiver.inbound.get_mut(ep.index()) {
            inbound.held = false;
            if !inbound.backlog.is_empty() || inbound.fault.is_some() {
                self.busy.insert(ep.index());
            }
        }
    }

    /// It counts work that the peer's device has not acknowledged, and then the bytes of the goodbye.
    fn undelivered(&mut self, core: &mut Core, ep: Ep) -> usize {
        let (link, index) = (self.lane.link(core), ep.index());
        let Some(Peer { pairing: Pairing { side, .. }, .. }) = self.peers.get_mut(&index) else { return 0 };
        // The peer of a rail may need credits to leave too.
        link.outbound[index].is_leaving = !self.receiver.is_rail(index);
        if !link.drain(index) {
            return link.outbound[index].queue.len();
        }
        if std::mem::take(&mut link.outbound[index].says_goodbye) {
            side.say(Frame::Goodbye { sends: link.outbound[index].sends });
        }
        side.flush();
        side.unsent()
    }

    fn detach(&mut self, core: &mut Core, ep: Ep) {
        let (link, index) = (self.lane.link(core), ep.index());
        if let Some(peer) = self.peers.remove(&index) {
            if let credits @ 1.. = link.outbound[index].their_credits {
                self.receiver.promised.remove(credits);
            }
            link.remove(index);
            peer.qp_number.and_then(|number| self.receiver.by_qp.remove(&number));
            self.receiver.inbound[index] = None;
            self.busy.remove(&index);
            self.suspects.remove(&index);
        }
        if self.peers.is_empty() {
            self.tidy_up(link);
        }
    }

    fn arm(&mut self, core: &mut Core) -> bool {
        self.act_on_events();
        if self.peers.is_empty() {
            self.tidy_up(self.lane.link(core));
            return true;
        }
        let has_work = |&index: &usize| {
            let inbound = self.receiver.inbound[index].as_ref();
            inbound.is_some_and(|inbound| {
                inbound.fault.is_some() || (!inbound.held && !inbound.backlog.is_empty())
            })
        };
        if self.busy.iter().any(has_work)
            || !self.receiver.troubled.is_empty()
            || !self.lane.link(core).failed.is_empty()
        {
            return false;
        }
        let armed = self.receiver.device.as_ref().is_none_or(|device| device.cq.arm().is_ok());
        if !armed || self.receiver.refill(self.lane.link(core)) != Ok(false) {
            return false;
        }
        if !self.suspects.is_empty() {
            core.switchboard.wake_at(self.next_check);
        }
        true
    }
}
