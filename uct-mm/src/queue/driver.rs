//! Takes each endpoint from its socket, through the handshake, to its rings.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use uct_core::transport::{Core, Driver, Host, InlineLane, Setup, Signal};
use uct_core::{Attributes, Domain, Ep, Error, Features, SetupError};

use super::consumers::Consumers;
use super::doorbell::Doorbell;
use super::handshake::Handshake;
use super::link::{MAX_MESSAGE, Outbound, ShmLink};
use super::{ControlSocket, retained};
use crate::backend::{Backend, Slot};
use crate::ring::Budget;
use crate::settings::{RING_BUDGET, RING_MAX};
use crate::shm::{SharedFile, SpareMappings};

/// The least time between two rounds of housekeeping.
const TICK: Duration = Duration::from_millis(2);

/// The [`Driver`] of every shared-memory transport.
#[derive(Debug)]
pub struct ShmDriver {
    consumers: Consumers,
    /// Boxed, since the table keeps its largest size.
    handshakes: HashMap<Ep, Box<Handshake>>,
    next_tick: Instant,
    doorbell_file: Arc<SharedFile>,
}

/// The lane of every shared-memory transport.
#[derive(Debug)]
pub enum ShmLane {}

impl InlineLane for ShmLane {
    type Link = ShmLink;
    type Driver = ShmDriver;
}

/// Adds a transport to the shared-memory lane of an iface, and that lane too if it is the first.
pub(crate) fn add_backend(
    setup: &mut Setup,
    slot: Slot,
    features: Features,
    (backend, domain): (impl Backend, Arc<dyn Domain>),
) -> Result<(), SetupError> {
    if setup.link::<ShmLink>().is_none() {
        let failed = |error| SetupError::new(format!("open a {} iface", slot.name()), error);
        let (doorbell, doorbell_file) = Doorbell::create().map_err(failed)?;
        let doorbell_file = Arc::new(doorbell_file);
        let spare = SpareMappings::new(doorbell_file.clone()).map_err(failed)?;
        let budget = Budget::new(setup.settings.get(&RING_MAX).0, setup.settings.get(&RING_BUDGET).0);
        let (consumers, next_tick) = (Consumers::new(doorbell), Instant::now());
        setup.add_lane(
            ShmLink::new(budget, spare),
            ShmDriver { consumers, handshakes: HashMap::new(), next_tick, doorbell_file },
        );
    }
    let attributes = Attributes::new(slot.name(), "memory", Features::INTER_PROCESS | features, MAX_MESSAGE);
    setup.add_transport::<ShmLink>(attributes, domain)?;
    setup.core().link::<ShmLink>().backends[slot as usize] = Some(Box::new(backend));
    Ok(())
}

impl ShmDriver {
    fn hear(&mut self, core: &mut Core, ep: Ep, died: bool) {
        if let Some(handshake) = self.handshakes.get_mut(&ep) {
            handshake.peer_gone |= died;
            return self.shake_hands(core, ep);
        }
        match core.link::<ShmLink>().outbound(ep).map(|outbound| outbound.socket.listen()) {
            Some(Ok(true)) if !died => return self.consumers.warm(ep.index()),
            Some(Ok(_)) => self.consumers.note_peer_gone(ep),
            Some(Err(error)) => core.end(ep, Err(error)),
            None => {}
        }
        core.switchboard.mute(ep);
    }

    fn shake_hands(&mut self, core: &mut Core, ep: Ep) {
        let Some(mut handshake) = self.handshakes.remove(&ep) else { return };
        match handshake.advance(&self.doorbell_file, core.link()) {
            Ok(false) => return drop(self.handshakes.insert(ep, handshake)),
            Ok(true) => {}
            Err(error) => {
                if let Error::Limit { .. } | Error::Os { .. } = error {
                    tracing::warn!(%error, "a connection over shared memory could not be set up");
                }
                handshake.socket.refuse(error);
                core.end(ep, Err(error));
            }
        }
        let (link, peer_gone) = (core.link::<ShmLink>(), handshake.peer_gone);
        if let Some((outbound, ring)) = handshake.finish(&mut link.budget) {
            link.outbound.resize_with(link.outbound.len().max(ep.index() + 1), || None);
            link.outbound[ep.index()] = Some(outbound);
            self.consumers.add(ep, ring, peer_gone);
            core.establish(ep);
        }
    }

    fn retry_handshakes(&mut self, core: &mut Core) {
        let refused = self.handshakes.values().filter(|handshake| handshake.must_retry());
        for ep in refused.map(|handshake| handshake.ep).collect::<Vec<_>>() {
            self.shake_hands(core, ep);
            // The allowance of files in flight is the whole user's, so the rest would be refused as well.
            if self.handshakes.get(&ep).is_some_and(|handshake| handshake.must_retry()) {
                break;
            }
        }
    }

    /// Takes memory from idle rings for one that could not grow.
    fn reclaim_rings(&mut self, core: &mut Core) {
        if !std::mem::take(&mut core.link::<ShmLink>().budget.wanting) {
            return;
        }
        for ep in self.consumers.endpoints() {
            let ShmLink { outbound, budget, .. } = core.link();
            let Some(outbound) = &mut outbound[ep.index()] else { continue };
            match outbound.ring.shrink_if_idle(budget) {
                Ok(true) => outbound.announce(),
                Ok(false) => {}
                Err(error) => core.end(ep, Err(error)),
            }
        }
    }
}

impl Driver for ShmDriver {
    fn signal(&mut self, core: &mut Core, signal: Signal) {
        match signal {
            Signal::Opened { ep, socket, transport, .. } => {
                let slot = Slot::ALL
                    .into_iter()
                    .find(|slot| slot.name() == transport)
                    .expect("this lane offered it");
                self.handshakes.insert(ep, Handshake::new(ep, slot, ControlSocket::new(socket)).into());
                self.shake_hands(core, ep);
            }
            Signal::Readable(ep) => self.hear(core, ep, false),
            Signal::Died(ep) => self.hear(core, ep, true),
            _ => {}
        }
    }

    #[inline(always)]
    fn poll(&mut self, host: &mut Host<'_>) -> usize {
        self.consumers.poll(host)
    }

    fn tick(&mut self, core: &mut Core, now: Instant) {
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.consumers.tick(now);
            self.retry_handshakes(core);
            self.reclaim_rings(core);
            retained::release_unreachable();
        }
    }

    fn resume(&mut self, _: &mut Core, ep: Ep) {
        self.consumers.resume(ep);
    }

    fn detach(&mut self, core: &mut Core, ep: Ep) {
        let link = core.link::<ShmLink>();
        self.consumers.remove(ep);
        self.handshakes.remove(&ep).and_then(|handshake| handshake.finish(&mut link.budget));
        if let Some(Outbound { ring, socket, lent, .. }) =
            link.outbound.get_mut(ep.index()).and_then(Option::take)
        {
            ring.retire(&mut link.budget);
            lent.retain_until_hang_up(socket);
        }
    }

    fn arm(&mut self, core: &mut Core) -> bool {
        let (is_idle, look_again) = self.consumers.arm(Instant::now());
        let retry = self.handshakes.values().any(|it| it.must_retry()).then_some(self.next_tick);
        if let Some(time) = look_again.into_iter().chain(retry).min().filter(|_| is_idle) {
            core.switchboard.wake_at(time);
        }
        is_idle
    }
}
