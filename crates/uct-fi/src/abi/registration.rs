//! `fid_mr`. Peers reach registered memory only through its owner's progress, so closing it needs no answer from them.

use std::sync::Arc;

use libc::iovec;
use uct::{Region, Rights};

use super::arguments::{array, range};
use super::domain::DomainFid;
use super::object::{Class, Object, Out};
use super::shared::Shared;
use super::{status, table};
use crate::errno::{Errno, check_flags, ensure};
use crate::sys::*;

/// Its two words are the descriptor, which no call needs, and the key.
type MrFid = Object<Registration, 2>;

struct Registration {
    region: Option<Region>,
    shared: Arc<Shared>,
}

table!(FID = [close, _, _, _, _, _]);
table!(OPS = [reg, regv, regattr]);

unsafe extern "C" fn reg(
    domain: &DomainFid,
    start: *mut u8,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: Out<'_, MrFid>,
    context: Context,
) -> isize {
    let iov = iovec { iov_base: start.cast(), iov_len: len };
    // SAFETY: the contract.
    unsafe { regv(domain, &iov, 1, access, offset, key, flags, out, context) }
}

unsafe extern "C" fn regv(
    domain: &DomainFid,
    mr_iov: *const iovec,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: Out<'_, MrFid>,
    context: Context,
) -> isize {
    let attr = MrAttr { mr_iov, iov_count, access, offset, requested_key, context, auth_key_size: 0 };
    // SAFETY: the contract.
    unsafe { regattr(domain, Some(&attr), flags, out) }
}

unsafe extern "C" fn regattr(
    domain: &DomainFid,
    attr: Option<&MrAttr>,
    flags: u64,
    out: Out<'_, MrFid>,
) -> isize {
    status(|| {
        let (attr, mode) = (attr.ok_or(Errno::INVAL)?, domain.inner.mr_mode);
        check_flags(flags, 0).and(ensure(attr.offset == 0 && attr.auth_key_size == 0, Errno::INVAL))?;
        // SAFETY: the contract.
        let [iov] = (unsafe { array(attr.mr_iov, attr.iov_count) })? else { return Err(Errno::INVAL) };
        let bytes = range(iov.iov_base.cast(), iov.iov_len)?;
        let rights = match (attr.access & FI_REMOTE_READ != 0, attr.access & FI_REMOTE_WRITE != 0) {
            // A domain without keys of ours has no remote access.
            _ if mode & (FI_MR_PROV_KEY | FI_MR_BASIC) == 0 => None,
            (true, true) => Some(Rights::ReadWrite),
            (true, false) => Some(Rights::Read),
            (false, true) => Some(Rights::Write),
            (false, false) => None,
        };
        let origin = if mode & (FI_MR_VIRT_ADDR | FI_MR_BASIC) == 0 { 0 } else { iov.iov_base.addr() as u64 };
        // SAFETY: by the contract the memory is valid until `close`, which drops the region while no endpoint is in a call.
        let region =
            rights.map(|it| unsafe { Region::from_raw_served(bytes, it.allow(Rights::Write), it, origin) });
        let key = region.as_ref().map_or(attr.requested_key, Region::id);
        let words = [std::ptr::null(), std::ptr::without_provenance(key as usize)];
        MrFid::open(Class { id: FI_CLASS_MR, ops: FID.address(), words }, attr.context, out, || {
            Ok(Registration { region, shared: domain.inner.shared.clone() })
        })
    })
}

unsafe extern "C" fn close(this: *mut MrFid) -> isize {
    let release = |Registration { region, shared }: &mut Registration| {
        shared.with(|_| *region = None);
        Ok(())
    };
    // SAFETY: the contract.
    unsafe { MrFid::close(this, release) }
}
