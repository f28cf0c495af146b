//! Loads `libxpmem`, and makes this process known to the driver.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{io, mem};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use ucs::os::{PrivateFd, Process};
use uct_core::{Error, SetupError};

use super::sys::{self, xpmem_addr, xpmem_apid_t, xpmem_segid_t};

const DEVICE: &str = "/dev/xpmem";
const LIBRARY: &str = "libxpmem.so.0";

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        /// Each gives -1 when it fails, and sets `errno`.
        #[derive(Debug)]
        pub(super) struct Library {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        /// Has the compiler check each signature against the header. It is never used, so it links nothing.
        const _: Library = Library { $($name: sys::$name,)* };

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: the library has no initialisers of its own. Each symbol has the type that the header
            // gives it, and the library stays loaded.
            unsafe {
                let library = libloading::Library::new(LIBRARY)?;
                let functions = Library { $($name: *library.get(stringify!($name))?,)* };
                mem::forget(library);
                Ok(functions)
            }
        }
    };
}

functions! {
    xpmem_version() -> c_int;
    xpmem_make(*mut c_void, usize, c_int, *mut c_void) -> xpmem_segid_t;
    xpmem_remove(xpmem_segid_t) -> c_int;
    xpmem_get(xpmem_segid_t, c_int, c_int, *mut c_void) -> xpmem_apid_t;
    xpmem_release(xpmem_apid_t) -> c_int;
    xpmem_attach(xpmem_addr, usize, *mut c_void) -> *mut c_void;
    xpmem_detach(*mut c_void) -> c_int;
}

/// Only success is remembered, as the module may be loaded later.
pub(super) fn open() -> Result<&'static Library, SetupError> {
    static LOADED: OnceLock<Library> = OnceLock::new();
    #[cfg(test)]
    if let Some(double) = super::tests::double::if_installed() {
        return Ok(double);
    }
    join()?;
    if let Some(library) = LOADED.get() {
        return Ok(library);
    }
    let library = load().map_err(|error| {
        let reason = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        SetupError::new("load libxpmem", reason)
            .with_remedy("install it, or add its directory to LD_LIBRARY_PATH")
    })?;
    // SAFETY: it takes nothing. The library opens its own fd in the first call.
    if unsafe { (library.xpmem_version)() } == -1 {
        return Err(SetupError::new("use libxpmem", Error::os("xpmem_version", io::Error::last_os_error())));
    }
    Ok(LOADED.get_or_init(|| library))
}

/// Opens the device once in each process. In the child of a fork the library would, but not close-on-exec.
fn join() -> Result<(), SetupError> {
    static JOINED: AtomicU64 = AtomicU64::new(0);
    let process = Process::current().id();
    // This runs under a lock, which matters: the driver takes two first opens at once for two processes.
    let opened = PrivateFd::open(|| {
        if JOINED.load(Relaxed) == process {
            return Err(Errno::ALREADY);
        }
        rustix::fs::open(DEVICE, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
            .inspect(|_| JOINED.store(process, Relaxed))
    });
    let refused = |errno| SetupError::new(format!("open {DEVICE}"), Error::os("open", errno));
    // Closing any fd of the device ends every export and attachment of the process.
    match opened.map(mem::forget) {
        Ok(()) | Err(Errno::ALREADY) => Ok(()),
        Err(Errno::NOENT | Errno::NODEV | Errno::NXIO) => {
            let cause = format!("there is no {DEVICE}");
            Err(SetupError::new("use XPMEM", cause).with_remedy("load the xpmem kernel module"))
        }
        Err(errno @ (Errno::ACCESS | Errno::PERM)) => {
            Err(refused(errno).with_remedy("let this user read and write it, as XPMEM's udev rule does"))
        }
        Err(errno) => Err(refused(errno)),
    }
}
