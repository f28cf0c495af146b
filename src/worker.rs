//! An iface that opens every usable transport.

use std::sync::LazyLock;

use uct_core::transport::Setup;

use crate::builtin::{self, Builtin};
use crate::settings::{Entry, NET_DEVICES};
use crate::tls::{NETWORK, RANKED, TLS};
use crate::{Attributes, Choice, Device, Ep, Error, Result, Settings, SetupError, Transport, Tx};

uct_core::iface! {
    /// Any number of transports behind one address and one fd. As a [`Transport`] it is `auto`, which opens every usable one.
    ///
    /// [`connect`](crate::Iface::connect) tries `self`, shared memory, `rc` and `tcp` in turn, and the user sees one
    /// endpoint throughout. [`TLS`] and [`NET_DEVICES`] narrow the choice. Its device is `all`, `memory` for no
    /// network, or a list in the form of `NET_DEVICES`.
    ///
    /// Its [attributes](Tx::attributes) are those that hold for every endpoint. An endpoint has the limits of its
    /// own transport, which may be higher and which [`attributes_of`](Tx::attributes_of) gives.
    ///
    /// ```
    /// # #[cfg(feature = "posix")] {
    /// use uct::{Error, Iface, Settings, Transport, Tx, Worker};
    ///
    /// let mut left = Worker::open(Some("memory"), &Settings::default())?;
    /// let mut right = Worker::open(Some("memory"), &Settings::default())?;
    /// let ep = left.connect(right.address())?;
    /// while left.am_short(ep, 1, b"hello") == Err(Error::WouldBlock) {
    ///     left.progress(|_, _| {});
    ///     right.progress(|_, _| {});
    /// }
    /// assert_eq!(left.choice(ep)?.transport(), Some("posix"));
    /// # }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "ucp_worker_h")]
    pub struct Worker;
    inline UsualLane
}

#[cfg(any(feature = "posix", feature = "sysv", feature = "cma", feature = "xpmem"))]
type UsualLane = uct_mm::ShmLane;
#[cfg(not(any(feature = "posix", feature = "sysv", feature = "cma", feature = "xpmem")))]
type UsualLane = uct_core::Loopback;

/// The settings that name a place to listen at.
const BINDING: [&str; 2] = ["UCT_SOCKET_DIR", "UCT_TCP_PORT_RANGE"];

/// What [`open`](crate::open) gives: a worker with the one transport that was named, or with all for `auto`.
pub type AnyIface = Worker;

impl Worker {
    /// The transport that carries `ep`, and why the others were passed over.
    ///
    /// # Errors
    /// [`Error::StaleEp`] or [`Error::Forked`].
    pub fn choice(&self, ep: Ep) -> Result<Choice> {
        self.core().choice(ep)
    }

    /// The attributes of each transport that it has opened.
    pub fn transports(&self) -> impl Iterator<Item = &Attributes> {
        self.core().transports()
    }

    /// The name of each other transport, and why it is not open.
    pub fn left_out(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.core().left_out()
    }
}

impl Transport for Worker {
    const NAME: &'static str = "auto";

    fn settings() -> &'static [&'static dyn Entry] {
        static ALL: LazyLock<Vec<&dyn Entry>> = LazyLock::new(|| {
            let mut all: Vec<&dyn Entry> = vec![&TLS];
            for &entry in RANKED.into_iter().filter_map(builtin::named).flat_map(|it| (it.settings)()) {
                if all.iter().all(|known| known.variable() != entry.variable()) {
                    all.push(entry);
                }
            }
            all
        });
        &ALL
    }

    fn devices(settings: &Settings) -> Vec<Device> {
        vec![Device::probe::<Self>("all", settings)]
    }

    fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        let device = device.map_or("all", str::trim);
        let only_memory = device.eq_ignore_ascii_case("memory");
        let network = (!only_memory && !device.eq_ignore_ascii_case("all")).then_some(device);
        if let Some(list) = network {
            setup.settings = NET_DEVICES.apply(setup.settings.clone(), list).map_err(cannot_open)?;
        }
        let mut failures = Vec::new();
        for name in RANKED {
            let added = match (reason_to_skip(setup, name, only_memory), builtin::named(name)) {
                (Some(why), _) => Err(why),
                (None, None) => Err("this build lacks it".to_owned()),
                (None, Some(transport)) => match add_on_allowed_device(setup, transport) {
                    Ok(()) => Ok(()),
                    // A worker that came out slower for a passing shortage would hide it.
                    Err(error) if matches!(error.cause().downcast_ref(), Some(Error::Limit { .. })) => {
                        return Err(error);
                    }
                    // So would one that passed over a setting which cannot be kept.
                    Err(error)
                        if error.remedy().is_some_and(|it| BINDING.iter().any(|name| it.contains(name))) =>
                    {
                        return Err(error);
                    }
                    Err(error) => {
                        if setup.settings.get(&TLS).names(name) {
                            tracing::warn!(transport = name, %error, "a transport in UCT_TLS is unusable");
                        }
                        failures.push(format!("[{name}: {error}]"));
                        Err(error.to_string())
                    }
                },
            };
            added.unwrap_or_else(|why| setup.leave_out(name, &why));
            #[cfg(feature = "rc")]
            if name == uct_ib::Rc::NAME {
                uct_ib::Rc::add_further_ports(setup);
            }
        }

        let has = |kind: fn(&str) -> bool| setup.transports().any(|it| kind(it.transport));
        let reaches_nobody = !failures.is_empty() && !has(|name| name != "self");
        if !has(|_| true) || reaches_nobody || (network.is_some() && !has(|name| NETWORK.contains(&name))) {
            let on = network.map(|list| format!("on {list:?} ")).unwrap_or_default();
            let why = format!("no transport that was asked for is usable {on}{}", failures.join(" "));
            let remedy = "check the device, UCT_TLS, UCT_NET_DEVICES and the features of the crate uct";
            return Err(cannot_open(why.trim_end()).with_remedy(remedy));
        }
        if !only_memory && !has(|name| NETWORK.contains(&name)) {
            check_that_devices_exist(&setup.settings)?;
        }
        setup.label(Self::NAME, device);
        Ok(())
    }
}

/// A slip of the pen in `UCT_NET_DEVICES` must not quietly leave a worker without a network.
fn check_that_devices_exist(settings: &Settings) -> Result<(), SetupError> {
    let list = settings.get(&NET_DEVICES);
    let allowed = NETWORK.iter().filter(|name| !list.wanted().is_empty() && settings.get(&TLS).allows(name));
    let devices =
        allowed.filter_map(|name| builtin::named(name)).flat_map(|it| (it.devices)(&Settings::default()));
    let (usable, unusable): (Vec<_>, Vec<_>) = devices.partition(|device| device.attributes.is_ok());
    if usable.is_empty() || usable.iter().chain(&unusable).any(|device| list.allows(&device.name)) {
        return Ok(());
    }
    let names: Vec<_> = usable.into_iter().map(|device| device.name).collect();
    Err(cannot_open(format!("UCT_NET_DEVICES names {}, which this host lacks", list.wanted().join(", ")))
        .with_remedy(format!("choose among {}, or set UCT_TLS=self,sm for no network", names.join(", "))))
}

fn reason_to_skip(setup: &Setup, name: &str, only_memory: bool) -> Option<String> {
    let list = setup.settings.get(&TLS);
    Some(
        match name {
            _ if !list.allows(name) => "UCT_TLS leaves it out",
            _ if only_memory && NETWORK.contains(&name) => "the device is memory",
            _ if list.names(name) => return None,
            "xpmem" => "it installs a signal handler, and UCT_TLS does not name it",
            "sysv" if setup.transports().any(|it| it.transport == "posix") => {
                "posix serves for shared memory, and UCT_TLS does not name it"
            }
            _ => return None,
        }
        .to_owned(),
    )
}

/// By itself, `rc` applies `UCT_NET_DEVICES` only to its set-up over TCP, and `tcp` ignores a list that names only
/// verbs ports.
fn add_on_allowed_device(setup: &mut Setup, transport: &Builtin) -> Result<(), SetupError> {
    let list = setup.settings.get(&NET_DEVICES);
    if !NETWORK.contains(&transport.name) || list == Settings::default().get(&NET_DEVICES) {
        return (transport.add_to)(setup, None);
    }
    let mut trial = Setup::new(&setup.settings)?;
    (transport.add_to)(&mut trial, None)?;
    let is_allowed = trial.transports().all(|best| best.device.split(',').all(|name| list.allows(name)));
    drop(trial);
    if is_allowed {
        return (transport.add_to)(setup, None);
    }
    let devices = (transport.devices)(&setup.settings);
    let allowed =
        devices.iter().find(|it| it.attributes.is_ok() && list.allows(&it.name)).ok_or_else(|| {
            SetupError::new(format!("open {}", transport.name), "UCT_NET_DEVICES allows none of its devices")
        })?;
    (transport.add_to)(setup, Some(&allowed.name))
}

fn cannot_open(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> SetupError {
    SetupError::new("open a worker", cause)
}
