//! Puts an engine together from its lanes.

use std::fmt;
use std::sync::Arc;

use super::{Core, Driver, Engine, InlineLane, Link, Network};
use crate::engine::{Lane, OpenTransport, Typed};
use crate::memory::Domains;
use crate::{Attributes, Domain, Features, Loopback, Settings, SetupError, Transport};

/// An iface that is being opened. Each transport [adds itself](Transport::add_to), and the first has the highest rank.
///
/// ```
/// use uct_core::transport::Setup;
/// use uct_core::{Loopback, Settings, Transport, Tx};
///
/// let settings = Settings::default();
/// let mut setup = Setup::new(&settings)?;
/// Loopback::add_to(&mut setup, None)?;
/// let iface: Loopback = setup.finish()?;
/// assert_eq!(iface.attributes().transport, "self");
/// # Ok::<(), uct_core::SetupError>(())
/// ```
pub struct Setup {
    engine: Engine,
    /// What transports read their settings from.
    pub settings: Settings,
    /// The name and the device of an iface that chooses among its transports.
    label: Option<(&'static str, String)>,
}

impl Setup {
    /// An iface with no transport yet.
    ///
    /// # Errors
    /// If the system has no fds to give.
    pub fn new(settings: &Settings) -> Result<Self, SetupError> {
        let engine = Engine::new(settings).map_err(|error| SetupError::new("open an iface", error))?;
        Ok(Self { engine, settings: settings.clone(), label: None })
    }

    /// Opens `T` alone, as any type of iface.
    ///
    /// # Errors
    /// Those of [`Transport::open`].
    pub fn open<T: Transport, I: From<Engine>>(
        device: Option<&str>,
        settings: &Settings,
    ) -> Result<I, SetupError> {
        let mut setup = Self::new(settings)?;
        T::add_to(&mut setup, device)?;
        setup.finish()
    }

    /// The state that a lane may need before it is added, such as the [switchboard](Core::switchboard).
    pub fn core(&mut self) -> &mut Core {
        &mut self.engine.core
    }

    /// Listens for TCP connections on `device`, unless an earlier transport has chosen where to.
    ///
    /// # Errors
    /// If no chosen interface is usable, or there is no free port or fd.
    #[doc(hidden)] // For sibling crates, and no part of the API.
    pub fn listen(&mut self, device: Option<&str>) -> Result<Network, SetupError> {
        self.engine.core.switchboard.listen_on_network(device, &self.settings)
    }

    /// The link of type `L`, if one was added.
    pub fn link<L: Link>(&mut self) -> Option<&mut L> {
        self.engine.core.lanes.of_type()
    }

    /// Adds a lane, for one or more [transports](Self::add_transport).
    ///
    /// # Panics
    /// Past 16 lanes.
    pub fn add_lane(&mut self, link: impl Link, driver: impl Driver) {
        self.engine.core.lanes.list.push(Lane::new(link));
        self.engine.drivers.push(Typed::driver(driver));
    }

    /// Offers peers a transport, which the last lane of `L` carries. Its features say whom it reaches: with
    /// [`INTER_HOST`](Features::INTER_HOST) its endpoints get a TCP socket, and else a Unix socket.
    ///
    /// # Errors
    /// If the system refuses a socket, or the names of all transports take more than 111 bytes.
    ///
    /// # Panics
    /// If no lane has a link of that type.
    pub fn add_transport<L: Link>(
        &mut self,
        attributes: Attributes,
        domain: Arc<dyn Domain>,
    ) -> Result<(), SetupError> {
        let core = &mut self.engine.core;
        let lane =
            core.lanes.list.iter().rposition(|lane| lane.link.is::<L>()).expect("the lane was added first");
        core.switchboard.offer(&attributes, &self.settings)?;
        core.lanes.list[lane].is_network |= attributes.features.contains(Features::INTER_HOST);
        tracing::debug!(transport = attributes.transport, device = attributes.device, "opened");
        core.transports.push(OpenTransport { attributes, domain, lane });
        Ok(())
    }

    /// Lets an endpoint have a connection of the last transport on each link to its peer.
    #[doc(hidden)] // For sibling crates, and no part of the API.
    pub fn carry_rails_on_sockets(&mut self) {
        let core = &mut self.engine.core;
        core.switchboard.carriers.sockets = core.transports.len().checked_sub(1);
    }

    /// Lets an endpoint use the last transport, which has one RDMA port, beside others. The network `interfaces` fail with it.
    #[doc(hidden)] // For sibling crates, and no part of the API.
    pub fn carry_rails_on_port(&mut self, interfaces: &[String]) {
        let core = &mut self.engine.core;
        core.switchboard.carriers.ports.extend(core.transports.len().checked_sub(1));
        core.switchboard.carriers.interfaces.extend_from_slice(interfaces);
    }

    /// The attributes of each transport so far.
    pub fn transports(&self) -> impl Iterator<Item = &Attributes> {
        self.engine.core.transports()
    }

    /// Notes why a transport is not open, for [`Choice`](crate::Choice) to show.
    pub fn leave_out(&mut self, transport: &'static str, why: &str) {
        let core = &mut self.engine.core;
        core.left_out.push((core.transports.len(), transport, why.into()));
    }

    /// Has the iface's own attributes name this transport and device, and not those of the first that was added.
    pub fn label(&mut self, transport: &'static str, device: &str) {
        self.label = Some((transport, device.to_owned()));
    }

    /// The iface. Its attributes are those that hold whichever transport an endpoint gets.
    ///
    /// # Errors
    /// If no transport was added.
    pub fn finish<I: From<Engine>>(mut self) -> Result<I, SetupError> {
        let of_any =
            Features::INTER_PROCESS | Features::INTER_HOST | Features::TRUSTS_PEER | Features::DIES_WITH_PEER;
        let common = |all: Attributes, one: Attributes| Attributes {
            features: (all.features & one.features) | ((all.features | one.features) & of_any),
            max_message: all.max_message.min(one.max_message),
            max_spans: all.max_spans.min(one.max_spans),
            max_pending: all.max_pending.min(one.max_pending),
            failure_deadline: all.failure_deadline.max(one.failure_deadline),
            ..all
        };
        let attributes = self.transports().cloned().reduce(common);
        self.put_self_second();
        let core = &mut self.engine.core;
        core.attributes =
            attributes.ok_or_else(|| SetupError::new("open an iface", "it has no transport"))?;
        if let Some(label) = self.label {
            (core.attributes.transport, core.attributes.device) = label;
        }
        core.domain = Domains::join(core.transports.iter().map(|it| (it.attributes.features, &it.domain)));
        let ports: Vec<_> =
            core.switchboard.carriers.ports.iter().map(|&rank| &core.transports[rank]).collect();
        core.port_domain = (ports.len() > 1)
            .then(|| Domains::join(ports.iter().map(|it| (it.attributes.features, &it.domain))));
        core.switchboard.publish();
        Ok(self.engine.into())
    }

    /// Calls are quickest on the first lane, which `self` would have by its rank. No endpoint has a lane yet.
    fn put_self_second(&mut self) {
        let Engine { core, drivers, .. } = &mut self.engine;
        if core.lanes.list.len() > 1 && core.lanes.list[0].link.is::<<Loopback as InlineLane>::Link>() {
            core.lanes.list.swap(0, 1);
            drivers.swap(0, 1);
            core.transports.iter_mut().filter(|it| it.lane < 2).for_each(|it| it.lane ^= 1);
        }
    }
}

impl fmt::Debug for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Setup").field(&self.engine).finish()
    }
}
