//! `fid_cq`.

use std::ffi::{CStr, c_char, c_int};
use std::mem::offset_of;
use std::sync::Arc;

use super::arguments::copy_text_out;
use super::domain::DomainFid;
use super::object::{Class, Object, Out, timeout};
use super::shared::{Member, control_wakeup, open_wakeup};
use super::{counted, status, table};
use crate::completion::CompletionQueue;
use crate::domain::{Domain, Resource};
use crate::errno::{Errno, Result, check_flags, ensure};
use crate::sys::*;
use crate::wakeup::Wakeup;

pub(super) type CqFid = Object<Queue>;

pub(super) struct Queue {
    pub(super) member: Member,
    /// The bytes of a [`CqEntry`] that its format has.
    entry_len: usize,
    errors_have_source: bool,
    wakeup: Arc<Wakeup>,
}

table!(FID = [close, _, control, _, _, _]);
table!(OPS = [read, readfrom, readerr, sread, sreadfrom, signal, strerror]);

pub(super) unsafe extern "C" fn open(
    domain: &DomainFid,
    attr: Option<&mut CqAttr>,
    out: Out<'_, CqFid>,
    context: Context,
) -> isize {
    status(|| {
        let attr = attr.ok_or(Errno::INVAL)?;
        check_flags(attr.flags, FI_AFFINITY)?;
        if attr.format == FI_CQ_FORMAT_UNSPEC {
            attr.format = FI_CQ_FORMAT_CONTEXT;
        }
        let entry_len = match attr.format {
            FI_CQ_FORMAT_CONTEXT => offset_of!(CqEntry, flags),
            FI_CQ_FORMAT_MSG => offset_of!(CqEntry, buf),
            FI_CQ_FORMAT_DATA => offset_of!(CqEntry, tag),
            FI_CQ_FORMAT_TAGGED => size_of::<CqEntry>(),
            _ => return Err(Errno::INVAL),
        };
        CqFid::open(
            Class { id: FI_CLASS_CQ, ops: FID.address(), words: [OPS.address()] },
            context,
            out,
            || {
                let wakeup = open_wakeup(attr.wait_obj)?;
                let member = domain
                    .inner
                    .add(|domain| Ok(domain.resources.queues.insert(CompletionQueue::default())))?;
                Ok(Queue {
                    member,
                    entry_len,
                    errors_have_source: domain.inner.api_version >= version(1, 20),
                    wakeup,
                })
            },
        )
    })
}

unsafe extern "C" fn close(this: *mut CqFid) -> isize {
    // SAFETY: the contract.
    unsafe {
        CqFid::close(this, |Queue { member, .. }| {
            member.shared.with(|domain| domain.close(Resource::Queue(member.id)))
        })
    }
}

unsafe extern "C" fn control(this: &CqFid, command: c_int, argument: *mut c_int) -> isize {
    // SAFETY: the contract.
    unsafe { control_wakeup(&this.inner.wakeup, command, argument) }
}

/// Whether the caller may sleep on its fd, if `fid` is a completion queue.
///
/// # Safety
/// `fid` is null or open.
pub(super) unsafe fn arm(fid: *const Fid) -> Option<Result<bool>> {
    // SAFETY: the caller vouches for it.
    let Queue { member, wakeup, .. } = unsafe { CqFid::downcast(fid, FID.address()) }?;
    Some(member.shared.quietly(|domain| {
        domain.progress_for_sleepers();
        Ok(domain.resources.queues[member.id].is_empty() && domain.arm(wakeup)?)
    }))
}

impl Queue {
    /// # Safety
    /// `entries` has room for `count` of its format, and `sources` is null or has room for as many.
    #[inline(always)]
    unsafe fn take(
        &self,
        domain: &mut Domain,
        entries: *mut u8,
        count: usize,
        sources: *mut u64,
    ) -> Result<usize> {
        ensure(!entries.is_null() || count == 0, Errno::INVAL)?;
        domain.resources.queues[self.member.id].read(count, |index, completion| {
            // SAFETY: the caller vouches for the room, and `index` is below `count`.
            unsafe {
                let (to, entry) = (entries.add(index * self.entry_len).cast::<CqEntry>(), &completion.entry);
                // Field by field: a wider load would wait until the stores that made the entry have left the core.
                (&raw mut (*to).op_context).write_volatile(entry.op_context);
                if self.entry_len > offset_of!(CqEntry, flags) {
                    (&raw mut (*to).flags).write_volatile(entry.flags);
                    (&raw mut (*to).len).write_volatile(entry.len);
                }
                if self.entry_len > offset_of!(CqEntry, buf) {
                    (&raw mut (*to).buf).write_volatile(entry.buf);
                    (&raw mut (*to).data).write_volatile(entry.data);
                }
                if self.entry_len > offset_of!(CqEntry, tag) {
                    (&raw mut (*to).tag).write_volatile(entry.tag);
                }
                if !sources.is_null() {
                    sources.add(index).write(completion.source);
                }
            }
        })
    }
}

unsafe extern "C" fn read(this: &CqFid, entries: *mut u8, count: usize) -> isize {
    // SAFETY: the contract.
    unsafe { readfrom(this, entries, count, std::ptr::null_mut()) }
}

#[inline(never)]
unsafe extern "C" fn readfrom(this: &CqFid, entries: *mut u8, count: usize, sources: *mut u64) -> isize {
    counted(|| {
        this.inner.member.shared.poll(
            #[inline(always)]
            |domain| {
                // SAFETY: the contract.
                let taken = unsafe { this.inner.take(domain, entries, count, sources) };
                (taken, taken != Err(Errno::AGAIN))
            },
        )
    })
}

unsafe extern "C" fn sread(
    this: &CqFid,
    entries: *mut u8,
    count: usize,
    condition: usize,
    milliseconds: c_int,
) -> isize {
    // SAFETY: the contract.
    unsafe { sreadfrom(this, entries, count, std::ptr::null_mut(), condition, milliseconds) }
}

/// The condition is a hint, which the manual lets a provider ignore.
unsafe extern "C" fn sreadfrom(
    this: &CqFid,
    entries: *mut u8,
    count: usize,
    sources: *mut u64,
    _condition: usize,
    milliseconds: c_int,
) -> isize {
    let queue = &this.inner;
    let attempt = |domain: &mut Domain| {
        // SAFETY: the contract.
        Some(unsafe { queue.take(domain, entries, count, sources) }).filter(|&it| it != Err(Errno::AGAIN))
    };
    counted(|| {
        queue.member.shared.wait(&queue.wakeup, timeout(milliseconds), attempt)?.ok_or(Errno::AGAIN)?
    })
}

unsafe extern "C" fn signal(this: &CqFid) -> isize {
    this.inner.wakeup.interrupt();
    0
}

/// The caller's structure may end before `src_addr`, so no reference to it is made.
unsafe extern "C" fn readerr(this: &CqFid, out: *mut CqErrEntry, _flags: u64) -> isize {
    let Queue { member, errors_have_source, .. } = &this.inner;
    counted(|| {
        ensure(!out.is_null(), Errno::INVAL)?;
        member.shared.with(|domain| {
            let queue = &mut domain.resources.queues[member.id];
            let (completion, failure) = queue.read_failure().ok_or(Errno::AGAIN)?;
            // SAFETY: by the contract these fields are there, and `err_data` has the room that `err_data_size` says.
            unsafe {
                ((*out).entry, (*out).olen) = (completion.entry, failure.overflow);
                ((*out).err, (*out).prov_errno) = (failure.errno.0, failure.errno.0);
                match (*out).err_data_size {
                    // A caller that passes this entry again must not be taken to own the text.
                    0 => (*out).err_data = queue.text.as_ptr().cast_mut().cast(),
                    room => {
                        (*out).err_data_size =
                            copy_text_out(queue.text.as_bytes(), (*out).err_data.cast(), room)
                    }
                }
                if *errors_have_source {
                    (*out).src_addr = completion.source;
                }
            }
            Ok(1)
        })
    })
}

pub(super) unsafe extern "C" fn strerror(
    _: usize,
    errno: c_int,
    cause: *const c_char,
    text: *mut c_char,
    room: usize,
) -> *const c_char {
    // SAFETY: by the contract `cause` is null or the text that `readerr` gave.
    let cause = (!cause.is_null()).then(|| unsafe { CStr::from_ptr(cause) }).filter(|it| !it.is_empty());
    let shown = cause.unwrap_or(match Errno(errno) {
        Errno::TRUNC => c"the message is longer than its buffer",
        Errno::NOMSG => c"no such message is waiting",
        Errno::CANCELED => c"the operation was cancelled",
        _ => c"the operation has failed",
    });
    // SAFETY: the contract.
    if unsafe { copy_text_out(shown.to_bytes(), text, room) } > 0 { text } else { shown.as_ptr() }
}
