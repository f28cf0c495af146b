//! Keeps a connection on a chosen interface, and tells which one it is on.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;

use nix::net::if_::if_nametoindex;
use nix::sys::socket::sockopt::BindToDevice;
use nix::sys::socket::{getsockopt, setsockopt};
use rustix::net::{getpeername, getsockname};

use super::interface::Interface;
use super::route::Viewpoint;
use super::{Location, Network, egress, tcp_options};

impl Network {
    /// For a socket that is about to call `peer`.
    pub(crate) fn steer_to(&self, socket: impl AsFd, peer: IpAddr) {
        let is_ours = self.viewpoint.all().any(|interface| interface.has(peer));
        if let Some(interface) = self.viewpoint.contested(peer).filter(|_| !is_ours) {
            hold_to(socket, interface);
        }
    }

    /// For a connection to a [`Listener`](crate::listener::Listener). One that has come in by another card would be deaf if it were held.
    pub(crate) fn steer_accepted(&self, socket: impl AsFd) {
        let Some(ours) = own_address(&socket) else { return };
        let has_come_by = |interface: &&Interface| {
            let index = tcp_options::arrival_interface(socket.as_fd(), ours.is_ipv4());
            index.is_some() && index == if_nametoindex(&*interface.name).ok()
        };
        if let Some(interface) = self.viewpoint.contested(ours).filter(has_come_by) {
            hold_to(&socket, interface);
        }
    }

    /// Those `routes` to `peer` that are better than the connection of a `call` to its listener.
    pub(crate) fn better_than_call(
        &self,
        call: impl AsFd,
        routes: &[SocketAddr],
        peer: &Location,
    ) -> Vec<SocketAddr> {
        let called = peer_of(&call).zip(self.viewpoint.carrier_of(&call));
        let is_better =
            |to: &SocketAddr| called.is_some_and(|called| self.viewpoint.beats(to.ip(), called, peer));
        routes.iter().copied().filter(is_better).collect()
    }

    /// The name of the interface that is on a subnet with `ip`.
    pub(crate) fn device_to(&self, ip: IpAddr) -> Option<&str> {
        self.viewpoint.interface_to(ip).map(|interface| &*interface.name)
    }

    /// The name of the interface by which the bytes of a connected socket leave.
    pub(crate) fn device_of(&self, socket: impl AsFd) -> Option<&str> {
        self.viewpoint.carrier_of(socket).map(|interface| &*interface.name)
    }
}

impl Viewpoint {
    /// The kernel goes by its routes, and not by which interface has the socket's address.
    fn carrier_of(&self, socket: impl AsFd) -> Option<&Interface> {
        let ours = own_address(&socket)?;
        let held_to =
            || getsockopt(&socket, BindToDevice).ok()?.into_string().ok().filter(|it| !it.is_empty());
        let routed_by = || egress::interface(ours, peer_of(&socket)?);
        let name = if ours.is_loopback() { None } else { held_to().or_else(routed_by) };
        let named = name.and_then(|name| self.all().find(|interface| interface.name == name));
        named.or_else(|| self.all().find(|interface| interface.has(ours)))
    }

    /// For a listener at `ip`, of `interface`. Its connections inherit that.
    pub(super) fn steer_listener(&self, listener: impl AsFd, interface: &Interface, ip: IpAddr) {
        if self.contested(ip).is_some() {
            hold_to(listener, interface);
        }
    }

    /// The fastest chosen interface on the subnet of `ip`, if one that the user has left out is there too. The kernel would take the
    /// first of them. No other socket is held to an interface, since it then drops what arrives by another.
    fn contested(&self, ip: IpAddr) -> Option<&Interface> {
        self.unused.iter().find(|other| other.is_up && other.is_neighbour_of(ip))?;
        self.chosen.iter().rev().filter(|ours| ours.is_neighbour_of(ip)).max_by_key(|ours| ours.megabits)
    }
}

fn own_address(socket: impl AsFd) -> Option<IpAddr> {
    Some(SocketAddr::try_from(getsockname(socket).ok()?).ok()?.ip().to_canonical())
}

fn peer_of(socket: impl AsFd) -> Option<IpAddr> {
    Some(SocketAddr::try_from(getpeername(socket).ok()??).ok()?.ip().to_canonical())
}

fn hold_to(socket: impl AsFd, interface: &Interface) {
    if let Err(error) = setsockopt(&socket, BindToDevice, &(&interface.name).into()) {
        tracing::warn!(%error, interface.name, "bytes may leave by another interface; before Linux 5.7 only root can choose");
    }
}
