//! Reads `host:port`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use crate::SetupError;

const FORMS: &str = "write host:port, as in node7:4000, 192.0.2.1:4000 or [::1]:4000";

/// The addresses that `place` names, of which there is at least one. With no host, they are the wildcards.
pub(super) fn resolve(place: &str) -> Result<Vec<SocketAddr>, SetupError> {
    let (host, port) = split(place.trim())
        .map_err(|why| SetupError::new(format!("use {place:?} as host:port"), why).with_remedy(FORMS))?;
    if let "" | "*" = host {
        return Ok(vec![(Ipv4Addr::UNSPECIFIED, port).into(), (Ipv6Addr::UNSPECIFIED, port).into()]);
    }
    let operation = || format!("look up the host {host:?}");
    let mut addresses = Vec::new();
    for address in (host, port).to_socket_addrs().map_err(|error| SetupError::new(operation(), error))? {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    if addresses.is_empty() { Err(SetupError::new(operation(), "it has no address")) } else { Ok(addresses) }
}

fn split(place: &str) -> Result<(&str, u16), &'static str> {
    let (host, port) = match place.rsplit_once(':') {
        Some(halves) if !place.ends_with(']') => halves,
        None if place.bytes().all(|byte| byte.is_ascii_digit()) => ("", place),
        _ => return Err("it has no port"),
    };
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(bare) => bare,
        None if host.contains('/') => return Err("it takes no scheme or path"),
        None if host.contains(':') => return Err("an IPv6 address needs brackets"),
        None => host,
    };
    Ok((host.trim(), port.trim().parse().map_err(|_| "its port is no number from 0 to 65535")?))
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn places_split_as_people_mean_them() {
        for (place, host) in [
            ("node-7.example:80", "node-7.example"),
            ("[::1]:80", "::1"),
            ("[fe80::1%eth0]:80", "fe80::1%eth0"),
            ("node7: 80", "node7"),
            ("*:80", "*"),
            (":80", ""),
            ("80", ""),
        ] {
            assert_eq!(split(place), Ok((host, 80)));
        }
        for (place, why) in [
            ("node7", "no port"),
            ("[::1]", "no port"),
            ("::1", "brackets"),
            ("tcp://node7:80", "scheme"),
            ("node7:65536", "number"),
            ("node7:", "number"),
            ("", "number"),
        ] {
            assert!(split(place).unwrap_err().contains(why), "{place}");
        }
    }
}
