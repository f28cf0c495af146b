//! The network interfaces of this thread's network namespace.

use std::fs;
use std::net::IpAddr;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use crate::{Error, Result};

/// How container and VM managers name their devices. Being a bridge is no sign: many hosts live on `br0`.
const CONTAINER_PREFIXES: &[&str] = &[
    "docker", "podman", "nerdctl", "cni", "cbr", "flannel", "cilium_", "kube-", "lxcbr", "lxdbr", "incusbr",
    "virbr", "vboxnet", "vmnet",
];

#[derive(Clone, Debug)]
pub(super) struct Interface {
    pub(super) name: String,
    /// It is switched on and has a carrier.
    pub(super) is_up: bool,
    /// Its speed, or zero if it tells none.
    pub(super) megabits: u64,
    /// Without IPv6 link-local addresses, which a peer could not tell the link of.
    pub(super) subnets: Vec<Subnet>,
}

/// An address of an interface, with its mask.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subnet {
    pub(super) ip: IpAddr,
    mask: IpAddr,
}

impl Interface {
    pub(super) fn all() -> Result<Vec<Self>> {
        let mut all = Vec::<Self>::new();
        for entry in getifaddrs().map_err(|errno| Error::os("getifaddrs", errno))? {
            let index = all.iter().position(|known| known.name == entry.interface_name).unwrap_or(all.len());
            if index == all.len() {
                let is_up = entry.flags.contains(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING);
                let speed = fs::read_to_string(format!("/sys/class/net/{}/speed", entry.interface_name));
                let megabits = speed.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
                all.push(Self { name: entry.interface_name, is_up, megabits, subnets: Vec::new() });
            }
            if let (Some(ip), Some(mask)) = (entry.address.and_then(ip_of), entry.netmask.and_then(ip_of))
                && is_dialable(ip)
            {
                all[index].subnets.push(Subnet { ip, mask });
            }
        }
        Ok(all)
    }

    /// Whether it leads only to this host's containers or VMs. Other hosts often have the same address.
    pub(super) fn is_container_bridge(&self) -> bool {
        let is_docker_id = |id: &str| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        CONTAINER_PREFIXES.iter().any(|prefix| self.name.starts_with(prefix))
            || self.name.strip_prefix("br-").is_some_and(is_docker_id)
    }

    pub(super) fn is_neighbour_of(&self, ip: IpAddr) -> bool {
        self.subnets.iter().any(|subnet| match (subnet.ip, subnet.mask, ip) {
            (IpAddr::V4(ours), IpAddr::V4(mask), IpAddr::V4(theirs)) => ours & mask == theirs & mask,
            (IpAddr::V6(ours), IpAddr::V6(mask), IpAddr::V6(theirs)) => ours & mask == theirs & mask,
            _ => false,
        })
    }

    pub(super) fn has(&self, ip: IpAddr) -> bool {
        self.subnets.iter().any(|subnet| subnet.ip == ip)
    }

    /// From text such as `eth0 10.0.0.1/24 fd00::1/64 down`.
    #[cfg(test)]
    pub(super) fn described(text: &str) -> Self {
        let subnet = |word: &str| {
            let (ip, bits) = word.split_once('/')?;
            let (ip, mask): (IpAddr, _) =
                (ip.parse().unwrap(), !0u128 << (128 - bits.parse::<u32>().unwrap()));
            let mask = if ip.is_ipv4() {
                ((mask >> 96) as u32).to_be_bytes().into()
            } else {
                mask.to_be_bytes().into()
            };
            Some(Subnet { ip, mask })
        };
        let name = text.split(' ').next().unwrap().to_owned();
        Self {
            name,
            megabits: 0,
            is_up: !text.ends_with(" down"),
            subnets: text.split(' ').filter_map(subnet).collect(),
        }
    }
}

/// Whether `ip` names one host, with no need of a scope.
pub(crate) fn is_dialable(ip: IpAddr) -> bool {
    match ip {
        _ if ip.is_unspecified() || ip.is_multicast() => false,
        IpAddr::V4(ip) => !ip.is_broadcast(),
        IpAddr::V6(ip) => !ip.is_unicast_link_local(),
    }
}

fn ip_of(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|address| address.ip().into()))
}
