//! Flags and enumerations.

use std::ffi::c_int;

pub(crate) const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

pub(crate) const FI_ADDR_UNSPEC: u64 = u64::MAX;
pub(crate) const FI_ADDR_NOTAVAIL: u64 = u64::MAX;

// Capabilities, most of which also describe a completion.
pub(crate) const FI_MSG: u64 = 1 << 1;
pub(crate) const FI_RMA: u64 = 1 << 2;
pub(crate) const FI_TAGGED: u64 = 1 << 3;
pub(crate) const FI_ATOMIC: u64 = 1 << 4;
pub(crate) const FI_READ: u64 = 1 << 8;
pub(crate) const FI_WRITE: u64 = 1 << 9;
pub(crate) const FI_RECV: u64 = 1 << 10;
pub(crate) const FI_SEND: u64 = 1 << 11;
pub(crate) const FI_REMOTE_READ: u64 = 1 << 12;
pub(crate) const FI_REMOTE_WRITE: u64 = 1 << 13;
pub(crate) const FI_MULTI_RECV: u64 = 1 << 16;
pub(crate) const FI_TAGGED_DIRECTED_RECV: u64 = 1 << 45;
pub(crate) const FI_TAGGED_MULTI_RECV: u64 = 1 << 46;
pub(crate) const FI_LOCAL_COMM: u64 = 1 << 51;
pub(crate) const FI_REMOTE_COMM: u64 = 1 << 52;
pub(crate) const FI_SOURCE: u64 = 1 << 57;
pub(crate) const FI_DIRECTED_RECV: u64 = 1 << 59;

// Flags of calls.
pub(crate) const FI_REMOTE_CQ_DATA: u64 = 1 << 17;
pub(crate) const FI_MORE: u64 = 1 << 18;
pub(crate) const FI_PEEK: u64 = 1 << 19;
pub(crate) const FI_COMPLETION: u64 = 1 << 24;
pub(crate) const FI_INJECT: u64 = 1 << 25;
pub(crate) const FI_INJECT_COMPLETE: u64 = 1 << 26;
pub(crate) const FI_TRANSMIT_COMPLETE: u64 = 1 << 27;
pub(crate) const FI_DELIVERY_COMPLETE: u64 = 1 << 28;
pub(crate) const FI_AFFINITY: u64 = 1 << 29;
pub(crate) const FI_MATCH_COMPLETE: u64 = 1 << 31;
pub(crate) const FI_DISCARD: u64 = 1 << 58;
pub(crate) const FI_CLAIM: u64 = 1 << 59;
pub(crate) const FI_SYNC_ERR: u64 = 1 << 58;
pub(crate) const FI_SYMMETRIC: u64 = 1 << 59;
pub(crate) const FI_SELECTIVE_COMPLETION: u64 = 1 << 59;
pub(crate) const FI_FETCH_ATOMIC: u64 = 1 << 58;
pub(crate) const FI_COMPARE_ATOMIC: u64 = 1 << 59;

// Orders, each of a read, write or send after another.
pub(crate) const FI_ORDER_RAR: u64 = 1 << 0;
pub(crate) const FI_ORDER_RAW: u64 = 1 << 1;
pub(crate) const FI_ORDER_WAW: u64 = 1 << 4;
pub(crate) const FI_ORDER_SAS: u64 = 1 << 8;
pub(crate) const FI_ORDER_RMA_RAR: u64 = 1 << 32;
pub(crate) const FI_ORDER_RMA_RAW: u64 = 1 << 33;
pub(crate) const FI_ORDER_RMA_WAW: u64 = 1 << 35;
pub(crate) const FI_ORDER_ATOMIC_RAR: u64 = 1 << 36;
pub(crate) const FI_ORDER_ATOMIC_RAW: u64 = 1 << 37;
pub(crate) const FI_ORDER_ATOMIC_WAR: u64 = 1 << 38;
pub(crate) const FI_ORDER_ATOMIC_WAW: u64 = 1 << 39;

pub(crate) const FI_MR_BASIC: c_int = 1 << 0;
pub(crate) const FI_MR_VIRT_ADDR: c_int = 1 << 4;
pub(crate) const FI_MR_ALLOCATED: c_int = 1 << 5;
pub(crate) const FI_MR_PROV_KEY: c_int = 1 << 6;

pub(crate) const FI_EP_RDM: c_int = 3;
pub(crate) const FI_THREAD_SAFE: c_int = 1;
pub(crate) const FI_THREAD_DOMAIN: c_int = 3;
pub(crate) const FI_THREAD_ENDPOINT: c_int = 5;
pub(crate) const FI_PROGRESS_AUTO: c_int = 1;
pub(crate) const FI_PROGRESS_MANUAL: c_int = 2;
pub(crate) const FI_RM_ENABLED: c_int = 2;
pub(crate) const FI_AV_TABLE: c_int = 2;

pub(crate) const FI_CLASS_FABRIC: usize = 1;
pub(crate) const FI_CLASS_DOMAIN: usize = 2;
pub(crate) const FI_CLASS_EP: usize = 3;
pub(crate) const FI_CLASS_AV: usize = 11;
pub(crate) const FI_CLASS_MR: usize = 12;
pub(crate) const FI_CLASS_EQ: usize = 13;
pub(crate) const FI_CLASS_CQ: usize = 14;
pub(crate) const FI_CLASS_CNTR: usize = 15;

// Commands of `fi_control`, and options.
pub(crate) const FI_GETOPSFLAG: c_int = 2;
pub(crate) const FI_SETOPSFLAG: c_int = 3;
pub(crate) const FI_GETWAIT: c_int = 5;
pub(crate) const FI_ENABLE: c_int = 6;
pub(crate) const FI_GETWAITOBJ: c_int = 16;
pub(crate) const FI_OPT_ENDPOINT: c_int = 0;
pub(crate) const FI_OPT_MIN_MULTI_RECV: c_int = 0;

pub(crate) const FI_WAIT_NONE: c_int = 0;
pub(crate) const FI_WAIT_UNSPEC: c_int = 1;
pub(crate) const FI_WAIT_FD: c_int = 3;
pub(crate) const FI_WAIT_YIELD: c_int = 5;

pub(crate) const FI_CQ_FORMAT_UNSPEC: c_int = 0;
pub(crate) const FI_CQ_FORMAT_CONTEXT: c_int = 1;
pub(crate) const FI_CQ_FORMAT_MSG: c_int = 2;
pub(crate) const FI_CQ_FORMAT_DATA: c_int = 3;
pub(crate) const FI_CQ_FORMAT_TAGGED: c_int = 4;

// Types and operations of atomics.
pub(crate) const FI_INT32: c_int = 4;
pub(crate) const FI_UINT32: c_int = 5;
pub(crate) const FI_INT64: c_int = 6;
pub(crate) const FI_UINT64: c_int = 7;
pub(crate) const FI_MIN: c_int = 0;
pub(crate) const FI_MAX: c_int = 1;
pub(crate) const FI_SUM: c_int = 2;
pub(crate) const FI_PROD: c_int = 3;
pub(crate) const FI_LOR: c_int = 4;
pub(crate) const FI_LAND: c_int = 5;
pub(crate) const FI_BOR: c_int = 6;
pub(crate) const FI_BAND: c_int = 7;
pub(crate) const FI_LXOR: c_int = 8;
pub(crate) const FI_BXOR: c_int = 9;
pub(crate) const FI_ATOMIC_READ: c_int = 10;
pub(crate) const FI_ATOMIC_WRITE: c_int = 11;
pub(crate) const FI_CSWAP: c_int = 12;
