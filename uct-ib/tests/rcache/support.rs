//! Mock devices, mappings and child processes.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::param::page_size;
use rustix::process::{Pid, WaitOptions, waitpid};
use uct_core::{Error, Result, Settings};
use uct_ib::rcache::{Access, Budget, Cache, Registrar, Request};
use uct_ib::settings::*;

const TIME_LIMIT: Duration = Duration::from_secs(240);
pub(crate) const BROKEN: Error = Error::Os { call: "the mock", errno: libc::EIO };

/// Notices reach every cache of a process, so the tests take turns. One that overruns ends the program.
pub(crate) fn turn() -> impl Sized {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let (running, ended) = mpsc::channel::<()>();
    let name = std::thread::current().name().map(str::to_owned);
    std::thread::spawn(move || {
        if ended.recv_timeout(TIME_LIMIT) == Err(RecvTimeoutError::Timeout) {
            let _ = writeln!(io::stderr(), "{name:?} ran for more than {TIME_LIMIT:?}");
            std::process::abort();
        }
    });
    (running, turn)
}

/// Settings as the environment would give them. The limits are wide unless `vars` says otherwise.
pub(crate) fn settings(vars: &str) -> Settings {
    let all = format!("MAX_BYTES=inf MAX_ENTRIES=1M {vars}");
    let pairs = all.split_whitespace().map(|var| var.split_once('=').unwrap());
    let (settings, unknown) = Settings::from_vars(
        &[
            &RCACHE_MAX_BYTES,
            &RCACHE_MAX_ENTRIES,
            &RCACHE_LEAVE_PINNED,
            &RCACHE_MONITOR,
            &RCACHE_SPARE_BYTES,
            &RCACHE_STATS,
        ],
        pairs.map(|(name, value)| (format!("UCT_RCACHE_{name}"), value)),
    )
    .unwrap();
    assert!(unknown.is_empty());
    settings
}

pub(crate) fn cache_of<R: Registrar>(devices: impl IntoIterator<Item = R>, vars: &str) -> Cache<R> {
    Cache::new(devices, &Budget::new(&settings(vars)), &settings(vars)).unwrap()
}

pub(crate) fn mock_cache(vars: &str) -> (Cache<Mock>, Mock) {
    let mock = Mock::default();
    (cache_of([mock.clone()], vars), mock)
}

/// A device that keeps a list, and fails on demand.
#[derive(Clone, Default)]
pub(crate) struct Mock(Arc<Mutex<MockState>>);

#[derive(Default)]
pub(crate) struct MockState {
    pub(crate) live: BTreeMap<u64, (Range<usize>, Access)>,
    pub(crate) made: u64,
    /// With this many registrations it is out of memory.
    pub(crate) capacity: Option<usize>,
    /// It refuses whatever includes this address.
    pub(crate) bad_address: Option<usize>,
    pub(crate) cannot_deregister: bool,
    /// Runs at the start of each call.
    pub(crate) hook: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Mock {
    pub(crate) fn state(&self) -> MutexGuard<'_, MockState> {
        self.0.lock().unwrap()
    }

    /// What is registered, oldest first.
    pub(crate) fn live(&self) -> Vec<Range<usize>> {
        self.state().live.values().map(|(range, _)| range.clone()).collect()
    }

    fn enter(&self) -> MutexGuard<'_, MockState> {
        let hook = self.state().hook.clone();
        hook.inspect(|hook| hook());
        self.state()
    }
}

impl Registrar for Mock {
    type Handle = u64;

    fn register(&self, bytes: NonNull<[u8]>, access: Access) -> Result<u64> {
        let (mut state, range) = (self.enter(), addresses(bytes));
        if state.capacity.is_some_and(|capacity| state.live.len() >= capacity) {
            return Err(Error::Os { call: "the mock", errno: libc::ENOMEM });
        }
        if state.bad_address.is_some_and(|address| range.contains(&address)) {
            return Err(BROKEN);
        }
        state.made += 1;
        let key = state.made;
        state.live.insert(key, (range, access));
        Ok(key)
    }

    fn deregister(&self, key: u64) -> Result<()> {
        let mut state = self.enter();
        if state.cannot_deregister {
            return Err(BROKEN);
        }
        state.live.remove(&key).expect("it is deregistered once");
        Ok(())
    }

    fn key(&self, key: &u64) -> u64 {
        *key
    }
}

/// A device that really holds on to the first physical page, by splicing it into a pipe.
pub(crate) struct Pinner;

impl Pinner {
    /// The last byte of that page, as a transfer with this request's key would read it.
    pub(crate) fn transfer(cache: &Cache<Self>, request: Request<'_>) -> u8 {
        let guard = cache.get(request).unwrap();
        let (mut reader, writer) = io::pipe().unwrap();
        // SAFETY: it copies between two open pipes.
        let copied = unsafe { libc::tee(guard.key(0).unwrap() as _, writer.as_raw_fd(), 1, 0) };
        assert_eq!(copied, 1);
        let mut byte = [0];
        reader.read_exact(&mut byte).unwrap();
        byte[0]
    }
}

impl Registrar for Pinner {
    type Handle = io::PipeReader;

    fn register(&self, bytes: NonNull<[u8]>, _: Access) -> Result<io::PipeReader> {
        let (reader, writer) = io::pipe().unwrap();
        let last = bytes.as_ptr().cast::<u8>().wrapping_add(page_size() - 1);
        // SAFETY: the kernel checks the address, and only reads.
        match unsafe {
            libc::vmsplice(writer.as_raw_fd(), &libc::iovec { iov_base: last.cast(), iov_len: 1 }, 1, 0)
        } {
            1 => Ok(reader),
            _ => Err(Error::os("vmsplice", io::Error::last_os_error())),
        }
    }

    fn deregister(&self, _: io::PipeReader) -> Result<()> {
        Ok(())
    }

    fn key(&self, pipe: &io::PipeReader) -> u64 {
        pipe.as_raw_fd() as u64
    }
}

pub(crate) fn addresses(bytes: NonNull<[u8]>) -> Range<usize> {
    bytes.addr().get()..bytes.addr().get() + bytes.len()
}

/// Pages that the test mapped itself.
pub(crate) struct Pages(pub(crate) Range<usize>);

impl Pages {
    pub(crate) fn new(count: usize) -> Self {
        Self::map(0, count, MapFlags::PRIVATE).unwrap()
    }

    pub(crate) fn map(address: usize, count: usize, flags: MapFlags) -> rustix::io::Result<Self> {
        let (len, rights) = (count * page_size(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the tests fix only addresses that are theirs.
        let start = unsafe { mmap_anonymous(address as _, len, rights, flags | MapFlags::NORESERVE) }?;
        Ok(Self(start as usize..start as usize + len))
    }

    /// Unmaps them, and maps new ones at the same address.
    pub(crate) fn replace(&self) {
        let count = self.0.len() / page_size();
        std::mem::forget(Self::map(self.0.start, count, MapFlags::PRIVATE | MapFlags::FIXED).unwrap());
    }

    pub(crate) fn fill(&self, byte: u8) {
        // SAFETY: the pages are mapped, and nothing borrows them.
        unsafe { (self.0.start as *mut u8).write_bytes(byte, self.0.len()) }
    }

    pub(crate) fn at(&self, pages: Range<usize>) -> Range<usize> {
        self.0.start + pages.start * page_size()..self.0.start + pages.end * page_size()
    }

    pub(crate) fn bytes(&self, pages: Range<usize>) -> *mut [u8] {
        raw(self.at(pages))
    }

    pub(crate) fn plain(&self, pages: Range<usize>) -> Request<'_> {
        request(self.at(pages), Access::empty())
    }

    pub(crate) fn vouched(&self, pages: Range<usize>) -> Request<'_> {
        vouch(self.plain(pages))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the pages are ours.
        unsafe { munmap(self.0.start as _, self.0.len()) }.unwrap();
    }
}

pub(crate) fn raw(range: Range<usize>) -> *mut [u8] {
    ptr::slice_from_raw_parts_mut(range.start as *mut u8, range.len())
}

pub(crate) fn request(range: Range<usize>, access: Access) -> Request<'static> {
    // SAFETY: no mock writes memory.
    unsafe { Request::new(NonNull::new(raw(range)).unwrap(), access) }
}

pub(crate) fn vouch(request: Request<'_>) -> Request<'_> {
    // SAFETY: a stale entry of a mock harms nothing but the test.
    unsafe { request.vouched() }
}

/// Runs `body` in the child of a fork, and returns what it wrote to stderr.
#[track_caller]
pub(crate) fn in_child(body: impl FnOnce()) -> String {
    let (reader, writer) = io::pipe().unwrap();
    // SAFETY: the other threads wait for their turns, and the child ends without returning.
    let pid = unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::alarm(TIME_LIMIT.as_secs() as _);
            libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO);
            let Err(panic) = catch_unwind(AssertUnwindSafe(body)) else { libc::_exit(0) };
            let _ = writeln!(
                io::stderr(),
                "{:?}",
                (panic.downcast_ref::<String>(), panic.downcast_ref::<&str>())
            );
            libc::_exit(1);
        }
        pid
    };
    assert!(pid > 0, "fork failed");
    drop(writer);
    let output = io::read_to_string(reader).unwrap();
    let (_, status) = waitpid(Pid::from_raw(pid), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0), "the child ended with {status:?}: {output}");
    output
}
