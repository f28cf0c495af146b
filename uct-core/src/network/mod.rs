//! The IP side of a [`Switchboard`](crate::transport::Switchboard): where to listen, whom to call, and when to give up.

pub(crate) mod bind;
mod choice;
mod device_list;
mod egress;
mod interface;
mod keepalive;
mod location;
mod ports;
mod route;
mod steering;
mod tcp_options;

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

pub(crate) use self::keepalive::Silence;
pub use device_list::DeviceList;
use interface::Interface;
pub(crate) use interface::is_dialable;
use keepalive::Keepalive;
pub(crate) use location::{Candidate, Location, MAX_CANDIDATES, Stack};
pub use ports::PortRange;
use route::Viewpoint;
use rustix::io::Errno;
use rustix::net::sockopt;
use ucs::os::PrivateFd;
use ucs::settings::Value;

use crate::settings::{NET_DEVICES, TCP_PORT_RANGE};
use crate::{Error, Result, Settings, SetupError};

/// Where an iface listens for TCP connections, and the interfaces as they were when it began to.
#[derive(Clone, Debug)]
pub struct Network {
    device: String,
    pub(crate) location: Location,
    viewpoint: Viewpoint,
    keepalive: Keepalive,
}

impl Network {
    /// Listens on one port at up to 16 addresses of the chosen interfaces, and returns the listeners, which do not block.
    ///
    /// `device` chooses in the form of [`NET_DEVICES`], and overrides it. Where that setting names verbs ports
    /// and no interface, it leaves all interfaces open, since verbs need a side channel.
    ///
    /// # Errors
    /// If no chosen interface is usable, or there is no free port or fd.
    pub fn listen(device: Option<&str>, settings: &Settings) -> Result<(Self, Vec<PrivateFd>), SetupError> {
        let interfaces = Interface::all().map_err(cannot_list)?;
        let list = match device {
            Some(device) => DeviceList::parse(device)
                .map_err(|why| SetupError::new(format!("listen on {device:?}"), why))?,
            None => choice::list_for(&interfaces, settings.get(&NET_DEVICES)),
        };
        let (chosen, unused): (Vec<_>, _) =
            interfaces.iter().cloned().partition(|interface| choice::check(interface, &list).is_ok());
        if chosen.is_empty() {
            return Err(choice::none_usable(&interfaces, &list));
        }
        let stack = Stack::current().map_err(|error| SetupError::new("identify this host", error))?;

        let viewpoint = Viewpoint { stack, chosen, unused };
        let mut ranked = choice::addresses(&viewpoint.chosen);
        let mut seen = std::collections::HashSet::new();
        ranked.retain(|&(_, ip)| seen.insert(ip));
        let (mut listeners, mut names, mut location) =
            (Vec::new(), Vec::new(), Location { stack, ..Location::default() });
        for (listener, address) in listen_on_a_free_port(&ranked, &list, settings.get(&TCP_PORT_RANGE))? {
            let Some(&(interface, ip)) = ranked.iter().find(|it| it.1 == address.ip()) else { continue };
            viewpoint.steer_listener(&listener, interface, ip);
            listeners.push(listener);
            location.port = address.port();
            location.candidates.push(Candidate { ip, on_container_bridge: interface.is_container_bridge() });
            if !names.contains(&interface.name) {
                names.push(interface.name.clone());
            }
        }
        tracing::debug!(?names, ?location, "listening");
        Ok((
            Self { device: names.join(","), location, viewpoint, keepalive: Keepalive::new(settings) },
            listeners,
        ))
    }

    /// Each interface's name, and why [`listen`](Self::listen) would pass it over. If they cannot be listed, the
    /// one entry is `all`, with the reason.
    pub fn devices(settings: &Settings) -> Vec<(String, Result<(), SetupError>)> {
        match Interface::all() {
            Ok(interfaces) => {
                let list = choice::list_for(&interfaces, settings.get(&NET_DEVICES));
                interfaces.iter().map(|one| (one.name.clone(), choice::check(one, &list))).collect()
            }
            Err(error) => vec![("all".to_owned(), Err(cannot_list(error)))],
        }
    }

    /// The interfaces that it listens on, such as `lo,eth0`.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// Up to 8 sockets of `peer` to try, best first.
    ///
    /// A peer in this network namespace is called on loopback alone, if it listens there. For any other, the
    /// subnets of chosen interfaces come first and container bridges last. Addresses that are also ours, and
    /// those in the subnet of an interface that the user left out, are not called.
    pub fn routes_to(&self, peer: &Self) -> Vec<SocketAddr> {
        self.routes(&peer.location)
    }

    pub(crate) fn routes(&self, peer: &Location) -> Vec<SocketAddr> {
        self.viewpoint.routes(peer)
    }

    /// What it means that a connection [is lost](Self::is_lost).
    pub const LOST: Error = Error::Unreachable("its host has stopped answering");

    pub(crate) fn links_to(&self, peer: &Location) -> Vec<SocketAddr> {
        self.viewpoint.links(peer)
    }

    /// Has a connected socket send at once, and probe its peer while idle.
    ///
    /// # Errors
    /// If it is no TCP socket.
    pub fn tune(&self, socket: impl AsFd) -> Result<()> {
        sockopt::set_tcp_nodelay(&socket, true)
            .and_then(|()| self.keepalive.start(socket.as_fd()))
            .map_err(|errno| Error::os("setsockopt", errno))
    }

    /// Whether the peer's kernel has stopped answering on a [tuned](Self::tune) socket. It takes a system call.
    ///
    /// A peer that is stopped or does not read is never lost. Before Linux 6.15, the kernel probes a full window
    /// ever more rarely, so the loss of a peer that had already stopped reading can take 4 minutes to show.
    pub fn is_lost(&self, socket: impl AsFd) -> bool {
        self.keepalive.is_lost(socket.as_fd())
    }

    /// Whether bytes that were written are still unacknowledged. Until then the kernel sends no keepalive probes, and
    /// only [`is_lost`](Self::is_lost) keeps the deadline.
    pub fn has_unacknowledged(socket: impl AsFd) -> bool {
        Self::unacknowledged(socket) > 0
    }

    /// The number of those bytes.
    pub fn unacknowledged(socket: impl AsFd) -> usize {
        tcp_options::queued(socket.as_fd(), libc::TIOCOUTQ)
    }

    /// Whether something that was written has not even left.
    pub fn has_unsent(socket: impl AsFd) -> bool {
        tcp_options::queued(socket.as_fd(), libc::SIOCOUTQNSD as _) > 0
    }

    /// How often to ask [`is_lost`](Self::is_lost), to keep the [deadline](Self::failure_deadline).
    pub fn check_interval(&self) -> Duration {
        self.keepalive.check_interval()
    }

    /// The time within which a peer whose packets are all dropped is found lost.
    pub fn failure_deadline(&self) -> Duration {
        self.keepalive.deadline
    }
}

fn cannot_list(error: Error) -> SetupError {
    SetupError::new("list the network interfaces", error)
}

fn listen_on_a_free_port(
    ranked: &[(&Interface, std::net::IpAddr)],
    list: &DeviceList,
    ports: PortRange,
) -> Result<Vec<(PrivateFd, SocketAddr)>, SetupError> {
    let operation = || format!("listen on {:?} at port {}", list.display(), ports.display());
    let mut refusal = Errno::ADDRINUSE;
    for port in ports.candidates() {
        let addresses: Vec<_> = ranked.iter().map(|&(_, ip)| SocketAddr::new(ip, port)).collect();
        match bind::listen_at_all(&addresses, MAX_CANDIDATES) {
            Ok(listeners) => return Ok(listeners),
            Err(errno @ (Errno::ADDRINUSE | Errno::ACCESS)) => refusal = errno,
            Err(Errno::ADDRNOTAVAIL) => {
                let remedy = "a new IPv6 address takes a few seconds; try again";
                return Err(SetupError::new(operation(), "no address is ready").with_remedy(remedy));
            }
            Err(errno) => return Err(SetupError::new(operation(), Error::os("bind", errno))),
        }
    }
    Err(SetupError::new(operation(), Error::os("bind", refusal))
        .with_remedy("set UCT_TCP_PORT_RANGE to ports above 1023, at least one for each iface on this host"))
}
