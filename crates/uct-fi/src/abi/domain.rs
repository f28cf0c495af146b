//! `fid_domain`.

use std::ffi::c_int;
use std::sync::Arc;

use uct::settings::PROGRESS_THREAD;

use super::address_vector::open as av_open;
use super::atomic::query as query_atomic;
use super::counter::open as cntr_open;
use super::endpoint::{open as endpoint, open_with_flags as endpoint2};
use super::object::{Class, Object, Out};
use super::provider::Fabric;
use super::queue::open as cq_open;
use super::shared::{Member, Shared};
use super::thread::ProgressThread;
use super::{info, registration, status, table};
use crate::domain::Domain;
use crate::errno::{Errno, Result, check_flags, ensure};
use crate::sys::*;

pub(super) type DomainFid = Object<DomainHandle, 2>;

pub(super) struct DomainHandle {
    thread: Option<ProgressThread>,
    pub(super) shared: Arc<Shared>,
    pub(super) mr_mode: c_int,
    pub(super) api_version: u32,
}

impl DomainHandle {
    /// Has `add` put an object into the domain, and return its id there.
    pub(super) fn add(&self, add: impl FnOnce(&mut Domain) -> Result<usize>) -> Result<Member> {
        Ok(Member { id: self.shared.with(add)?, shared: self.shared.clone() })
    }
}

table!(FID = [close, _, _, _, _, _]);
table!(OPS = [av_open, cq_open, endpoint, _, cntr_open, _, _, _, query_atomic, _, endpoint2]);

pub(super) unsafe extern "C" fn open(
    fabric: &Fabric,
    info: Option<&Info>,
    out: Out<'_, DomainFid>,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    unsafe { open_with_flags(fabric, info, out, 0, context) }
}

pub(super) unsafe extern "C" fn open_with_flags(
    fabric: &Fabric,
    info: Option<&Info>,
    out: Out<'_, DomainFid>,
    flags: u64,
    context: Context,
) -> isize {
    let class = Class {
        id: FI_CLASS_DOMAIN,
        ops: FID.address(),
        words: [OPS.address(), registration::OPS.address()],
    };
    status(|| {
        check_flags(flags, 0)?;
        // SAFETY: the contract.
        let DomainAttr { threading, mr_mode, data_progress, .. } =
            unsafe { info::attributes(info.ok_or(Errno::INVAL)?) }.domain;
        DomainFid::open(class, context, out, || {
            let settings = uct::settings_from_env()?;
            let has_thread = data_progress == FI_PROGRESS_AUTO || settings.get(&PROGRESS_THREAD);
            let threading = if has_thread { FI_THREAD_SAFE } else { threading };
            // SAFETY: the contract, which covers the user's threads.
            let shared = Arc::new(unsafe { Shared::new(Domain::new(settings), threading) });
            let thread = has_thread.then(|| ProgressThread::start(shared.clone())).transpose()?;
            Ok(DomainHandle { thread, shared, mr_mode, api_version: fabric.inner })
        })
    })
}

unsafe extern "C" fn close(this: *mut DomainFid) -> isize {
    let is_unused =
        |this: &DomainHandle| Arc::strong_count(&this.shared) <= 1 + usize::from(this.thread.is_some());
    // SAFETY: the contract.
    unsafe { DomainFid::close(this, |this| ensure(is_unused(this), Errno::BUSY)) }
}
