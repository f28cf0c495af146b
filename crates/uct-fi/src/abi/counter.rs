//! `fid_cntr`.

use std::ffi::c_int;
use std::sync::Arc;

use super::domain::DomainFid;
use super::object::{Class, Object, Out, timeout};
use super::shared::{Member, control_wakeup, open_wakeup};
use super::{status, table};
use crate::completion::Counter;
use crate::domain::{Domain, Resource};
use crate::errno::{Errno, Result, check_flags, ensure};
use crate::sys::*;
use crate::wakeup::Wakeup;

pub(super) type CntrFid = Object<CounterHandle>;

pub(super) struct CounterHandle {
    pub(super) member: Member,
    wakeup: Arc<Wakeup>,
}

table!(FID = [close, _, control, _, _, _]);
table!(OPS = [read, readerr, add, set, wait, adderr, seterr]);

pub(super) unsafe extern "C" fn open(
    domain: &DomainFid,
    attr: Option<&CntrAttr>,
    out: Out<'_, CntrFid>,
    context: Context,
) -> isize {
    status(|| {
        let attr = attr.ok_or(Errno::INVAL)?;
        // It counts operations, and not bytes.
        check_flags(attr.flags, 0).and(ensure(attr.events == 0, Errno::NOSYS))?;
        CntrFid::open(
            Class { id: FI_CLASS_CNTR, ops: FID.address(), words: [OPS.address()] },
            context,
            out,
            || {
                let wakeup = open_wakeup(attr.wait_obj)?;
                let member =
                    domain.inner.add(|domain| Ok(domain.resources.counters.insert(Counter::default())))?;
                Ok(CounterHandle { member, wakeup })
            },
        )
    })
}

unsafe extern "C" fn close(this: *mut CntrFid) -> isize {
    // SAFETY: the contract.
    unsafe {
        CntrFid::close(this, |it| {
            it.member.shared.with(|domain| domain.close(Resource::Counter(it.member.id)))
        })
    }
}

unsafe extern "C" fn control(this: &CntrFid, command: c_int, argument: *mut c_int) -> isize {
    // SAFETY: the contract.
    unsafe { control_wakeup(&this.inner.wakeup, command, argument) }
}

/// Whether the caller may sleep on its fd, if `fid` is a counter.
///
/// # Safety
/// `fid` is null or open.
pub(super) unsafe fn arm(fid: *const Fid) -> Option<Result<bool>> {
    // SAFETY: the caller vouches for it.
    let CounterHandle { member, wakeup } = unsafe { CntrFid::downcast(fid, FID.address()) }?;
    Some(
        member
            .shared
            .quietly(|domain| Ok(!domain.resources.counters[member.id].take_news() && domain.arm(wakeup)?)),
    )
}

impl CounterHandle {
    /// `which` indexes [`Counter::values`].
    fn read(&self, which: usize) -> u64 {
        let mut value = 0;
        status(|| {
            value = self.member.shared.poll(|domain| {
                let counter = &mut domain.resources.counters[self.member.id];
                let value = counter.values()[which];
                (value, std::mem::replace(&mut counter.last_read[which], value) != value)
            });
            Ok(())
        });
        value
    }

    fn change(&self, change: impl FnOnce(&mut Counter)) -> isize {
        status(|| {
            self.member.shared.with(|domain| change(&mut domain.resources.counters[self.member.id]));
            Ok(())
        })
    }
}

unsafe extern "C" fn read(this: &CntrFid) -> u64 {
    this.inner.read(0)
}

unsafe extern "C" fn readerr(this: &CntrFid) -> u64 {
    this.inner.read(1)
}

unsafe extern "C" fn add(this: &CntrFid, value: u64) -> isize {
    this.inner.change(|counter| counter.add(value, 0))
}

unsafe extern "C" fn adderr(this: &CntrFid, value: u64) -> isize {
    this.inner.change(|counter| counter.add(0, value))
}

unsafe extern "C" fn set(this: &CntrFid, value: u64) -> isize {
    this.inner.change(|counter| counter.add(value.wrapping_sub(counter.successes), 0))
}

unsafe extern "C" fn seterr(this: &CntrFid, value: u64) -> isize {
    this.inner.change(|counter| counter.add(0, value.wrapping_sub(counter.failures)))
}

unsafe extern "C" fn wait(this: &CntrFid, threshold: u64, milliseconds: c_int) -> isize {
    let CounterHandle { member: Member { shared, id }, wakeup } = &this.inner;
    status(|| {
        let failures = shared.quietly(|domain| domain.resources.counters[*id].failures);
        let attempt = |domain: &mut Domain| match &domain.resources.counters[*id] {
            counter if counter.successes >= threshold => Some(Ok(())),
            counter => (counter.failures != failures).then_some(Err(Errno::AVAIL)),
        };
        shared.wait(wakeup, timeout(milliseconds), attempt)?.ok_or(Errno::TIMEDOUT)?
    })
}
