//! `fi_getinfo`: reads hints, and builds the answer in memory that libfabric can free.

use std::ffi::{CStr, c_char};
use std::ptr::NonNull;

use super::arguments::array;
use super::object::Out;
use super::provider::{NAME, VERSION};
use super::status;
use crate::address_vector::Name;
use crate::errno::{Errno, Result};
use crate::offer::{self, Attributes};
use crate::sys::*;

/// A newer libfabric copies each structure at its own size, so each gets this much, in zeros.
const ROOM: usize = 1024;
/// The source address of an offer. An endpoint has no address before it is open, but callers take the length from this.
const UNBOUND: Name = [0; size_of::<Name>()];

pub(super) unsafe extern "C" fn getinfo(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    _flags: u64,
    hints: Option<&Info>,
    out: Out<'_, Info>,
) -> isize {
    status(|| {
        let (out, settings) = (out.ok_or(Errno::INVAL)?, uct::settings_from_env().map_err(Errno::from)?);
        let offer = match hints {
            // An address holds a secret, so it can come only from its owner.
            _ if !node.is_null() || !service.is_null() => Err("node and service"),
            _ if version < self::version(1, 5) => Err("version"),
            // SAFETY: the contract.
            Some(hints) => unsafe {
                check_names(hints).and_then(|()| offer::meet(&attributes(hints), &settings))
            },
            None => offer::meet(&Attributes::everything(), &settings),
        };
        let offer = offer.map_err(|hint| {
            tracing::debug!("fi_getinfo: the provider cannot meet the caller's {hint}");
            Errno::NODATA
        })?;
        // SAFETY: the contract.
        let destination = hints.map(|hints| unsafe { array(hints.dest_addr, hints.dest_addrlen) });
        out.write(build(&offer, version, destination.and_then(|name| name.ok()?.try_into().ok()))?);
        Ok(())
    })
}

/// # Safety
/// The pointers in `info` are null or valid.
pub(super) unsafe fn attributes(info: &Info) -> Attributes {
    // SAFETY: the caller vouches for them.
    unsafe {
        Attributes {
            caps: info.caps,
            tx: info.tx_attr.as_ref().copied().unwrap_or_default(),
            rx: info.rx_attr.as_ref().copied().unwrap_or_default(),
            ep: info.ep_attr.as_ref().copied().unwrap_or_default(),
            domain: info.domain_attr.as_ref().copied().unwrap_or_default(),
        }
    }
}

/// # Safety
/// The same.
unsafe fn check_names(hints: &Info) -> Result<(), &'static str> {
    // SAFETY: the caller vouches for the structures and their strings.
    let are_ours = unsafe {
        let names =
            [hints.domain_attr.as_ref().map(|it| it.name), hints.fabric_attr.as_ref().map(|it| it.name)];
        names.into_iter().flatten().all(|name| name.is_null() || CStr::from_ptr(name) == NAME)
    };
    // SAFETY: the same.
    let source = unsafe { array(hints.src_addr, hints.src_addrlen) }.unwrap_or_default();
    match hints {
        _ if !are_ours => Err("name of the fabric or domain"),
        _ if !hints.dest_addr.is_null() && hints.dest_addrlen != UNBOUND.len() => Err("destination"),
        Info { addr_format: 0, .. } if source.is_empty() || source == UNBOUND => Ok(()),
        _ => Err("addresses or their format"),
    }
}

/// Without memory it leaks the parts that it has made.
fn build(offer: &Attributes, api_version: u32, destination: Option<Name>) -> Result<*mut Info> {
    let name = || allocate(*b"uct\0").map(<*mut _>::cast);
    allocate(Info {
        caps: offer.caps,
        src_addr: allocate(UNBOUND)?.cast(),
        src_addrlen: UNBOUND.len(),
        dest_addr: destination.map_or(Ok(std::ptr::null_mut()), allocate)?.cast(),
        dest_addrlen: destination.map_or(0, |name| name.len()),
        tx_attr: allocate(offer.tx)?,
        rx_attr: allocate(offer.rx)?,
        ep_attr: allocate(offer.ep)?,
        domain_attr: allocate(DomainAttr { name: name()?, ..offer.domain })?,
        // libfabric fills in the provider's name.
        fabric_attr: allocate(FabricAttr {
            name: name()?,
            prov_version: VERSION,
            api_version,
            ..FabricAttr::default()
        })?,
        ..Info::default()
    })
}

fn allocate<T>(value: T) -> Result<*mut T> {
    const { assert!(size_of::<T>() <= ROOM) };
    // SAFETY: the new block is large and aligned enough for the value.
    unsafe {
        let block = NonNull::new(libc::calloc(1, ROOM)).ok_or(Errno::NOMEM)?.cast();
        block.write(value);
        Ok(block.as_ptr())
    }
}
