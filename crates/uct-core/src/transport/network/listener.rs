//! Opens one listening socket.

use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use ucs::os::PrivateFd;
use ucs::settings::Value;

use super::PortRange;
use crate::{Error, SetupError};

/// Listens at `ip` on a free one of `ports`. `None` if the address is gone, or IPv6 is still testing it.
pub(super) fn listen(ip: IpAddr, ports: PortRange) -> Result<Option<(PrivateFd, SocketAddr)>, SetupError> {
    let operation = || format!("listen at {ip} on port {}", ports.display());
    let mut refusal = Errno::ADDRINUSE;
    for port in ports.candidates() {
        match listen_at(SocketAddr::new(ip, port)) {
            Ok(listener) => return Ok(Some(listener)),
            Err((_, Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT)) => return Ok(None),
            Err(("bind" | "listen", errno @ (Errno::ADDRINUSE | Errno::ACCESS))) => refusal = errno,
            Err((call, errno)) => return Err(SetupError::new(operation(), Error::os(call, errno))),
        }
    }
    Err(SetupError::new(operation(), Error::os("bind", refusal))
        .with_remedy("set UCT_TCP_PORT_RANGE to ports above 1023, at least one for each iface on this host"))
}

fn listen_at(address: SocketAddr) -> Result<(PrivateFd, SocketAddr), (&'static str, Errno)> {
    let failed = |call| move |errno| (call, errno);
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = PrivateFd::open(|| net::socket_with(family, SocketType::STREAM, flags, None));
    let socket = socket.map_err(failed("socket"))?;
    // The connections of an earlier process would otherwise hold a fixed port for a minute.
    sockopt::set_socket_reuseaddr(&socket, address.port() != 0).map_err(failed("setsockopt"))?;
    net::bind(&socket, &address).map_err(failed("bind"))?;
    net::listen(&socket, i32::MAX).map_err(failed("listen"))?;
    let bound = net::getsockname(&socket).and_then(SocketAddr::try_from).map_err(failed("getsockname"))?;
    Ok((socket, bound))
}
