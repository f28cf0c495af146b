//! The little of `pmix.h` that is used. It is the same in PMIx 3, 4 and 5.

use std::ffi::{CStr, c_char, c_int, c_void};

pub(crate) type Status = c_int;

pub(crate) const SUCCESS: Status = 0;
pub(crate) const ERROR: Status = -1;
pub(crate) const TIMEOUT: Status = -24;
pub(crate) const NOT_FOUND: Status = -46;
/// A non-blocking call has finished at once, and makes no callback.
pub(crate) const OPERATION_SUCCEEDED: Status = -157;

pub(crate) const RANK_WILDCARD: u32 = u32::MAX - 1;
pub(crate) const SCOPE_GLOBAL: u8 = 3;

const BOOL: u16 = 1;
const INT: u16 = 6;
pub(crate) const UINT32: u16 = 14;
pub(crate) const BYTE_OBJECT: u16 = 27;

pub(crate) const JOB_SIZE: &CStr = c"pmix.job.size";

/// `pmix_proc_t`
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Proc {
    pub(crate) namespace: [u8; 256],
    pub(crate) rank: u32,
}

/// `pmix_value_t`
#[repr(C)]
pub(crate) struct Value {
    pub(crate) kind: u16,
    pub(crate) data: Data,
}

#[repr(C)]
pub(crate) union Data {
    flag: bool,
    integer: c_int,
    pub(crate) uint32: u32,
    pub(crate) bytes: Bytes,
    /// The largest member in C, `pmix_envar_t`.
    room: [usize; 3],
    /// The most aligned one.
    _uint64: u64,
}

/// `pmix_byte_object_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Bytes {
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
}

/// `pmix_info_t`
#[repr(C)]
pub(crate) struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Value {
    fn of(kind: u16, set: impl FnOnce(&mut Data)) -> Self {
        let mut data = Data { room: [0; 3] };
        set(&mut data);
        Self { kind, data }
    }

    pub(crate) fn bytes(bytes: &[u8]) -> Self {
        Self::of(BYTE_OBJECT, |data| {
            data.bytes = Bytes { start: bytes.as_ptr().cast_mut(), len: bytes.len() }
        })
    }
}

impl Info {
    fn new(name: &str, value: Value) -> Self {
        let mut key = [0; 512];
        key[..name.len()].copy_from_slice(name.as_bytes());
        Self { key, flags: 0, value }
    }

    pub(crate) fn collect_data() -> Self {
        Self::new("pmix.collect", Value::of(BOOL, |data| data.flag = true))
    }

    pub(crate) fn timeout(seconds: c_int) -> Self {
        Self::new("pmix.timeout", Value::of(INT, |data| data.integer = seconds))
    }
}

pub(crate) type Callback = unsafe extern "C" fn(Status, *mut c_void);

#[derive(Debug)]
pub(crate) struct Functions {
    pub(crate) init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> Status,
    pub(crate) finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    pub(crate) put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    pub(crate) commit: unsafe extern "C" fn() -> Status,
    pub(crate) fence_nb:
        unsafe extern "C" fn(*const Proc, usize, *const Info, usize, Callback, *mut c_void) -> Status,
    pub(crate) get:
        unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> Status,
    pub(crate) error_string: unsafe extern "C" fn(Status) -> *const c_char,
    pub(crate) get_version: unsafe extern "C" fn() -> *const c_char,
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Proc>() == 260 && size_of::<Value>() == 32 && size_of::<Info>() == 552);
