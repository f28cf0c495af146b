//! The state that handlers and drivers share.

use std::fmt;
use std::sync::Arc;

use slab::Slab;
use ucs::os::Process;

use super::Lanes;
use super::deferred::Deferred;
use super::endpoint::{Endpoint, Endpoints};
use super::last_mapped::Imports;
use super::leases::Leases;
use super::ordering::FlushAll;
use crate::listener::Listener;
use crate::memory::RegionCache;
use crate::request::Requests;
use crate::settings::{IMPORT_CACHE, MAX_IMPORTS};
use crate::stream::Streams;
use crate::tag::Tags;
use crate::transport::{Link, PrivateDomain, Switchboard};
use crate::{Attributes, Domain, Ep, Error, Features, Result, Settings};

/// An [`Engine`](super::Engine) without its drivers, as those see it. Calls with a stale [`Ep`] do nothing.
pub struct Core {
    /// The sockets, and the one fd.
    pub switchboard: Switchboard,
    pub(crate) process: Process,
    pub(crate) endpoints: Endpoints,
    pub(crate) lanes: Lanes,
    /// A bit for each lane that has endpoints, and for each of those that gathers sends.
    pub(super) active_lanes: u64,
    pub(crate) gathering_lanes: u64,
    /// By rank.
    pub(crate) transports: Vec<OpenTransport>,
    /// The rank that each other transport would have had, its name, and why it is not open.
    pub(crate) left_out: Vec<(usize, &'static str, Arc<str>)>,
    pub(crate) requests: Requests,
    pub(crate) tags: Tags,
    pub(crate) streams: Streams,
    /// Those that let everybody in.
    pub(crate) listeners: Vec<Listener>,
    pub(crate) deferred: Deferred,
    pub(super) imports: Imports,
    pub(super) leases: Leases,
    pub(super) regions: RegionCache,
    pub(super) flushes: Slab<FlushAll>,
    pub(crate) stream_from: usize,
    pub(super) max_imports: usize,
    pub(super) max_cached: usize,
    /// The iface is being dropped, and acts on no more records.
    pub(super) is_leaving: bool,
    pub(crate) has_raw_receives: bool,
    pub(crate) settings: Settings,
    pub(crate) attributes: Attributes,
    pub(crate) domain: Arc<dyn Domain>,
    /// That of all RDMA ports, if there are several.
    pub(crate) port_domain: Option<Arc<dyn Domain>>,
}

pub(crate) struct OpenTransport {
    pub(crate) attributes: Attributes,
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) lane: usize,
}

impl Core {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let switchboard = Switchboard::new(settings)?;
        Ok(Self {
            leases: Leases::new(switchboard.alarm()),
            switchboard,
            process: Process::current(),
            endpoints: Endpoints::new(settings),
            lanes: Lanes::default(),
            active_lanes: 0,
            gathering_lanes: 0,
            transports: Vec::new(),
            left_out: Vec::new(),
            requests: Requests::new(settings),
            tags: Tags::new(settings),
            streams: Streams::default(),
            listeners: Vec::new(),
            settings: settings.clone(),
            deferred: Deferred::default(),
            imports: Imports::default(),
            regions: RegionCache::default(),
            flushes: Slab::new(),
            stream_from: ucs::racy::stream_threshold(settings),
            max_imports: settings.get(&MAX_IMPORTS).0,
            max_cached: settings.get(&IMPORT_CACHE).0,
            is_leaving: false,
            has_raw_receives: false,
            attributes: Attributes::new("", "", Features::empty(), 0),
            domain: Arc::new(PrivateDomain::new(settings)),
            port_domain: None,
        })
    }

    /// The link of type `L`.
    ///
    /// # Panics
    /// If no lane has one.
    #[inline]
    pub fn link<L: Link>(&mut self) -> &mut L {
        self.link_and_switchboard().0
    }

    /// The same, and the switchboard too.
    ///
    /// # Panics
    /// The same.
    #[inline]
    pub fn link_and_switchboard<L: Link>(&mut self) -> (&mut L, &mut Switchboard) {
        let link = self.lanes.of_type().expect("the iface has that lane");
        (link, &mut self.switchboard)
    }

    /// The link of type `L` that was added after `nth` others of that type.
    ///
    /// # Panics
    /// If there is none.
    #[inline]
    #[doc(hidden)] // For sibling crates, and no part of the API.
    pub fn nth_link<L: Link>(&mut self, nth: usize) -> &mut L {
        self.lanes.nth_of_type(nth).expect("the iface has that lane")
    }

    /// Whether a record of this `kind` may be [delivered](super::Host::deliver) now.
    #[inline(always)]
    pub fn accepts(&self, ep: Ep, kind: u16) -> bool {
        self.endpoints.get(ep).is_some_and(|endpoint| endpoint.accepts(kind))
    }

    /// Whether an answer to a record is likely to follow within a few dozen instructions. It is not behind a binding, whose
    /// callers have layers of their own.
    #[inline(always)]
    pub fn answers_promptly(&self) -> bool {
        !self.has_raw_receives
    }

    /// The link of an endpoint that is established.
    #[inline(always)]
    pub(crate) fn link_of(&mut self, ep: Ep) -> Option<&mut dyn Link> {
        let endpoint = self.endpoints.get(ep).filter(|endpoint| endpoint.is_established)?;
        Some(self.lanes.link(endpoint.lane))
    }

    #[inline(always)]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.process.is_current() { Ok(()) } else { Err(Error::Forked) }
    }

    /// The endpoint that a user's call names.
    #[inline]
    pub(crate) fn endpoint(&mut self, ep: Ep) -> Result<&mut Endpoint> {
        self.check_process()?;
        self.endpoints.get_mut(ep).ok_or(Error::StaleEp)
    }

    pub(crate) fn attributes_of(&self, ep: Ep) -> &Attributes {
        let own = self.endpoints.get(ep).filter(|it| it.is_established).and_then(|endpoint| {
            endpoint
                .attributes
                .as_deref()
                .or(endpoint.transport.map(|rank| &self.transports[rank].attributes))
        });
        own.unwrap_or(&self.attributes)
    }

    pub(crate) fn is_connected(&self, ep: Ep) -> Result<bool> {
        self.check_process()?;
        let endpoint = self.endpoints.get(ep).ok_or(Error::StaleEp)?;
        endpoint.check_open().map(|()| !endpoint.is_connecting())
    }

    /// Changes an endpoint, and has `progress` look at it if that is now needed.
    pub(crate) fn update(&mut self, ep: Ep, change: impl FnOnce(&mut Endpoint)) {
        self.imports.forget_last();
        self.endpoints.update(ep, |endpoint| {
            change(endpoint);
            if endpoint.has_closed() {
                if self.lanes.link(endpoint.lane).is_drained(ep) {
                    endpoint.end(Ok(()));
                } else {
                    endpoint.stalled = true;
                }
            }
        });
    }
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transports: Vec<_> = self.transports().map(|it| it.transport).collect();
        f.debug_struct("Iface")
            .field("transport", &self.attributes.transport)
            .field("lanes", &transports)
            .field("endpoints", &self.endpoints.len())
            .finish_non_exhaustive()
    }
}
