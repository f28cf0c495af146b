//! A test double of `libpmix` under Slurm, in which each rank is a thread and has a host of its own.
//!
//! A get of a key that is not there fails at once. A fence that is open when [`Step::let_the_timeout_pass`] is called
//! fails, and so does every later one.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{ptr, slice};

use crate::sys::{self, Callback, Functions, Info, Proc, Status, Value};

/// Enough for a tree of three levels.
pub(super) const RANKS: u32 = 11;
const UNREACHABLE: Status = -25;

/// A job step.
pub(super) struct Step {
    values: BTreeMap<(u32, CString), Vec<u8>>,
    in_fence: Vec<(Callback, usize)>,
    has_timed_out: bool,
    pub(super) is_gone: bool,
    /// The ranks that have entered a fence, or asked in vain for a key.
    pub(super) have_waited: BTreeSet<u32>,
}

static STEPS: [Mutex<Step>; 4] = [const {
    Mutex::new(Step {
        values: BTreeMap::new(),
        in_fence: Vec::new(),
        has_timed_out: false,
        is_gone: false,
        have_waited: BTreeSet::new(),
    })
}; 4];

pub(super) fn step(number: usize) -> MutexGuard<'static, Step> {
    STEPS[number].lock().unwrap_or_else(PoisonError::into_inner)
}

impl Step {
    pub(super) fn let_the_timeout_pass(&mut self) {
        self.has_timed_out |= !self.in_fence.is_empty();
        self.end_fence(sys::TIMEOUT);
    }

    fn end_fence(&mut self, status: Status) {
        for (callback, data) in self.in_fence.drain(..) {
            // SAFETY: these came from one call of `fence_nb`, which has not been answered.
            unsafe { callback(status, ptr::with_exposed_provenance_mut(data)) }
        }
    }
}

/// The library as `rank` of the step `STEP` sees it.
pub(super) fn library<const STEP: usize>(rank: u32) -> Functions {
    macro_rules! by_rank {
        ($($rank:literal)*) => { [$(Rank::<STEP, $rank>::FUNCTIONS),*] };
    }
    let all: [Functions; RANKS as usize] = by_rank!(0 1 2 3 4 5 6 7 8 9 10);
    all.into_iter().nth(rank as usize).unwrap()
}

struct Rank<const STEP: usize, const RANK: u32>;

impl<const STEP: usize, const RANK: u32> Rank<STEP, RANK> {
    const FUNCTIONS: Functions = Functions {
        init: Self::init,
        finalize,
        put: Self::put,
        commit: Self::commit,
        fence_nb: Self::fence_nb,
        get: Self::get,
        error_string,
        get_version,
    };

    unsafe extern "C" fn init(own: *mut Proc, _: *mut Info, _: usize) -> Status {
        // SAFETY: the caller lends it for the call.
        let own = unsafe { &mut *own };
        own.namespace[..14].copy_from_slice(b"slurm.pmix.7.0");
        own.rank = RANK;
        sys::SUCCESS
    }

    unsafe extern "C" fn put(_: u8, key: *const c_char, value: *mut Value) -> Status {
        // SAFETY: the caller lends both for the call, and puts only bytes.
        let (key, bytes) = unsafe {
            let sys::Bytes { start, len } = (*value).data.bytes;
            (CStr::from_ptr(key), slice::from_raw_parts(start, len))
        };
        let mut step = step(STEP);
        // Only a server can pass it on.
        if !step.is_gone {
            step.values.entry((RANK, key.into())).or_insert(bytes.into());
        }
        sys::SUCCESS
    }

    extern "C" fn commit() -> Status {
        if step(STEP).is_gone { UNREACHABLE } else { sys::SUCCESS }
    }

    extern "C" fn fence_nb(
        _: *const Proc,
        _: usize,
        _: *const Info,
        _: usize,
        callback: Callback,
        data: *mut c_void,
    ) -> Status {
        let mut step = step(STEP);
        step.have_waited.insert(RANK);
        step.in_fence.push((callback, data.expose_provenance()));
        if step.has_timed_out {
            step.end_fence(sys::TIMEOUT);
        } else if step.in_fence.len() == RANKS as usize {
            step.end_fence(sys::SUCCESS);
        }
        sys::SUCCESS
    }

    unsafe extern "C" fn get(
        owner: *const Proc,
        key: *const c_char,
        _: *const Info,
        _: usize,
        out: *mut *mut Value,
    ) -> Status {
        let mut step = step(STEP);
        // SAFETY: the caller lends its arguments for the call. It gets new blocks from `malloc`, of the right sizes.
        unsafe {
            let (key, mut value) = (CStr::from_ptr(key), Value::bytes(&[]));
            if key == sys::JOB_SIZE {
                (value.kind, value.data.uint32) = (sys::UINT32, RANKS);
            } else if let Some(bytes) = step.values.get(&((*owner).rank, key.into())) {
                value.data.bytes = sys::Bytes { start: libc::malloc(bytes.len()).cast(), len: bytes.len() };
                value.data.bytes.start.copy_from(bytes.as_ptr(), bytes.len());
            } else {
                step.have_waited.insert(RANK);
                return sys::NOT_FOUND;
            }
            *out = libc::malloc(size_of::<Value>()).cast();
            (*out).write(value);
        }
        sys::SUCCESS
    }
}

extern "C" fn finalize(_: *const Info, _: usize) -> Status {
    sys::SUCCESS
}

extern "C" fn error_string(_: Status) -> *const c_char {
    c"an error".as_ptr()
}

extern "C" fn get_version() -> *const c_char {
    c"OpenPMIx 4.2.2 (PMIx Standard: 4.2)".as_ptr()
}
