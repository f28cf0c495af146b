//! Where an iface listens, as its address says it. Numbers are little-endian.

use std::fs;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;

use super::interface::is_dialable;
use crate::transport::Reader;
use crate::{Error, Malformed, Result};

/// The most addresses that an iface listens on.
pub(super) const MAX_DOORS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Location {
    pub(super) stack: Stack,
    pub(super) doors: Vec<Door>,
}

/// A network namespace of a running kernel: as far as a loopback address reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stack {
    pub(super) boot: u128,
    pub(super) namespace: u64,
}

/// One listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Door {
    pub(super) address: SocketAddr,
    pub(super) on_container_bridge: bool,
}

impl Stack {
    pub(super) fn current() -> Result<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .map_err(|error| Error::os("reading /proc/sys/kernel/random/boot_id", error))?;
        let namespace = fs::metadata("/proc/thread-self/ns/net")
            .map_err(|error| Error::os("reading /proc/thread-self/ns/net", error))?;
        let digits = boot.chars().filter_map(|digit| digit.to_digit(16));
        Ok(Self { boot: digits.fold(0, |id, digit| id << 4 | u128::from(digit)), namespace: namespace.ino() })
    }
}

impl Location {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [&self.stack.boot.to_le_bytes()[..], &self.stack.namespace.to_le_bytes()].concat();
        for door in &self.doors {
            bytes.extend(match door.address.ip() {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            });
            bytes.extend(door.address.port().to_le_bytes());
            bytes.push(door.on_container_bridge.into());
        }
        bytes
    }

    /// Takes all that is left of `body`.
    pub(super) fn read(mut body: Reader<'_>) -> Result<Self, Malformed> {
        let stack = Stack { boot: u128::from_le_bytes(body.array()?), namespace: body.u64()? };
        let mut doors = Vec::new();
        while doors.is_empty() || !body.rest().is_empty() {
            let ip = Ipv6Addr::from(body.array::<16>()?).to_canonical();
            let (port, [bridge]) = (u16::from_le_bytes(body.array()?), body.array()?);
            if !is_dialable(ip) || port == 0 || bridge > 1 || doors.len() == MAX_DOORS {
                return Err(Malformed::Corrupt);
            }
            doors.push(Door { address: SocketAddr::new(ip, port), on_container_bridge: bridge == 1 });
        }
        Ok(Self { stack, doors })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::{open_address, seal_address};

    fn at(addresses: &[&str]) -> Location {
        let door =
            |text: &&str| Door { address: text.parse().unwrap(), on_container_bridge: text.ends_with('7') };
        Location {
            stack: Stack { boot: u128::MAX - 1, namespace: 2 },
            doors: addresses.iter().map(door).collect(),
        }
    }

    fn read(bytes: &[u8]) -> Result<Location, Malformed> {
        Location::read(open_address("tcp", &seal_address("tcp", bytes)).unwrap())
    }

    #[test]
    fn a_location_comes_back() {
        for location in [at(&["10.0.0.1:7", "[::1]:8", "[fd00::1]:65535"]), at(&["10.0.0.1:1"; MAX_DOORS])] {
            assert_eq!(read(&location.to_bytes()), Ok(location));
        }
    }

    #[test]
    fn what_no_listener_could_say_is_corrupt() {
        for bad in ["0.0.0.0:1", "[::]:1", "224.0.0.1:1", "255.255.255.255:1", "[fe80::1]:1", "10.0.0.1:0"] {
            assert_eq!(read(&at(&[bad]).to_bytes()), Err(Malformed::Corrupt), "{bad}");
        }
        assert_eq!(read(&at(&["10.0.0.1:1"; MAX_DOORS + 1]).to_bytes()), Err(Malformed::Corrupt));
        let good = at(&["10.0.0.1:1"]).to_bytes();
        for len in 0..good.len() {
            assert_eq!(read(&good[..len]), Err(Malformed::Corrupt));
        }
    }
}
