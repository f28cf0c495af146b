//! The IP side of a [`Switchboard`](super::Switchboard): where to listen, whom to call, and when to give up.

mod choice;
mod device_list;
mod interface;
mod keepalive;
mod listener;
mod location;
mod ports;
mod route;
mod tcp_options;

use std::os::fd::AsFd;
use std::time::Duration;

pub use device_list::DeviceList;
use interface::Interface;
pub(super) use keepalive::Keepalive;
use location::{Door, Location, MAX_DOORS, Stack};
pub use ports::PortRange;
use route::Viewpoint;
use rustix::net::{SocketAddrAny, sockopt};
use ucs::os::PrivateFd;
use ucs::settings::Value;

use super::{Identity, open_address, seal_address};
use crate::settings::{NET_DEVICES, TCP_PORT_RANGE};
use crate::{Error, Result, Settings, SetupError};

const NO_ROUTE: Error = Error::Unreachable(
    "none of its IP addresses can be called from the interfaces in use; check UCT_NET_DEVICES on both sides",
);

/// Where an iface listens for TCP connections, and the interfaces as they were when it began to.
#[derive(Debug)]
pub struct Network {
    device: String,
    location: Location,
    viewpoint: Viewpoint,
    keepalive: Keepalive,
}

impl Network {
    /// Listens on up to 16 addresses of the chosen interfaces, and returns the listeners, which do not block.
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

        let (mut listeners, mut doors, mut names) = (Vec::new(), Vec::<Door>::new(), Vec::new());
        for (interface, ip) in choice::addresses(&chosen) {
            if doors.len() < MAX_DOORS
                && doors.iter().all(|door| door.address.ip() != ip)
                && let Some((listener, address)) = listener::listen(ip, settings.get(&TCP_PORT_RANGE))?
            {
                listeners.push(listener);
                doors.push(Door { address, on_container_bridge: interface.is_container_bridge() });
                if !names.contains(&interface.name) {
                    names.push(interface.name.clone());
                }
            }
        }
        if doors.is_empty() {
            return Err(SetupError::new(format!("listen on {:?}", list.display()), "no address is ready")
                .with_remedy("a new IPv6 address takes a few seconds; try again"));
        }
        tracing::debug!(?names, ?doors, "listening");
        let network = Self {
            device: names.join(","),
            location: Location { stack, doors },
            viewpoint: Viewpoint { stack, chosen, unused },
            keepalive: Keepalive::new(settings),
        };
        Ok((network, listeners))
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

    /// The address of the iface of `transport` that listens here.
    pub fn address(&self, transport: &str, identity: Identity) -> Vec<u8> {
        seal_address(transport, &[identity.to_bytes(), self.location.to_bytes()].concat())
    }

    /// Who is at `address`, and up to 8 sockets to try, best first.
    ///
    /// A peer in this network namespace is called on loopback alone, if it listens there. For any other, the
    /// subnets of chosen interfaces come first and container bridges last. Addresses that are also ours, and
    /// those in the subnet of an interface that the user left out, are not called.
    ///
    /// # Errors
    /// [`Error::BadAddress`], or [`Error::Unreachable`] if there is nothing to try.
    pub fn routes(&self, transport: &str, address: &[u8]) -> Result<(Identity, Vec<SocketAddrAny>)> {
        let mut body = open_address(transport, address)?;
        let identity = Identity::read(&mut body).map_err(Error::BadAddress)?;
        let routes = self.viewpoint.routes(&Location::read(body).map_err(Error::BadAddress)?);
        if routes.is_empty() {
            return Err(NO_ROUTE);
        }
        Ok((identity, routes.into_iter().map(SocketAddrAny::from).collect()))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::ADDRESS_1;

    #[test]
    fn addresses_are_read_and_written_as_in_version_1() {
        let stack = Stack { boot: 0xb007, namespace: 0x4e5 };
        let door =
            |text: &str, on_container_bridge| Door { address: text.parse().unwrap(), on_container_bridge };
        let doors = [door("192.0.2.1:7000", false), door("[2001:db8::1]:7001", true)];
        let network = Network {
            device: String::new(),
            location: Location { stack, doors: doors.into() },
            viewpoint: Viewpoint { stack, chosen: Vec::new(), unused: Vec::new() },
            keepalive: Keepalive::new(&Settings::default()),
        };
        for transport in ["tcp", "rc"] {
            let address = ADDRESS_1.get(transport);
            let (identity, routes) = network.routes(transport, &address).unwrap();
            assert_eq!(format!("{identity:?}"), "Identity(0000000000001122)");
            assert_eq!(routes, doors.map(|door| SocketAddrAny::from(door.address)));
            assert_eq!(network.address(transport, identity), address);
        }
    }
}
