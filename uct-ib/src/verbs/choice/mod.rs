//! Which port, GID and partition to use. It makes no system call.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::net::IpAddr;

use uct_core::{Settings, SetupError};

use super::partition::Pkey;
use super::port::{Candidate, Fabric, Gid};
use super::sys::*;
use super::{Atomics, Port};
use crate::settings::{
    IB_DEVICE_ATOMICS, IB_GID_INDEX, IB_MEMORY_WINDOWS, IB_MTU, IB_PKEY, IB_SERVICE_LEVEL, IB_TRAFFIC_CLASS,
};

/// The most characters of an unknown name that an error repeats.
const NAME_EXCERPT: usize = 80;

/// What a device says about one of its ports.
pub(super) struct Found<'a> {
    pub(super) device: &'a str,
    pub(super) number: u8,
    pub(super) limits: ibv_device_attr,
    pub(super) attr: ibv_port_attr,
    pub(super) gids: Vec<Gid>,
    pub(super) pkeys: Vec<Pkey>,
    pub(super) megabits: u64,
}

/// The port with its best GID, or why it is of no use.
pub(super) fn judge(found: Found<'_>, settings: &Settings) -> Result<Port, SetupError> {
    let Found { device, number, limits, attr, gids, pkeys, megabits } = found;
    let name = format!("{device}:{number}");
    let refuse = |why: &str, remedy: &str| SetupError::new(format!("use {name}"), why).with_remedy(remedy);
    match attr.state {
        IBV_PORT_ACTIVE => {}
        IBV_PORT_INIT | IBV_PORT_ARMED => {
            return Err(refuse("the port has a link but is not active", "start a subnet manager"));
        }
        _ => return Err(refuse("the port is down", "check its cable, and bring its interface up")),
    }
    let count = |limit: i32| usize::try_from(limit).unwrap_or(0);
    let read_depth = count(limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom)).min(128) as u8;
    if count(limits.max_srq_wr) == 0 || read_depth == 0 {
        return Err(refuse("the device lacks shared receive queues or RDMA read", "use another device"));
    }
    let gids: Vec<_> = gids.into_iter().filter(|gid| !is_empty(gid)).collect();
    let best = gids.iter().min_by_key(|gid| (reach(gid), gid.address.to_ipv4_mapped().is_none(), gid.index));
    let best = best.ok_or_else(|| refuse("the port has no GID", "give its interface an IP address"))?;
    let gid = match settings.get(&IB_GID_INDEX) {
        None => best,
        Some(index) => gids.iter().find(|gid| usize::from(gid.index) == index.0).ok_or_else(|| {
            let choices: Vec<_> = gids.iter().map(Gid::to_string).collect();
            let remedy = format!("set UCT_IB_GID_INDEX to auto, or to one of: {}", choices.join(", "));
            refuse(&format!("the port has no GID at index {}", index.0), &remedy)
        })?,
    };
    // RoCE has only the default partition.
    let wanted = settings.get(&IB_PKEY).filter(|_| gid.fabric == Fabric::InfiniBand);
    let pkeys = if gid.fabric == Fabric::InfiniBand { pkeys } else { vec![Pkey(0xffff)] };
    let (pkey_index, pkey) = Pkey::choose(&pkeys, wanted).ok_or_else(|| {
        let choices: Vec<_> = pkeys.iter().filter_map(|key| Some(key.partition()?.to_string())).collect();
        match wanted.filter(|_| !choices.is_empty()) {
            Some(wanted) => refuse(
                &format!("the port is not in the partition {wanted}"),
                &format!("set UCT_IB_PKEY to auto, or to one of: {}", choices.join(", ")),
            ),
            None => refuse("the port is in no partition", "have the subnet manager add it to one"),
        }
    })?;
    let atomics = match limits.atomic_cap {
        IBV_ATOMIC_HCA => Atomics::Device,
        IBV_ATOMIC_GLOB => Atomics::Global,
        _ => Atomics::None,
    };
    let windows = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    // The codes stand for 256 bytes, 512, and so on.
    let most_mtu = settings.get(&IB_MTU).0.ilog2() - 7;
    Ok(Port {
        name,
        max_transfer: attr.max_msg_sz as usize,
        max_cqe: count(limits.max_cqe),
        max_qp_wr: count(limits.max_qp_wr),
        max_srq_wr: count(limits.max_srq_wr),
        atomics,
        serves_atomics: atomics == Atomics::Global
            || (atomics == Atomics::Device && settings.get(&IB_DEVICE_ATOMICS)),
        claims_windows: limits.device_cap_flags & windows != 0 && settings.get(&IB_MEMORY_WINDOWS),
        pkey,
        pkey_index,
        gid: gid.clone(),
        interfaces: Vec::new(),
        device: device.to_owned(),
        number,
        lid: attr.lid,
        mtu: attr.active_mtu.clamp(IBV_MTU_256, most_mtu),
        megabits,
        read_depth,
        needs_global_route: u32::from(attr.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0,
        service_level: settings.get(&IB_SERVICE_LEVEL).0 as u8,
        traffic_class: settings.get(&IB_TRAFFIC_CLASS).0 as u8,
    })
}

/// Some drivers leave the subnet's prefix in an empty entry.
fn is_empty(gid: &Gid) -> bool {
    let prefix_only = gid.fabric == Fabric::InfiniBand || gid.address.is_unicast_link_local();
    gid.address.is_unspecified() || (prefix_only && gid.address.to_bits() as u64 == 0)
}

/// How far packets from a GID get, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    InfiniBand,
    Routable,
    /// An address on a bridge or in the loopback range, which other hosts seldom know.
    PerhapsThisHost,
    LinkLocal,
    RoceV1,
}

fn reach(gid: &Gid) -> Reach {
    match (gid.fabric, gid.address.to_canonical()) {
        (Fabric::InfiniBand, _) => Reach::InfiniBand,
        (Fabric::RoceV1, _) => Reach::RoceV1,
        (_, IpAddr::V4(ip)) if ip.is_link_local() => Reach::LinkLocal,
        (_, IpAddr::V6(ip)) if ip.is_unicast_link_local() => Reach::LinkLocal,
        (_, ip) if gid.on_bridge || ip.is_loopback() => Reach::PerhapsThisHost,
        _ => Reach::Routable,
    }
}

/// The best port that `wanted` names. A blank, or `auto`, names them all.
pub(super) fn port(candidates: Vec<Candidate>, wanted: &str) -> Result<Port, SetupError> {
    list(candidates, wanted).swap_remove(0).1
}

/// The names of the ports besides `first` that `wanted` names, and that reach as far as that one, best first.
pub(super) fn like(candidates: Vec<Candidate>, first: &str, wanted: &str) -> Vec<String> {
    let ports: Vec<_> = list(candidates, wanted).into_iter().filter_map(|(_, port)| port.ok()).collect();
    let own_reach = ports.iter().find(|port| port.name == first).map(|port| reach(&port.gid));
    let is_alike =
        |port: &Port| port.name != first && names(wanted, &port.name) && Some(reach(&port.gid)) == own_reach;
    ports.into_iter().filter(is_alike).map(|port| port.name).collect()
}

/// The candidates, led by the outcome of asking for `wanted`; the rest follow from best to worst.
pub(super) fn list(mut candidates: Vec<Candidate>, wanted: &str) -> Vec<Candidate> {
    candidates.sort_by_cached_key(|(name, port)| {
        let merit = port.as_ref().ok().map(|port| (reach(&port.gid), Reverse(port.megabits)));
        (!names(wanted, name), merit.is_none(), merit, name.clone())
    });
    if !candidates.first().is_some_and(|(name, _)| names(wanted, name)) {
        let wanted: String = wanted.trim().chars().take(NAME_EXCERPT).collect();
        let known: Vec<_> = candidates.iter().map(|(name, _)| name.as_str()).collect();
        let unknown =
            SetupError::new(format!("use the verbs device {wanted:?}"), "there is none of that name")
                .with_remedy(format!("choose one of: {}", known.join(", ")));
        candidates.insert(0, (wanted, Err(unknown)));
    }
    candidates
}

/// Whether `wanted`, such as `mlx5_0`, `mlx5_0:1` or `mlx5_0/1`, names `candidate`.
fn names(wanted: &str, candidate: &str) -> bool {
    fn split(name: &str) -> (&str, Option<&str>) {
        name.split_once([':', '/'])
            .map_or((name.trim(), None), |(device, port)| (device.trim(), Some(port.trim())))
    }
    match (split(wanted), split(candidate)) {
        ((any, None), _) if any.is_empty() || any.eq_ignore_ascii_case("auto") => true,
        ((device, port), (other_device, other_port)) => {
            device.eq_ignore_ascii_case(other_device) && port.zip(other_port).is_none_or(|(a, b)| a == b)
        }
    }
}
