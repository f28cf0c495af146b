//! The list of devices, an open device, and its protection domain.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::io;
use std::net::Ipv6Addr;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};
use uct_core::{Error, Result};

use super::Port;
use super::events::Events;
use super::library::{self, Functions};
use super::owned::{Owned, check};
use super::partition::Pkey;
use super::sys::*;

/// Fails unless there are enough free descriptors to load the library and survey a device. Short of them, it
/// reports no RDMA support or no device, and never again tries to load the providers.
pub(super) fn check_descriptors() -> Result<()> {
    const NEEDED: usize = 4;
    let opened: Result<Vec<_>, _> = (0..NEEDED).map(|_| eventfd(0, EventfdFlags::CLOEXEC)).collect();
    opened.map(drop).map_err(|errno| Error::os("eventfd", errno))
}

/// The devices that the library has a provider for.
pub(super) struct Devices {
    calls: &'static Functions,
    list: NonNull<*mut ibv_device>,
}

impl Devices {
    pub(super) fn list(calls: &'static Functions) -> Result<Self> {
        // SAFETY: the count is optional.
        let list = NonNull::new(unsafe { (calls.ibv_get_device_list)(ptr::null_mut()) });
        let list = list.ok_or_else(|| Error::os("ibv_get_device_list", io::Error::last_os_error()))?;
        Ok(Self { calls, list })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Device<'_>> {
        // SAFETY: the list ends with a null, where this stops.
        let entries = (0..).map_while(|index| NonNull::new(unsafe { self.list.add(index).read() }));
        entries.map(|raw| Device { devices: self, raw })
    }
}

impl Drop for Devices {
    fn drop(&mut self) {
        // SAFETY: no `Device` outlives the list, and a context keeps its own device alive.
        unsafe { (self.calls.ibv_free_device_list)(self.list.as_ptr()) }
    }
}

/// An entry of [`Devices`].
pub(super) struct Device<'a> {
    devices: &'a Devices,
    raw: NonNull<ibv_device>,
}

impl Device<'_> {
    pub(super) fn name(&self) -> String {
        text(&self.fields().name)
    }

    /// Its directory in sysfs.
    pub(super) fn directory(&self) -> PathBuf {
        text(&self.fields().ibdev_path).into()
    }

    /// True for InfiniBand and RoCE. Others, such as iWARP, connect their queue pairs in other ways.
    pub(super) fn has_ib_transport(&self) -> bool {
        self.fields().transport_type == IBV_TRANSPORT_IB
    }

    pub(super) fn open(&self) -> Result<Context> {
        let calls = self.devices.calls;
        // SAFETY: the device is in a live list.
        let raw = unsafe {
            Owned::new("ibv_open_device", (calls.ibv_open_device)(self.raw.as_ptr()), calls.ibv_close_device)?
        };
        Ok(Context { raw, calls })
    }

    fn fields(&self) -> &ibv_device {
        // SAFETY: the list keeps it alive, and the library has finished writing it.
        unsafe { self.raw.as_ref() }
    }
}

fn text(chars: &[c_char]) -> String {
    let bytes: Vec<u8> = chars.iter().map(|char| char.to_ne_bytes()[0]).collect();
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
}

/// An open device.
#[derive(Debug)]
pub(super) struct Context {
    pub(super) raw: Owned<ibv_context>,
    pub(super) calls: &'static Functions,
}

impl Context {
    pub(super) fn query_device(&self) -> Result<ibv_device_attr> {
        let mut attr = ibv_device_attr::default();
        // SAFETY: the context is open, and the call fills `attr`.
        check("ibv_query_device", unsafe { (self.calls.ibv_query_device)(self.raw.get()?, &mut attr) })?;
        Ok(attr)
    }

    pub(super) fn query_port(&self, port: u8) -> Result<ibv_port_attr> {
        let mut attr = ibv_port_attr::default();
        // SAFETY: the exported function fills an older form of the struct, which is a prefix of this one.
        let status = unsafe { (self.calls.ibv_query_port)(self.raw.get()?, port, (&raw mut attr).cast()) };
        check("ibv_query_port", status).map(|()| attr)
    }

    pub(super) fn query_gid(&self, port: u8, index: u8) -> Result<Ipv6Addr> {
        let mut gid = ibv_gid::default();
        // SAFETY: the context is open, and the call fills `gid`.
        let status = unsafe { (self.calls.ibv_query_gid)(self.raw.get()?, port, index.into(), &mut gid) };
        // SAFETY: every field of the union is plain bytes.
        check("ibv_query_gid", status).map(|()| Ipv6Addr::from(unsafe { gid.raw }))
    }

    pub(super) fn query_pkey(&self, port: u8, index: u16) -> Result<Pkey> {
        let mut key = 0;
        // SAFETY: the context is open, and the call fills `key`.
        let status = unsafe { (self.calls.ibv_query_pkey)(self.raw.get()?, port, index.into(), &mut key) };
        check("ibv_query_pkey", status).map(|()| Pkey(u16::from_be(key)))
    }

    /// The provider's function that `pick` names, for the data path.
    pub(super) fn op<F>(&self, call: &'static str, pick: fn(&ibv_context_ops) -> Option<F>) -> Result<F> {
        let context = self.raw.get()?;
        // SAFETY: the context is open, and its `ops` do not change.
        pick(unsafe { &(*context).ops }).ok_or(Error::Os { call, errno: libc::EOPNOTSUPP })
    }
}

/// A protection domain, on a context of its own.
#[derive(Debug)]
pub(crate) struct Pd {
    // Here and in the other owners, an object is declared before its parents, to end before them.
    pub(super) raw: Owned<ibv_pd>,
    pub(super) context: Context,
    pub(super) port: Port,
    pub(super) events: Events,
    pub(super) async_fd: RawFd,
}

impl Pd {
    /// Opens the device of `port`.
    pub(crate) fn open(port: &Port) -> Result<Arc<Self>> {
        check_descriptors()?;
        let gone = Error::Os { call: "ibv_open_device", errno: libc::ENODEV };
        let calls = library::functions().map_err(|_| gone)?;
        let devices = Devices::list(calls)?;
        let context = devices.iter().find(|device| device.name() == port.device).ok_or(gone)?.open()?;
        // SAFETY: the context is open, and is kept with the domain.
        let raw = unsafe {
            Owned::new("ibv_alloc_pd", (calls.ibv_alloc_pd)(context.raw.get()?), calls.ibv_dealloc_pd)?
        };
        // SAFETY: the context is open.
        let async_fd = unsafe { (*context.raw.get()?).async_fd };
        let pd = Self { raw, context, port: port.clone(), events: Events::default(), async_fd };
        rustix::io::ioctl_fionbio(&pd, true).map_err(|errno| Error::os("ioctl(FIONBIO)", errno))?;
        Ok(Arc::new(pd))
    }
}
