//! The little of `pmix.h` that is used. It is the same in PMIx 3 to 6.

use std::ffi::{CStr, c_char, c_int, c_void};

pub(crate) type Status = c_int;

pub(crate) const SUCCESS: Status = 0;
pub(crate) const ERR_NOT_FOUND: Status = -46;
/// A non-blocking call has finished at once, and makes no callback.
pub(crate) const OPERATION_SUCCEEDED: Status = -157;

pub(crate) const RANK_WILDCARD: u32 = u32::MAX - 1;
pub(crate) const SCOPE_GLOBAL: u8 = 3;

const BOOL: u16 = 1;
pub(crate) const UINT32: u16 = 14;
pub(crate) const BYTE_OBJECT: u16 = 27;

pub(crate) const JOB_SIZE: &CStr = c"pmix.job.size";
pub(crate) const COLLECT_DATA: &CStr = c"pmix.collect";
pub(crate) const IMMEDIATE: &CStr = c"pmix.immediate";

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
    pub(crate) fn bytes(bytes: &[u8]) -> Self {
        let mut data = Data { room: [0; 3] };
        data.bytes = Bytes { start: bytes.as_ptr().cast_mut(), len: bytes.len() };
        Self { kind: BYTE_OBJECT, data }
    }
}

impl Info {
    /// Turns the option `name` on.
    pub(crate) fn flag(name: &CStr) -> Self {
        let (mut key, mut data) = ([0; 512], Data { room: [0; 3] });
        key[..name.count_bytes()].copy_from_slice(name.to_bytes());
        data.flag = true;
        Self { key, flags: 0, value: Value { kind: BOOL, data } }
    }
}

type Callback = unsafe extern "C" fn(Status, *mut c_void);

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
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Proc>() == 260 && size_of::<Value>() == 32 && size_of::<Info>() == 552);
