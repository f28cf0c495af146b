//! What is used of `<xpmem.h>`, for 64-bit Linux. Do not edit: `cargo xtask bindings` writes it.
#![allow(dead_code, nonstandard_style, unreachable_pub, unsafe_code)]
#![allow(clippy::all, clippy::undocumented_unsafe_blocks)]

pub const XPMEM_RDONLY: u32 = 1;
pub const XPMEM_RDWR: u32 = 2;
pub type __s64 = ::core::ffi::c_longlong;
pub type __off_t = ::core::ffi::c_long;
pub type off_t = __off_t;
pub type xpmem_segid_t = __s64;
pub type xpmem_apid_t = __s64;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct xpmem_addr {
    pub apid: xpmem_apid_t,
    pub offset: off_t,
}
pub const XPMEM_PERMIT_MODE: _bindgen_ty_1 = 1;
pub type _bindgen_ty_1 = ::core::ffi::c_uint;
unsafe extern "C" {
    pub fn xpmem_version() -> ::core::ffi::c_int;
    pub fn xpmem_make(
        vaddr: *mut ::core::ffi::c_void,
        size: usize,
        permit_type: ::core::ffi::c_int,
        permit_value: *mut ::core::ffi::c_void,
    ) -> xpmem_segid_t;
    pub fn xpmem_remove(segid: xpmem_segid_t) -> ::core::ffi::c_int;
    pub fn xpmem_get(
        segid: xpmem_segid_t,
        flags: ::core::ffi::c_int,
        permit_type: ::core::ffi::c_int,
        permit_value: *mut ::core::ffi::c_void,
    ) -> xpmem_apid_t;
    pub fn xpmem_release(apid: xpmem_apid_t) -> ::core::ffi::c_int;
    pub fn xpmem_attach(
        addr: xpmem_addr,
        size: usize,
        vaddr: *mut ::core::ffi::c_void,
    ) -> *mut ::core::ffi::c_void;
    pub fn xpmem_detach(vaddr: *mut ::core::ffi::c_void) -> ::core::ffi::c_int;
}
