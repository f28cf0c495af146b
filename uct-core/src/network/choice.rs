//! Which interfaces to use, and which of their addresses to listen on.

use std::net::IpAddr;
use std::path::Path;

use ucs::settings::Value;

use super::DeviceList;
use super::interface::Interface;
use crate::SetupError;

/// The list that applies to `interfaces`. One that chooses only among verbs ports leaves them all open.
pub(super) fn list_for(interfaces: &[Interface], list: DeviceList) -> DeviceList {
    let names_an_interface = interfaces.iter().any(|interface| list.allows(&interface.name));
    if !names_an_interface && list.wanted().iter().any(|name| is_verbs_name(name)) {
        DeviceList::ALL
    } else {
        list
    }
}

fn is_verbs_name(name: &str) -> bool {
    match name.split_once(':') {
        Some((_, port)) => port.parse::<u8>().is_ok(),
        None => Path::new("/sys/class/infiniband").join(name).join("ports").exists(),
    }
}

/// Says why `interface` cannot be used, if so.
pub(super) fn check(interface: &Interface, list: &DeviceList) -> Result<(), SetupError> {
    let (cause, remedy) = if !list.allows(&interface.name) {
        (format!("the choice of devices is {:?}", list.display()), "change UCT_NET_DEVICES")
    } else if !interface.is_up {
        ("it is down".to_owned(), "switch it on, and check its cable")
    } else if interface.subnets.is_empty() {
        ("it has no IP address, or only an IPv6 link-local one".to_owned(), "give it an address")
    } else {
        return Ok(());
    };
    Err(SetupError::new(format!("use {}", interface.name), cause).with_remedy(remedy))
}

/// The error for a list that leaves none of `interfaces` usable.
pub(super) fn none_usable(interfaces: &[Interface], list: &DeviceList) -> SetupError {
    let allowed = interfaces.iter().filter(|interface| list.allows(&interface.name));
    let reasons: Vec<_> = allowed
        .filter_map(|one| Some(format!("{}: {}", one.name, check(one, list).err()?.cause())))
        .collect();
    let cause =
        if reasons.is_empty() { "no network interface matches".to_owned() } else { reasons.join("; ") };
    let usable = interfaces.iter().filter(|interface| check(interface, &DeviceList::ALL).is_ok());
    let usable: Vec<_> = usable.map(|interface| interface.name.as_str()).collect();
    SetupError::new(format!("listen on {:?}", list.display()), cause).with_remedy(if usable.is_empty() {
        "bring an interface up, if only lo".to_owned()
    } else {
        format!("choose among {} as the device, or without one in UCT_NET_DEVICES", usable.join(", "))
    })
}

/// The addresses of `chosen`, with those last that can best be spared: bridges, and an interface's spares.
pub(super) fn addresses(chosen: &[Interface]) -> Vec<(&Interface, IpAddr)> {
    let mut ranked = Vec::new();
    for interface in chosen {
        for (index, subnet) in interface.subnets.iter().enumerate() {
            let earlier = &interface.subnets[..index];
            let turn = earlier.iter().filter(|other| other.ip.is_ipv4() == subnet.ip.is_ipv4()).count();
            ranked.push(((interface.is_container_bridge(), turn), (interface, subnet.ip)));
        }
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> [Interface; 5] {
        [
            "lo 127.0.0.1/8",
            "docker0 172.17.0.1/16",
            "eth0 10.0.0.1/24 10.0.0.2/24 fd00::1/64",
            "eth1 10.1.0.1/24 down",
            "eth2",
        ]
        .map(Interface::described)
    }

    #[test]
    fn the_list_chooses_among_usable_interfaces() {
        for (text, expected) in [
            ("all", "lo docker0 eth0"),
            ("^docker0", "lo eth0"),
            ("mlx5_0:1,eth0", "eth0"),
            ("mlx5_0:1", "lo docker0 eth0"),
            ("mlx5_0:1,eth1", ""),
            ("eht0", ""),
        ] {
            let list = list_for(&host(), DeviceList::parse(text).unwrap());
            let chosen = host().into_iter().filter(|interface| check(interface, &list).is_ok());
            assert_eq!(
                chosen.map(|interface| interface.name).collect::<Vec<_>>().join(" "),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn an_empty_choice_gives_reasons_and_alternatives() {
        let message = |text| none_usable(&host(), &DeviceList::parse(text).unwrap()).to_string();
        assert!(message("eth1,eth2").contains("eth1: it is down; eth2: it has no IP address"));
        assert!(message("eht0").contains("no network interface matches; choose among lo, docker0, eth0"));
    }

    #[test]
    fn spare_addresses_and_bridges_come_last() {
        let order: Vec<_> = addresses(&host()[..3]).iter().map(|(_, ip)| ip.to_string()).collect();
        assert_eq!(order, ["127.0.0.1", "10.0.0.1", "fd00::1", "10.0.0.2", "172.17.0.1"]);
    }

    #[test]
    fn only_the_bridges_of_container_managers_count_as_such() {
        for (name, expected) in
            [("br-0123456789ab", true), ("virbr0", true), ("br0", false), ("br-lan", false)]
        {
            assert_eq!(Interface::described(name).is_container_bridge(), expected, "{name}");
        }
    }
}
