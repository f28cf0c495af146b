//! Decides which transports to open, and opens them.

use std::sync::Arc;

use rustix::event::epoll;
use ucs::os::PrivateFd;

use super::address::Door;
use super::lanes::{Lane, Lanes, Seated, with_type};
use super::{TLS, Worker};
use crate::settings::{Entry, NET_DEVICES};
use crate::{Attributes, Domain, Error, Features, Settings, SetupError, Transport};

/// What stays the same about an open transport.
pub(super) struct Opened {
    pub(super) lane: Lane,
    pub(super) attributes: Attributes,
    pub(super) address: Vec<u8>,
    pub(super) domain: Arc<dyn Domain>,
}

impl Opened {
    pub(super) fn door(&self) -> Door {
        Door { lane: self.lane, is_risky: self.is_risky(), address: self.address.clone() }
    }

    pub(super) fn is_risky(&self) -> bool {
        self.attributes.features.contains(Features::DIES_WITH_PEER)
    }
}

/// The transports of a new worker. At least one is open.
pub(super) struct Opening {
    pub(super) lanes: Lanes,
    pub(super) opened: Vec<Opened>,
    pub(super) left_out: Vec<(Lane, Arc<str>)>,
    /// Readable when the fd of any iface is.
    pub(super) fd: PrivateFd,
}

impl Opening {
    pub(super) fn new(device: Option<&str>, settings: &Settings) -> Result<Self, SetupError> {
        let only_memory = device.is_some_and(|name| name.trim().eq_ignore_ascii_case("memory"));
        let network = device.filter(|name| !only_memory && !name.trim().eq_ignore_ascii_case("all"));
        let settings = match network {
            Some(list) => &NET_DEVICES.apply(settings.clone(), list).map_err(cannot_open)?,
            None => settings,
        };
        let fd = PrivateFd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .map_err(|errno| cannot_open(Error::os("epoll_create", errno)))?;
        let mut this = Self { lanes: Lanes::default(), opened: Vec::new(), left_out: Vec::new(), fd };

        let (list, mut failures) = (settings.get(&TLS), Vec::new());
        for lane in Lane::ALL {
            let better = this.opened.iter().find(|it| it.lane.is_shared_memory() && !it.is_risky());
            let why = if !list.allows(lane) {
                "UCT_TLS leaves it out".to_owned()
            } else if only_memory && lane.is_network() {
                "the device is memory".to_owned()
            } else if lane == Lane::Xpmem && !list.names(lane) {
                "it installs a signal handler, and UCT_TLS does not name it".to_owned()
            } else if let Some(better) = better.filter(|_| lane.is_shared_memory() && !list.names(lane)) {
                format!("{} serves for shared memory, and UCT_TLS does not name it", better.lane.name())
            } else {
                match with_type!(lane, T => this.open::<T>(settings).map(Some), Ok::<Option<()>, SetupError>(None))
                {
                    Ok(Some(())) => continue,
                    Ok(None) => "this build lacks it".to_owned(),
                    // A worker that came out slower for a passing shortage would hide it.
                    Err(error) if matches!(error.cause().downcast_ref(), Some(Error::Limit { .. })) => {
                        return Err(error);
                    }
                    Err(error) => {
                        if list.names(lane) {
                            tracing::warn!(transport = lane.name(), %error, "a transport in UCT_TLS is unusable");
                        }
                        failures.push(format!("[{}: {error}]", lane.name()));
                        error.to_string()
                    }
                }
            };
            this.left_out.push((lane, why.into()));
        }

        let has = |kind: fn(Lane) -> bool| this.opened.iter().any(|it| kind(it.lane));
        let reaches_nobody = !failures.is_empty() && !has(|lane| lane != Lane::Loopback);
        if this.opened.is_empty() || reaches_nobody || (network.is_some() && !has(Lane::is_network)) {
            let on = network.map(|list| format!("on {list:?} ")).unwrap_or_default();
            let why = format!("no transport that was asked for is usable {on}{}", failures.join(" "));
            let remedy = "check the device, UCT_TLS, UCT_NET_DEVICES and the features of the crate uct";
            return Err(cannot_open(why.trim_end()).with_remedy(remedy));
        }
        Ok(this)
    }

    fn open<T: Seated>(&mut self, settings: &Settings) -> Result<(), SetupError> {
        let iface: T = if T::LANE.is_network() { open_allowed(settings) } else { T::open(None, settings) }?;
        epoll::add(&self.fd, &iface, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
            .map_err(|errno| cannot_open(Error::os("epoll_ctl", errno)))?;
        self.opened.push(Opened {
            lane: T::LANE,
            attributes: iface.attributes().clone(),
            address: iface.address().to_vec(),
            domain: iface.domain().clone(),
        });
        *T::seat(&mut self.lanes) = Some(Box::new(iface));
        Ok(())
    }

    /// What holds whichever transport an endpoint gets.
    pub(super) fn attributes(&self, device: &str) -> Attributes {
        let of_any =
            Features::INTER_PROCESS | Features::INTER_HOST | Features::TRUSTS_PEER | Features::DIES_WITH_PEER;
        let mut all = self.opened[0].attributes.clone();
        (all.transport, all.device) = (Worker::NAME, device.to_owned());
        for Opened { attributes: one, .. } in &self.opened {
            all.features = (all.features & one.features) | ((all.features | one.features) & of_any);
            all.max_message = all.max_message.min(one.max_message);
            all.max_spans = all.max_spans.min(one.max_spans);
            all.max_pending = all.max_pending.min(one.max_pending);
            all.failure_deadline = all.failure_deadline.max(one.failure_deadline);
        }
        all
    }
}

/// Opens `T` on the best of its devices that `UCT_NET_DEVICES` allows. By itself, `rc` applies that list only to
/// its set-up over TCP, and `tcp` ignores one that names only verbs ports.
fn open_allowed<T: Transport>(settings: &Settings) -> Result<T, SetupError> {
    let list = settings.get(&NET_DEVICES);
    let best = T::open(None, settings)?;
    if best.attributes().device.split(',').all(|name| list.allows(name)) {
        return Ok(best);
    }
    drop(best);
    let allowed = T::devices(settings).into_iter().find(|it| it.attributes.is_ok() && list.allows(&it.name));
    let none = || SetupError::new(format!("open {}", T::NAME), "UCT_NET_DEVICES allows none of its devices");
    T::open(Some(&allowed.ok_or_else(none)?.name), settings)
}

fn cannot_open(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> SetupError {
    SetupError::new("open a worker", cause)
}
