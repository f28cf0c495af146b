//! What the child of a fork inherits, and the other helpers of `ucs::os`.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, ptr, thread};

use rustix::fs::{FileType, fstat};
use rustix::io::{FdFlags, dup, fcntl_getfd};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, setrlimit, waitpid};
use ucs::os::{PrivateFd, Process, exhausted_mapping_limit, random, random_id};

const TIME_LIMIT: Duration = Duration::from_secs(20);

/// Tests take turns, since a child inherits the descriptors of them all.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[must_use]
struct Child(Pid);

/// Runs `body` in the child of a fork, which dies at the time limit.
fn fork(body: impl FnOnce()) -> Child {
    // SAFETY: the C library keeps its allocator usable in the child, which never returns into the harness.
    unsafe {
        let pid = libc::fork();
        assert!(pid >= 0, "fork: {}", io::Error::last_os_error());
        if pid == 0 {
            libc::alarm(TIME_LIMIT.as_secs() as u32);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        Child(Pid::from_raw(pid).unwrap())
    }
}

impl Child {
    #[track_caller]
    fn passes(self) {
        let (_, status) = waitpid(Some(self.0), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0), "the child failed: {status:?}");
    }
}

fn socket_pair() -> (UnixStream, UnixStream) {
    let (near, far) = UnixStream::pair().unwrap();
    far.set_read_timeout(Some(TIME_LIMIT / 2)).unwrap();
    (near, far)
}

/// A private socket, and the other end of it.
fn private_socket() -> (PrivateFd, UnixStream) {
    let (near, far) = socket_pair();
    (PrivateFd::open(|| io::Result::Ok(near.into())).unwrap(), far)
}

fn is_socket(fd: impl AsFd) -> bool {
    FileType::from_raw_mode(fstat(fd).expect("the number is open").st_mode) == FileType::Socket
}

#[test]
fn each_generation_has_a_name_of_its_own() {
    let _turn = turn();
    let parent = Process::current();
    assert_eq!(thread::spawn(Process::current).join().unwrap(), parent);
    fork(|| {
        assert!(!parent.is_current());
        let child = Process::current();
        assert!(child.is_current() && !parent.is_current() && child.id() != parent.id());
        fork(|| assert!(!child.is_current() && ![parent, child].contains(&Process::current()))).passes();
        assert!(child.is_current());
    })
    .passes();
    assert!(parent.is_current() && Process::current() == parent);
}

#[test]
fn a_living_child_does_not_hide_the_hang_up() {
    let _turn = turn();
    let ((private, mut peer), (mut release, mut released)) = (private_socket(), socket_pair());
    let child = fork(|| released.read_exact(&mut [0]).unwrap());
    peer.set_read_timeout(Some(TIME_LIMIT / 4)).unwrap();
    drop(private);
    let hang_up = peer.read(&mut [0]);
    release.write_all(&[0]).unwrap();
    child.passes();
    assert_eq!(hang_up.unwrap(), 0);
}

#[test]
fn the_child_keeps_the_numbers_but_not_the_files() {
    let _turn = turn();
    // Leaves a free number below the private ones.
    let lower = socket_pair();
    let mut sockets = vec![private_socket(), private_socket(), private_socket()];
    drop(lower);
    fork(|| {
        for (private, peer) in sockets.drain(..) {
            assert!(!is_socket(&private) && is_socket(&peer));
            assert!(fcntl_getfd(&private).unwrap().contains(FdFlags::CLOEXEC));
            assert!(rustix::io::write(&private, b"child").is_err());
        }
        assert!(is_socket(private_socket().0), "the child can open its own");
    })
    .passes();
    for (private, mut peer) in sockets {
        rustix::io::write(&private, b"parent").unwrap();
        drop(private);
        let mut received = String::new();
        peer.read_to_string(&mut received).unwrap();
        assert_eq!(received, "parent");
    }
}

#[test]
fn a_fork_with_a_full_descriptor_table_works() {
    let _turn = turn();
    fork(|| {
        let sockets = [private_socket(), private_socket()];
        setrlimit(Resource::Nofile, Rlimit { current: Some(256), maximum: Some(256) }).unwrap();
        let _filling: Vec<OwnedFd> = (0..256).map_while(|_| dup(&sockets[0].1).ok()).collect();
        assert!(dup(&sockets[0].1).is_err());
        fork(|| assert!(sockets.iter().all(|(private, _)| !is_socket(private)))).passes();
    })
    .passes();
}

#[test]
fn a_number_that_is_reused_is_private_no_more() {
    let _turn = turn();
    let number = private_socket().0.as_fd().as_raw_fd();
    let (plain, _far) = socket_pair();
    assert_eq!(plain.as_raw_fd(), number);
    fork(|| assert!(is_socket(&plain))).passes();
}

#[test]
fn an_open_that_fails_or_panics_does_no_harm() {
    let _turn = turn();
    assert_eq!(PrivateFd::open(|| Err(ErrorKind::NotFound)).unwrap_err(), ErrorKind::NotFound);
    assert!(catch_unwind(|| PrivateFd::open::<()>(|| panic!("on purpose"))).is_err());
    let (private, _peer) = private_socket();
    fork(|| assert!(!is_socket(&private))).passes();
}

#[test]
fn forking_while_another_thread_opens_leaves_no_lock_held() {
    let _turn = turn();
    let (stop, start) = (AtomicBool::new(false), Instant::now());
    let children: Vec<Child> = thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Relaxed) && start.elapsed() < TIME_LIMIT {
                drop(private_socket());
            }
        });
        let children = (0..100).map(|_| fork(|| assert!(is_socket(private_socket().0)))).collect();
        stop.store(true, Relaxed);
        children
    });
    children.into_iter().for_each(Child::passes);
}

#[test]
fn a_child_draws_other_random_bytes_than_its_parent() {
    let _turn = turn();
    assert_ne!(random_id(), random_id());
    let (mut near, mut far) = socket_pair();
    fork(|| near.write_all(&random::<256>()).unwrap()).passes();
    let mut from_child = [0; 256];
    far.read_exact(&mut from_child).unwrap();
    assert_ne!(from_child, random());
    assert_ne!(from_child[240..], [0; 16]);
}

#[test]
fn the_mapping_limit_is_named_only_when_reached() {
    let _turn = turn();
    assert_eq!(exhausted_mapping_limit(), None);
    let limit: u64 = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    if limit > 1 << 20 {
        return io::stderr().write_all(b"skipped: vm.max_map_count is too high to reach cheaply\n").unwrap();
    }
    fork(|| {
        // Neighbours with equal rights would merge.
        let mut rights = [ProtFlags::empty(), ProtFlags::READ].into_iter().cycle().take(2 * limit as usize);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let map = |rights| unsafe { mmap_anonymous(ptr::null_mut(), 1, rights, MapFlags::PRIVATE) };
        assert!(rights.any(|rights| map(rights).is_err()));
        assert_eq!(exhausted_mapping_limit(), Some(limit));
    })
    .passes();
}
