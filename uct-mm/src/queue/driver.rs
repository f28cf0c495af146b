//! Takes each endpoint from its socket, through the handshake, to its rings.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use uct_core::transport::{self, Core, Driver, Engine, Handler, Host, Link, Signal, Switchboard};
use uct_core::{Attributes, Ep, Error, Features, Result, Settings, SetupError};

use super::doorbell::Doorbell;
use super::handshake::Handshake;
use super::inbox::Inbox;
use super::outbox::{Outbox, Outlet};
use super::place::Place;
use super::{Line, estate};
use crate::backend::Backend;
use crate::ring::Budget;
use crate::settings::{RING_BUDGET, RING_MAX};
use crate::shm::{SharedFile, SpareMappings};

/// The least time between two rounds of housekeeping.
const TICK: Duration = Duration::from_millis(2);

/// The [`Driver`] of every shared-memory transport.
#[derive(Debug)]
pub struct Queues<B: Backend> {
    inbox: Inbox,
    board: Switchboard,
    /// Boxed, since the table keeps its largest size.
    handshakes: HashMap<Ep, Box<Handshake<B>>>,
    signals: Vec<Signal>,
    next_tick: Instant,
    doorbell_file: Arc<SharedFile>,
    place: Place,
    address: Vec<u8>,
}

impl<B: Backend> Queues<B> {
    pub(crate) fn open(device: Option<&str>, settings: &Settings) -> Result<Engine<Self>, SetupError> {
        let failed = |error| SetupError::new(format!("open a {} iface", B::NAME), error);
        let device = transport::memory_device(B::NAME, device)?;
        let (backend, domain) = B::open(settings)?;
        let (doorbell, doorbell_file) = Doorbell::create().map_err(failed)?;
        let doorbell_file = Arc::new(doorbell_file);
        let spare = SpareMappings::new(doorbell_file.clone()).map_err(failed)?;
        let (place, listeners) = Place::listen(settings)?;
        let board = Switchboard::new(listeners, settings).map_err(failed)?;
        let queues = Self {
            inbox: Inbox::new(doorbell),
            address: place.address(B::NAME, board.identity()),
            board,
            handshakes: HashMap::new(),
            signals: Vec::new(),
            next_tick: Instant::now(),
            doorbell_file,
            place,
        };
        let budget = Budget::new(settings.get(&RING_MAX).0, settings.get(&RING_BUDGET).0);
        let features = Features::INTER_PROCESS | backend.features();
        let attributes = Attributes::new(B::NAME, device, features, Outbox::<B>::MAX_MESSAGE);
        Ok(Engine::new(Outbox { budget, backend, spare }, queues, attributes, domain, settings))
    }

    /// All that takes a system call.
    #[inline(never)]
    fn tend(&mut self, core: &mut Core<Outbox<B>>) -> usize {
        let mut signals = std::mem::take(&mut self.signals);
        let work = self.board.poll(core, &mut signals);
        for signal in signals.drain(..) {
            match signal {
                Signal::Opened { ep, socket, peer_process, .. } => {
                    self.handshakes.insert(ep, Handshake::new(ep, peer_process, Line::new(socket)).into());
                    self.shake_hands(core, ep);
                }
                Signal::Readable(ep) => self.hear(core, ep, false),
                Signal::Died(ep) => self.hear(core, ep, true),
                _ => {}
            }
        }
        self.signals = signals;
        let now = Instant::now();
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.inbox.tick(now);
            self.retry_handshakes(core);
            self.reclaim_rings(core);
            estate::settle();
        }
        work
    }

    fn hear(&mut self, core: &mut Core<Outbox<B>>, ep: Ep, died: bool) {
        if let Some(handshake) = self.handshakes.get_mut(&ep) {
            handshake.peer_gone |= died;
            return self.shake_hands(core, ep);
        }
        match core.conn(ep).map(|(_, outlet)| outlet.line.listen()) {
            Some(Ok(true)) if !died => return self.inbox.warm(ep.index()),
            Some(Ok(_)) => self.inbox.mourn(ep),
            Some(Err(error)) => core.end(ep, Err(error)),
            None => {}
        }
        self.board.mute(ep);
    }

    fn shake_hands(&mut self, core: &mut Core<Outbox<B>>, ep: Ep) {
        let Some(mut handshake) = self.handshakes.remove(&ep) else { return };
        let outcome = handshake.advance(&self.doorbell_file, &mut core.link);
        let Handshake { peer_process, peer_gone, .. } = *handshake;
        match outcome {
            Ok(false) => return drop(self.handshakes.insert(ep, handshake)),
            Ok(true) => {}
            Err(error) => {
                if let Error::Limit { .. } | Error::Os { .. } = error {
                    tracing::warn!(transport = B::NAME, %error, "a connection could not be set up");
                }
                handshake.line.refuse(error);
                core.end(ep, Err(error));
            }
        }
        if let Some((outlet, ring)) = handshake.finish(&mut core.link.budget) {
            self.inbox.add(ep, ring, peer_gone);
            core.establish(ep, peer_process, outlet);
        }
    }

    fn retry_handshakes(&mut self, core: &mut Core<Outbox<B>>) {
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
    fn reclaim_rings(&mut self, core: &mut Core<Outbox<B>>) {
        if !std::mem::take(&mut core.link.budget.wanting) {
            return;
        }
        for ep in self.inbox.endpoints() {
            let Some((outbox, outlet)) = core.conn(ep) else { continue };
            match outlet.ring.shrink_if_idle(&mut outbox.budget) {
                Ok(true) => outlet.announce(),
                Ok(false) => {}
                Err(error) => core.end(ep, Err(error)),
            }
        }
    }
}

impl<B: Backend> Driver for Queues<B> {
    type Link = Outbox<B>;

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn connect(&mut self, core: &mut Core<Outbox<B>>, address: &[u8]) -> Result<Ep> {
        let (peer, routes) = self.place.routes(B::NAME, address)?;
        self.board.connect(core, peer, routes)
    }

    #[inline(always)]
    fn poll(&mut self, host: &mut Host<'_, Outbox<B>, impl Handler<Outbox<B>>>) -> usize {
        let work = self.inbox.poll(host);
        if self.board.is_due() { work + self.tend(host.core) } else { work }
    }

    fn resume(&mut self, ep: Ep) {
        self.inbox.resume(ep);
    }

    fn detach(&mut self, outbox: &mut Outbox<B>, ep: Ep, outlet: Option<Outlet<B>>) {
        self.board.forget(ep);
        self.inbox.remove(ep);
        self.handshakes.remove(&ep).and_then(|handshake| handshake.finish(&mut outbox.budget));
        if let Some(Outlet { ring, line, lent, .. }) = outlet {
            ring.retire(&mut outbox.budget);
            lent.bequeath(line);
        }
    }

    fn arm(&mut self, _core: &mut Core<Outbox<B>>) -> bool {
        let (idle, look_again) = self.inbox.arm(Instant::now());
        if idle {
            let retry = self.handshakes.values().any(|it| it.must_retry()).then_some(self.next_tick);
            self.board.arm(look_again.into_iter().chain(retry).min());
        }
        idle
    }
}

impl<B: Backend> AsFd for Queues<B> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.board.as_fd()
    }
}
