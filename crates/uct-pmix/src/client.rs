//! Safe calls into `libpmix`.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::{CStr, c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{process, ptr, slice};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use uct_core::SetupError;

use crate::sys::{self, Functions, Info, Proc, Status, Value};

const LIBRARY: &str = "libpmix.so.2";
/// How long a server may wait for a value. Asking it not to wait at all makes PMIx 5 miss those of other hosts.
const LOOKUP_SECONDS: c_int = 10;

/// This process's connection to its launcher.
#[derive(Debug)]
pub(crate) struct Client {
    functions: Functions,
    own: Proc,
    /// A forked child lacks the library's thread, and would wait for it for ever.
    pid: u32,
}

/// A value that was looked up.
pub(crate) enum Found {
    Number(u32),
    Bytes(Vec<u8>),
    Other,
}

/// A barrier that was entered. The library's thread sends its outcome.
pub(crate) struct Fence(pub(crate) Receiver<Status>);

/// The options of a fence must outlive it.
struct Waiter {
    options: Info,
    done: Sender<Status>,
}

impl Client {
    pub(crate) fn connect() -> Result<Self, SetupError> {
        static TRIED: AtomicBool = AtomicBool::new(false);
        let functions = load().map_err(|why| {
            let why = why.source().map_or_else(|| why.to_string(), ToString::to_string);
            SetupError::new(format!("load {LIBRARY}, which a process under a launcher needs"), why)
                .with_remedy("install it (Debian: libpmix2), or add the launcher's copy to LD_LIBRARY_PATH")
        })?;
        let fail = |why| SetupError::new("reach the launcher's PMIx server", why);
        // Launchers do not expect a process back after it has finalized.
        if TRIED.swap(true, Ordering::Relaxed) {
            return Err(fail("a process can join its job only once".to_owned()));
        }
        let mut own = Proc { namespace: [0; 256], rank: 0 };
        // SAFETY: it fills `own`, and there are no options.
        match unsafe { (functions.init)(&mut own, ptr::null_mut(), 0) } {
            sys::SUCCESS => Ok(Self { functions, own, pid: process::id() }),
            status => Err(fail(describe(&functions, status))
                .with_remedy("use the launcher's own libpmix; to run alone, unset the PMIX_* variables")),
        }
    }

    pub(crate) fn rank(&self) -> u32 {
        self.own.rank
    }

    pub(crate) fn put(&self, key: &CStr, bytes: &[u8]) -> Result<(), String> {
        let functions = self.functions()?;
        // SAFETY: it only reads the key and the value, and has copied them when it returns.
        self.check(unsafe { (functions.put)(sys::SCOPE_GLOBAL, key.as_ptr(), &mut Value::bytes(bytes)) })?;
        // SAFETY: the library is initialized.
        self.check(unsafe { (functions.commit)() })
    }

    /// Enters a barrier of the whole job, which brings all that was put to every host.
    pub(crate) fn fence(&self) -> Result<Fence, String> {
        unsafe extern "C" fn finish(status: Status, waiter: *mut c_void) {
            // SAFETY: this is the box made below, and each fence finishes once.
            let waiter = unsafe { Box::from_raw(waiter.cast::<Waiter>()) };
            // Nobody listens after a panic.
            let _ = waiter.done.send(status);
        }

        let (fence_nb, (done, outcome)) = (self.functions()?.fence_nb, mpsc::channel());
        let waiter = Box::into_raw(Box::new(Waiter { options: Info::collect_data(), done }));
        // SAFETY: no list of processes means all. The box lives until `finish`, which the library calls only
        // if it returns `SUCCESS`.
        unsafe {
            match fence_nb(ptr::null(), 0, &raw const (*waiter).options, 1, finish, waiter.cast()) {
                sys::SUCCESS => {}
                sys::OPERATION_SUCCEEDED => finish(sys::SUCCESS, waiter.cast()),
                failure => finish(failure, waiter.cast()),
            }
        }
        Ok(Fence(outcome))
    }

    pub(crate) fn get(&self, rank: u32, key: &CStr) -> Result<Found, String> {
        let (get, owner) = (self.functions()?.get, Proc { rank, ..self.own });
        let mut value = ptr::null_mut();
        // SAFETY: it reads its arguments only during the call, and writes one pointer.
        self.check(unsafe { get(&owner, key.as_ptr(), &Info::timeout(LOOKUP_SECONDS), 1, &mut value) })?;
        // SAFETY: after a success the value is the caller's.
        Ok(if value.is_null() { Found::Other } else { unsafe { take(value) } })
    }

    pub(crate) fn check(&self, status: Status) -> Result<(), String> {
        if status == sys::SUCCESS { Ok(()) } else { Err(describe(&self.functions, status)) }
    }

    fn functions(&self) -> Result<&Functions, String> {
        if self.pid == process::id() { Ok(&self.functions) } else { Err(uct_core::Error::Forked.to_string()) }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Ok(functions) = self.functions() {
            // SAFETY: it matches the one successful `init`, and no call follows.
            unsafe { (functions.finalize)(ptr::null(), 0) };
        }
    }
}

fn load() -> Result<Functions, libloading::Error> {
    // SAFETY: the types are those of `pmix.h`, and the library is never unloaded.
    unsafe {
        // Its plug-ins may need its symbols.
        let library = ManuallyDrop::new(Library::open(Some(LIBRARY), RTLD_LAZY | RTLD_GLOBAL)?);
        Ok(Functions {
            init: *library.get("PMIx_Init")?,
            finalize: *library.get("PMIx_Finalize")?,
            put: *library.get("PMIx_Put")?,
            commit: *library.get("PMIx_Commit")?,
            fence_nb: *library.get("PMIx_Fence_nb")?,
            get: *library.get("PMIx_Get")?,
            error_string: *library.get("PMIx_Error_string")?,
        })
    }
}

fn describe(functions: &Functions, status: Status) -> String {
    // SAFETY: it returns a static string for any number, also before `init`.
    let name = unsafe { CStr::from_ptr((functions.error_string)(status)) };
    format!("PMIx reports {} ({status})", name.to_string_lossy())
}

/// Copies a value and frees it, by hand as PMIx 3 has only a macro for that.
///
/// # Safety
/// `value` came from `PMIx_Get`, and is not used again.
unsafe fn take(value: *mut Value) -> Found {
    // SAFETY: `kind` names the member that is set. The value and its bytes are each from `malloc`.
    unsafe {
        let found = match (*value).kind {
            sys::UINT32 => Found::Number((*value).data.uint32),
            sys::BYTE_OBJECT if (*value).data.bytes.start.is_null() => Found::Bytes(Vec::new()),
            sys::BYTE_OBJECT => {
                let sys::Bytes { start, len } = (*value).data.bytes;
                let copy = slice::from_raw_parts(start, len).to_vec();
                libc::free(start.cast());
                Found::Bytes(copy)
            }
            _ => Found::Other,
        };
        libc::free(value.cast());
        found
    }
}
