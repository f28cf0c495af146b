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

use crate::launcher;
use crate::sys::{self, Functions, Info, Proc, Status, Value};

const LIBRARY: &str = "libpmix.so.2";
const CONNECT: &str = "reach the launcher's PMIx server";
/// How long a server may wait for a value. Asking it not to wait at all makes PMIx 5 miss those of other hosts.
const LOOKUP_SECONDS: c_int = 10;
const POLL_SECONDS: c_int = 1;

/// This process's connection to its launcher.
#[derive(Debug)]
pub(crate) struct Client {
    functions: Functions,
    own: Proc,
    /// A forked child lacks the library's thread, and would wait for it for ever.
    pid: u32,
    /// Before PMIx 4, a server that has some of a rank's keys may never fetch its later ones.
    can_poll: bool,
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
        // Launchers do not expect a process back after it has finalized.
        if TRIED.swap(true, Ordering::Relaxed) {
            return Err(SetupError::new(CONNECT, "a process can join its job only once"));
        }
        Self::start(functions, &launcher::server_version())
    }

    pub(crate) fn start(functions: Functions, server_version: &str) -> Result<Self, SetupError> {
        // SAFETY: it returns a static string, also before `init`.
        let version = unsafe { CStr::from_ptr((functions.get_version)()) }.to_string_lossy();
        let can_poll = major(&version).min(major(server_version)) >= Some(4);
        let mut own = Proc { namespace: [0; 256], rank: 0 };
        // SAFETY: it fills `own`, and there are no options.
        match unsafe { (functions.init)(&mut own, ptr::null_mut(), 0) } {
            sys::SUCCESS => Ok(Self { functions, own, pid: process::id(), can_poll }),
            status => Err(SetupError::new(CONNECT, describe(&functions, status))
                .with_remedy("use the launcher's own libpmix; to run alone, unset the PMIX_* variables")),
        }
    }

    pub(crate) fn rank(&self) -> u32 {
        self.own.rank
    }

    pub(crate) fn is_under_slurm(&self) -> bool {
        self.own.namespace.starts_with(b"slurm.pmix.")
    }

    /// Whether [`poll`](Self::poll) sees a key that was put after the last fence.
    pub(crate) fn can_poll(&self) -> bool {
        self.can_poll
    }

    pub(crate) fn put(&self, key: &CStr, bytes: &[u8]) -> Result<(), String> {
        let functions = self.functions()?;
        // SAFETY: it only reads the key and the value, and has copied them when it returns.
        self.check(unsafe { (functions.put)(sys::SCOPE_GLOBAL, key.as_ptr(), &mut Value::bytes(bytes)) })?;
        self.commit()
    }

    pub(crate) fn commit(&self) -> Result<(), String> {
        let commit = self.functions()?.commit;
        // SAFETY: the library is initialized.
        self.check(unsafe { commit() })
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
        self.get_within(LOOKUP_SECONDS, rank, key)?.map_err(|status| describe(&self.functions, status))
    }

    /// Whether `rank` has put `key` by now.
    pub(crate) fn poll(&self, rank: u32, key: &CStr) -> Result<bool, String> {
        match self.get_within(POLL_SECONDS, rank, key)? {
            Ok(_) => Ok(true),
            // Slurm gives `ERROR` for a rank that is late to join. A get does not tell a lost server from a
            // missing key, but a commit does.
            Err(sys::NOT_FOUND | sys::TIMEOUT | sys::ERROR) => self.commit().map(|()| false),
            Err(status) => Err(describe(&self.functions, status)),
        }
    }

    fn get_within(&self, seconds: c_int, rank: u32, key: &CStr) -> Result<Result<Found, Status>, String> {
        let (get, owner) = (self.functions()?.get, Proc { rank, ..self.own });
        let mut value = ptr::null_mut();
        // SAFETY: it reads its arguments only during the call, and writes one pointer.
        Ok(match unsafe { get(&owner, key.as_ptr(), &Info::timeout(seconds), 1, &mut value) } {
            sys::SUCCESS if value.is_null() => Ok(Found::Other),
            // SAFETY: after a success the value is the caller's.
            sys::SUCCESS => Ok(unsafe { take(value) }),
            status => Err(status),
        })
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
            get_version: *library.get("PMIx_Get_version")?,
        })
    }
}

/// The first number in a text such as "OpenPMIx 4.2.2".
fn major(version: &str) -> Option<u32> {
    version.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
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
