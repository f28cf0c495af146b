//! `fid_eq`. Connections and registrations raise no events, so it holds only what its user writes.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::arguments::{array, copy_out};
use super::object::{Class, Object, Out, store, timeout};
use super::provider::Fabric;
use super::queue::strerror;
use super::shared::{control_wakeup, open_wakeup};
use super::{counted, status, table};
use crate::errno::{Errno, Result, check_flags, ensure};
use crate::sys::*;
use crate::wakeup::Wakeup;

/// With so many unread events, a write gives `FI_EAGAIN`.
const MAX_EVENTS: usize = 1 << 20;

pub(super) type EqFid = Object<EventQueue>;

pub(super) struct EventQueue {
    events: Mutex<VecDeque<(u32, Vec<u8>)>>,
    /// It is awake while there are any.
    wakeup: Arc<Wakeup>,
}

impl EventQueue {
    fn events(&self) -> MutexGuard<'_, VecDeque<(u32, Vec<u8>)>> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

table!(FID = [close, _, control, _, _, _]);
table!(OPS = [read, readerr, write, sread, strerror]);

pub(super) unsafe extern "C" fn open(
    _: &Fabric,
    attr: Option<&EqAttr>,
    out: Out<'_, EqFid>,
    context: Context,
) -> isize {
    status(|| {
        let attr = attr.ok_or(Errno::INVAL)?;
        check_flags(attr.flags, FI_WRITE | FI_AFFINITY)?;
        EqFid::open(
            Class { id: FI_CLASS_EQ, ops: FID.address(), words: [OPS.address()] },
            context,
            out,
            || Ok(EventQueue { events: Mutex::default(), wakeup: open_wakeup(attr.wait_obj)? }),
        )
    })
}

unsafe extern "C" fn close(this: *mut EqFid) -> isize {
    // SAFETY: the contract.
    unsafe { EqFid::close(this, |_| Ok(())) }
}

unsafe extern "C" fn control(this: &EqFid, command: c_int, argument: *mut c_int) -> isize {
    // SAFETY: the contract.
    unsafe { control_wakeup(&this.inner.wakeup, command, argument) }
}

/// Whether the caller may sleep on its fd, if `fid` is an event queue.
///
/// # Safety
/// `fid` is null or open.
pub(super) unsafe fn arm(fid: *const Fid) -> Option<Result<bool>> {
    // SAFETY: the caller vouches for it.
    unsafe { EqFid::downcast(fid, FID.address()) }.map(|queue| Ok(queue.events().is_empty()))
}

unsafe extern "C" fn read(this: &EqFid, kind: *mut u32, entry: *mut u8, room: usize, flags: u64) -> isize {
    counted(|| {
        let mut events = this.inner.events();
        let (event, bytes) = events.front().ok_or(Errno::AGAIN)?;
        ensure(bytes.len() <= room, Errno::TOOSMALL)?;
        // SAFETY: the contract.
        let len = unsafe { store(kind, *event).map(|()| copy_out(bytes, entry, room)) }?;
        if flags & FI_PEEK == 0 && events.pop_front().is_some() && events.is_empty() {
            this.inner.wakeup.clear();
        }
        Ok(len)
    })
}

/// A user cannot write an error.
unsafe extern "C" fn readerr() -> isize {
    status(|| Err(Errno::AGAIN))
}

unsafe extern "C" fn write(this: &EqFid, kind: u32, entry: *const u8, len: usize, _flags: u64) -> isize {
    counted(|| {
        let mut events = this.inner.events();
        ensure(events.len() < MAX_EVENTS, Errno::AGAIN)?;
        // SAFETY: the contract.
        events.push_back((kind, unsafe { array(entry, len) }?.to_vec()));
        this.inner.wakeup.wake();
        Ok(len)
    })
}

unsafe extern "C" fn sread(
    this: &EqFid,
    kind: *mut u32,
    entry: *mut u8,
    room: usize,
    milliseconds: c_int,
    flags: u64,
) -> isize {
    let start = Instant::now();
    loop {
        // SAFETY: the contract.
        let result = unsafe { read(this, kind, entry, room, flags) };
        let left = timeout(milliseconds).saturating_sub(start.elapsed());
        if result != -Errno::AGAIN.0 as isize || left.is_zero() {
            return result;
        }
        this.inner.wakeup.sleep(left);
    }
}
