//! The state that handlers and drivers share, and the life of an endpoint in it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use slab::Slab;
use ucs::os::Process;

use super::endpoint::{Due, Endpoint, Gate};
use super::imports::Import;
use super::leases::Leases;
use super::ordering::FlushAll;
use super::wire;
use crate::memory::RegionCache;
use crate::settings::{IMPORT_CACHE, MAX_ENDPOINTS, MAX_IMPORTS};
use crate::transport::{Link, Table};
use crate::{Attributes, Domain, Ep, Error, Limit, Result, Settings};

static ENDPOINTS: Limit = Limit { what: "endpoints", raise: "UCT_MAX_ENDPOINTS" };

/// The endpoints of an [`Engine`](super::Engine), as its [`Driver`](crate::transport::Driver) sees them.
/// Calls with a stale [`Ep`] do nothing.
pub struct Core<L: Link> {
    /// The sending half of the transport.
    pub link: L,
    pub(super) process: Process,
    pub(super) endpoints: Table<Endpoint<L::Conn>>,
    pub(super) imports: Table<Import<L::Window>>,
    /// The endpoints that are due or stalled.
    pub(super) todo: VecDeque<Ep>,
    pub(super) leases: Leases,
    pub(super) regions: RegionCache,
    pub(super) flushes: Slab<FlushAll>,
    pub(super) stream_from: usize,
    pub(super) max_imports: usize,
    pub(super) max_cached: usize,
    max_endpoints: usize,
    /// The iface is being dropped, and acts on no more records.
    pub(super) is_leaving: bool,
    pub(super) attributes: Attributes,
    pub(super) domain: Arc<dyn Domain>,
}

impl<L: Link> Core<L> {
    pub(super) fn new(link: L, attributes: Attributes, domain: Arc<dyn Domain>, settings: &Settings) -> Self {
        Self {
            link,
            process: Process::current(),
            endpoints: Table::default(),
            imports: Table::default(),
            todo: VecDeque::new(),
            leases: Leases::default(),
            regions: RegionCache::default(),
            flushes: Slab::new(),
            stream_from: ucs::racy::stream_threshold(settings),
            max_imports: settings.get(&MAX_IMPORTS).0,
            max_cached: settings.get(&IMPORT_CACHE).0,
            max_endpoints: settings.get(&MAX_ENDPOINTS).0,
            is_leaving: false,
            attributes,
            domain,
        }
    }

    /// Makes an endpoint that is connecting. If it ends before it is claimed or established, the user hears
    /// nothing of it.
    ///
    /// # Errors
    /// [`Error::Limit`].
    pub fn admit(&mut self) -> Result<Ep> {
        if self.endpoints.len() >= self.max_endpoints {
            return Err(Error::Limit { limit: &ENDPOINTS, value: self.max_endpoints as u64 });
        }
        Ok(Ep(self.endpoints.insert(Endpoint::default())))
    }

    /// Notes that the user has been given `ep`.
    pub fn claim(&mut self, ep: Ep) {
        self.update(ep, |endpoint| endpoint.claimed = true);
    }

    /// Whether `ep` is connecting or up, and not ending.
    pub fn is_open(&self, ep: Ep) -> bool {
        self.endpoints.get(ep.0).is_some_and(|endpoint| endpoint.check_open().is_ok())
    }

    /// Brings `ep` up. `peer_process` is the [`Process::id`] of its peer.
    pub fn establish(&mut self, ep: Ep, peer_process: u64, conn: L::Conn) {
        tracing::debug!(transport = L::NAME, ep = ep.index(), "connected");
        self.update(ep, |endpoint| {
            (endpoint.conn, endpoint.peer_process, endpoint.claimed) = (Some(conn), peer_process, true);
            endpoint.gate -= Gate::CONNECTING;
            endpoint.due |= Due::CONNECTED | Due::RESUME;
            endpoint.unblock();
        });
    }

    /// Ends `ep`: as closed if the peer said goodbye, or else as failed. The first reason stands.
    pub fn end(&mut self, ep: Ep, outcome: Result<()>) {
        self.update(ep, |endpoint| endpoint.end(outcome));
    }

    /// Ends `ep`, whose peer is gone and whose records have all been delivered.
    pub fn hang_up(&mut self, ep: Ep) {
        self.update(ep, |endpoint| {
            let closed = endpoint.closing.received && endpoint.is_quiet();
            endpoint.end(if closed { Ok(()) } else { Err(Error::PeerDied) });
        });
    }

    /// The link, and its state for `ep` if that is established.
    pub fn conn(&mut self, ep: Ep) -> Option<(&mut L, &mut L::Conn)> {
        Some((&mut self.link, self.endpoints.get_mut(ep.0)?.conn.as_mut()?))
    }

    /// Whether a record with `tag` may be [delivered](super::Host::deliver) now.
    #[inline(always)]
    pub fn accepts(&self, ep: Ep, tag: u16) -> bool {
        self.endpoints
            .get(ep.0)
            .is_some_and(|endpoint| !endpoint.paused || (tag >= wire::CONTROL && endpoint.outcome.is_none()))
    }

    #[inline(always)]
    pub(super) fn check_process(&self) -> Result<()> {
        if self.process.is_current() { Ok(()) } else { Err(Error::Forked) }
    }

    /// The endpoint that a user's call names.
    #[inline]
    pub(super) fn endpoint(&mut self, ep: Ep) -> Result<&mut Endpoint<L::Conn>> {
        self.check_process()?;
        self.endpoints.get_mut(ep.0).ok_or(Error::StaleEp)
    }

    pub(super) fn is_connected(&self, ep: Ep) -> Result<bool> {
        self.check_process()?;
        let endpoint = self.endpoints.get(ep.0).ok_or(Error::StaleEp)?;
        endpoint.check_open().map(|()| !endpoint.gate.contains(Gate::CONNECTING))
    }

    /// Changes an endpoint, and has `progress` look at it if that is now needed.
    pub(super) fn update(&mut self, ep: Ep, change: impl FnOnce(&mut Endpoint<L::Conn>)) {
        let Some(endpoint) = self.endpoints.get_mut(ep.0) else { return };
        change(endpoint);
        if endpoint.has_closed() {
            if endpoint.conn.as_mut().is_none_or(|conn| self.link.is_drained(conn)) {
                endpoint.end(Ok(()));
            } else {
                endpoint.stalled = true;
            }
        }
        if !endpoint.listed && (endpoint.stalled || endpoint.is_due()) {
            endpoint.listed = true;
            self.todo.push_back(ep);
        }
    }

    pub(super) fn set_paused(&mut self, ep: Ep, paused: bool) -> Result<()> {
        let open = self.endpoint(ep)?.check_open();
        if open.is_ok() {
            self.update(ep, |endpoint| endpoint.set_paused(paused));
        }
        if paused { open } else { Ok(()) }
    }

    pub(super) fn close(&mut self, ep: Ep) -> Result<()> {
        let endpoint = self.endpoint(ep)?;
        endpoint.outcome.unwrap_or(Ok(()))?;
        // The peer's close may cross this one, so only a second call is a mistake.
        if std::mem::replace(&mut endpoint.closing.asked, true) {
            return Err(Error::Closed);
        }
        endpoint.begin_closing();
        self.pump(ep);
        Ok(())
    }
}

impl<C> Endpoint<C> {
    fn set_paused(&mut self, paused: bool) {
        if self.paused && !paused && self.conn.is_some() {
            self.due |= Due::RESUME;
        }
        self.paused = paused;
    }

    pub(super) fn begin_closing(&mut self) {
        if self.outcome.is_none() {
            self.gate |= Gate::ENDING;
            self.set_paused(false);
        }
    }
}

impl<L: Link> fmt::Debug for Core<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(L::NAME).field("endpoints", &self.endpoints.len()).finish_non_exhaustive()
    }
}
