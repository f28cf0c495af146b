//! Structures, each up to the last field that the provider needs. A pointer that it never follows is a `usize`.

use std::ffi::{c_char, c_int};

/// The caller's own name for an operation or an object.
pub(crate) type Context = usize;

/// `struct fid`.
#[repr(C)]
pub(crate) struct Fid {
    pub(crate) fclass: usize,
    pub(crate) context: Context,
    pub(crate) ops: *const (),
}

/// `struct fi_info`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Info {
    pub(crate) next: usize,
    pub(crate) caps: u64,
    pub(crate) mode: u64,
    pub(crate) addr_format: u32,
    pub(crate) src_addrlen: usize,
    pub(crate) dest_addrlen: usize,
    pub(crate) src_addr: *mut u8,
    pub(crate) dest_addr: *const u8,
    pub(crate) handle: usize,
    pub(crate) tx_attr: *mut TxAttr,
    pub(crate) rx_attr: *mut RxAttr,
    pub(crate) ep_attr: *mut EpAttr,
    pub(crate) domain_attr: *mut DomainAttr,
    pub(crate) fabric_attr: *mut FabricAttr,
}

/// `struct fi_tx_attr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct TxAttr {
    pub(crate) caps: u64,
    pub(crate) mode: u64,
    pub(crate) op_flags: u64,
    pub(crate) msg_order: u64,
    pub(crate) comp_order: u64,
    pub(crate) inject_size: usize,
    pub(crate) size: usize,
    pub(crate) iov_limit: usize,
    pub(crate) rma_iov_limit: usize,
}

/// `struct fi_rx_attr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct RxAttr {
    pub(crate) caps: u64,
    pub(crate) mode: u64,
    pub(crate) op_flags: u64,
    pub(crate) msg_order: u64,
    pub(crate) comp_order: u64,
    pub(crate) total_buffered_recv: usize,
    pub(crate) size: usize,
    pub(crate) iov_limit: usize,
}

/// `struct fi_ep_attr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct EpAttr {
    pub(crate) ep_type: c_int,
    pub(crate) protocol: u32,
    pub(crate) protocol_version: u32,
    pub(crate) max_msg_size: usize,
    pub(crate) msg_prefix_size: usize,
    pub(crate) max_order_raw_size: usize,
    pub(crate) max_order_war_size: usize,
    pub(crate) max_order_waw_size: usize,
    pub(crate) mem_tag_format: u64,
    pub(crate) tx_ctx_cnt: usize,
    pub(crate) rx_ctx_cnt: usize,
    pub(crate) auth_key_size: usize,
}

/// `struct fi_domain_attr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct DomainAttr {
    pub(crate) domain: usize,
    pub(crate) name: *mut c_char,
    pub(crate) threading: c_int,
    pub(crate) control_progress: c_int,
    pub(crate) data_progress: c_int,
    pub(crate) resource_mgmt: c_int,
    pub(crate) av_type: c_int,
    pub(crate) mr_mode: c_int,
    pub(crate) mr_key_size: usize,
    pub(crate) cq_data_size: usize,
    pub(crate) cq_cnt: usize,
    pub(crate) ep_cnt: usize,
    pub(crate) tx_ctx_cnt: usize,
    pub(crate) rx_ctx_cnt: usize,
    pub(crate) max_ep_tx_ctx: usize,
    pub(crate) max_ep_rx_ctx: usize,
    pub(crate) max_ep_stx_ctx: usize,
    pub(crate) max_ep_srx_ctx: usize,
    pub(crate) cntr_cnt: usize,
    pub(crate) mr_iov_limit: usize,
    pub(crate) caps: u64,
    pub(crate) mode: u64,
    pub(crate) auth_key: usize,
    pub(crate) auth_key_size: usize,
    pub(crate) max_err_data: usize,
    pub(crate) mr_cnt: usize,
}

/// `struct fi_fabric_attr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct FabricAttr {
    pub(crate) fabric: usize,
    pub(crate) name: *mut c_char,
    pub(crate) prov_name: usize,
    pub(crate) prov_version: u32,
    pub(crate) api_version: u32,
}

/// `struct fi_av_attr`.
#[repr(C)]
pub(crate) struct AvAttr {
    pub(crate) av_type: c_int,
    pub(crate) rx_ctx_bits: c_int,
    pub(crate) count: usize,
    pub(crate) ep_per_node: usize,
    pub(crate) name: usize,
    pub(crate) map_addr: usize,
    pub(crate) flags: u64,
}

/// `struct fi_cq_attr`.
#[repr(C)]
pub(crate) struct CqAttr {
    pub(crate) size: usize,
    pub(crate) flags: u64,
    pub(crate) format: c_int,
    pub(crate) wait_obj: c_int,
}

/// `struct fi_cntr_attr`.
#[repr(C)]
pub(crate) struct CntrAttr {
    pub(crate) events: c_int,
    pub(crate) wait_obj: c_int,
    pub(crate) wait_set: usize,
    pub(crate) flags: u64,
}

/// `struct fi_eq_attr`.
#[repr(C)]
pub(crate) struct EqAttr {
    pub(crate) size: usize,
    pub(crate) flags: u64,
    pub(crate) wait_obj: c_int,
}

/// `struct fi_mr_attr`.
#[repr(C)]
pub(crate) struct MrAttr {
    pub(crate) mr_iov: *const libc::iovec,
    pub(crate) iov_count: usize,
    pub(crate) access: u64,
    pub(crate) offset: u64,
    pub(crate) requested_key: u64,
    pub(crate) context: Context,
    pub(crate) auth_key_size: usize,
}

/// `struct fi_atomic_attr`.
#[repr(C)]
pub(crate) struct AtomicAttr {
    pub(crate) count: usize,
    pub(crate) size: usize,
}

/// `struct fi_cq_tagged_entry`. The other formats are its first fields.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct CqEntry {
    pub(crate) op_context: Context,
    pub(crate) flags: u64,
    pub(crate) len: usize,
    pub(crate) buf: usize,
    pub(crate) data: u64,
    pub(crate) tag: u64,
}

/// `struct fi_cq_err_entry`.
#[repr(C)]
pub(crate) struct CqErrEntry {
    pub(crate) entry: CqEntry,
    pub(crate) olen: usize,
    pub(crate) err: c_int,
    pub(crate) prov_errno: c_int,
    pub(crate) err_data: *mut u8,
    pub(crate) err_data_size: usize,
    /// Callers have it from version 1.20 on.
    pub(crate) src_addr: u64,
}

/// `struct fi_msg`.
#[repr(C)]
pub(crate) struct Msg {
    pub(crate) msg_iov: *const libc::iovec,
    pub(crate) desc: usize,
    pub(crate) iov_count: usize,
    pub(crate) addr: u64,
    pub(crate) context: Context,
    pub(crate) data: u64,
}

/// `struct fi_msg_tagged`.
#[repr(C)]
pub(crate) struct MsgTagged {
    pub(crate) msg_iov: *const libc::iovec,
    pub(crate) desc: usize,
    pub(crate) iov_count: usize,
    pub(crate) addr: u64,
    pub(crate) tag: u64,
    pub(crate) ignore: u64,
    pub(crate) context: Context,
    pub(crate) data: u64,
}

/// `struct fi_rma_iov`, and `struct fi_rma_ioc`, whose length counts words.
#[repr(C)]
pub(crate) struct RmaIov {
    pub(crate) addr: u64,
    pub(crate) len: usize,
    pub(crate) key: u64,
}

/// `struct fi_msg_rma`.
#[repr(C)]
pub(crate) struct MsgRma {
    pub(crate) msg_iov: *const libc::iovec,
    pub(crate) desc: usize,
    pub(crate) iov_count: usize,
    pub(crate) addr: u64,
    pub(crate) rma_iov: *const RmaIov,
    pub(crate) rma_iov_count: usize,
    pub(crate) context: Context,
    pub(crate) data: u64,
}

/// `struct fi_ioc`, whose length counts words.
pub(crate) type Ioc = libc::iovec;

/// `struct fi_msg_atomic`.
#[repr(C)]
pub(crate) struct MsgAtomic {
    pub(crate) msg_iov: *const Ioc,
    pub(crate) desc: usize,
    pub(crate) iov_count: usize,
    pub(crate) addr: u64,
    pub(crate) rma_iov: *const RmaIov,
    pub(crate) rma_iov_count: usize,
    pub(crate) datatype: c_int,
    pub(crate) op: c_int,
    pub(crate) context: Context,
    pub(crate) data: u64,
}
