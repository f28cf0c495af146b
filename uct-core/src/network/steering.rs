//! Keeps a connection on a chosen interface, and tells which one it is on.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;

use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::BindToDevice;
use rustix::net::getsockname;

use super::Network;
use super::interface::Interface;
use super::route::Viewpoint;

impl Network {
    /// For a socket that is about to call `peer`.
    pub(crate) fn steer_to(&self, socket: impl AsFd, peer: IpAddr) {
        let is_ours = self.viewpoint.all().any(|interface| interface.has(peer));
        if let Some(interface) = self.viewpoint.contested(peer).filter(|_| !is_ours) {
            hold_to(socket, interface);
        }
    }

    /// Whether a call to `ip` would leave by the interface of a connected socket.
    pub(crate) fn shares_link(&self, socket: impl AsFd, ip: IpAddr) -> bool {
        self.viewpoint
            .interface_to(ip)
            .is_some_and(|interface| self.device_of(socket) == Some(&interface.name))
    }

    /// The name of the interface that has the address of a connected socket.
    pub(crate) fn device_of(&self, socket: impl AsFd) -> Option<&str> {
        let ours = SocketAddr::try_from(getsockname(socket).ok()?).ok()?.ip().to_canonical();
        self.viewpoint.all().find(|interface| interface.has(ours)).map(|interface| &*interface.name)
    }
}

impl Viewpoint {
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

fn hold_to(socket: impl AsFd, interface: &Interface) {
    if let Err(error) = setsockopt(&socket, BindToDevice, &(&interface.name).into()) {
        tracing::warn!(%error, interface.name, "bytes may leave by another interface; before Linux 5.7 only root can choose");
    }
}
