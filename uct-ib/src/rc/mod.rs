//! The `rc` transport: a reliable connected queue pair to each peer, set up over TCP.

mod credits;
mod driver;
mod grants;
mod link;
mod pairing;
mod receive;
mod send_queue;
mod side_channel;
mod slots;
mod window;

use ucs::settings::Entry;
use uct_core::settings::{MAX_RAILS, NET_DEVICES};
use uct_core::transport::Setup;
use uct_core::{Device, Result, Settings, SetupError, Transport};

use self::driver::RcDriver;
use crate::domain::VerbsDomain;
use crate::settings::IB_DEVICE_ATOMICS;
use crate::verbs::Port;

/// Each port pins its buffers and all regions anew. Below this limit, they would crowd each other out.
const PINNED_FOR_FURTHER_PORTS: usize = 256 << 20;

uct_core::iface! {
    /// The `rc` transport: InfiniBand and RoCE through verbs.
    ///
    /// The device does puts and gets on registered regions, and 64-bit add and compare-swap if it is atomic with the
    /// CPU. Memory that cannot be pinned is copied through the message queue.
    ///
    /// ```no_run
    /// use uct_core::{IfaceExt, Settings, Transport};
    /// use uct_ib::Rc;
    ///
    /// let mut iface = Rc::open(None, &Settings::default())?;
    /// iface.retry(Rc::suspend, |_, _| {})?;
    /// // The process holds no verbs resource now, and can be checkpointed.
    /// iface.restore()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub struct Rc;
}

impl Transport for Rc {
    const NAME: &'static str = "rc";

    fn settings() -> &'static [&'static dyn Entry] {
        crate::settings::OWN
    }

    fn devices(settings: &Settings) -> Vec<Device> {
        crate::domain::devices::<Self>(settings)
    }

    fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        RcDriver::add_to(setup, device)
    }
}

impl Rc {
    /// Lets all that is under way finish, on both sides of every endpoint, and releases every verbs resource.
    ///
    /// The endpoints stay. Until [`restore`](Self::restore), both sides' sends give `WouldBlock`; messages that
    /// have arrived are still delivered.
    ///
    /// # Errors
    /// [`Error::WouldBlock`](uct_core::Error::WouldBlock) until it is done, which takes `progress` by this
    /// side and by each peer: [retry](uct_core::IfaceExt::retry) it.
    pub fn suspend(&mut self) -> Result<()> {
        self.0.halves::<RcDriver>().and_then(|(driver, core)| driver.suspend(core))
    }

    /// Undoes [`suspend`](Self::suspend), finished or not. Imported keys stay valid on both sides, and each
    /// endpoint becomes writable once both have progressed.
    ///
    /// # Errors
    /// If the device cannot be opened or memory not be pinned. The iface is then still suspended.
    pub fn restore(&mut self) -> Result<()> {
        self.0.halves::<RcDriver>().and_then(|(driver, core)| driver.restore(core))
    }

    /// Adds the other ports that are like the one in `setup`, for endpoints to use together. One that cannot be opened is left out.
    #[doc(hidden)] // For `uct::Worker`, and no part of the API.
    pub fn add_further_ports(setup: &mut Setup) {
        let Some(first) = setup.transports().find(|it| it.transport == Self::NAME) else { return };
        if setup.settings.get(&IB_DEVICE_ATOMICS)
            || VerbsDomain::max_pinned_with(&setup.settings) < PINNED_FOR_FURTHER_PORTS
        {
            return;
        }
        let (settings, ports) = (&setup.settings, Port::like(&first.device, &setup.settings));
        let (allowed, most) = (settings.get(&NET_DEVICES), settings.get(&MAX_RAILS).0 - 1);
        for port in ports.iter().filter(|name| allowed.allows(name)).take(most) {
            if let Err(error) = RcDriver::add_to(setup, Some(port)) {
                tracing::warn!(port, %error, "a further port is not used");
            }
        }
    }

    pub(crate) fn verbs_domain(&self) -> &VerbsDomain {
        &self.0.driver::<RcDriver>().expect("an `Rc` has that lane").domain
    }
}
