//! A test double of `libxpmem` and its driver, for machines that have neither. It is built only into tests.
//!
//! A segment is a memory file that is mapped over the exported pages, so nothing else may use those during `make`
//! and `remove`, and a page can be in only one. It refuses what the driver refuses, and removing a segment empties
//! the file, which raises `SIGBUS` in importers. A killed exporter's segments stay, and it knows no other user.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{ptr, slice};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::param::page_size;

use crate::xpmem::library::Library;
use crate::xpmem::sys::{XPMEM_PERMIT_MODE, XPMEM_RDONLY, XPMEM_RDWR, xpmem_addr};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

static INSTALLED: AtomicBool = AtomicBool::new(false);
/// By id, which is the pid and the fd: the file and its address.
static SEGMENTS: Mutex<BTreeMap<i64, (File, usize)>> = Mutex::new(BTreeMap::new());
/// By id: the file, and whether it may be written.
static PERMITS: Mutex<BTreeMap<i64, (File, bool)>> = Mutex::new(BTreeMap::new());
/// By address: the length.
static ATTACHMENTS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

static DOUBLE: Library =
    Library { xpmem_version, xpmem_make, xpmem_remove, xpmem_get, xpmem_release, xpmem_attach, xpmem_detach };

/// Replaces the library in this process.
pub(super) fn install() {
    INSTALLED.store(true, Relaxed);
}

pub(in crate::xpmem) fn if_installed() -> Option<&'static Library> {
    INSTALLED.load(Relaxed).then_some(&DOUBLE)
}

/// The numbers of segments, permits and attachments in this process.
pub(super) fn handles() -> [usize; 3] {
    [SEGMENTS.lock().unwrap().len(), PERMITS.lock().unwrap().len(), ATTACHMENTS.lock().unwrap().len()]
}

/// Does what the driver does when this process dies.
pub(super) fn tear_down() {
    SEGMENTS.lock().unwrap().values().for_each(|(file, _)| file.set_len(0).unwrap());
}

fn call(body: impl FnOnce() -> io::Result<i64>) -> i64 {
    body().unwrap_or_else(|error| {
        // SAFETY: it is this thread's `errno`.
        unsafe { *libc::__errno_location() = error.raw_os_error().unwrap() };
        -1
    })
}

fn require(condition: bool, otherwise: Errno) -> io::Result<()> {
    if condition { Ok(()) } else { Err(otherwise.into()) }
}

extern "C" fn xpmem_version() -> c_int {
    0
}

unsafe extern "C" fn xpmem_make(start: *mut c_void, len: usize, kind: c_int, mode: *mut c_void) -> i64 {
    call(|| {
        require(kind == XPMEM_PERMIT_MODE as c_int && mode.addr() <= 0o777, Errno::INVAL)?;
        require(len > 0 && (start.addr() | len).is_multiple_of(page_size()), Errno::INVAL)?;
        let file = File::from(memfd_create("xpmem-double", MemfdFlags::CLOEXEC)?);
        // SAFETY: the caller exports these pages, and they hold the same bytes afterwards.
        unsafe {
            file.write_all_at(slice::from_raw_parts(start.cast(), len), 0)?;
            mmap(start, len, READ_WRITE, MapFlags::SHARED | MapFlags::FIXED, &file, 0)?;
        }
        let id = i64::from(std::process::id()) << 32 | i64::from(file.as_raw_fd());
        SEGMENTS.lock().unwrap().insert(id, (file, start.expose_provenance()));
        Ok(id)
    })
}

unsafe extern "C" fn xpmem_remove(id: i64) -> c_int {
    call(|| {
        let (file, address) = SEGMENTS.lock().unwrap().remove(&id).ok_or(Errno::NOENT)?;
        let (start, len) = (ptr::with_exposed_provenance_mut(address), file.metadata()?.len() as usize);
        // SAFETY: these are the pages that were exported, and they hold the same bytes afterwards.
        unsafe {
            mmap_anonymous(start, len, READ_WRITE, MapFlags::PRIVATE | MapFlags::FIXED)?;
            file.read_exact_at(slice::from_raw_parts_mut(start.cast(), len), 0)?;
        }
        file.set_len(0).map(|()| 0)
    }) as c_int
}

extern "C" fn xpmem_get(id: i64, flags: c_int, kind: c_int, value: *mut c_void) -> i64 {
    call(|| {
        require(id > 0 && [XPMEM_RDONLY, XPMEM_RDWR].contains(&(flags as u32)), Errno::INVAL)?;
        require(kind == XPMEM_PERMIT_MODE as c_int && value.is_null(), Errno::INVAL)?;
        let path = format!("/proc/{}/fd/{}", id >> 32, id as u32);
        // A process that is dying denies access to its fds.
        let target = std::fs::read_link(&path).unwrap_or_default();
        require(target.to_string_lossy().contains("xpmem-double"), Errno::NOENT)?;
        let file = File::options().read(true).write(true).open(path)?;
        let permit = file.as_raw_fd().into();
        PERMITS.lock().unwrap().insert(permit, (file, flags as u32 == XPMEM_RDWR));
        Ok(permit)
    })
}

extern "C" fn xpmem_release(id: i64) -> c_int {
    call(|| require(PERMITS.lock().unwrap().remove(&id).is_some(), Errno::NOENT).map(|()| 0)) as c_int
}

extern "C" fn xpmem_attach(from: xpmem_addr, len: usize, wanted: *mut c_void) -> *mut c_void {
    assert!(wanted.is_null(), "the double attaches at no fixed address");
    ptr::with_exposed_provenance_mut(call(|| {
        let permits = PERMITS.lock().unwrap();
        let (file, writable) = permits.get(&from.apid).ok_or(Errno::NOENT)?;
        let (offset, size) = (from.offset as u64, file.metadata()?.len());
        require(offset.is_multiple_of(page_size() as u64), Errno::INVAL)?;
        require(size > 0, Errno::NOENT)?;
        require(*writable, Errno::ACCESS)?;
        require(len > 0 && offset.saturating_add(len as u64) <= size, Errno::INVAL)?;
        // SAFETY: the kernel picks a free address.
        let start = unsafe { mmap(ptr::null_mut(), len, READ_WRITE, MapFlags::SHARED, file, offset) }?;
        ATTACHMENTS.lock().unwrap().insert(start.addr(), len);
        Ok(start.expose_provenance() as i64)
    }) as usize)
}

unsafe extern "C" fn xpmem_detach(start: *mut c_void) -> c_int {
    call(|| {
        let len = ATTACHMENTS.lock().unwrap().remove(&start.addr()).ok_or(Errno::INVAL)?;
        // SAFETY: the caller has done with the attachment.
        unsafe { munmap(start, len) }?;
        Ok(0)
    }) as c_int
}
