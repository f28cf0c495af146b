//! Opens listening sockets.

use std::net::SocketAddr;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use ucs::os::PrivateFd;

/// The port that the system picks for one address may be taken at another.
const ATTEMPTS: usize = 8;

/// A stream socket that does not block.
pub(crate) fn stream_socket(family: AddressFamily) -> rustix::io::Result<PrivateFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    PrivateFd::open(|| net::socket_with(family, SocketType::STREAM, flags, None))
}

/// The same, for a TCP `address`.
pub(crate) fn socket_for(address: SocketAddr) -> rustix::io::Result<PrivateFd> {
    stream_socket(if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 })
}

/// Listens on one port, that of the first, at up to `most` of `addresses`. It passes over those that this host lacks,
/// or that IPv6 is still testing, and fails if that leaves none.
pub(crate) fn listen_at_all(
    addresses: &[SocketAddr],
    most: usize,
) -> rustix::io::Result<Vec<(PrivateFd, SocketAddr)>> {
    let attempts = if addresses.first().is_some_and(|first| first.port() == 0) { ATTEMPTS } else { 1 };
    let mut outcomes = (0..attempts).map(|_| listen_once(addresses, most));
    outcomes.find(|outcome| !matches!(outcome, Err(Errno::ADDRINUSE))).unwrap_or(Err(Errno::ADDRINUSE))
}

fn listen_once(addresses: &[SocketAddr], most: usize) -> rustix::io::Result<Vec<(PrivateFd, SocketAddr)>> {
    let has_ipv4 = addresses.iter().any(SocketAddr::is_ipv4);
    let mut bound = Vec::<(_, SocketAddr)>::new();
    for mut address in addresses.iter().copied() {
        address.set_port(bound.first().map_or(address, |first| first.1).port());
        match listen_at(address, has_ipv4) {
            Ok(listener) => bound.push(listener),
            Err(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT) => {}
            Err(errno) => return Err(errno),
        }
        if bound.len() == most {
            break;
        }
    }
    if bound.is_empty() { Err(Errno::ADDRNOTAVAIL) } else { Ok(bound) }
}

fn listen_at(address: SocketAddr, ipv4_is_apart: bool) -> rustix::io::Result<(PrivateFd, SocketAddr)> {
    let socket = socket_for(address)?;
    // The connections of an earlier process would otherwise hold a fixed port for a minute.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, ipv4_is_apart)?;
    }
    net::bind(&socket, &address)?;
    net::listen(&socket, i32::MAX)?;
    let bound = net::getsockname(&socket)?.try_into()?;
    Ok((socket, bound))
}
