//! The calls of `fi_atomic(3)`.

use std::ffi::c_int;

use super::arguments::{array, ranges};
use super::domain::DomainFid;
use super::endpoint::EpFid;
use super::object::store;
use super::rma::only_target;
use super::{status, table};
use crate::endpoint::Family::{self, Compare, Fetch, Write};
use crate::endpoint::{AtomicKind, Call, Target};
use crate::errno::{Errno, Result, ensure};
use crate::memory::{Buffers, Results};
use crate::offer::MAX_WORDS;
use crate::sys::*;

table!(
    OPS = [
        write,
        writev,
        writemsg,
        inject,
        readwrite,
        readwritev,
        readwritemsg,
        compwrite,
        compwritev,
        compwritemsg,
        writevalid,
        readwritevalid,
        compwritevalid
    ]
);

/// The local memory of a call.
#[derive(Default)]
struct Words<'a> {
    operands: &'a [Ioc],
    expected: &'a [Ioc],
    results: &'a [Ioc],
}

impl Words<'_> {
    fn count(&self) -> usize {
        let counted = if self.results.is_empty() { self.operands } else { self.results };
        counted.iter().fold(0, |count, part| count.saturating_add(part.iov_len))
    }
}

fn ioc(start: *mut u8, count: usize) -> [Ioc; 1] {
    [Ioc { iov_base: start.cast(), iov_len: count }]
}

impl EpFid {
    /// # Safety
    /// The results are as [`Buffers`] requires, and the other words can be read during the call.
    unsafe fn apply(&self, kind: AtomicKind, at: Target, words: Words<'_>, call: Call) -> Result<()> {
        let count = words.count();
        ensure(count > 0, Errno::INVAL).and(ensure(count <= MAX_WORDS, Errno::MSGSIZE))?;
        let checked = |vector: &[Ioc], is_used: bool| {
            // SAFETY: it is a slice.
            let ranges =
                unsafe { ranges(vector.as_ptr(), if is_used { vector.len() } else { 0 }, kind.width) }?;
            let len: usize = ranges.iter().map(|range| range.len()).sum();
            ensure(!is_used || len == count * kind.width, Errno::INVAL).map(|()| ranges)
        };
        let operands = checked(words.operands, kind.has_operands())?;
        let expected = checked(words.expected, kind.family == Compare)?;
        let results = checked(words.results, kind.family != Write)?;
        // SAFETY: the caller vouches for them, and the endpoint drops the results as it reports the operation.
        let (operands, expected, results) = unsafe {
            (
                Buffers::new(&operands).to_vec(),
                Buffers::new(&expected).to_vec(),
                Results::new(Buffers::new(&results), kind.width),
            )
        };
        let atomics = Vec::from_iter((0..count).map(|index| kind.on_word(index, &operands, &expected)));
        self.with(|endpoint, resources| endpoint.apply(kind.family, at, &atomics, results, call, resources))
    }

    /// # Safety
    /// The same, with the operands in `msg`.
    unsafe fn apply_msg(
        &self,
        family: Family,
        msg: Option<&MsgAtomic>,
        others: Words<'_>,
        flags: u64,
    ) -> Result<()> {
        let msg = msg.ok_or(Errno::INVAL)?;
        let kind = AtomicKind::new(family, msg.datatype, msg.op)?;
        // SAFETY: the caller vouches for all that `msg` points to.
        unsafe {
            let words = Words { operands: array(msg.msg_iov, msg.iov_count)?, ..others };
            let at = only_target(msg.rma_iov, msg.rma_iov_count, words.count())?;
            self.apply(kind, at, words, Call::with_flags(msg.addr, msg.context, flags))
        }
    }
}

unsafe extern "C" fn write(
    this: &EpFid,
    operands: *mut u8,
    count: usize,
    _desc: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let words = Words { operands: &ioc(operands, count), ..Words::default() };
        this.apply(
            AtomicKind::new(Write, datatype, op)?,
            Target { address, key },
            words,
            Call::plain(peer, context),
        )
    })
}

unsafe extern "C" fn writev(
    this: &EpFid,
    operands: *const Ioc,
    _desc: usize,
    count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let words = Words { operands: array(operands, count)?, ..Words::default() };
        this.apply(
            AtomicKind::new(Write, datatype, op)?,
            Target { address, key },
            words,
            Call::plain(peer, context),
        )
    })
}

unsafe extern "C" fn writemsg(this: &EpFid, msg: Option<&MsgAtomic>, flags: u64) -> isize {
    // SAFETY: the contract.
    status(|| unsafe { this.apply_msg(Write, msg, Words::default(), flags) })
}

unsafe extern "C" fn inject(
    this: &EpFid,
    operands: *mut u8,
    count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let words = Words { operands: &ioc(operands, count), ..Words::default() };
        this.apply(AtomicKind::new(Write, datatype, op)?, Target { address, key }, words, Call::inject(peer))
    })
}

unsafe extern "C" fn readwrite(
    this: &EpFid,
    operands: *mut u8,
    count: usize,
    _desc: usize,
    results: *mut u8,
    _results_desc: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let words = Words { operands: &ioc(operands, count), results: &ioc(results, count), expected: &[] };
        this.apply(
            AtomicKind::new(Fetch, datatype, op)?,
            Target { address, key },
            words,
            Call::plain(peer, context),
        )
    })
}

unsafe extern "C" fn readwritev(
    this: &EpFid,
    operands: *const Ioc,
    _desc: usize,
    count: usize,
    results: *const Ioc,
    _results_desc: usize,
    results_count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let words = Words {
            operands: array(operands, count)?,
            results: array(results, results_count)?,
            expected: &[],
        };
        this.apply(
            AtomicKind::new(Fetch, datatype, op)?,
            Target { address, key },
            words,
            Call::plain(peer, context),
        )
    })
}

unsafe extern "C" fn readwritemsg(
    this: &EpFid,
    msg: Option<&MsgAtomic>,
    results: *const Ioc,
    _results_desc: usize,
    results_count: usize,
    flags: u64,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        this.apply_msg(
            Fetch,
            msg,
            Words { results: array(results, results_count)?, ..Words::default() },
            flags,
        )
    })
}

unsafe extern "C" fn compwrite(
    this: &EpFid,
    operands: *mut u8,
    count: usize,
    _desc: usize,
    expected: *mut u8,
    _expected_desc: usize,
    results: *mut u8,
    _results_desc: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let words = Words {
            operands: &ioc(operands, count),
            expected: &ioc(expected, count),
            results: &ioc(results, count),
        };
        this.apply(
            AtomicKind::new(Compare, datatype, op)?,
            Target { address, key },
            words,
            Call::plain(peer, context),
        )
    })
}

unsafe extern "C" fn compwritev(
    this: &EpFid,
    operands: *const Ioc,
    _desc: usize,
    count: usize,
    expected: *const Ioc,
    _expected_desc: usize,
    expected_count: usize,
    results: *const Ioc,
    _results_desc: usize,
    results_count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let words = Words {
            operands: array(operands, count)?,
            expected: array(expected, expected_count)?,
            results: array(results, results_count)?,
        };
        this.apply(
            AtomicKind::new(Compare, datatype, op)?,
            Target { address, key },
            words,
            Call::plain(peer, context),
        )
    })
}

unsafe extern "C" fn compwritemsg(
    this: &EpFid,
    msg: Option<&MsgAtomic>,
    expected: *const Ioc,
    _expected_desc: usize,
    expected_count: usize,
    results: *const Ioc,
    _results_desc: usize,
    results_count: usize,
    flags: u64,
) -> isize {
    // SAFETY: the contract.
    status(|| unsafe {
        let others = Words {
            expected: array(expected, expected_count)?,
            results: array(results, results_count)?,
            operands: &[],
        };
        this.apply_msg(Compare, msg, others, flags)
    })
}

unsafe extern "C" fn writevalid(_: &EpFid, datatype: c_int, op: c_int, count: *mut usize) -> isize {
    // SAFETY: the contract.
    status(|| AtomicKind::new(Write, datatype, op).and_then(|_| unsafe { store(count, MAX_WORDS) }))
}

unsafe extern "C" fn readwritevalid(_: &EpFid, datatype: c_int, op: c_int, count: *mut usize) -> isize {
    // SAFETY: the contract.
    status(|| AtomicKind::new(Fetch, datatype, op).and_then(|_| unsafe { store(count, MAX_WORDS) }))
}

unsafe extern "C" fn compwritevalid(_: &EpFid, datatype: c_int, op: c_int, count: *mut usize) -> isize {
    // SAFETY: the contract.
    status(|| AtomicKind::new(Compare, datatype, op).and_then(|_| unsafe { store(count, MAX_WORDS) }))
}

pub(super) unsafe extern "C" fn query(
    _: &DomainFid,
    datatype: c_int,
    op: c_int,
    attr: *mut AtomicAttr,
    flags: u64,
) -> isize {
    status(|| {
        let family = match flags {
            0 => Write,
            FI_FETCH_ATOMIC => Fetch,
            FI_COMPARE_ATOMIC => Compare,
            FI_TAGGED => return Err(Errno::OPNOTSUPP),
            _ => return Err(Errno::BADFLAGS),
        };
        let size = AtomicKind::new(family, datatype, op)?.width;
        // SAFETY: the contract.
        unsafe { store(attr, AtomicAttr { count: MAX_WORDS, size }) }
    })
}
