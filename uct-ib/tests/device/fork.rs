//! The parent's transfers, while it has children.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, WaitOptions, waitpid};
use ucs::alloc::{ALLOC_METHODS, Method, Request};
use uct_conformance::case;
use uct_core::{Error, Region, Rights, Settings, Tx};

use crate::initiator::{Initiator, Target, runs, target};
use crate::{KIB, MIB, rc};

const LEN: usize = 64 * KIB;

/// Forks with `bytes` registered. Writing them while the child lives must not part them from the pinned pages.
fn check_across_a_fork(mut initiator: Initiator, bytes: &mut [u8]) -> Initiator {
    initiator.check_get(bytes, 1);
    let region = initiator.iface.domain().region(LEN, Rights::ReadWrite).unwrap();
    let misses = initiator.iface.cache_stats().misses;
    let (mut ours, mut theirs) = UnixStream::pair().unwrap();
    // SAFETY: the case has this process to itself, and the child ends without returning.
    let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
        let Initiator { iface, target: _left_to_the_parent, .. } = initiator;
        let checked = catch_unwind(AssertUnwindSafe(|| {
            drop(ours);
            assert_eq!(runs(&*bytes), [1]);
            assert_eq!(iface.preregister(&mut [0; 8]), Err(Error::Forked));
            drop((region, iface));
            theirs.write_all(&[0]).unwrap();
            assert_eq!(theirs.read(&mut [0]).unwrap(), 0);
        }));
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(checked.is_err().into()) }
    };
    drop(theirs);
    ours.read_exact(&mut [0]).unwrap();
    initiator.check_put(bytes, 2);
    initiator.check_get(bytes, 3);
    assert_eq!(initiator.iface.cache_stats().misses, misses, "the registration is the one from before");
    region.write(0, &[4; LEN]).unwrap();
    assert_eq!(initiator.target.read(&mut initiator.iface, &region.key()), [4]);
    drop(ours);
    assert_eq!(waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status(), Some(0));
    initiator
}

#[test]
fn fork_and_system_leave_the_parents_transfers_right() {
    case!(rc(), |t| {
        let mut bytes = vec![0; LEN];
        let mut initiator = check_across_a_fork(Initiator::start(t, LEN), &mut bytes);
        // SAFETY: the command is a C string.
        assert_eq!(unsafe { libc::system(c"exit 0".as_ptr()) }, 0);
        initiator.check_put(&mut bytes, 5);
        initiator.check_get(&mut bytes, 6);
    });
}

#[test]
fn hugetlb_memory_moves_whole_and_in_part_and_across_a_fork() {
    case!(rc(), |t| {
        let target = target(t, LEN);
        let huge = || Request::new("test", 2 * MIB).methods(&[Method::Huge]).allocate();
        // The fork copies the pinned ones.
        if (0..4).map(|_| huge()).collect::<Result<Vec<_>, _>>().is_err() {
            t.skip("it needs four reserved huge pages (vm.nr_hugepages)");
        }
        let (mut whole, mut other) = (huge().unwrap(), huge().unwrap());
        let mut initiator = Initiator::connect(Target(target.spawn()), None, &Settings::default());
        whole.fill(7);
        let whole = Region::new(whole, Rights::ReadWrite);
        initiator.iface.domain().register(&whole).unwrap();
        assert_eq!(initiator.target.read(&mut initiator.iface, &whole.key()), [7]);

        let part = &mut other[4097..][..LEN];
        initiator.check_put(part, 8);
        initiator.check_get(part, 9);
        assert_eq!(runs(&other[..]), [0, 9, 0]);

        let settings = Settings::default().with(&ALLOC_METHODS, vec![Method::Huge, Method::Mmap]).unwrap();
        drop((initiator, whole, other));
        let initiator = Initiator::connect(Target(target.spawn()), None, &settings);
        let mut buffer = initiator.iface.domain().buffer(2 * MIB).unwrap();
        check_across_a_fork(initiator, &mut buffer[4097..][..LEN]);
    });
}
