//! The entry point, and the fabric.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int, c_void};

use super::arguments::array;
use super::object::{Class, Object, Out};
use super::{counter, domain, event_queue, info, queue, status, table};
use crate::errno::{Errno, Result, ensure};
use crate::sys::*;

/// That of the provider, of its fabric and of its domain.
pub(super) const NAME: &CStr = c"uct";
pub(super) const VERSION: u32 = version(0, 1);

/// `struct fi_provider`.
#[repr(C)]
struct Provider {
    version: u32,
    /// libfabric skips a provider that is older than its caller, and takes one that is newer than itself.
    fi_version: u32,
    /// It is libfabric's to write.
    context: UnsafeCell<[usize; 4]>,
    name: *const c_char,
    getinfo: *const (),
    fabric: *const (),
    cleanup: Option<extern "C" fn()>,
}

// SAFETY: Rust never touches it.
unsafe impl Sync for Provider {}

static PROVIDER: Provider = Provider {
    version: VERSION,
    fi_version: version(2, 6),
    context: UnsafeCell::new([0; 4]),
    name: NAME.as_ptr(),
    getinfo: info::getinfo as *const (),
    fabric: open as *const (),
    cleanup: None,
};

#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *const c_void {
    status(|| {
        crate::log::start();
        Ok(())
    });
    (&raw const PROVIDER).cast()
}

/// Its second word holds the caller's version of the API, which libfabric writes once the fabric is open.
pub(super) type Fabric = Object<u32, 2>;

table!(FID = [close, _, _, _, _, _]);
table!(OPS = [domain, _, eq_open, _, trywait, domain2]);
use domain::{open as domain, open_with_flags as domain2};
use event_queue::open as eq_open;

unsafe extern "C" fn open(attr: Option<&FabricAttr>, out: Out<'_, Fabric>, context: Context) -> isize {
    let class = Class { id: FI_CLASS_FABRIC, ops: FID.address(), words: [OPS.address(), std::ptr::null()] };
    status(|| Fabric::open(class, context, out, || attr.map(|attr| attr.api_version).ok_or(Errno::INVAL)))
}

unsafe extern "C" fn close(this: *mut Fabric) -> isize {
    // SAFETY: the contract.
    unsafe { Fabric::close(this, |_| Ok(())) }
}

unsafe extern "C" fn trywait(_: &Fabric, fids: *const *const Fid, count: c_int) -> isize {
    status(|| {
        // SAFETY: the contract.
        let fids = unsafe { array(fids, count.try_into().map_err(|_| Errno::INVAL)?) }?;
        // SAFETY: the same.
        fids.iter().try_for_each(|&fid| ensure(unsafe { may_sleep_on(fid) }?, Errno::AGAIN))
    })
}

unsafe fn may_sleep_on(fid: *const Fid) -> Result<bool> {
    // SAFETY: the caller vouches for the object.
    unsafe { queue::arm(fid).or_else(|| counter::arm(fid)).or_else(|| event_queue::arm(fid)) }
        .ok_or(Errno::INVAL)?
}
