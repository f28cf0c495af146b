//! The address of an iface. Numbers are little-endian.
//!
//! After its id, its secret, its network stack, its port and a byte of flags come any number of entries, each behind a
//! byte that says its kind. A short address has those that fit, and then zeros.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::encryption::Identity;
use crate::network::{Candidate, Location, MAX_CANDIDATES, Stack, is_dialable};
use crate::transport::format::{ENVELOPE, Format};
use crate::{Malformed, PeerId};

const ADDRESS: Format = Format { magic: *b"UCTA", version: 2 };
pub(super) const SHORT: usize = 64;

/// Flags. Loopback is on every host, so a flag does for its usual addresses.
const HAS_UNIX_SOCKET: u8 = 1;
const LOOPBACK: [(u8, IpAddr); 2] =
    [(2, IpAddr::V4(Ipv4Addr::LOCALHOST)), (4, IpAddr::V6(Ipv6Addr::LOCALHOST))];

/// The kinds of entry. An IP address on a container bridge has 1 more.
const IPV4: u8 = 4;
const IPV6: u8 = 6;
/// It takes all that is left.
const DIRECTORY: u8 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(super) identity: Identity,
    pub(super) has_unix_socket: bool,
    /// Where it has a second Unix socket.
    pub(super) directory: Option<PathBuf>,
    /// It has no candidates if the iface is not on the network.
    pub(crate) location: Location,
}

impl Address {
    pub(crate) fn peer_id(&self) -> PeerId {
        PeerId(self.identity.iface)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut body = self.body_within(usize::MAX);
        if let Some(directory) = &self.directory {
            body.push(DIRECTORY);
            body.extend(directory.as_os_str().as_bytes());
        }
        ADDRESS.seal(&body)
    }

    pub(super) fn encode_short(&self) -> [u8; SHORT] {
        let mut body = self.body_within(SHORT - ENVELOPE);
        body.resize(SHORT - ENVELOPE, 0);
        ADDRESS.seal(&body).try_into().expect("the body has the length for that")
    }

    fn body_within(&self, limit: usize) -> Vec<u8> {
        let Location { stack, port, candidates } = &self.location;
        let flag_of = |ip| LOOPBACK.iter().find(|it| it.1 == ip).map(|it| it.0);
        let flags =
            candidates.iter().filter_map(|it| flag_of(it.ip)).sum::<u8>() | u8::from(self.has_unix_socket);
        let Identity { iface, secret } = self.identity;
        let mut body =
            [&iface.to_le_bytes()[..], &secret, &stack.0.to_le_bytes(), &port.to_le_bytes(), &[flags]]
                .concat();
        for candidate in candidates.iter().filter(|it| flag_of(it.ip).is_none()) {
            let (kind, octets) = match candidate.ip {
                IpAddr::V4(ip) => (IPV4, ip.octets().to_vec()),
                IpAddr::V6(ip) => (IPV6, ip.octets().to_vec()),
            };
            if body.len() + octets.len() < limit {
                body.push(kind + u8::from(candidate.on_container_bridge));
                body.extend(octets);
            }
        }
        body
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut body = ADDRESS.open(bytes)?;
        let identity = Identity { iface: body.u64()?, secret: body.array()? };
        let (stack, port, [flags]) = (Stack(body.u64()?), u16::from_le_bytes(body.array()?), body.array()?);
        let loopback = LOOPBACK.iter().filter(|it| flags & it.0 != 0);
        let mut candidates: Vec<_> =
            loopback.map(|&(_, ip)| Candidate { ip, on_container_bridge: false }).collect();
        let mut directory = None;
        while let Ok([kind]) = body.array() {
            let ip = match kind & !1 {
                IPV4 => IpAddr::from(body.array::<4>()?),
                IPV6 => IpAddr::from(body.array::<16>()?),
                _ if kind == DIRECTORY => {
                    directory = Some(OsStr::from_bytes(body.rest()).into());
                    break;
                }
                _ if kind == 0 => continue,
                _ => return Err(Malformed::Corrupt),
            };
            candidates.push(Candidate { ip, on_container_bridge: kind & 1 == 1 });
        }
        let is_sound =
            candidates.len() <= MAX_CANDIDATES && candidates.iter().all(|it| is_dialable(it.ip) && port != 0);
        let (has_unix_socket, location) =
            (flags & HAS_UNIX_SOCKET != 0, Location { stack, port, candidates });
        if is_sound {
            Ok(Self { identity, has_unix_socket, directory, location })
        } else {
            Err(Malformed::Corrupt)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::ADDRESS as FIXTURES;

    /// A star marks a bridge.
    fn at(ips: &str) -> Address {
        let candidate = |word: &str| Candidate {
            ip: word.trim_end_matches('*').parse().unwrap(),
            on_container_bridge: word.ends_with('*'),
        };
        Address {
            identity: Identity { iface: 0x1122, secret: std::array::from_fn(|index| 0xa0 + index as u8) },
            has_unix_socket: true,
            directory: None,
            location: Location {
                stack: Stack(0xb007),
                port: 7000,
                candidates: ips.split_whitespace().map(candidate).collect(),
            },
        }
    }

    #[test]
    fn an_address_has_the_bytes_of_its_fixtures() {
        let address = Address { directory: Some("/run".into()), ..at("127.0.0.1 192.0.2.1 2001:db8::1*") };
        assert_eq!(
            (address.encode(), address.encode_short().to_vec()),
            (FIXTURES.get("long"), FIXTURES.get("short"))
        );
        assert_eq!(Address::parse(&FIXTURES.get("long")), Ok(address));
    }

    #[test]
    fn a_short_address_has_the_best_that_fit() {
        for (all, kept) in [
            ("", ""),
            (
                "127.0.0.1 ::1 10.0.0.1 fd00::1 10.0.0.2 10.0.0.3* 10.0.0.4*",
                "127.0.0.1 ::1 10.0.0.1 10.0.0.2 10.0.0.3*",
            ),
            ("::1 fd00::1 fd00::2 10.0.0.1", "::1 fd00::1"),
        ] {
            assert_eq!(Address::parse(&at(all).encode_short()), Ok(at(kept)));
        }
    }

    #[test]
    fn what_no_iface_could_say_is_corrupt() {
        let too_many = "10.0.0.1 ".repeat(MAX_CANDIDATES + 1);
        for bad in ["0.0.0.0", "::", "224.0.0.1", "255.255.255.255", "fe80::1", &too_many] {
            assert_eq!(Address::parse(&at(bad).encode()), Err(Malformed::Corrupt), "{bad}");
        }
        let body = at("10.0.0.1").body_within(usize::MAX);
        for len in (0..35).chain(36..body.len()) {
            assert_eq!(Address::parse(&ADDRESS.seal(&body[..len])), Err(Malformed::Corrupt));
        }
    }
}
