//! The one table of `libibverbs` functions: loaded at run time, or linked through `rdma-sys`.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::sys::{self, *};

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)* @optional $late:ident() -> $late_result:ty;) => {
        /// The exported functions. Those of the data path are reached through a context's `ops`, as in C.
        #[derive(Debug)]
        pub(super) struct Functions {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// Older libraries lack it.
            $late: Option<unsafe extern "C" fn() -> $late_result>,
        }

        /// Has the compiler check each signature against the header. It is never used, so it links nothing.
        const _: Functions = Functions { $($name: sys::$name,)* $late: Some(sys::$late) };

        /// # Safety
        /// Each function that `find` gives has the type that the header gives it, and stays loaded.
        #[allow(clippy::missing_transmute_annotations, reason = "the field gives the type")]
        unsafe fn fill_from(find: impl Fn(&str) -> Option<NonNull<c_void>>) -> Result<Functions, String> {
            let needed = |name| find(name).ok_or_else(|| format!("it has no function {name}"));
            // SAFETY: by the contract.
            unsafe {
                Ok(Functions {
                    $($name: std::mem::transmute(needed(stringify!($name))?),)*
                    $late: find(stringify!($late)).map(|function| std::mem::transmute(function)),
                })
            }
        }

        #[cfg(feature = "rdma-sys")]
        #[allow(clippy::missing_transmute_annotations, reason = "the field gives the type")]
        fn fill() -> Result<Functions, String> {
            // SAFETY: these are the same C functions, declared with other Rust names for the same C types.
            Ok(unsafe {
                Functions {
                    $($name: std::mem::transmute(rdma_sys::$name as *const ()),)*
                    $late: Some(rdma_sys::$late),
                }
            })
        }
    };
}

functions! {
    ibv_fork_init() -> c_int;
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut _compat_ibv_port_attr) -> c_int;
    ibv_query_gid(*mut ibv_context, u8, c_int, *mut ibv_gid) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, c_uint);
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    @optional ibv_is_fork_initialized() -> ibv_fork_status;
}

static FUNCTIONS: OnceLock<Result<Functions, String>> = OnceLock::new();

/// The table, or the loader's reason why there is none.
pub(super) fn functions() -> Result<&'static Functions, &'static str> {
    FUNCTIONS.get_or_init(|| fill().inspect(prepare_for_forks)).as_ref().map_err(String::as_str)
}

pub(super) fn is_loaded() -> bool {
    FUNCTIONS.get().is_some()
}

/// Fills the table from `find`, unless it is filled already.
///
/// # Safety
/// Each function that `find` gives has the type and keeps the contract of the one with that name.
pub unsafe fn replace_libibverbs(find: fn(&str) -> Option<NonNull<c_void>>) {
    // SAFETY: by the contract.
    FUNCTIONS.get_or_init(|| unsafe { fill_from(find) });
}

#[cfg(not(feature = "rdma-sys"))]
fn fill() -> Result<Functions, String> {
    // SAFETY: the library's initialisers ask nothing of the process. Each symbol has the type that the header
    // gives it, and the library stays loaded.
    unsafe {
        let library = libloading::Library::new("libibverbs.so.1").map_err(reason)?;
        let library = std::mem::ManuallyDrop::new(library);
        fill_from(|name| NonNull::new(*library.get::<*mut c_void>(name).ok()?))
    }
}

/// Keeps a fork from moving the parent's pinned pages.
fn prepare_for_forks(functions: &Functions) {
    // `ibv_fork_init` takes registered pages away from the child, in some versions even where the kernel
    // would have copied them.
    // SAFETY: it takes no arguments.
    if functions.ibv_is_fork_initialized.is_some_and(|status| unsafe { status() } != IBV_FORK_DISABLED) {
        return;
    }
    // SAFETY: it takes no arguments, and this runs once.
    if let errno @ 1.. = unsafe { (functions.ibv_fork_init)() } {
        let error = io::Error::from_raw_os_error(errno);
        tracing::warn!(%error, "ibv_fork_init failed, so a fork may spoil transfers; set RDMAV_FORK_SAFE=1");
    }
}

/// The loader's own words, which are in the error's source.
#[cfg(not(feature = "rdma-sys"))]
fn reason(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
}

#[cfg(all(test, feature = "rdma-sys"))]
mod tests {
    use std::mem::offset_of;

    use super::*;
    use crate::verbs::context::Devices;

    #[test]
    fn rdma_sys_fills_the_table_with_calls_that_work() {
        let functions = functions().unwrap();
        assert_eq!(functions.ibv_reg_mr as *const (), rdma_sys::ibv_reg_mr as *const ());
        let known_to_the_kernel = std::fs::exists("/sys/class/infiniband_verbs/uverbs0").unwrap();
        let listed = Devices::list(functions).map_or(0, |devices| devices.iter().count());
        assert!(known_to_the_kernel || listed == 0, "{listed} devices came from nowhere");
    }

    /// `rdma-sys` reads the header of the machine that builds it.
    #[test]
    fn rdma_sys_agrees_with_the_checked_in_layouts() {
        macro_rules! same {
            ($($type:ident.$field:ident),*) => {$(
                assert_eq!(size_of::<$type>(), size_of::<rdma_sys::$type>(), stringify!($type));
                assert_eq!(offset_of!($type, $field), offset_of!(rdma_sys::$type, $field), stringify!($field));
            )*};
        }
        same!(ibv_context.ops, ibv_context_ops.post_send, ibv_device.ibdev_path, ibv_device_attr.max_srq_wr);
        same!(ibv_qp.qp_num, ibv_qp_attr.rnr_retry, ibv_qp_init_attr.sq_sig_all, ibv_mr.rkey, ibv_mw.rkey);
        same!(ibv_send_wr.wr, ibv_recv_wr.num_sge, ibv_sge.lkey, ibv_wc.qp_num);
    }
}
