//! The userfaultfd monitor as a voucher. It has its own program, as it watches the whole process for good.

#![allow(unsafe_code)]

#[allow(dead_code, reason = "the other program uses the rest")]
#[path = "rcache/support.rs"]
mod support;

use std::hint::black_box;
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

use rustix::mm::{Advice, MapFlags, MprotectFlags, MremapFlags, madvise, mprotect, mremap_fixed, munmap};
use rustix::param::page_size;
use support::*;
use uct_ib::rcache::{Access, Cache, Request, probe_monitor};

const ON: &str = "MONITOR=yes";

fn monitored(test: impl FnOnce()) {
    let _turn = turn();
    match probe_monitor() {
        Ok(()) => test(),
        // Not `eprintln`, which the harness would hide.
        Err(why) => _ = writeln!(io::stderr(), "{} skipped: {why}", thread::current().name().unwrap()),
    }
}

/// Checks that the first page is cached, and that new bytes arrive each time after `renew`.
fn stays_fresh(pages: &Pages, rounds: usize, renew: impl Fn()) {
    let cache = cache_of([Pinner], ON);
    for round in 0..rounds {
        pages.fill(round as u8);
        assert_eq!([(); 2].map(|()| Pinner::transfer(&cache, pages.plain(0..1))), [round as u8; 2]);
        renew();
    }
    assert!(cache.stats().hits > 0);
}

#[test]
fn mmap_over_an_entry() {
    monitored(|| {
        let pages = Pages::new(2);
        stays_fresh(&pages, 500, || pages.replace());
    });
}

#[test]
fn munmap_and_brk() {
    // In a child, where no other thread can take the address or move the break.
    monitored(|| {
        in_child(|| {
            let pages = Pages::new(2);
            stays_fresh(&pages, 500, || {
                // SAFETY: the pages are ours, and are mapped again at once.
                unsafe { munmap(pages.0.start as _, pages.0.len()) }.unwrap();
                pages.replace();
            });

            let len = 2 * page_size();
            // SAFETY: it grows the heap and gives back only what it added.
            let move_break = |by: isize| unsafe { libc::sbrk(by) } as usize;
            let start = move_break(len as isize).next_multiple_of(page_size());
            let heap = std::mem::ManuallyDrop::new(Pages(start..start + page_size()));
            let top = move_break(0);
            stays_fresh(&heap, 500, || {
                assert_eq!(move_break(-(len as isize)), top);
                move_break(len as isize);
            });
        });
    });
}

#[test]
fn mremap_from_and_onto_an_entry() {
    monitored(|| {
        let (pages, other) = (Pages::new(2), Pages::new(2));
        for (from, to) in [(&pages, &other), (&other, &pages)] {
            stays_fresh(&pages, 200, || {
                let (len, flags) = (from.0.len(), MremapFlags::MAYMOVE | MremapFlags::DONTUNMAP);
                // SAFETY: both ranges are ours, and stay mapped.
                unsafe { mremap_fixed(from.0.start as _, len, len, flags, to.0.start as _) }.unwrap();
            });
        }
    });
}

#[test]
fn madv_dontneed() {
    monitored(|| {
        let pages = Pages::new(1);
        // SAFETY: the pages are ours, and nothing borrows them.
        let discard =
            || unsafe { madvise(pages.0.start as _, pages.0.len(), Advice::LinuxDontNeed) }.unwrap();
        stays_fresh(&pages, 5000, discard);
    });
}

#[test]
fn realloc_and_free() {
    monitored(|| {
        let cache = cache_of([Pinner], ON);
        for round in 1..20 {
            // So large that the C library always maps it.
            let mut block = Vec::with_capacity(40 << 20);
            for (byte, capacity) in [(round, 80 << 20), (round + 100, 160 << 20)] {
                block.clear();
                block.resize(page_size(), byte);
                assert_eq!(Pinner::transfer(&cache, Request::slice(&block[..1])), byte);
                block.reserve_exact(capacity);
            }
        }
        assert!(cache.stats().invalidations >= 19);
    });
}

/// The kernel frees the address before it sends the event, so this thread can get there first.
#[test]
fn another_thread_maps_the_address_before_the_event_arrives() {
    const ROUNDS: usize = 3000;
    monitored(|| {
        in_child(|| {
            let (cache, fence, due) = (cache_of([Pinner], ON), Pages::new(3), AtomicUsize::new(0));
            let address = fence.at(1..2).start;
            let unmap_on_demand = || {
                for round in 1..=ROUNDS {
                    while due.load(SeqCst) < round {
                        thread::park();
                    }
                    // SAFETY: the other thread has finished with the page.
                    unsafe { munmap(address as _, page_size()) }.unwrap();
                }
            };
            thread::scope(|scope| {
                let (unmapper, mut stale) = (scope.spawn(unmap_on_demand), 0);
                for round in 1..=ROUNDS {
                    due.store(round, SeqCst);
                    unmapper.thread().unpark();
                    let map = || Pages::map(address, 1, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE).ok();
                    let page =
                        std::iter::repeat_with(|| map().ok_or_else(thread::yield_now)).flatten().next();
                    let page = std::mem::ManuallyDrop::new(page.unwrap());
                    page.fill(round as u8);
                    stale += usize::from(Pinner::transfer(&cache, page.plain(0..1)) != round as u8);
                }
                assert_eq!(stale, 0);
            });
        });
    });
}

/// The kernel sends no event for what `SHM_REMAP` replaces.
#[test]
fn shmat_over_an_entry() {
    monitored(|| {
        let (pages, cache) = (Pages::new(1), cache_of([Pinner], ON));
        pages.fill(1);
        assert_eq!(Pinner::transfer(&cache, pages.plain(0..1)), 1);
        // SAFETY: the page is ours, and nothing borrows it.
        let start = unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, page_size(), 0o600);
            let start = libc::shmat(id, pages.0.start as _, libc::SHM_REMAP);
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            start
        };
        assert_eq!(start.addr(), pages.0.start);
        pages.fill(2);
        assert_eq!(Pinner::transfer(&cache, pages.plain(0..1)), 2);
    });
}

#[test]
fn a_hit_leaves_a_pinned_page_in_place_on_linux_5_10() {
    monitored(|| {
        in_child(|| {
            let (pages, cache) = (Pages::new(1), cache_of([Pinner], ON));
            copy_after_writeprotect(pages.0.start);
            for byte in 1..5 {
                pages.fill(byte);
                assert_eq!(Pinner::transfer(&cache, pages.plain(0..1)), byte);
            }
            assert_eq!(cache.stats().hits, 3);
        });
    });
}

#[test]
fn an_entry_in_a_transparent_huge_page_hits() {
    monitored(|| {
        let count = (8 << 20) / page_size();
        let (pages, (cache, _)) = (Pages::new(count), mock_cache(ON));
        // SAFETY: the pages are ours, and this advice changes no byte. A kernel may lack it.
        let _ = unsafe { madvise(pages.0.start as _, pages.0.len(), Advice::LinuxHugepage) };
        pages.fill(1);
        (0..2).for_each(|_| drop(cache.get(pages.plain(count / 2..count / 2 + 1)).unwrap()));
        assert_eq!(cache.stats().hits, 1);
    });
}

#[test]
fn one_unmap_covers_ten_thousand_entries() {
    monitored(|| {
        let (pages, (cache, mock)) = (Pages::new(10_000), mock_cache(ON));
        let mut guards: Vec<_> =
            (0..10_000).map(|page| cache.get(pages.plain(page..page + 1)).unwrap()).collect();
        guards.truncate(100);
        assert_eq!(mock.live().len(), 10_000);
        drop(pages);
        assert!(guards.iter().all(|guard| !guard.is_valid()));
        assert_eq!((cache.stats().invalidations, mock.live().len()), (10_000, 100));
        drop(guards);
        assert_eq!(mock.live(), []);
    });
}

#[test]
fn a_device_may_unmap_watched_memory() {
    monitored(|| {
        let (pages, (cache, mock)) = (Arc::new(Pages::new(2)), mock_cache(ON));
        let watched = pages.clone();
        mock.state().hook = Some(Arc::new(move || {
            watched.replace();
            drop(black_box(vec![0u8; 40 << 20]));
        }));
        for _ in 0..100 {
            assert!(!cache.get(pages.plain(0..1)).unwrap().is_valid());
        }
        assert_eq!(mock.live(), []);
    });
}

#[test]
fn it_vouches_only_for_private_anonymous_memory() {
    static IN_THE_PROGRAMS_FILE: [u8; 4] = *b"file";
    monitored(|| {
        let cache = mock_cache(ON).0;
        let (shared, read_only) = (Pages::map(0, 1, MapFlags::SHARED).unwrap(), Pages::new(1));
        // SAFETY: the page is ours, and nothing writes it.
        unsafe { mprotect(read_only.0.start as _, page_size(), MprotectFlags::READ) }.unwrap();
        assert!(cache.is_monitored());
        assert!(!cache.preregister(shared.plain(0..1)).unwrap());
        assert!(!cache.preregister(Request::slice(&IN_THE_PROGRAMS_FILE)).unwrap());
        assert!(cache.preregister(read_only.plain(0..1)).unwrap());
    });
}

#[test]
fn a_childs_unmaps_do_not_reach_the_parent() {
    monitored(|| {
        let (pages, (cache, _)) = (Pages::new(1), mock_cache(ON));
        let guard = cache.get(pages.plain(0..1)).unwrap();
        in_child(|| stays_fresh(&pages, 10, || pages.replace()));
        assert!(std::process::Command::new("true").status().unwrap().success());
        assert!(guard.is_cached());
    });
}

#[test]
fn a_denied_userfaultfd_is_found_by_the_probe() {
    let _turn = turn();
    in_child(|| {
        deny_userfaultfd();
        let why = probe_monitor().unwrap_err().to_string();
        assert!(why.contains("not permitted") && why.contains("seccomp"), "{why}");

        let (pages, cache): (_, Cache<Pinner>) = (Pages::new(1), cache_of([Pinner], ON));
        assert!(!cache.is_monitored());
        for byte in 1..4 {
            pages.replace();
            pages.fill(byte);
            assert_eq!(Pinner::transfer(&cache, request(pages.0.clone(), Access::empty())), byte);
        }
    });
}

/// As a container's seccomp profile does.
fn deny_userfaultfd() {
    filter_call(libc::SYS_userfaultfd, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0);
}

/// Linux 5.9 to 5.18 clear the write bit in any `UFFDIO_WRITEPROTECT`, and the next store copies a page that has
/// another reference. A fork does both on any kernel, so one is made when this thread asks that of `page`.
fn copy_after_writeprotect(page: usize) {
    use libc::*;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let listener = receiver.recv().unwrap();
        // SAFETY: zeros are valid for both structures. The caller of the ioctl waits, so its argument is there.
        unsafe {
            loop {
                let (mut call, mut answer): (seccomp_notif, seccomp_notif_resp) = std::mem::zeroed();
                assert_eq!(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &mut call), 0);
                let [_, request, argument, ..] = call.data.args;
                if request as u32 == _IOWR::<[u64; 3]>(0xaa, 6) as u32 {
                    let [start, len] = *(argument as *const [u64; 2]);
                    if (start..start + len).contains(&(page as u64)) {
                        in_child(|| {});
                    }
                }
                (answer.id, answer.flags) = (call.id, SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
                assert_eq!(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer), 0);
            }
        }
    });
    sender.send(filter_call(SYS_ioctl, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER)).unwrap();
}

/// Has seccomp take `action` whenever this thread makes `call`. Returns the listener, if `flags` ask for one.
fn filter_call(call: libc::c_long, action: u32, flags: libc::c_ulong) -> libc::c_int {
    use libc::*;
    let step = |code: u32, skip_unless, k| sock_filter { code: code as u16, jt: 0, jf: skip_unless, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, call as u32),
        step(BPF_RET | BPF_K, 0, action),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW),
    ];
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel copies the program, which binds only this thread.
    let outcome = unsafe { syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) };
    assert!(outcome >= 0, "{}", io::Error::last_os_error());
    outcome as c_int
}
