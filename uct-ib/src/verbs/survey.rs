//! Asks the library and sysfs which ports there are.

use std::fs;
use std::path::Path;

use uct_core::{Error, Settings, SetupError};

use super::context::{Context, Device, Devices, check_descriptors};
use super::port::{Candidate, Fabric, Gid, Port};
use super::sys::*;
use super::{choice, library};

const NO_SUPPORT: &str = "the kernel has no RDMA support loaded";

/// At least one candidate, or why there is none.
pub(super) fn ports(settings: &Settings) -> Result<Vec<Candidate>, SetupError> {
    check_descriptors().map_err(|error| SetupError::new("list the verbs devices", error))?;
    // The library and those that it needs would cost each process of a job memory and time.
    let is_supported =
        ["/sys/class/infiniband", "/dev/infiniband"].iter().any(|path| Path::new(path).exists());
    if !is_supported && !library::is_loaded() {
        return Err(no_device(NO_SUPPORT));
    }
    let calls = library::functions().map_err(|why| {
        SetupError::new("load libibverbs", why)
            .with_remedy("install rdma-core (libibverbs1 and ibverbs-providers)")
    })?;
    let devices = Devices::list(calls).map_err(|error| match error {
        Error::Os { errno: libc::ENOSYS, .. } => no_device(NO_SUPPORT),
        error => SetupError::new("list the verbs devices", error),
    })?;
    let candidates: Vec<_> = devices
        .iter()
        .flat_map(|device| ports_of(&device, settings).unwrap_or_else(|why| vec![(device.name(), Err(why))]))
        .collect();
    if candidates.is_empty() { Err(no_device("libibverbs lists none")) } else { Ok(candidates) }
}

fn no_device(why: &str) -> SetupError {
    SetupError::new("find a verbs device", why).with_remedy(
        "load the adapter's driver and ib_uverbs, and install rdma-core (libibverbs1 and ibverbs-providers)",
    )
}

fn ports_of(device: &Device<'_>, settings: &Settings) -> Result<Vec<Candidate>, SetupError> {
    let name = device.name();
    if !device.has_ib_transport() {
        return Err(SetupError::new(format!("use {name}"), "it is neither InfiniBand nor RoCE"));
    }
    let context = device.open().map_err(|error| {
        let failure = SetupError::new(format!("open {name}"), error);
        match error {
            Error::Limit { .. } => failure,
            _ => failure.with_remedy("give this user, or container, access to /dev/infiniband"),
        }
    })?;
    let failed = |error| SetupError::new(format!("query {name}"), error);
    let limits = context.query_device().map_err(failed)?;
    let candidate = |number| {
        let directory = device.directory().join(format!("ports/{number}"));
        let port = context.query_port(number).map_err(failed).and_then(|attr| {
            let (gids, megabits) = (gids(&context, number, &attr, &directory), megabits(&directory));
            let pkey = |index| context.query_pkey(number, index).unwrap_or_default();
            let pkeys = (0..attr.pkey_tbl_len).map(pkey).collect();
            choice::judge(
                choice::Found { device: &name, number, limits, attr, gids, pkeys, megabits },
                settings,
            )
            .map(|port| Port { interfaces: interfaces(&port, &directory), ..port })
        });
        (format!("{name}:{number}"), port)
    };
    Ok((1..=limits.phys_port_cnt).map(candidate).collect())
}

/// The entries in use. Their types come from sysfs, since only newer libraries have a call for them.
fn gids(context: &Context, port: u8, attr: &ibv_port_attr, directory: &Path) -> Vec<Gid> {
    let read = |what, index| fs::read_to_string(directory.join(format!("gid_attrs/{what}/{index}")));
    let entry = |index| {
        let address = context.query_gid(port, index).ok().filter(|address| !address.is_unspecified())?;
        let fabric = match read("types", index) {
            _ if u32::from(attr.link_layer) != IBV_LINK_LAYER_ETHERNET => Fabric::InfiniBand,
            Ok(name) if name.trim() == "RoCE v2" => Fabric::RoceV2,
            _ => Fabric::RoceV1,
        };
        let is_bridge = |name: String| Path::new(&format!("/sys/class/net/{}/bridge", name.trim())).exists();
        Some(Gid { address, index, fabric, on_bridge: read("ndevs", index).is_ok_and(is_bridge) })
    };
    (0..=u8::MAX).take_while(|&index| i32::from(index) < attr.gid_tbl_len).filter_map(entry).collect()
}

/// The interface of a RoCE port's GID, or those that an InfiniBand adapter has for IP.
fn interfaces(port: &Port, directory: &Path) -> Vec<String> {
    if port.gid.fabric == Fabric::InfiniBand {
        let entries = fs::read_dir(directory.join("../../device/net")).into_iter().flatten().flatten();
        return entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    }
    let name = fs::read_to_string(directory.join(format!("gid_attrs/ndevs/{}", port.gid.index)));
    name.map(|name| name.trim().to_owned()).into_iter().collect()
}

/// The speed of the link, from text such as `100 Gb/sec (4X EDR)`; zero if it is unknown.
fn megabits(directory: &Path) -> u64 {
    let rate = fs::read_to_string(directory.join("rate")).unwrap_or_default();
    let gigabits = rate.split(' ').next().and_then(|number| number.parse::<f64>().ok());
    (gigabits.unwrap_or(0.0) * 1000.0) as u64
}
